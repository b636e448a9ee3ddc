apiVersion: v1
kind: ServiceAccount
metadata:
  name: cli
  namespace: readyline
  labels:
    app.kubernetes.io/part-of: readyline
automountServiceAccountToken: false
---
# It is bound to nobody. Without roles, whoever may forward a port can do all that the services offer.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: readyline-cli
  namespace: readyline
  labels:
    app.kubernetes.io/part-of: readyline
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  # A WebSocket begins as a GET, and later versions of Kubernetes also ask for create.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [cli]
    verbs: [create]
