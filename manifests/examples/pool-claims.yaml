# For pool.yaml. `serving` and `training` do not both fit, so the later one waits.
apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {pool: research}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {pool: research}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata:
  name: serving
  namespace: speech
spec:
  pool: research
  claim:
    requests.cpu: "8"
    requests.memory: 32Gi
    limits.nvidia.com/gpumem: "16000"
---
# It names no pool, so one is chosen.
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata:
  name: training
  namespace: vision
spec:
  claim:
    requests.cpu: "16"
    requests.memory: 64Gi
    limits.nvidia.com/gpumem: "40000"
