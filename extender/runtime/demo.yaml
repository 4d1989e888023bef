# The cluster that `fastfit serve --demo` serves. Every name in it is made up.
---
apiVersion: v1
kind: Namespace
metadata: {name: default}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-a}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-b}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-big
  labels: {kubernetes.io/hostname: gpu-big}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id":"GPU-big-0","index":0,"type":"NVIDIA A100 80GB","devmem":81920,"devcore":100,"count":10,"health":true},
      {"id":"GPU-big-1","index":1,"type":"NVIDIA A100 80GB","devmem":81920,"devcore":100,"count":10,"health":true}]
status:
  allocatable: {cpu: "64", memory: 512Gi, ephemeral-storage: 500Gi, pods: "110", nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-mixed
  labels: {kubernetes.io/hostname: gpu-mixed}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id":"GPU-mixed-0","index":0,"type":"NVIDIA A10","devmem":24576,"devcore":100,"count":10,"health":true},
      {"id":"GPU-mixed-1","index":1,"type":"NVIDIA Tesla T4","devmem":15360,"devcore":100,"count":10,"health":true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, ephemeral-storage: 500Gi, pods: "110", nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-small
  labels: {kubernetes.io/hostname: gpu-small}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id":"GPU-small-0","index":0,"type":"NVIDIA Tesla T4","devmem":15360,"devcore":100,"count":10,"health":true},
      {"id":"GPU-small-1","index":1,"type":"NVIDIA Tesla T4","devmem":15360,"devcore":100,"count":10,"health":true}]
status:
  allocatable: {cpu: "16", memory: 64Gi, ephemeral-storage: 500Gi, pods: "110", nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-only
  labels: {kubernetes.io/hostname: cpu-only}
status:
  allocatable: {cpu: "16", memory: 64Gi, ephemeral-storage: 500Gi, pods: "110"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: train-0
  labels: {app.kubernetes.io/instance: train}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-big-0,NVIDIA,71680,80:;"}
spec:
  schedulerName: fastfit
  nodeName: gpu-big
  containers:
    - name: main
      image: example/train
      resources:
        limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "71680", nvidia.com/gpucores: "80"}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-b
  name: chat-0
  labels: {app.kubernetes.io/instance: chat}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-big-1,NVIDIA,40960,30:;"}
spec:
  schedulerName: fastfit
  nodeName: gpu-big
  containers:
    - name: main
      image: example/chat
      resources:
        limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "40960", nvidia.com/gpucores: "30"}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-b
  name: embed-0
  labels: {app.kubernetes.io/instance: embed}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-mixed-0,NVIDIA,12288,0:;"}
spec:
  schedulerName: fastfit
  nodeName: gpu-mixed
  containers:
    - name: main
      image: example/embed
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "12288"}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: notebook-0
  labels: {app.kubernetes.io/instance: notebook}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-mixed-1,NVIDIA,8192,0:;"}
spec:
  schedulerName: fastfit
  nodeName: gpu-mixed
  containers:
    - name: main
      image: example/notebook
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "8192"}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: speech-0
  labels: {app.kubernetes.io/instance: speech}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-small-0,NVIDIA,9216,0:;"}
spec:
  schedulerName: fastfit
  nodeName: gpu-small
  containers:
    - name: main
      image: example/speech
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "9216"}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: speech-1
  labels: {app.kubernetes.io/instance: speech}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-small-1,NVIDIA,9216,0:;"}
spec:
  schedulerName: fastfit
  nodeName: gpu-small
  containers:
    - name: main
      image: example/speech
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "9216"}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-b
  name: web-0
  labels: {app.kubernetes.io/instance: web}
spec:
  schedulerName: fastfit
  nodeName: cpu-only
  containers:
    - name: main
      image: example/web
      resources:
        limits: {cpu: "2", memory: 4Gi}
status: {phase: Running, startTime: "2025-01-06T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-b
  name: chat-1
  labels: {app.kubernetes.io/instance: chat}
spec:
  schedulerName: fastfit
  containers:
    - name: main
      image: example/chat
      resources:
        limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "49152"}
status: {phase: Pending}
---
# Waiting would not help this one: the cluster has no such card.
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: finetune-0
  labels: {app.kubernetes.io/instance: finetune}
  annotations: {nvidia.com/use-gputype: H100}
spec:
  schedulerName: fastfit
  containers:
    - name: main
      image: example/finetune
      resources:
        limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "20480"}
status: {phase: Pending}
---
# A pool for two other namespaces. `sweep` is short of GPU memory, and `notebook` would fit but must queue.
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePool
metadata: {name: research}
spec:
  selectors:
    - matchLabels: {pool: research}
  quota:
    hard: {requests.cpu: "32", requests.memory: 128Gi, limits.nvidia.com/gpumem: "49152"}
  config: {orderedQueue: true, defaultsZero: true}
---
apiVersion: v1
kind: Namespace
metadata: {name: audio, labels: {pool: research}}
---
apiVersion: v1
kind: Namespace
metadata: {name: vision, labels: {pool: research}}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {namespace: vision, name: training, creationTimestamp: "2026-01-05T09:00:00Z"}
spec:
  pool: research
  claim: {requests.cpu: "16", requests.memory: 48Gi, limits.nvidia.com/gpumem: "32768"}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {namespace: audio, name: sweep, creationTimestamp: "2026-01-05T10:00:00Z"}
