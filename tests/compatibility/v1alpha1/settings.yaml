# Every setting of release 0.1.0, each away from its default.
schedulerName: cards
gpu:
  resources:
    count: example.com/gpu
    memory: example.com/gpumem
    memoryPercentage: example.com/gpumem-percentage
    cores: example.com/gpucores
    priority: example.com/priority
  defaultMemory: 3000
  defaultCores: 5
  defaultCount: 2
  memoryFactor: 2
  nodePolicy: spread
  cardPolicy: binpack
preemption: {enabled: true}
scheduling: {bindTimeoutSeconds: 45, nodeLockSeconds: 90}
webhook:
  otherSchedulers: [notebooks]
  runtimeClassName: nvidia
  corePolicy: force
  hideCards: true
apps:
  headroomPercent: 50
  diskFloor: 1Gi
  ownerLabel: example.com/owner
  owners: {ann: {cpu: 8, memory: 32Gi}}
  prometheus:
    url: http://prometheus.invalid:9090
    queries:
      cpuUsed: my_cpu_used
      cpuTotal: my_cpu_total
      memoryUsed: my_memory_used
      memoryTotal: my_memory_total
      diskUsed: my_disk_used
      diskTotal: my_disk_total
      podCpu: my_pod_cpu
      podMemory: my_pod_memory
  pendingSeconds: 1200
  maxReservationsPerNamespace: 7
  maxReservationSeconds: 900
overcommit:
  default: {cpu: 2, memory: 4}
  dev: {cpu: 10, memory: 2}
  test: {cpu: 5, memory: 8}
  staging: {cpu: 4, memory: 16}
render:
  envPrefix: SITE
  clusterInfo: {STORAGE: /mnt/data}
  localStorageClass: local
  tolerations: [{key: dedicated, operator: Equal, value: services, effect: NoSchedule}]
  nodeAffinity: [{key: "example.com/{workspace}", operator: In, values: ["yes"]}]
  spreadOver: [example.com/rack]
server:
  listen: 127.0.0.1:0
  tlsListen: 127.0.0.1:0
  certDir: /etc/fastfit/tls
  certSecret: fastfit-tls
  certNames: [fastfit.cards.svc]
  webhookConfiguration: cards
  webhooksNeedCertificate: true
  namespace: cards
  hamiMetrics: both
  logFormat: json
  logLevel: debug
leadership: {lease: cards, leaseSeconds: 30, advertise: 127.0.0.1}
