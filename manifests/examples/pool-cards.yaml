apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels: {pool: cards}
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePool
metadata: {name: cards}
spec:
  selectors:
    - matchLabels: {pool: cards}
  quota:
    hard: {requests.nvidia.com/gpu: 8}
  config: {defaultsZero: true}  # a namespace with no claim gets no cards
---
apiVersion: fastfit.dev/v1alpha1
kind: ResourcePoolClaim
metadata: {name: cards, namespace: team-a}
spec:
  pool: cards
  claim: {requests.nvidia.com/gpu: 2}
