apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {pool: shared}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {pool: shared}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePool
metadata: {name: shared}
spec:
  selectors:
    - matchLabels: {pool: shared}
  quota:
    hard: {requests.nvidia.com/gpu: 8}
  sharing: {enabled: true, minRuntimeSeconds: 600}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {name: cards, namespace: speech}
spec:
  pool: shared
  claim: {requests.nvidia.com/gpu: 4}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {name: cards, namespace: vision}
spec:
  pool: shared
  claim: {requests.nvidia.com/gpu: 2}
  weight: 2
