apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: big
    uid: 74147b03-0fcd-44b5-9b5c-9f96ff16b38a
    resourceVersion: '232'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/hostname: big}
    annotations: {hami.io/node-nvidia-register: '[{"id": "GPU-big-0", "count": 10, "devmem": 40000, "devcore": 100,
        "type": "NVIDIA A100", "mode": "hami-core", "health": true}, {"index": 1, "id": "GPU-big-1", "count": 10,
        "devmem": 40000, "devcore": 100, "type": "NVIDIA A100", "mode": "hami-core", "health": true}]'}
  spec: {}
  status:
    capacity: {cpu: '64', ephemeral-storage: 1Ti, memory: 512Gi, nvidia.com/gpu: '20', pods: '500'}
    allocatable: {cpu: '64', ephemeral-storage: 1Ti, memory: 512Gi, nvidia.com/gpu: '20', pods: '500'}
    conditions:
    - {type: Ready, status: 'True', lastHeartbeatTime: null, lastTransitionTime: null}
    daemonEndpoints:
      kubeletEndpoint: {Port: 0}
    nodeInfo: {machineID: '', systemUUID: '', bootID: '', kernelVersion: '', osImage: '', containerRuntimeVersion: '',
      kubeletVersion: '', kubeProxyVersion: '', operatingSystem: '', architecture: ''}
- apiVersion: v1
  kind: Node
  metadata:
    name: cpu
    uid: f352b365-2f0a-44c7-81df-b5ec2f2c8445
    resourceVersion: '211'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/hostname: cpu}
  spec:
    taints:
    - {key: dedicated, effect: NoSchedule}
  status:
    capacity: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, pods: '500'}
    allocatable: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, pods: '500'}
    conditions:
    - {type: Ready, status: 'True', lastHeartbeatTime: null, lastTransitionTime: null}
    daemonEndpoints:
      kubeletEndpoint: {Port: 0}
    nodeInfo: {machineID: '', systemUUID: '', bootID: '', kernelVersion: '', osImage: '', containerRuntimeVersion: '',
      kubeletVersion: '', kubeProxyVersion: '', operatingSystem: '', architecture: ''}
- apiVersion: v1
  kind: Node
  metadata:
    name: odd
    uid: 74fa388e-6077-41ba-b88c-5067f1d3b62b
    resourceVersion: '210'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/hostname: odd}
    annotations: {hami.io/node-nvidia-register: '[{"id": "GPU-odd-0", "count": 10, "devmem": 16000, "devcore": 100,
        "type": "NVIDIA A10", "mode": "hami-core"}, {"index": 1, "id": "GPU-odd-1", "count": 10, "devmem": 16000,
        "devcore": 100, "type": "NVIDIA A10", "mode": "mig", "health": true}]'}
  spec: {}
  status:
    capacity: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, nvidia.com/gpu: '20', pods: '500'}
    allocatable: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, nvidia.com/gpu: '20', pods: '500'}
    conditions:
    - {type: Ready, status: 'True', lastHeartbeatTime: null, lastTransitionTime: null}
    daemonEndpoints:
      kubeletEndpoint: {Port: 0}
    nodeInfo: {machineID: '', systemUUID: '', bootID: '', kernelVersion: '', osImage: '', containerRuntimeVersion: '',
      kubeletVersion: '', kubeProxyVersion: '', operatingSystem: '', architecture: ''}
- apiVersion: v1
  kind: Node
  metadata:
    name: small
    uid: 743da928-581a-4322-bdf4-0bdb8a1d1679
    resourceVersion: '270'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/hostname: small}
    annotations: {hami.io/node-nvidia-register: '[{"id": "GPU-small-0", "count": 10, "devmem": 19000, "devcore":
        100, "type": "NVIDIA A10", "mode": "hami-core", "health": true}]'}
  spec: {}
  status:
    capacity: {cpu: '16', ephemeral-storage: 1Ti, example.com/gpu: '10', memory: 64Gi, nvidia.com/gpu: '10', pods: '500'}
    allocatable: {cpu: '16', ephemeral-storage: 1Ti, example.com/gpu: '10', memory: 64Gi, nvidia.com/gpu: '10',
      pods: '500'}
    conditions:
    - {type: Ready, status: 'True', lastHeartbeatTime: null, lastTransitionTime: null}
    daemonEndpoints:
      kubeletEndpoint: {Port: 0}
    nodeInfo: {machineID: '', systemUUID: '', bootID: '', kernelVersion: '', osImage: '', containerRuntimeVersion: '',
      kubeletVersion: '', kubeProxyVersion: '', operatingSystem: '', architecture: ''}
