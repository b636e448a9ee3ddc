# On its own the first right could forge a Pod's Ready and its addresses. policy.yaml confines it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: readyline-nudge
  labels:
    app.kubernetes.io/part-of: readyline
rules:
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # No such resource exists. It tells the policy of marks to leave the annotation to this component's policy.
  - apiGroups: [readyline.dev]
    resources: [nudges]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: readyline-nudge
  labels:
    app.kubernetes.io/part-of: readyline
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: readyline-nudge
subjects:
  - kind: ServiceAccount
    name: backend-tracker
