# The account whose token `readyline --kube` presents where there are roles, and a Role for the
# people who run it. The production overlay's roles.yaml lets the account read every namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - rbac.yaml
