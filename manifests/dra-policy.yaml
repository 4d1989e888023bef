# For `dra.allocate`: leaves fastfit as the only allocator of the two GPU drivers' devices. The API server
# itself would let two allocators give out one device. Edit the account if fastfit runs under another.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fastfit-devices
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [resourceclaims, resourceclaims/status]
  variables:
    - name: trusted
      expression: request.userInfo.username == 'system:serviceaccount:fastfit:fastfit'
    - name: mark
      expression: object.metadata.?annotations[?'fastfit.dev/allocated-for'].orValue('')
    - name: oldMark
      expression: "oldObject == null ? '' : oldObject.metadata.?annotations[?'fastfit.dev/allocated-for'].orValue('')"
    - name: allocates
      expression: >-
        oldObject != null && !oldObject.?status.?allocation.hasValue() &&
        object.?status.?allocation.?devices.?results.orValue([]).exists(r,
          r.driver in ['gpu.nvidia.com', 'hami-core-gpu.project-hami.io'] && !r.?adminAccess.orValue(false))
  validations:
    - expression: variables.trusted || variables.mark == variables.oldMark
      reason: Forbidden
      message: only fastfit may set, change or remove the annotation fastfit.dev/allocated-for
    # The chart's kube-scheduler has fastfit's account, but never writes the annotation.
    - expression: >-
        !variables.allocates ||
        (variables.trusted && object.status.?reservedFor.orValue([]).exists(c, c.uid == variables.mark))
      reason: Forbidden
      message: >-
        only fastfit allocates the devices of this driver; create the pod again with schedulerName fastfit-dra
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fastfit-devices
spec:
  policyName: fastfit-devices
  validationActions: [Deny]
