# All that Readyline may ask of the API server. The other two services have no token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: readyline-backend-tracker
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: readyline-backend-tracker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: readyline-backend-tracker
subjects:
  - kind: ServiceAccount
    name: backend-tracker