- apiVersion: v1
  kind: Namespace
  metadata:
    name: default
    uid: db5e9b34-9c4e-4126-8db9-0f84c7ab5944
    resourceVersion: '26'
    creationTimestamp: '2026-12-26T09:34:37Z'
    labels: {kubernetes.io/metadata.name: default}
  spec:
    finalizers: [kubernetes]
  status: {phase: Active}
- apiVersion: v1
  kind: Namespace
  metadata:
    name: speech
    uid: 57bce8a1-eade-4363-9502-63563f220d89
    resourceVersion: '214'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/metadata.name: speech, pool: research}
  spec:
    finalizers: [kubernetes]
  status: {phase: Active}
- apiVersion: v1
  kind: Namespace
  metadata:
    name: team-a
    uid: 3a84b4e8-6ef1-4d11-bacd-4f149f21cf32
    resourceVersion: '212'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {example.com/owner: ann, fastfit.dev/admission: enforce, kubernetes.io/metadata.name: team-a}
  spec:
    finalizers: [kubernetes]
  status: {phase: Active}
- apiVersion: v1
  kind: Namespace
  metadata:
    name: team-b
    uid: ca5d0a8a-dd8e-47e3-9866-67500d1a5e48
    resourceVersion: '213'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/metadata.name: team-b}
  spec:
    finalizers: [kubernetes]
  status: {phase: Active}
