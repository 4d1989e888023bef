apiVersion: v1
kind: List
omitted: {}
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: n
    uid: 1e3
    labels:
      y: Y
      n: n
      rate: 1e-4
      mode: 0o17
      hash: 5e412
      zip: 089
      gpu: 'on'
      version: '1.10'
  spec:
    unschedulable: true
    taints:
    - key: y
      value: N
      effect: NoSchedule
  status:
    allocatable:
      cpu: '8'
      memory: 64e9
      pods: '110'
- apiVersion: v1
  kind: Pod
  metadata:
    name: y
    namespace: n
    uid: 2e3
  spec:
    nodeName: n
    nodeSelector:
      y: Y
    containers:
    - name: n
      resources:
        requests:
          cpu: '1'
          memory: 1e9
  status:
    phase: Running
