# Shows the planner's findings at `kubectl apply`. It needs a certificate: see docs/webhook.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - configuration.yaml
  - network.yaml

patches:
  - path: planner.yaml
    target:
      kind: Deployment
      name: probe-planner
