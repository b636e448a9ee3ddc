bindings:
  # The tracker calls revision-state, and revision-state calls the planner on the tracker's behalf.
  - role: tracker
    namespaces: ["*"]
    serviceAccounts: [readyline/backend-tracker, readyline/revision-state]
  # For `readyline --kube`. The account exists only with the component cli.
  - role: reader
    namespaces: ["*"]
    serviceAccounts: [readyline/cli]
  # Add your routers and pipelines:
  # - role: reader
  #   namespaces: [shop]
  #   serviceAccounts: [shop/router]
