# Tracks every Pod, except those of Jobs. It needs no further rights.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target:
      kind: Deployment
      name: backend-tracker
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --pods=all
