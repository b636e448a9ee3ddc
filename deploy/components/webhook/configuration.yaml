# The two webhooks differ only in their path and in the Namespace label that selects them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: readyline
webhooks:
  - name: warn.readyline.dev
    clientConfig:
      service: {namespace: readyline, name: readyline-webhook, path: /warn}
    namespaceSelector:
      matchExpressions:
        - {key: readyline.dev/admission, operator: NotIn, values: [refuse, "off"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [readyline, kube-system]}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: ["", apps, batch, argoproj.io, apps.openshift.io]
        apiVersions: ["*"]
        resources: [pods, replicationcontrollers, deployments, statefulsets, daemonsets, replicasets, jobs, cronjobs, rollouts, deploymentconfigs]
      - operations: [CREATE, UPDATE]
        apiGroups: [serving.knative.dev]
        apiVersions: [v1]
        resources: [services, configurations]
    matchConditions:
      # What a controller makes was checked in its owner, so a starting Pod never waits for this.
      - name: not-made-by-a-controller
        expression: "!has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(o, has(o.controller) && o.controller)"
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
  - name: refuse.readyline.dev
    clientConfig:
      service: {namespace: readyline, name: readyline-webhook, path: /refuse}
    namespaceSelector:
      matchExpressions:
        - {key: readyline.dev/admission, operator: In, values: [refuse]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [readyline, kube-system]}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: ["", apps, batch, argoproj.io, apps.openshift.io]
        apiVersions: ["*"]
        resources: [pods, replicationcontrollers, deployments, statefulsets, daemonsets, replicasets, jobs, cronjobs, rollouts, deploymentconfigs]
      - operations: [CREATE, UPDATE]
        apiGroups: [serving.knative.dev]
        apiVersions: [v1]
        resources: [services, configurations]
    matchConditions:
      # What a controller makes was checked in its owner, so a starting Pod never waits for this.
      - name: not-made-by-a-controller
        expression: "!has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(o, has(o.controller) && o.controller)"
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
