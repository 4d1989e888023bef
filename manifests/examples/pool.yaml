# Two 24 GB cards' worth of GPU memory, with CPU and memory, for every namespace labelled pool=research.
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePool
metadata:
  name: research
spec:
  selectors:
    - matchLabels: {pool: research}
  quota:
    hard:
      requests.cpu: "32"
      requests.memory: 128Gi
      limits.nvidia.com/gpumem: "48000"  # MiB
  defaults:
    requests.cpu: 500m
    requests.memory: 1Gi
  config:
    orderedQueue: true
    defaultsZero: true
