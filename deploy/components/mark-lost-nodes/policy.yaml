# Lets the tracker turn a Pod's Ready from true to false with our reason, and nothing else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: readyline-mark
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
    - name: was
      expression: dyn(oldObject.status)
    - name: now
      expression: dyn(object.status)
    - name: readyBefore
      expression: variables.was.?conditions.orValue([]).filter(one, one.type == 'Ready')
    - name: readyAfter
      expression: variables.now.?conditions.orValue([]).filter(one, one.type == 'Ready')
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # The component of nudges grants this, and its own policy then confines the annotation.
    - name: mayNudge
      expression: authorizer.group('readyline.dev').resource('nudges').namespace(request.namespace).check('create').allowed()
  validations:
    - expression: >-
        object.spec == oldObject.spec
        && variables.now.all(key, key in variables.was)
        && variables.was.all(key, key == 'conditions' || (key in variables.now && variables.now[key] == variables.was[key]))
        && variables.now.?conditions.orValue([]).filter(one, one.type != 'Ready')
          == variables.was.?conditions.orValue([]).filter(one, one.type != 'Ready')
      message: the tracker may change nothing in a Pod's status or spec but Ready
      reason: Forbidden
    - expression: >-
        variables.readyAfter == variables.readyBefore
        || (size(variables.readyBefore) == 1 && variables.readyBefore[0].status == 'True'
          && size(variables.readyAfter) == 1 && variables.readyAfter[0].status == 'False'
          && variables.readyAfter[0].?reason.orValue('') == 'ReadylineNodeLost'
          && size(variables.readyAfter[0].?message.orValue('')) <= 512)
      message: the tracker may only turn Ready from true to false, with the reason ReadylineNodeLost
      reason: Forbidden
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
      message: the tracker may not change a Pod's labels, finalizers, owners or generateName
      reason: Forbidden
    - expression: >-
        variables.before == variables.after
        || (variables.mayNudge
          && variables.before.all(key, key == 'readyline.dev/nudge' || variables.after[?key] == variables.before[?key])
          && variables.after.all(key, key == 'readyline.dev/nudge' || key in variables.before))
      message: the tracker may change no annotation but that of nudges, where they are installed
      reason: Forbidden
---
# It has no selector, since any Pod that it left out would be open to any change.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: readyline-mark
  labels:
    app.kubernetes.io/part-of: readyline
spec:
  policyName: readyline-mark
  validationActions: [Deny]
