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
    - name: keys
      expression: variables.annotations.map(key, key) + variables.oldAnnotations.map(key, key)
    - name: deviceStrings
      expression: variables.keys.filter(key, key.matches('^hami[.]io/.+-(allocated|devices-to-allocate)$'))
    - name: otherVendor
      expression: variables.deviceStrings.exists(key, !key.startsWith('hami.io/vgpu-') && key in variables.oldAnnotations)
    # The vendors' own schedulers write these too, so they are guarded only on a pod that has a device string.
    - name: vendorsKeys
      expression: >-
        !variables.otherVendor ? [] : variables.keys.filter(key, key.startsWith('huawei.com/Ascend') || key in [
        'CAMBRICON_DSMLU_PROFILE', 'metax-tech.com/gpu-devices-allocated', 'mthreads.com/gpu-index',
        'BAIDU_COM_DEVICE_IDX', 'AWS_NEURON_IDS', 'assigned-containers', 'enflame.com/gcu-assigned-index',
        'enflame.com/gcu-assigned-minor'])
    - name: changed
      expression: >-
        (variables.deviceStrings + variables.vendorsKeys + [
        'hami.io/vgpu-mig-allocations', 'hami.io/vgpu-node', 'hami.io/vgpu-time', 'hami.io/bind-phase',
        'hami.io/bind-time']).filter(key, variables.annotations[?key] != variables.oldAnnotations[?key])
  validations:
    # Another vendor's plugin runs under an account of any name. It may write to nodes, which no tenant may.
    - expression: >-
        size(variables.changed) == 0 || (variables.otherVendor &&
        request.userInfo.username.startsWith('system:serviceaccount:') &&
        ['patch', 'update'].exists(verb, authorizer.group('').resource('nodes').check(verb).allowed()))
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
    - name: otherVendors
      expression: >-
        ['hygon.com/dcumem', 'hygon.com/dcucores', 'amd.com/gpumem', 'amd.com/gpucores',
        'iluvatar.ai/MR-V100.vMem', 'iluvatar.ai/MR-V100.vCore', 'iluvatar.ai/MR-V50.vMem',
        'iluvatar.ai/MR-V50.vCore', 'iluvatar.ai/BI-V150.vMem', 'iluvatar.ai/BI-V150.vCore',
        'iluvatar.ai/BI-V100.vMem', 'iluvatar.ai/BI-V100.vCore', 'huawei.com/Ascend910A-memory',
        'huawei.com/Ascend910A-core', 'huawei.com/Ascend910B2-memory', 'huawei.com/Ascend910B2-core',
        'huawei.com/Ascend910B3-memory', 'huawei.com/Ascend910B3-core', 'huawei.com/Ascend910B4-1-memory',
        'huawei.com/Ascend910B4-1-core', 'huawei.com/Ascend910B4-memory', 'huawei.com/Ascend910B4-core',
        'huawei.com/Ascend310P-memory', 'huawei.com/Ascend310P-core', 'huawei.com/Ascend910C-memory',
        'huawei.com/Ascend910C-core', 'cambricon.com/mlu.smlu.vmemory', 'cambricon.com/mlu.smlu.vcore',
        'metax-tech.com/vmemory', 'metax-tech.com/vcore', 'mthreads.com/sgpu-memory', 'mthreads.com/sgpu-core',
        'enflame.com/gcu-memory', 'enflame.com/gcu-core',
        'kunlunxin.com/vxpu-memory', 'hygon.com/dcunum', 'iluvatar.ai/MR-V100-vgpu', 'iluvatar.ai/MR-V50-vgpu',
        'iluvatar.ai/BI-V150-vgpu', 'iluvatar.ai/BI-V100-vgpu', 'cambricon.com/vmlu', 'metax-tech.com/sgpu',
        'mthreads.com/vgpu', 'enflame.com/drs-gcu', 'kunlunxin.com/vxpu']
  validations:
    # The API server requires a limit for each extended resource, so requests need no look.
    - expression: >-
        (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).all(c,
          dyn(c).?resources.?limits.orValue({}).all(name,
            !(name in variables.resources || name in variables.otherVendors) ||
            string(dyn(c).resources.limits[name]) == '0'))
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
