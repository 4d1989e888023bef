# HAMi sorts this pod's cards by their NUMA node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: near
spec:
  replicas: 2
  selector: {matchLabels: {app: near}}
  template:
    metadata:
      labels: {app: near}
      annotations: {hami.io/gpu-scheduler-policy: numa}
    spec:
      containers:
        - name: main
          image: example.com/near:1
          resources:
            limits: {cpu: "1", memory: 1Gi, nvidia.com/gpu: 1, nvidia.com/gpumem: 2048}
