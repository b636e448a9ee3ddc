# Has the kubelet probe a Pod as soon as it would pass. The policy needs Kubernetes 1.30 or later.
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
        value: --nudge-kubelet
