# Runs the readyline that is on the PATH. A repository also holds YAML that is not a manifest, which
# the ignored codes pass over. If you give it `args` of your own, end them with `-f`.
- id: readyline
  name: readyline plan
  description: Finds Kubernetes and Knative probes that cannot work
  entry: readyline plan -o diagnostics --ignore not-a-manifest,empty-file,unrendered-template
  args: [-f]
  language: system
  types: [yaml]
  require_serial: true

# Checks the whole repository as a folder, so that Kustomize patches and Helm values are told apart
# by themselves, and Services meet the workloads in other files.
- id: readyline-repository
  name: readyline plan
  description: Finds Kubernetes and Knative probes that cannot work, in the whole repository
  entry: readyline plan -o diagnostics -f .
  language: system
  files: \.(ya?ml|json|toml)$
  pass_filenames: false
