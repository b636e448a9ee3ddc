apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: readyline

labels:
  - pairs:
      app.kubernetes.io/part-of: readyline
    includeTemplates: true

resources:
  - namespace.yaml
  - probe-planner.yaml
  - revision-state.yaml
  - backend-tracker.yaml
  - rbac.yaml
  - network-policies.yaml

images:
  - name: readyline
    newTag: 0.1.0
