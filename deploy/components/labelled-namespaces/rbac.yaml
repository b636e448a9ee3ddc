# To see which Namespaces have the label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: readyline-namespaces
  labels:
    app.kubernetes.io/part-of: readyline
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: readyline-namespaces
  labels:
    app.kubernetes.io/part-of: readyline
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: readyline-namespaces
subjects:
  - kind: ServiceAccount
    name: backend-tracker
