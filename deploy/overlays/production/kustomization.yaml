# Replicas, PostgreSQL, TLS and roles. It needs four Secrets: see docs/access.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: readyline

labels:
  - pairs:
      app.kubernetes.io/part-of: readyline

resources:
  - ../../base
  - disruption-budgets.yaml
  - network-policies.yaml
  - rbac.yaml

configMapGenerator:
  - name: readyline-roles
    files: [roles.yaml]
    # The servers reload the file, so a change need not restart them.
    options:
      disableNameSuffixHash: true

replicas:
  - {name: probe-planner, count: 2}
  - {name: revision-state, count: 2}
  - {name: backend-tracker, count: 3}

patches:
  - target: {kind: Deployment}
    path: patches/servers.yaml
  - target: {kind: Deployment, name: revision-state|backend-tracker}
    path: patches/clients.yaml
  - target: {kind: Deployment, name: revision-state}
    path: patches/postgresql.yaml
  - path: patches/certificates.yaml
  # For 150,000 Pods, 10,000 streams and 5,000 changes a second: see docs/performance.md.
  - target: {kind: Deployment, name: backend-tracker}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: {cpu: 400m, memory: 256Mi}
  - target: {kind: PersistentVolumeClaim}
    patch: |-
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: revision-state
  # Each service asks the API server to review its callers' tokens.
  - target: {kind: ServiceAccount}
    patch: |-
      - {op: add, path: /automountServiceAccountToken, value: true}
  - target: {kind: Service}
    patch: |-
      - {op: replace, path: /spec/ports/0/appProtocol, value: tls}