- apiVersion: v1
  kind: Namespace
  metadata:
    name: vision
    uid: 956ac023-e196-444e-8b06-2dce666f7dac
    resourceVersion: '215'
    creationTimestamp: '2026-12-26T09:34:39Z'
    labels: {kubernetes.io/metadata.name: vision, pool: research}
  spec:
    finalizers: [kubernetes]
  status: {phase: Active}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: batch, namespace: team-a, uid: 5aa06cab-9a8b-4d8f-ba20-d9a8e7ab14c9, resourceVersion: '239',
    generation: 2, creationTimestamp: '2026-12-26T09:34:43Z'}
  spec:
    replicas: 0
    selector:
      matchLabels: {app: batch}
    template:
      metadata:
        labels: {app: batch}
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 1k}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        nodeSelector: {kubernetes.io/hostname: small}
        securityContext: {}
        schedulerName: default-scheduler
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxUnavailable: 25%, maxSurge: 25%}
    revisionHistoryLimit: 10
    progressDeadlineSeconds: 600
  status: {}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: chat, namespace: team-a, uid: 160903cb-207b-4ac1-9a92-5718d18e94ce, resourceVersion: '217', generation: 1,
    creationTimestamp: '2026-12-26T09:34:41Z'}
  spec:
    replicas: 1
    selector:
      matchLabels: {app: chat}
    template:
      metadata:
        labels: {app: chat}
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 10k}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        nodeSelector: {kubernetes.io/hostname: big}
        securityContext: {}
        schedulerName: default-scheduler
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxUnavailable: 25%, maxSurge: 25%}
    revisionHistoryLimit: 10
    progressDeadlineSeconds: 600
  status: {}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: train, namespace: team-a, uid: ab8edfb5-dc6d-483b-8491-60452170d1d0, resourceVersion: '227',
    generation: 1, creationTimestamp: '2026-12-26T09:34:42Z'}
  spec:
    replicas: 2
    selector:
      matchLabels: {app: train}
    template:
      metadata:
        labels: {app: train}
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 30k}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        nodeSelector: {kubernetes.io/hostname: big}
        securityContext: {}
        schedulerName: default-scheduler
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxUnavailable: 25%, maxSurge: 25%}
    revisionHistoryLimit: 10
    progressDeadlineSeconds: 600
  status: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: asr
    namespace: speech
    uid: b970708e-9b46-495f-a929-75090a74a289
    resourceVersion: '271'
    generation: 1
    creationTimestamp: '2026-12-26T09:34:43Z'
    labels: {hami.io/vgpu-node: small}
    annotations: {hami.io/bind-phase: allocating, hami.io/bind-time: '1798277683', hami.io/vgpu-devices-allocated: 'GPU-small-0,NVIDIA,2000,30:;',
      hami.io/vgpu-devices-to-allocate: 'GPU-small-0,NVIDIA,2000,30:;', hami.io/vgpu-node: small, hami.io/vgpu-time: '1798277683'}
  spec:
    containers:
    - name: main
      image: app
      resources:
        limits: {cpu: '1', nvidia.com/gpu: '1', nvidia.com/gpucores: '30', nvidia.com/gpumem: 2k}
        requests: {cpu: '1', nvidia.com/gpu: '1', nvidia.com/gpucores: '30', nvidia.com/gpumem: 2k}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    nodeSelector: {kubernetes.io/hostname: small}
    nodeName: small
    securityContext: {}
    schedulerName: fastfit
    tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - {type: PodScheduled, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: Initialized, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    containerStatuses:
    - name: main
      state:
        running: {startedAt: null}
      lastState: {}
      ready: true
      restartCount: 0
      image: app
      imageID: ''
      started: true
    qosClass: Burstable
- apiVersion: v1
  kind: Pod
  metadata:
    name: chat-0
    namespace: team-a
    uid: bcfd71c0-1131-44f9-990e-6d6359dccae7
    resourceVersion: '223'
    generation: 1
    creationTimestamp: '2026-12-26T09:34:41Z'
    labels: {app: chat, hami.io/vgpu-node: big}
    annotations: {hami.io/bind-phase: allocating, hami.io/bind-time: '1798277681', hami.io/vgpu-devices-allocated: 'GPU-big-0,NVIDIA,10000,0:;',
      hami.io/vgpu-devices-to-allocate: 'GPU-big-0,NVIDIA,10000,0:;', hami.io/vgpu-node: big, hami.io/vgpu-time: '1798277681'}
  spec:
    containers:
    - name: main
      image: app
      resources:
        limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 10k}
        requests: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 10k}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    nodeSelector: {kubernetes.io/hostname: big}
    nodeName: big
    securityContext: {}
    schedulerName: fastfit
    tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - {type: PodScheduled, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: Initialized, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    containerStatuses:
    - name: main
      state:
        running: {startedAt: null}
      lastState: {}
      ready: true
      restartCount: 0
      image: app
      imageID: ''
      started: true
    qosClass: Guaranteed
- apiVersion: v1
  kind: Pod
  metadata:
    name: train-0
    namespace: team-a
    uid: 73992263-757a-4ba2-abd8-15c3a93da8d7
    resourceVersion: '233'
    generation: 1
    creationTimestamp: '2026-12-26T09:34:42Z'
    labels: {app: train, hami.io/vgpu-node: big}
    annotations: {hami.io/bind-phase: allocating, hami.io/bind-time: '1798277682', hami.io/vgpu-devices-allocated: 'GPU-big-0,NVIDIA,30000,0:;',
      hami.io/vgpu-devices-to-allocate: 'GPU-big-0,NVIDIA,30000,0:;', hami.io/vgpu-node: big, hami.io/vgpu-time: '1798277682'}
  spec:
    containers:
    - name: main
      image: app
      resources:
        limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 30k}
        requests: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 30k}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    nodeSelector: {kubernetes.io/hostname: big}
    nodeName: big
    securityContext: {}
    schedulerName: fastfit
    tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - {type: PodScheduled, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: Initialized, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
    containerStatuses:
    - name: main
      state:
        running: {startedAt: null}
      lastState: {}
      ready: true
      restartCount: 0
      image: app
      imageID: ''
      started: true
    qosClass: Guaranteed
- apiVersion: v1
  kind: Pod
  metadata:
    name: train-1
    namespace: team-a
    uid: 27749a5c-df2e-4453-b570-58c4fcfba3f8
    resourceVersion: '272'
    generation: 1
    creationTimestamp: '2026-12-26T09:34:43Z'
    labels: {app: train}
  spec:
    containers:
    - name: main
      image: app
      resources:
        limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 30k}
        requests: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: 30k}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    nodeSelector: {kubernetes.io/hostname: big}
    securityContext: {}
    schedulerName: fastfit
    tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status: {phase: Pending, qosClass: Guaranteed}
