# Takes the Pods of a node that has stopped answering out of the tracker's outlets. It needs no right.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target:
      kind: Deployment
      name: backend-tracker
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --lost-nodes=withdraw
