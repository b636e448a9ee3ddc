# Sets Ready to false on the Pods of a node that has stopped answering, so that every router drops
# them. The policy needs Kubernetes 1.30 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - policy.yaml
  - rbac.yaml

configurations:
  - name-references.yaml

patches:
  - target:
      kind: Deployment
      name: backend-tracker
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --lost-nodes=mark
