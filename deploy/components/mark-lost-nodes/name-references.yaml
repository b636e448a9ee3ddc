# Older versions of Kustomize give the policy a prefix or a suffix and leave its binding pointing at
# the old name, and the API server then ignores both.
nameReference:
  - kind: ValidatingAdmissionPolicy
    group: admissionregistration.k8s.io
    fieldSpecs:
      - kind: ValidatingAdmissionPolicyBinding
        group: admissionregistration.k8s.io
        path: spec/policyName
