routes:
  nodes:
    status: 200
    body:
      nodes:
      - name: big
        allocatable: {cpu: '64', ephemeral-storage: 1Ti, memory: 512Gi, nvidia.com/gpu: '20', pods: '500'}
        requested: {cpu: '3', ephemeral-storage: '0', memory: 6Gi, nvidia.com/gpu: '3', pods: '3'}
        cards:
        - id: GPU-big-0
          model: NVIDIA A100
          memoryMiB: 40000
          usedMemoryMiB: 40000
          usedCores: 0
          pods: [team-a/chat-0, team-a/train-0]
          heldBy: []
          slots: 10
          usedSlots: 2
          state: ready
          shared: true
        - id: GPU-big-1
          model: NVIDIA A100
          memoryMiB: 40000
          usedMemoryMiB: 30000
          usedCores: 0
          pods: [team-a/train]
          heldBy: [team-a/train]
          slots: 10
          usedSlots: 1
          state: ready
          shared: true
        problem: '*'
      - name: cpu
        allocatable: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, pods: '500'}
        requested: {cpu: '0', ephemeral-storage: '0', memory: '0', pods: '0'}
        cards: []
        problem: '*'
      - name: odd
        allocatable: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, nvidia.com/gpu: '20', pods: '500'}
        requested: {cpu: '0', ephemeral-storage: '0', memory: '0', nvidia.com/gpu: '0', pods: '0'}
        cards:
        - id: GPU-odd-0
          model: NVIDIA A10
          memoryMiB: 16000
          usedMemoryMiB: 0
          usedCores: 0
          pods: []
          heldBy: []
          slots: 10
          usedSlots: 0
          state: unhealthy
          shared: true
        - id: GPU-odd-1
          model: NVIDIA A10
          memoryMiB: 16000
          usedMemoryMiB: 0
          usedCores: 0
          pods: []
          heldBy: []
          slots: 10
          usedSlots: 0
          state: partitioned
          shared: true
        problem: '*'
      - name: small
        allocatable: {cpu: '16', ephemeral-storage: 1Ti, example.com/gpu: '10', memory: 64Gi, nvidia.com/gpu: '10',
          pods: '500'}
        requested: {cpu: '3', ephemeral-storage: '0', example.com/gpu: '0', memory: 4Gi, nvidia.com/gpu: '2', pods: '2'}
        cards:
        - id: GPU-small-0
          model: NVIDIA A10
          memoryMiB: 19000
          usedMemoryMiB: 14000
          usedCores: 30
          pods: [speech/asr, team-a/notes]
          heldBy: [team-a/notes]
          slots: 10
          usedSlots: 2
          state: ready
          shared: true
        problem: '*'
  summary:
    status: 200
    body:
      nodes: 4
      pods: 3
      waitingPods: 3
      cards: 5
      idleCards: 2
      gpuMemoryMiB: 131000
      usedGpuMemoryMiB: 84000
      heldGpuMemoryMiB: 42000
      strandedGpuMemoryMiB: 32000
      stranded:
      - {reason: CardOutOfService, message: '*', cards: 1, memoryMiB: 16000}
      - {reason: CardOutOfService, message: '*', cards: 1, memoryMiB: 16000}
      allocatable: {cpu: '96', memory: 640Gi}
      requested: {cpu: '6', memory: 10Gi}
      largest:
      - most: GpuMemory
        node: big
        resource: nvidia.com/gpu
        cards: 1
        gpuMemoryMiB: 10000
        cpu: '61'
        memory: 506Gi
        taints: []
      - most: Cpu
        node: big
        resource: ''
        cards: 0
        gpuMemoryMiB: 0
        cpu: '61'
        memory: 506Gi
        taints: []
      namespaces:
      - {namespace: team-a, gpuMemoryMiB: 82000}
      - {namespace: speech, gpuMemoryMiB: 2000}
  waiting pods:
    status: 200
    body:
      count: 2
      pods: [team-b/bypass, team-b/stranger]
  explain a waiting pod:
    status: 200
    body:
      pod: team-b/stranger
      verdict: DoesNotFitNow
      fits: false
      message: '*'
      node: ''
      cards: []
      fittingNodes: 0
      totalNodes: 4
      causes: []
      groups:
      - reason: CardInsufficientMemory
        message: '*'
        count: 1
        nodes: [big]
      - reason: CardNotHealth
        message: '*'
        count: 1
        nodes: [odd]
      - reason: CardTooSmall
        message: '*'
        count: 1
        nodes: [small]
      - reason: TaintToleration
        message: '*'
        count: 1
        nodes: [cpu]
      nearestMisses:
      - node: big
        reason: CardInsufficientMemory
        message: '*'
        needed: '20000'
        available: '10000'
        card: GPU-big-1
        heldBy: [team-a/train]
      - node: small
        reason: CardTooSmall
        message: '*'
        needed: '20000'
        available: '19000'
        card: GPU-small-0
        heldBy: []
      changes: '*'
      smallestChange: '*'
      leftToKubeScheduler: []
      warnings: '*'
  explain a bound pod:
    status: 200
    body:
      pod: team-a/chat-0
      verdict: Scheduled
      fits: true
      message: '*'
      node: big
      cards: [GPU-big-0]
      fittingNodes: 0
      totalNodes: 4
      causes: []
      groups: []
      nearestMisses: []
      changes: []
      smallestChange: null
      leftToKubeScheduler: []
      warnings: '*'
  explain a pod that never fits:
    status: 200
    body:
      pod: default/huge
      verdict: NeverFits
      fits: false
      message: '*'
      node: ''
      cards: []
      fittingNodes: 0
      totalNodes: 4
      causes: []
      groups:
      - reason: CardTooSmall
        message: '*'
        count: 2
        nodes: [big, small]
      - reason: CardNotHealth
        message: '*'
        count: 1
        nodes: [odd]
      - reason: TaintToleration
        message: '*'
        count: 1
        nodes: [cpu]
      nearestMisses:
      - node: big
        reason: CardTooSmall
        message: '*'
        needed: '90000'
        available: '40000'
        card: GPU-big-1
        heldBy: []
      - node: small
        reason: CardTooSmall
        message: '*'
        needed: '90000'
        available: '19000'
        card: GPU-small-0
        heldBy: []
      changes: '*'
      smallestChange: '*'
      leftToKubeScheduler: []
      warnings: '*'
  explain a pod over its claim:
    status: 200
    body:
      pod: speech/more
      verdict: DoesNotFitNow
      fits: false
      message: '*'
      node: ''
      cards: []
      fittingNodes: 0
      totalNodes: 4
      causes: []
      groups:
      - reason: ResourceQuotaNotFit
        message: '*'
        count: 1
        nodes: [small]
      - reason: NodeAffinity
        message: '*'
        count: 2
        nodes: [big, odd]
      - reason: TaintToleration
        message: '*'
        count: 1
        nodes: [cpu]
      nearestMisses:
      - node: small
        reason: ResourceQuotaNotFit
        message: '*'
        needed: '2000'
        available: '1000'
        card: ''
        heldBy: []
      changes: '*'
      smallestChange: '*'
      leftToKubeScheduler: []
      warnings: '*'
  filter a share:
    status: 200
    body:
      Nodes: null
      NodeNames: [big, small]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {cpu: '*', odd: CardNotHealth}
      Error: ''
  filter what only reserved room would fit:
    status: 200
    body:
      Nodes: null
      NodeNames: []
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: CardInsufficientMemory, cpu: '*', odd: CardNotHealth, small: CardTooSmall}
      Error: ''
  filter all cores:
    status: 200
    body:
      Nodes: null
      NodeNames: []
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: ExclusiveDeviceAllocateConflict, cpu: '*', odd: CardNotHealth, small: CardInsufficientCore}
      Error: ''
  filter many cores:
    status: 200
    body:
      Nodes: null
      NodeNames: [big]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {cpu: '*', odd: CardNotHealth, small: CardInsufficientCore}
      Error: ''
  filter many cards:
    status: 200
    body:
      Nodes: null
      NodeNames: []
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: NodeInsufficientDevice, cpu: '*', odd: NodeInsufficientDevice, small: NodeInsufficientDevice}
      Error: ''
  filter by model:
    status: 200
    body:
      Nodes: null
      NodeNames: [big]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {cpu: '*', odd: CardNotHealth, small: CardTypeMismatch}
      Error: ''
  filter by excluded model:
    status: 200
    body:
      Nodes: null
      NodeNames: [small]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: CardTypeMismatch, cpu: '*', odd: CardNotHealth}
      Error: ''
  filter by card:
    status: 200
    body:
      Nodes: null
      NodeNames: [small]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: CardUuidMismatch, cpu: '*', odd: CardNotHealth}
      Error: ''
  filter by excluded card:
    status: 200
    body:
      Nodes: null
      NodeNames: [big]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {cpu: '*', odd: CardNotHealth, small: CardUuidMismatch}
      Error: ''
  filter by mode:
    status: 200
    body:
      Nodes: null
      NodeNames: []
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: CardTypeMismatch, cpu: '*', odd: CardNotHealth, small: CardTypeMismatch}
      Error: ''
  filter by size:
    status: 200
    body:
      Nodes: null
      NodeNames: [big]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {cpu: '*', odd: CardNotHealth, small: CardTooSmall}
      Error: ''
  prioritize:
    status: 200
    body:
    - {Host: small, Score: '*'}
  preempt:
    status: 200
    body:
      NodeNameToMetaVictims: {}
  preempt with whole victims:
    status: 200
    body:
      NodeNameToMetaVictims:
        small:
          Pods:
          - {UID: uid-v}
          NumPDBViolations: 0
  the kubelet's verdict:
    status: 200
    body:
      admit: false
      reason: OutOfcpu
      message: '*'
      evictions: []
      otherEvictions: 0
  a running app:
    status: 200
    body:
      state: Running
      reason: PodsRunning
      message: '*'
      pods:
      - {namespace: team-a, name: chat-0, uid: bcfd71c0-1131-44f9-990e-6d6359dccae7, node: big, state: Running,
        server: false}
  a half-arrived app:
    status: 200
    body:
      state: Starting
      reason: PodStarting
      message: '*'
      pods:
      - {namespace: team-a, name: train-0, uid: 73992263-757a-4ba2-abd8-15c3a93da8d7, node: big, state: Running,
        server: false}
      - {namespace: team-a, name: train-1, uid: 27749a5c-df2e-4453-b570-58c4fcfba3f8, node: '', state: Starting,
        server: false}
  a reserved requirement:
    status: 200
    body:
      state: Starting
      reason: PodsMissing
      message: '*'
      pods: []
  a stopped app:
    status: 200
    body:
      state: Stopped
      reason: Stopped
      message: '*'
      pods: []
  an unknown app:
    status: 404
    body: {code: 404, reason: NotFound, message: '*'}
  admit what fits:
    status: 200
    body:
      code: 200
      admitted: true
      op: install
      guaranteed: false
      usageSource: requests
      placements:
      - workload: Deployment/new
        node: small
        cards: [GPU-small-0]
      warnings: '*'
      reservedUntil: null
  admit into reserved room:
    status: 400
    body:
      code: 400
      admitted: false
      op: install
      resource: gpu
      reason: SystemGPUPressure
      message: '*'
      failures:
      - {resource: gpu, reason: SystemGPUPressure, message: '*'}
      usageSource: requests
      warnings: '*'
  admit too much:
    status: 400
    body:
      code: 400
      admitted: false
      op: install
      resource: disk
      reason: DiskPressure
      message: '*'
      failures:
      - {resource: disk, reason: DiskPressure, message: '*'}
      - {resource: memory, reason: SystemMemoryPressure, message: '*'}
      - {resource: cpu, reason: SystemCPUPressure, message: '*'}
      - {resource: cpu, reason: K8sRequestCPUPressure, message: '*'}
      - {resource: memory, reason: K8sRequestMemoryPressure, message: '*'}
      usageSource: requests
      warnings: '*'
  admit nonsense:
    status: 422
    body: {code: 422, reason: InvalidRequest, message: '*'}
  copies:
    status: 200
    body: {copies: 5, atLeast: false}
  pools:
    status: 200
    body:
      pools:
      - name: research
        claims:
        - namespace: speech
          name: a-serving
          allocated: true
          inUse: true
          reason: NoExhaustions
          message: '*'
          holds: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
          position: null
          tooLarge: false
          behind: []
        - namespace: vision
          name: b-spare
          allocated: true
          inUse: false
          reason: NoExhaustions
          message: '*'
          holds: {limits.nvidia.com/gpumem: '1000', requests.cpu: '2'}
          position: null
          tooLarge: false
          behind: []
        - namespace: vision
          name: c-training
          allocated: false
          inUse: false
          reason: PoolExhausted
          message: '*'
          holds: {}
          position: 1
          tooLarge: false
          behind: []
        - namespace: speech
          name: d-behind
          allocated: false
          inUse: false
          reason: QueueExhausted
          message: '*'
          holds: {}
          position: 2
          tooLarge: false
          behind: [vision/c-training]
        allocation:
          hard: {limits.nvidia.com/gpumem: '8000', requests.cpu: '10'}
          used: {limits.nvidia.com/gpumem: '4000', requests.cpu: '6'}
          available: {limits.nvidia.com/gpumem: '4000', requests.cpu: '4'}
        exhaustions:
          requests.cpu: {available: '4', requesting: '6'}
        quotas:
          speech: {limits.nvidia.com/gpumem: '3000', requests.cpu: 4500m}
          vision: {limits.nvidia.com/gpumem: '1000', requests.cpu: 2500m}
        retained: {}
        conditions: '*'
        warnings: '*'
  one pool:
    status: 200
    body:
      name: research
      claims:
      - namespace: speech
        name: a-serving
        allocated: true
        inUse: true
        reason: NoExhaustions
        message: '*'
        holds: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
        position: null
        tooLarge: false
        behind: []
      - namespace: vision
        name: b-spare
        allocated: true
        inUse: false
        reason: NoExhaustions
        message: '*'
        holds: {limits.nvidia.com/gpumem: '1000', requests.cpu: '2'}
        position: null
        tooLarge: false
        behind: []
      - namespace: vision
        name: c-training
        allocated: false
        inUse: false
        reason: PoolExhausted
        message: '*'
        holds: {}
        position: 1
        tooLarge: false
        behind: []
      - namespace: speech
        name: d-behind
        allocated: false
        inUse: false
        reason: QueueExhausted
        message: '*'
        holds: {}
        position: 2
        tooLarge: false
        behind: [vision/c-training]
      allocation:
        hard: {limits.nvidia.com/gpumem: '8000', requests.cpu: '10'}
        used: {limits.nvidia.com/gpumem: '4000', requests.cpu: '6'}
        available: {limits.nvidia.com/gpumem: '4000', requests.cpu: '4'}
      exhaustions:
        requests.cpu: {available: '4', requesting: '6'}
      quotas:
        speech: {limits.nvidia.com/gpumem: '3000', requests.cpu: 4500m}
        vision: {limits.nvidia.com/gpumem: '1000', requests.cpu: 2500m}
      retained: {}
      conditions:
      - {type: Ready, status: 'True', reason: Succeeded, message: '*', lastTransitionTime: '*'}
      - {type: Exhausted, status: 'True', reason: PoolExhausted, message: '*', lastTransitionTime: '*'}
      - {type: Overcommitted, status: 'False', reason: WithinCluster, message: '*', lastTransitionTime: '*'}
      warnings: '*'
  order claims:
    status: 200
    body:
      name: research
      claims:
      - namespace: speech
        name: a-serving
        allocated: true
        inUse: false
        reason: NoExhaustions
        message: '*'
        holds: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
        position: null
        tooLarge: false
        behind: []
      - namespace: vision
        name: c-training
        allocated: true
        inUse: false
        reason: NoExhaustions
        message: '*'
        holds: {limits.nvidia.com/gpumem: '2000', requests.cpu: '6'}
        position: null
        tooLarge: false
        behind: []
      allocation:
        hard: {limits.nvidia.com/gpumem: '8000', requests.cpu: '10'}
        used: {limits.nvidia.com/gpumem: '5000', requests.cpu: '10'}
        available: {limits.nvidia.com/gpumem: '3000', requests.cpu: '0'}
      exhaustions: {}
      quotas:
        speech: {limits.nvidia.com/gpumem: '3000', requests.cpu: 4500m}
        vision: {limits.nvidia.com/gpumem: '2000', requests.cpu: 6500m}
      retained: {}
      conditions: []
      warnings: '*'
  webhook for a pod:
    status: 200
    body:
      apiVersion: admission.k8s.io/v1
      kind: AdmissionReview
      response:
        uid: '1'
        allowed: true
        patchType: JSONPatch
        patch: {/spec/schedulerName: fastfit}
  webhook for a workload:
    status: 200
    body:
      apiVersion: admission.k8s.io/v1
      kind: AdmissionReview
      response:
        uid: '1'
        allowed: false
        status: {code: 403, message: '*'}
  webhook for a pool:
    status: 200
    body:
      apiVersion: admission.k8s.io/v1
      kind: AdmissionReview
      response: {uid: '1', allowed: true}
  webhook for a claim:
    status: 200
    body:
      apiVersion: admission.k8s.io/v1
      kind: AdmissionReview
      response:
        uid: '1'
        allowed: false
        status: {code: 403, message: '*'}
  admit a reserved app again:
    status: 200
    body:
      code: 200
      admitted: true
      op: upgrade
      guaranteed: false
      usageSource: requests
      placements:
      - workload: Deployment/train
        node: big
        cards: [GPU-big-0]
      - workload: Deployment/train
        node: big
        cards: [GPU-big-1]
      warnings: '*'
      reservedUntil: '*'
  admit a reserved requirement again:
    status: 200
    body:
      code: 200
      admitted: true
      op: install
      guaranteed: false
      usageSource: requests
      placements:
      - workload: Requirement/notes
        node: small
        cards: [GPU-small-0]
      warnings: '*'
      reservedUntil: '*'
  place a reserved pod:
    status: 200
    body:
      Nodes: null
      NodeNames: [big]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {}
      Error: ''
  resume a running app:
    status: 409
    body: {code: 409, reason: NotStopped, message: '*'}
  resume a stopped app:
    status: 200
    body:
      code: 200
      admitted: true
      op: resume
      guaranteed: false
      usageSource: requests
      placements:
      - workload: Deployment/batch
        node: small
        cards: [GPU-small-0]
      - workload: Deployment/batch
        node: small
        cards: [GPU-small-0]
      warnings: '*'
      reservedUntil: '*'
  release a reservation:
    status: 200
    body: {released: true}
  stop an app:
    status: 200
    body:
      state: Stopped
      stopped: [Deployment/chat]
      notStopped: []
  forget an app:
    status: 200
    body: {released: false}