spec:
  pool: research
  claim: {requests.cpu: "8", requests.memory: 32Gi, limits.nvidia.com/gpumem: "24576"}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {namespace: vision, name: notebook, creationTimestamp: "2026-01-05T11:00:00Z"}
spec:
  pool: research
  claim: {requests.cpu: "2", requests.memory: 8Gi, limits.nvidia.com/gpumem: "4096"}
---
# The lab: two nodes that only take pods which tolerate them, with a borrower, a gang and a move.
apiVersion: v1
kind: Node
metadata:
  name: lab-1
  labels: {kubernetes.io/hostname: lab-1, dedicated: lab}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id":"GPU-lab1-0","index":0,"type":"NVIDIA L4","devmem":24576,"devcore":100,"count":10,"health":true},
      {"id":"GPU-lab1-1","index":1,"type":"NVIDIA L4","devmem":24576,"devcore":100,"count":10,"health":true}]
spec:
  taints: [{key: dedicated, value: lab, effect: NoSchedule}]
status:
  allocatable: {cpu: "16", memory: 64Gi, ephemeral-storage: 500Gi, pods: "110", nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: lab-2
  labels: {kubernetes.io/hostname: lab-2, dedicated: lab}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id":"GPU-lab2-0","index":0,"type":"NVIDIA L4","devmem":24576,"devcore":100,"count":10,"health":true},
      {"id":"GPU-lab2-1","index":1,"type":"NVIDIA L4","devmem":24576,"devcore":100,"count":10,"health":true}]
spec:
  taints: [{key: dedicated, value: lab, effect: NoSchedule}]
status:
  allocatable: {cpu: "16", memory: 64Gi, ephemeral-storage: 500Gi, pods: "110", nvidia.com/gpu: "20"}
---
# `search` owns one card and uses one and a half. It borrows the half from `robotics`, which is idle.
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePool
metadata: {name: lab}
spec:
  selectors:
    - matchLabels: {pool: lab}
  quota:
    hard: {requests.nvidia.com/gpu: "2"}
  sharing: {enabled: true, minRuntimeSeconds: 600}
---
apiVersion: v1
kind: Namespace
metadata: {name: robotics, labels: {pool: lab}}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {namespace: robotics, name: cards, creationTimestamp: "2026-01-05T09:00:00Z"}
spec:
  pool: lab
  claim: {requests.nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Namespace
metadata: {name: search, labels: {pool: lab}}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {namespace: search, name: cards, creationTimestamp: "2026-01-05T09:00:00Z"}
spec:
  pool: lab
  claim: {requests.nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: search
  name: rank-0
  labels: {app.kubernetes.io/instance: rank}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-lab1-0,NVIDIA,12288,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: rank, uid: rank, controller: true}]
spec:
  schedulerName: fastfit
  nodeName: lab-1
  nodeSelector: {dedicated: lab}
  tolerations: [{key: dedicated, value: lab}]
  containers:
    - name: main
      image: example/rank
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "12288"}
status: {phase: Running, startTime: "2026-01-05T10:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: search
  name: rank-1
  labels: {app.kubernetes.io/instance: rank}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-lab1-1,NVIDIA,12288,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: rank, uid: rank, controller: true}]
spec:
  schedulerName: fastfit
  nodeName: lab-1
  nodeSelector: {dedicated: lab}
  tolerations: [{key: dedicated, value: lab}]
  containers:
    - name: main
      image: example/rank
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "12288"}
status: {phase: Running, startTime: "2026-01-05T11:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: search
  name: rank-2
  labels: {app.kubernetes.io/instance: rank}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-lab2-0,NVIDIA,12288,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: rank, uid: rank, controller: true}]
spec:
  schedulerName: fastfit
  nodeName: lab-2
  nodeSelector: {dedicated: lab}
  tolerations: [{key: dedicated, value: lab}]
  containers:
    - name: main
      image: example/rank
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "12288"}
status: {phase: Running, startTime: "2026-01-05T12:00:00Z"}
---
# A gang that needs two whole cards. Only one is empty, until a pod of `rank` moves.
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: pretrain-0
  labels: {app.kubernetes.io/instance: pretrain, fastfit.dev/gang: pretrain}
  annotations: {fastfit.dev/gang-size: "2"}
spec:
  schedulerName: fastfit
  nodeSelector: {dedicated: lab}
  tolerations: [{key: dedicated, value: lab}]
  containers:
    - name: main
      image: example/pretrain
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
status: {phase: Pending}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: team-a
  name: pretrain-1
  labels: {app.kubernetes.io/instance: pretrain, fastfit.dev/gang: pretrain}
  annotations: {fastfit.dev/gang-size: "2"}
spec:
  schedulerName: fastfit
  nodeSelector: {dedicated: lab}
  tolerations: [{key: dedicated, value: lab}]
  containers:
    - name: main
      image: example/pretrain
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
status: {phase: Pending}
