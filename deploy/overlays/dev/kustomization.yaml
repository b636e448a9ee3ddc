# For a local cluster such as kind: the image readyline:dev, one tracker, and a store that ends
# with its Pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base

images:
  - name: readyline
    newTag: dev

replicas:
  - name: backend-tracker
    count: 1

patches:
  - target:
      kind: Deployment
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/imagePullPolicy
        value: Never
  - target:
      kind: Deployment
      name: revision-state
    patch: |-
      - op: replace
        path: /spec/template/spec/volumes/0
        value: {name: data, emptyDir: {}}
  - target:
      kind: PersistentVolumeClaim
    patch: |-
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: revision-state
