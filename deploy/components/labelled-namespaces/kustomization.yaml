# Also tracks every Pod in each Namespace that is labelled readyline.dev/track=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - rbac.yaml

patches:
  - target:
      kind: Deployment
      name: backend-tracker
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --pods=namespaces