commands:
  top:
    exit: 0
    output:
      summary:
        nodes: 4
        pods: 3
        waitingPods: 3
        cards: 5
        idleCards: 2
        gpuMemoryMiB: 131000
        usedGpuMemoryMiB: 84000
        heldGpuMemoryMiB: 42000
        strandedGpuMemoryMiB: 32000
        stranded:
        - {reason: CardOutOfService, message: '*', cards: 1, memoryMiB: 16000}
        - {reason: CardOutOfService, message: '*', cards: 1, memoryMiB: 16000}
        allocatable: {cpu: '96', memory: 640Gi}
        requested: {cpu: '6', memory: 10Gi}
        largest:
        - most: GpuMemory
          node: big
          resource: nvidia.com/gpu
          cards: 1
          gpuMemoryMiB: 10000
          cpu: '61'
          memory: 506Gi
          taints: []
        - most: Cpu
          node: big
          resource: ''
          cards: 0
          gpuMemoryMiB: 0
          cpu: '61'
          memory: 506Gi
          taints: []
        namespaces:
        - {namespace: team-a, gpuMemoryMiB: 82000}
        - {namespace: speech, gpuMemoryMiB: 2000}
      nodes:
      - name: big
        allocatable: {cpu: '64', ephemeral-storage: 1Ti, memory: 512Gi, nvidia.com/gpu: '20', pods: '500'}
        requested: {cpu: '3', ephemeral-storage: '0', memory: 6Gi, nvidia.com/gpu: '3', pods: '3'}
        cards:
        - id: GPU-big-0
          model: NVIDIA A100
          memoryMiB: 40000
          usedMemoryMiB: 40000
          usedCores: 0
          pods: [team-a/chat-0, team-a/train-0]
          heldBy: []
          slots: 10
          usedSlots: 2
          state: ready
          shared: true
        - id: GPU-big-1
          model: NVIDIA A100
          memoryMiB: 40000
          usedMemoryMiB: 30000
          usedCores: 0
          pods: [team-a/train]
          heldBy: [team-a/train]
          slots: 10
          usedSlots: 1
          state: ready
          shared: true
        problem: '*'
      - name: cpu
        allocatable: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, pods: '500'}
        requested: {cpu: '0', ephemeral-storage: '0', memory: '0', pods: '0'}
        cards: []
        problem: '*'
      - name: odd
        allocatable: {cpu: '8', ephemeral-storage: 1Ti, memory: 32Gi, nvidia.com/gpu: '20', pods: '500'}
        requested: {cpu: '0', ephemeral-storage: '0', memory: '0', nvidia.com/gpu: '0', pods: '0'}
        cards:
        - id: GPU-odd-0
          model: NVIDIA A10
          memoryMiB: 16000
          usedMemoryMiB: 0
          usedCores: 0
          pods: []
          heldBy: []
          slots: 10
          usedSlots: 0
          state: unhealthy
          shared: true
        - id: GPU-odd-1
          model: NVIDIA A10
          memoryMiB: 16000
          usedMemoryMiB: 0
          usedCores: 0
          pods: []
          heldBy: []
          slots: 10
          usedSlots: 0
          state: partitioned
          shared: true
        problem: '*'
      - name: small
        allocatable: {cpu: '16', ephemeral-storage: 1Ti, example.com/gpu: '10', memory: 64Gi, nvidia.com/gpu: '10',
          pods: '500'}
        requested: {cpu: '3', ephemeral-storage: '0', example.com/gpu: '0', memory: 4Gi, nvidia.com/gpu: '2', pods: '2'}
        cards:
        - id: GPU-small-0
          model: NVIDIA A10
          memoryMiB: 19000
          usedMemoryMiB: 14000
          usedCores: 30
          pods: [speech/asr, team-a/notes]
          heldBy: [team-a/notes]
          slots: 10
          usedSlots: 2
          state: ready
          shared: true
        problem: '*'
  explain:
    exit: 1
    output:
      waiting: 2
      items:
      - pod: team-b/bypass
        verdict: NeverFits
        fits: false
        message: '*'
        node: ''
        cards: []
        fittingNodes: 0
        totalNodes: 4
        causes:
        - {reason: OtherScheduler, message: '*'}
        groups:
        - reason: CardTooSmall
          message: '*'
          count: 2
          nodes: [big, small]
        - reason: CardNotHealth
          message: '*'
          count: 1
          nodes: [odd]
        - reason: TaintToleration
          message: '*'
          count: 1
          nodes: [cpu]
        nearestMisses:
        - node: big
          reason: CardTooSmall
          message: '*'
          needed: '90000'
          available: '40000'
          card: GPU-big-1
          heldBy: []
        - node: small
          reason: CardTooSmall
          message: '*'
          needed: '90000'
          available: '19000'
          card: GPU-small-0
          heldBy: []
        changes: '*'
        smallestChange: '*'
        leftToKubeScheduler: []
        warnings: '*'
      - pod: team-b/stranger
        verdict: DoesNotFitNow
        fits: false
        message: '*'
        node: ''
        cards: []
        fittingNodes: 0
        totalNodes: 4
        causes: []
        groups:
        - reason: CardInsufficientMemory
          message: '*'
          count: 1
          nodes: [big]
        - reason: CardNotHealth
          message: '*'
          count: 1
          nodes: [odd]
        - reason: CardTooSmall
          message: '*'
          count: 1
          nodes: [small]
        - reason: TaintToleration
          message: '*'
          count: 1
          nodes: [cpu]
        nearestMisses:
        - node: big
          reason: CardInsufficientMemory
          message: '*'
          needed: '20000'
          available: '10000'
          card: GPU-big-1
          heldBy: [team-a/train]
        - node: small
          reason: CardTooSmall
          message: '*'
          needed: '20000'
          available: '19000'
          card: GPU-small-0
          heldBy: []
        changes: '*'
        smallestChange: '*'
        leftToKubeScheduler: []
        warnings: '*'
  claims:
    exit: 0
    output:
      pools:
      - name: research
        claims:
        - namespace: speech
          name: a-serving
          allocated: true
          inUse: true
          reason: NoExhaustions
          message: '*'
          holds: {limits.nvidia.com/gpumem: '3000', requests.cpu: '4'}
          position: null
          tooLarge: false
          behind: []
        - namespace: vision
          name: b-spare
          allocated: true
          inUse: false
          reason: NoExhaustions
          message: '*'
          holds: {limits.nvidia.com/gpumem: '1000', requests.cpu: '2'}
          position: null
          tooLarge: false
          behind: []
        - namespace: vision
          name: c-training
          allocated: false
          inUse: false
          reason: PoolExhausted
          message: '*'
          holds: {}
          position: 1
          tooLarge: false
          behind: []
        - namespace: speech
          name: d-behind
          allocated: false
          inUse: false
          reason: QueueExhausted
          message: '*'
          holds: {}
          position: 2
          tooLarge: false
          behind: [vision/c-training]
        allocation:
          hard: {limits.nvidia.com/gpumem: '8000', requests.cpu: '10'}
          used: {limits.nvidia.com/gpumem: '4000', requests.cpu: '6'}
          available: {limits.nvidia.com/gpumem: '4000', requests.cpu: '4'}
        exhaustions:
          requests.cpu: {available: '4', requesting: '6'}
        quotas:
          speech: {limits.nvidia.com/gpumem: '3000', requests.cpu: 4500m}
          vision: {limits.nvidia.com/gpumem: '1000', requests.cpu: 2500m}
        retained: {}
        conditions: '*'
        warnings: '*'
  check:
    exit: 1
    output:
      findings:
      - {subject: Node odd, reason: MIG, message: '*', blocking: true}
      - {subject: Pod team-b/bypass, reason: OtherScheduler, message: '*', blocking: false}
  admit:
    exit: 0
    output:
      code: 200
      admitted: true
      op: install
      guaranteed: false
      usageSource: requests
      placements:
      - workload: Deployment/new
        node: small
        cards: [GPU-small-0]
      warnings: '*'
      reservedUntil: null
      moreCopies: 1
      moreCopiesAtLeast: false
  app status:
    exit: 1
    output:
      state: Stopped
      reason: Stopped
      message: '*'
      pods: []
