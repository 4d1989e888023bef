# Keeps tenants from choosing, enlarging or hiding their own share of a card. Needs Kubernetes 1.30.
# Edit the accounts if fastfit or HAMi's device plugin runs under another name or namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fastfit-allocations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to a pod's status, and a Binding, can change its annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-a-trusted-account
      expression: >-
        !(request.userInfo.username in [
          'system:serviceaccount:fastfit:fastfit',
          'system:serviceaccount:kube-system:hami-device-plugin'])
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: changed
      expression: >-
        ['hami.io/vgpu-devices-allocated', 'hami.io/vgpu-devices-to-allocate', 'hami.io/vgpu-mig-allocations',
         'hami.io/vgpu-node', 'hami.io/vgpu-time', 'hami.io/bind-phase', 'hami.io/bind-time'
        ].filter(key, variables.annotations[?key] != variables.oldAnnotations[?key])
  validations:
    - expression: size(variables.changed) == 0
      reason: Forbidden
      messageExpression: >-
        'only fastfit and the device plugin may set, change or remove the annotation ' + variables.changed[0]
    - expression: >-
        object.metadata.?labels[?'hami.io/vgpu-node'] ==
        (oldObject == null ? optional.none() : oldObject.metadata.?labels[?'hami.io/vgpu-node'])
      reason: Forbidden
      message: only fastfit and the device plugin may set, change or remove the label hami.io/vgpu-node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fastfit-allocations
spec:
  policyName: fastfit-allocations
  validationActions: [Deny]
---
# The plugin is not told which pod it serves. One that skips the scheduler would get the cards of
# whichever pod holds the node's lock.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fastfit-node-name
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: names-a-node
      expression: object.spec.?nodeName.orValue('') != ''
    # A kubelet only mirrors a pod that it already runs. NVIDIA's operator checks each node with such a pod.
    - name: not-a-trusted-account
      expression: >-
        !('system:nodes' in request.userInfo.?groups.orValue([])) &&
        !(request.userInfo.username in ['system:serviceaccount:gpu-operator:nvidia-operator-validator'])
  variables:
    - name: resources
      expression: "['nvidia.com/gpu', 'nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores']"
  validations:
    # The API server requires a limit for each extended resource, so requests need no look.
    - expression: >-
        (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).all(c,
          variables.resources.all(name, string(dyn(c).?resources.?limits[?name].orValue('0')) == '0'))
      reason: Forbidden
      message: >-
        a pod that asks for a GPU may not set spec.nodeName, since no card would be chosen for it;
        use a nodeSelector on kubernetes.io/hostname
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fastfit-node-name
spec:
  policyName: fastfit-node-name
  validationActions: [Deny]
