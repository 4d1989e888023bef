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