- apiVersion: v1
  kind: Pod
  metadata: {name: bypass, namespace: team-b, uid: d0fc7006-a117-4385-bac5-1c65f1635a9c, resourceVersion: '274',
    generation: 1, creationTimestamp: '2026-12-26T09:34:43Z'}
  spec:
    containers:
    - name: main
      image: app
      resources:
        limits: {nvidia.com/gpu: '1', nvidia.com/gpumem: 90k}
        requests: {nvidia.com/gpu: '1', nvidia.com/gpumem: 90k}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    securityContext: {}
    schedulerName: other
    tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status: {phase: Pending, qosClass: BestEffort}
- apiVersion: v1
  kind: Pod
  metadata: {name: stranger, namespace: team-b, uid: f0835cac-4aa5-47d2-a086-8f122a73977d, resourceVersion: '273',
    generation: 1, creationTimestamp: '2026-12-26T09:34:43Z'}
  spec:
    containers:
    - name: main
      image: app
      resources:
        limits: {nvidia.com/gpu: '1', nvidia.com/gpumem: 20k}
        requests: {nvidia.com/gpu: '1', nvidia.com/gpumem: 20k}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    securityContext: {}
    schedulerName: fastfit
    tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status: {phase: Pending, qosClass: BestEffort}
- apiVersion: fastfit.dev/v1alpha1
  kind: App
  metadata: {creationTimestamp: '2026-12-26T09:34:43Z', generation: 2, name: batch, namespace: team-a, resourceVersion: '238',
    uid: 04ec718b-9d25-454a-bc01-4275e22af2bd}
  spec:
    digest: 7f91a752e4898f88977340ff8170df82
    stopWhenUnschedulable: true
    stopped:
      message: stopped on request
      reason: Stopped
      saved:
      - kind: Deployment
        labels: {app: batch}
        name: batch
        namespace: team-a
        replicas: 2
        selector:
          matchLabels: {app: batch}
    workloads:
    - kind: Deployment
      labels: {app: batch}
      name: batch
      namespace: team-a
      replicas: 2
      selector:
        matchLabels: {app: batch}
- apiVersion: fastfit.dev/v1alpha1
  kind: App
  metadata: {creationTimestamp: '2026-12-26T09:34:41Z', generation: 2, name: chat, namespace: team-a, resourceVersion: '225',
    uid: 8549dd13-c1c4-4d88-9dd9-01e735567f47}
  spec:
    digest: 2189d4582af492ee457a06c226c7aee9
    workloads:
    - kind: Deployment
      labels: {app: chat}
      name: chat
      namespace: team-a
      replicas: 1
      selector:
        matchLabels: {app: chat}
  status: {message: every pod is running, reason: PodsRunning, state: Running}
- apiVersion: fastfit.dev/v1alpha1
  kind: App
  metadata: {creationTimestamp: '2026-12-26T09:34:43Z', generation: 1, name: notes, namespace: team-a, resourceVersion: '240',
    uid: 471e9452-6f10-4602-9bc8-c388f9d26801}
  spec:
    digest: 85b2be127f1bf0ca90b22df48b84627e
    requirement: {cpu: '2', gpu: 12000Mi, memory: 4Gi}
    reservation:
      digest: 85b2be127f1bf0ca90b22df48b84627e
      expires: '2026-12-26T10:34:44Z'
      groups:
      - slots:
        - cards:
          - - [GPU-small-0, 12000, 0]
          node: small
        template:
          metadata:
            labels: {app.kubernetes.io/instance: notes}
            namespace: team-a
          spec:
            containers:
            - name: requirement
              resources:
                limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 12000}
                requests: {cpu: 2000m, memory: 4294967296}
            tolerations:
            - {key: nvidia.com/gpu, operator: Exists}
        workload:
          kind: Requirement
          labels: {app.kubernetes.io/instance: notes}
          name: notes
          namespace: team-a
          replicas: 1
          selector:
            matchLabels: {app.kubernetes.io/instance: notes}
      id: a26bf82b9a33
