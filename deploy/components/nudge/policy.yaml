# Lets the tracker change one annotation through pods/status, and nothing else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: readyline-nudge
  labels:
    app.kubernetes.io/part-of: readyline
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  matchConditions:
    # Kustomize does not rewrite this when an overlay sets a namespace, a prefix or a suffix. So it
    # matches the account in any of those forms: missing it would leave the right unconfined.
    - name: the-tracker
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*backend-tracker')
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # The component that marks lost nodes grants this, and its own policy then confines the status.
    - name: mayMark
      expression: authorizer.group('readyline.dev').resource('marks').namespace(request.namespace).check('create').allowed()
  validations:
    - expression: object.spec == oldObject.spec && (object.status == oldObject.status || variables.mayMark)
      message: the tracker may not change a Pod's status or spec
      reason: Forbidden
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
      message: the tracker may not change a Pod's labels, finalizers, owners or generateName
      reason: Forbidden
    - expression: >-
        variables.before.all(key, key == 'readyline.dev/nudge' || variables.after[?key] == variables.before[?key])
        && variables.after.all(key, key == 'readyline.dev/nudge' || key in variables.before)
      message: the tracker may change no annotation but readyline.dev/nudge
      reason: Forbidden
    - expression: size(variables.after[?'readyline.dev/nudge'].orValue('')) <= 64
      message: the annotation readyline.dev/nudge may have 64 characters at most
      reason: Forbidden
---
# It has no selector, since any Pod that it left out would be open to any change.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: readyline-nudge
  labels:
    app.kubernetes.io/part-of: readyline
spec:
  policyName: readyline-nudge
  validationActions: [Deny]