settings:
  renamed resources:
    status: 200
    body:
      Nodes: null
      NodeNames: [small]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {big: '*', cpu: '*', odd: '*'}
      Error: ''
  webhook:
    status: 200
    body:
      apiVersion: admission.k8s.io/v1
      kind: AdmissionReview
      response:
        uid: '1'
        allowed: true
        patchType: JSONPatch
        patch:
          /spec/schedulerName: cards
          /spec/containers/0/resources/limits/example.com~1gpu: '2'
          /spec/containers/0/env:
          - {name: GPU_CORE_UTILIZATION_POLICY, value: force}
          /spec/containers/1/env:
          - {name: NVIDIA_VISIBLE_DEVICES, value: none}
          /spec/runtimeClassName: nvidia
  webhook for a priority:
    status: 200
    body:
      apiVersion: admission.k8s.io/v1
      kind: AdmissionReview
      response:
        uid: '1'
        allowed: true
        patchType: JSONPatch
        patch:
          /spec/schedulerName: cards
          /spec/containers/0/env:
          - {name: CUDA_TASK_PRIORITY, value: '1'}
          - {name: GPU_CORE_UTILIZATION_POLICY, value: force}
          /spec/runtimeClassName: nvidia
  memory factor:
    status: 200
    body:
      pod: default/p
      verdict: NeverFits
      fits: false
      message: '*'
      node: ''
      cards: []
      fittingNodes: 0
      totalNodes: 4
      causes:
      - {reason: OtherScheduler, message: '*'}
      groups:
      - reason: CardTooSmall
        message: '*'
        count: 1
        nodes: [small]
      - reason: NodeAffinity
        message: '*'
        count: 2
        nodes: [big, odd]
      - reason: TaintToleration
        message: '*'
        count: 1
        nodes: [cpu]
      nearestMisses:
      - node: small
        reason: CardTooSmall
        message: '*'
        needed: '30000'
        available: '19000'
        card: GPU-small-0
        heldBy: []
      changes: '*'
      smallestChange: '*'
      leftToKubeScheduler: []
      warnings: '*'
  default share:
    status: 200
    body:
      Nodes: null
      NodeNames: [small]
      FailedNodes: {}
      FailedAndUnresolvableNodes: {}
      Error: ''
  what the default share holds:
    status: 200
    body:
      nodes: 4
      pods: 3
      waitingPods: 3
      cards: 5
      idleCards: 4
      gpuMemoryMiB: 131000
      usedGpuMemoryMiB: 3000
      heldGpuMemoryMiB: 3000
      strandedGpuMemoryMiB: 112000
      stranded: '*'
      allocatable: {cpu: '96', memory: 640Gi}
      requested: {cpu: '3', memory: 4Gi}
      largest: '*'
      namespaces:
      - {namespace: default, gpuMemoryMiB: 3000}
  headroom:
    status: 400
    body:
      code: 400
      admitted: false
      op: install
      resource: memory
      reason: SystemMemoryPressure
      message: '*'
      failures:
      - {resource: memory, reason: SystemMemoryPressure, message: '*'}
      - {resource: memory, reason: UserMemoryPressure, message: '*'}
      - {resource: cpu, reason: UserCPUPressure, message: '*'}
      usageSource: requests
      warnings: '*'
  owner:
    status: 400
    body:
      code: 400
      admitted: false
      op: install
      resource: memory
      reason: UserMemoryPressure
      message: '*'
      failures:
      - {resource: memory, reason: UserMemoryPressure, message: '*'}
      - {resource: cpu, reason: UserCPUPressure, message: '*'}
      usageSource: requests
      warnings: '*'
  longest reservation:
    status: 413
    body: {code: 413, reason: TooLarge, message: '*'}
  render:
    status: 200
    body:
      manifests:
      - apiVersion: apps/v1
        kind: StatefulSet
        metadata:
          name: db
          namespace: team-a
          labels: {app: db, app.kubernetes.io/instance: db}
        spec:
          serviceName: db
          replicas: 1
          revisionHistoryLimit: 3
          selector:
            matchLabels: {app: db, app.kubernetes.io/instance: db}
          template:
            metadata:
              labels: {app: db, app.kubernetes.io/instance: db}
            spec:
              enableServiceLinks: false
              containers:
              - name: db
                image: postgres:17
                env:
                - {name: IS_K8S, value: 'true'}
                - name: POD_IP
                  valueFrom:
                    fieldRef: {apiVersion: v1, fieldPath: status.podIP}
                - name: HOST_IP
                  valueFrom:
                    fieldRef: {apiVersion: v1, fieldPath: status.hostIP}
                - name: SELF_HOST
                  valueFrom:
                    fieldRef: {apiVersion: v1, fieldPath: status.podIP}
                - name: POD_NAME
                  valueFrom:
                    fieldRef: {apiVersion: v1, fieldPath: metadata.name}
                - name: POD_UUID
                  valueFrom:
                    fieldRef: {apiVersion: v1, fieldPath: metadata.uid}
                - {name: SITE_NAMESPACE, value: team-a}
                - {name: SITE_CPU_ORIGIN, value: '1'}
                - {name: SITE_CPU_REQUEST, value: '0.1'}
                - {name: SITE_CPU_LIMIT, value: '1'}
                - {name: SITE_MEM_ORIGIN, value: '512'}
                - {name: SITE_MEM_REQUEST, value: '256'}
                - {name: SITE_MEM_LIMIT, value: '512'}
                resources:
                  requests: {cpu: 100m, memory: 256Mi}
                  limits: {cpu: '1', memory: 512Mi}
                volumeMounts:
                - {name: data, mountPath: /data, readOnly: false}
                - {name: hostpath-1, mountPath: /shared, readOnly: false}
              volumes:
              - name: hostpath-1
                hostPath: {path: /mnt/data/db}
              tolerations:
              - {key: dedicated, value: services, effect: NoSchedule}
              affinity:
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                    - matchExpressions:
                      - key: example.com/dev
                        operator: In
                        values: ['yes']
                podAntiAffinity:
                  preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 100
                    podAffinityTerm:
                      labelSelector:
                        matchLabels: {app: db}
                      topologyKey: example.com/rack
          volumeClaimTemplates:
          - metadata: {name: data}
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 10Gi}
              storageClassName: local
      - apiVersion: v1
        kind: Service
        metadata:
          name: db
          namespace: team-a
          labels: {app: db, app.kubernetes.io/instance: db}
        spec:
          clusterIP: None
          selector: {app: db, app.kubernetes.io/instance: db}
  ratios of test:
    status: 200
    body:
      manifests:
      - apiVersion: apps/v1
        kind: StatefulSet
        metadata: '*'
        spec:
          serviceName: db
          replicas: 1
          revisionHistoryLimit: 3
          selector:
            matchLabels: {app: db, app.kubernetes.io/instance: db}
          template:
            metadata: '*'
            spec:
              enableServiceLinks: false
              containers:
              - name: db
                image: postgres:17
                env: '*'
                resources:
                  requests: {cpu: 200m, memory: 64Mi}
                  limits: {cpu: '1', memory: 512Mi}
                volumeMounts:
                - {name: data, mountPath: /data, readOnly: false}
                - {name: hostpath-1, mountPath: /shared, readOnly: false}
              volumes:
              - name: hostpath-1
                hostPath: {path: /mnt/data/db}
              tolerations: '*'
              affinity: '*'
          volumeClaimTemplates:
          - metadata: '*'
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 10Gi}
              storageClassName: local
      - apiVersion: v1
        kind: Service
        metadata: '*'
        spec:
          clusterIP: None
          selector: {app: db, app.kubernetes.io/instance: db}
  ratios of staging:
    status: 200
    body:
      manifests:
      - apiVersion: apps/v1
        kind: StatefulSet
        metadata: '*'
        spec:
          serviceName: db
          replicas: 1
          revisionHistoryLimit: 3
          selector:
            matchLabels: {app: db, app.kubernetes.io/instance: db}
          template:
            metadata: '*'
            spec:
              enableServiceLinks: false
              containers:
              - name: db
                image: postgres:17
                env: '*'
                resources:
                  requests: {cpu: 250m, memory: 32Mi}
                  limits: {cpu: '1', memory: 512Mi}
                volumeMounts:
                - {name: data, mountPath: /data, readOnly: false}
                - {name: hostpath-1, mountPath: /shared, readOnly: false}
              volumes:
              - name: hostpath-1
                hostPath: {path: /mnt/data/db}
              tolerations: '*'
              affinity: '*'
          volumeClaimTemplates:
          - metadata: '*'
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 10Gi}
              storageClassName: local
      - apiVersion: v1
        kind: Service
        metadata: '*'
        spec:
          clusterIP: None
          selector: {app: db, app.kubernetes.io/instance: db}
  ratios of other:
    status: 200
    body:
      manifests:
      - apiVersion: apps/v1
        kind: StatefulSet
        metadata: '*'
        spec:
          serviceName: db
          replicas: 1
          revisionHistoryLimit: 3
          selector:
            matchLabels: {app: db, app.kubernetes.io/instance: db}
          template:
            metadata: '*'
            spec:
              enableServiceLinks: false
              containers:
              - name: db
                image: postgres:17
                env: '*'
                resources:
                  requests: {cpu: 500m, memory: 128Mi}
                  limits: {cpu: '1', memory: 512Mi}
                volumeMounts:
                - {name: data, mountPath: /data, readOnly: false}
                - {name: hostpath-1, mountPath: /shared, readOnly: false}
              volumes:
              - name: hostpath-1
                hostPath: {path: /mnt/data/db}
              tolerations: '*'
              affinity: '*'
          volumeClaimTemplates:
          - metadata: '*'
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 10Gi}
              storageClassName: local
      - apiVersion: v1
        kind: Service
        metadata: '*'
        spec:
          clusterIP: None
          selector: {app: db, app.kubernetes.io/instance: db}
  scheduler-config:
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 200, burst: 400}
    leaderElection: {leaderElect: true, resourceName: cards-scheduler}
    percentageOfNodesToScore: 100
    profiles:
    - schedulerName: cards
      pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: [example.com/gpumem, example.com/gpumem-percentage, example.com/gpucores, example.com/priority]
    - schedulerName: hami-scheduler
      pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: [example.com/gpumem, example.com/gpumem-percentage, example.com/gpucores, example.com/priority]
    extenders:
    - {urlPrefix: 'http://127.0.0.1:8888', nodeCacheCapable: true, ignorable: false, filterVerb: place, prioritizeVerb: prioritize,
      preemptVerb: preempt, weight: 100, httpTimeout: 10s}
    - {urlPrefix: 'http://127.0.0.1:8888', nodeCacheCapable: true, ignorable: false, bindVerb: bind, httpTimeout: 45s}