- apiVersion: fastfit.dev/v1alpha1
  kind: App
  metadata: {creationTimestamp: '2026-12-26T09:34:42Z', generation: 2, name: train, namespace: team-a, resourceVersion: '235',
    uid: 55fa35c9-7059-45a3-a9f6-b26e03dfc8ee}
  spec:
    digest: 83e2ac9a7165e2b59990f3e058fa390b
    reservation:
      arrived: [73992263-757a-4ba2-abd8-15c3a93da8d7]
      digest: 83e2ac9a7165e2b59990f3e058fa390b
      expires: '2026-12-26T10:34:42Z'
      groups:
      - slots:
        - cards:
          - - [GPU-big-0, 30000, 0]
          node: big
          taken: true
        - cards:
          - - [GPU-big-1, 30000, 0]
          node: big
        template:
          metadata:
            labels: {app: train}
            namespace: team-a
          spec:
            containers:
            - name: main
              resources:
                limits: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: '30000'}
                requests: {cpu: '1', memory: 2Gi, nvidia.com/gpu: '1', nvidia.com/gpumem: '30000'}
            nodeSelector: {kubernetes.io/hostname: big}
            schedulerName: fastfit
            tolerations:
            - {effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists}
            - {effect: NoExecute, key: node.kubernetes.io/unreachable, operator: Exists}
        workload:
          kind: Deployment
          labels: {app: train}
          name: train
          namespace: team-a
          replicas: 2
          selector:
            matchLabels: {app: train}
      id: fd48c7c2ce9a
    workloads:
    - kind: Deployment
      labels: {app: train}
      name: train
      namespace: team-a
      replicas: 2
      selector:
        matchLabels: {app: train}
  status: {message: Deployment/train has 1 of 2 pods, reason: PodsMissing, state: Starting}
- apiVersion: fastfit.dev/v1alpha1
  kind: ResourcePool
  metadata:
    creationTimestamp: '2026-12-26T09:34:43Z'
    finalizers: [fastfit.dev/pool]
    generation: 1
    name: research
    resourceVersion: '262'
    uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b
  spec:
    config: {defaultsZero: true, deleteBoundResources: true, orderedQueue: true}
    defaults: {requests.cpu: 500m}
    quota:
      hard: {limits.nvidia.com/gpumem: '8000', requests.cpu: '10'}
    selectors:
    - matchLabels: {pool: research}
  status:
    allocation:
      available: {limits.nvidia.com/gpumem: '4000', requests.cpu: '4'}
      hard: {limits.nvidia.com/gpumem: '8000', requests.cpu: '10'}
      used: {limits.nvidia.com/gpumem: '4000', requests.cpu: '6'}
    claimCount: 2
    claims:
      speech:
      - claims: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
        name: a-serving
        uid: 2641f3d5-b549-4946-8c3a-aa7cf8b3daac
      vision:
      - claims: {limits.nvidia.com/gpumem: '1000', requests.cpu: '2'}
        name: b-spare
        uid: ed714599-a00f-41fc-9467-3be3520eb640
    conditions:
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: reconciled, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: claims wait for requests.cpu, reason: PoolExhausted,
      status: 'True', type: Exhausted}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: the cluster has all that the pool promises, reason: WithinCluster,
      status: 'False', type: Overcommitted}
    exhaustions:
      requests.cpu: {available: '4', requesting: '6'}
    namespaceCount: 2
    namespaces: [speech, vision]
    observedGeneration: 1
    waitingCount: 2
