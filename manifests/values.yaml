# Build it from the Dockerfile. The tag defaults to the chart's appVersion.
image:
  repository: fastfit
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Unset: one if Helm can see that the cluster has a single node, else two.
replicas: null

# fastfit's settings file, such as {gpu: {nodePolicy: spread}, preemption: {enabled: true}}.
settings: {}

# Grants the rights that `fastfit defrag --apply` needs. settings.moves.afterSeconds grants them too.
allowMoves: false

resources:
  requests: {cpu: 250m, memory: 256Mi}

kubeScheduler:
  # Turn it off to add fastfit to a kube-scheduler that you already run.
  enabled: true
  # The tag defaults to the cluster's version.
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""
  # It filters 100 nodes for each pod and not all, and fastfit nominates a node if none of them fits.
  sampleNodes: true
  # From 1.34, without sampleNodes: waiting pods do not delay the rest, but a retry after an error takes 20 s.
  longBackoff: true
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Only for a kube-scheduler on the host, which then finds fastfit at 127.0.0.1:8888.
hostNetwork: false
# Unset: 8443, or 10250 on GKE, where a private control plane reaches no other. With hostNetwork, 8443.
port: null
nodeSelector: {}
tolerations: []
podAnnotations: {}
# Empty: the chart makes a class of its own, above every ordinary pod.
priorityClassName: ""

webhooks:
  enabled: true
  # Such as https://127.0.0.1:8443. The API server then calls this, and not the Service.
  url: ""
  # Besides kube-system and fastfit's own.
  ignoredNamespaces: []

# For pools that share: grants the right to evict, and makes other schedulers' GPU pods wait while fastfit is down.
sharing:
  enabled: false

# Off: fastfit issues and renews its own certificate.
certManager:
  enabled: false

# Keeps tenants from writing their own card allocations.
admissionPolicy:
  enabled: true
  # HAMi's device plugin must be able to write them.
  devicePluginAccount: system:serviceaccount:kube-system:hami-device-plugin

# Both need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