- apiVersion: fastfit.dev/v1alpha1
  kind: ResourcePoolClaim
  metadata: {creationTimestamp: '2026-12-26T09:34:43Z', generation: 1, name: a-serving, namespace: speech, resourceVersion: '268',
    uid: 2641f3d5-b549-4946-8c3a-aa7cf8b3daac}
  spec:
    claim: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
    pool: research
  status:
    allocated: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
    conditions:
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: reconciled, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: 'holds limits.nvidia.com/gpumem=3000, requests.cpu=4',
      reason: NoExhaustions, status: 'False', type: Exhausted}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: the claim is in use, reason: InUse, status: 'True',
      type: Bound}
    observedGeneration: 1
    pool: {name: research, uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b}
- apiVersion: fastfit.dev/v1alpha1
  kind: ResourcePoolClaim
  metadata: {creationTimestamp: '2026-12-26T09:34:43Z', generation: 1, name: d-behind, namespace: speech, resourceVersion: '263',
    uid: 7e42e999-479a-4b15-9132-00585cba705a}
  spec:
    claim: {limits.nvidia.com/gpumem: '500', requests.cpu: '1'}
    pool: research
  status:
    conditions:
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: reconciled, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: 'requested: requests.cpu=1, queued: requests.cpu=6;
        position 2 in the queue', reason: QueueExhausted, status: 'True', type: Exhausted}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: the claim is not allocated, reason: Failed, status: 'False',
      type: Bound}
    observedGeneration: 1
    pool: {name: research, uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b}
    position: 2
- apiVersion: fastfit.dev/v1alpha1
  kind: ResourcePoolClaim
  metadata: {creationTimestamp: '2026-12-26T09:34:43Z', generation: 2, name: b-spare, namespace: vision, resourceVersion: '254',
    uid: ed714599-a00f-41fc-9467-3be3520eb640}
  spec:
    claim: {limits.nvidia.com/gpumem: '1000', requests.cpu: '2'}
    pool: research
  status:
    allocated: {limits.nvidia.com/gpumem: '1000', requests.cpu: '2'}
    conditions:
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: reconciled, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: 'holds limits.nvidia.com/gpumem=1000, requests.cpu=2',
      reason: NoExhaustions, status: 'False', type: Exhausted}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: the claim is not in use, reason: Unused, status: 'False',
      type: Bound}
    observedGeneration: 2
    pool: {name: research, uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b}
- apiVersion: fastfit.dev/v1alpha1
  kind: ResourcePoolClaim
  metadata: {creationTimestamp: '2026-12-26T09:34:43Z', generation: 1, name: c-training, namespace: vision, resourceVersion: '259',
    uid: 48e45348-bc56-44ef-bddb-1aad0282d756}
  spec:
    claim: {limits.nvidia.com/gpumem: '2000', requests.cpu: '6'}
    pool: research
  status:
    conditions:
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: reconciled, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: 'requested: requests.cpu=6, available: requests.cpu=4;
        position 1 in the queue', reason: PoolExhausted, status: 'True', type: Exhausted}
    - {lastTransitionTime: '2026-12-26T09:34:43Z', message: the claim is not allocated, reason: Failed, status: 'False',
      type: Bound}
    observedGeneration: 1
    pool: {name: research, uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b}
    position: 1
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: fastfit-pool-research
    namespace: speech
    uid: c875d56b-4811-4af7-a36d-ba5e792e0273
    resourceVersion: '245'
    creationTimestamp: '2026-12-26T09:34:43Z'
    labels: {fastfit.dev/pool: research}
    ownerReferences:
    - {apiVersion: fastfit.dev/v1alpha1, kind: ResourcePool, name: research, uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b,
      controller: true}
  spec:
    hard: {limits.nvidia.com/gpumem: 3k, requests.cpu: 4500m}
  status: {}
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: fastfit-pool-research
    namespace: vision
    uid: 44de21f9-4546-4edb-80eb-13a1bda49359
    resourceVersion: '253'
    creationTimestamp: '2026-12-26T09:34:43Z'
    labels: {fastfit.dev/pool: research}
    ownerReferences:
    - {apiVersion: fastfit.dev/v1alpha1, kind: ResourcePool, name: research, uid: 2db4a832-ff4d-414d-a8ef-402cadb52a7b,
      controller: true}
  spec:
    hard: {limits.nvidia.com/gpumem: 1k, requests.cpu: 2500m}
  status: {}
