routes: [POST /filter, POST /place, POST /prioritize, POST /preempt, POST /bind, GET /v1/nodes, GET /v1/summary,
  GET /v1/snapshot, GET /v1/pods/waiting, 'GET /v1/pods/{namespace}/{name}/explain', POST /v1/pods/explain, POST
    /v1/pods/admit, POST /v1/apps/admit, POST /v1/apps/copies, 'GET /v1/apps/{namespace}/{name}', 'POST /v1/apps/{namespace}/{name}/stop',
  'POST /v1/apps/{namespace}/{name}/resume', 'DELETE /v1/apps/{namespace}/{name}/reservation', 'DELETE /v1/apps/{namespace}/{name}',
  POST /v1/workloads/render, POST /v1/claims/order, GET /v1/pools, 'GET /v1/pools/{name}', POST /webhooks/pods,
  POST /webhooks/workloads, POST /webhooks/resourcepools, POST /webhooks/resourcepoolclaims, GET /healthz, GET /readyz,
  GET /metrics, GET /openapi.json, GET /]
flags:
  fastfit: [--help, --install-completion, --show-completion, -h]
  fastfit top: [--all, --certificate-authority, --config, --context, --demo, --help, --kubeconfig, --namespace,
    --output, --server, --snapshot, --tls-server-name, --token, -A, -h, -n, -o]
  fastfit explain: [--certificate-authority, --config, --context, --demo, --filename, --help, --kubeconfig, --namespace,
    --output, --server, --snapshot, --tls-server-name, --token, -f, -h, -n, -o]
  fastfit admit: [--accelerator, --as-admin, --as-user, --certificate-authority, --config, --context, --demo, --filename,
    --help, --kubeconfig, --name, --namespace, --op, --output, --reserve, --reserve-for, --server, --skip, --snapshot,
    --tls-server-name, --token, -f, -h, -n, -o]
  fastfit claims: [--certificate-authority, --config, --context, --demo, --filename, --help, --kubeconfig, --namespace,
    --output, --server, --snapshot, --tls-server-name, --token, -f, -h, -n, -o]
  fastfit snapshot: [--certificate-authority, --config, --context, --demo, --help, --kubeconfig, --output, --server,
    --snapshot, --tls-server-name, --token, -h, -o]
  fastfit serve: [--cert-dir, --config, --context, --demo, --help, --kubeconfig, --listen, --log-format, --snapshot,
    --tls-listen, -h]
  fastfit scheduler-config: [--config, --help, --kubeconfig, --kubernetes, --merge, --url, -h]
  fastfit render: [--certificate-authority, --config, --context, --demo, --filename, --help, --kubeconfig, --namespace,
    --output, --server, --snapshot, --tls-server-name, --token, -f, -h, -n, -o]
  fastfit remove-finalizers: [--context, --help, --kubeconfig, -h]
  fastfit check: [--certificate-authority, --config, --context, --demo, --help, --kubeconfig, --output, --server,
    --snapshot, --tls-server-name, --token, -h, -o]
  fastfit import-hami: [--filename, --help, --output, -f, -h, -o]
  fastfit replay: [--churn, --help, --nodes, --output, --plot, --policy, --seeds, -h, -o]
  fastfit app status: [--certificate-authority, --config, --context, --demo, --help, --kubeconfig, --namespace,
    --output, --server, --snapshot, --timeout, --tls-server-name, --token, --wait, -h, -n, -o]
  fastfit app stop: [--certificate-authority, --config, --context, --demo, --help, --kubeconfig, --namespace, --output,
    --server, --shared-server, --snapshot, --timeout, --tls-server-name, --token, --wait, -h, -n, -o]
  fastfit app resume: [--certificate-authority, --config, --context, --demo, --help, --kubeconfig, --namespace,
    --no-reserve, --output, --reserve, --server, --snapshot, --timeout, --tls-server-name, --token, --wait, -h,
    -n, -o]
settings: {schedulerName: FASTFIT_SCHEDULER_NAME, gpu.resources.count: FASTFIT_GPU_RESOURCES_COUNT, gpu.resources.memory: FASTFIT_GPU_RESOURCES_MEMORY,
  gpu.resources.memoryPercentage: FASTFIT_GPU_RESOURCES_MEMORY_PERCENTAGE, gpu.resources.cores: FASTFIT_GPU_RESOURCES_CORES,
  gpu.resources.priority: FASTFIT_GPU_RESOURCES_PRIORITY, gpu.defaultMemory: FASTFIT_GPU_DEFAULT_MEMORY, gpu.defaultCores: FASTFIT_GPU_DEFAULT_CORES,
  gpu.defaultCount: FASTFIT_GPU_DEFAULT_COUNT, gpu.memoryFactor: FASTFIT_GPU_MEMORY_FACTOR, gpu.nodePolicy: FASTFIT_GPU_NODE_POLICY,
  gpu.cardPolicy: FASTFIT_GPU_CARD_POLICY, preemption.enabled: FASTFIT_PREEMPTION_ENABLED, scheduling.bindTimeoutSeconds: FASTFIT_SCHEDULING_BIND_TIMEOUT_SECONDS,
  scheduling.nodeLockSeconds: FASTFIT_SCHEDULING_NODE_LOCK_SECONDS, webhook.otherSchedulers: FASTFIT_WEBHOOK_OTHER_SCHEDULERS,
  webhook.runtimeClassName: FASTFIT_WEBHOOK_RUNTIME_CLASS_NAME, webhook.corePolicy: FASTFIT_WEBHOOK_CORE_POLICY,
  webhook.hideCards: FASTFIT_WEBHOOK_HIDE_CARDS, apps.headroomPercent: FASTFIT_APPS_HEADROOM_PERCENT, apps.diskFloor: FASTFIT_APPS_DISK_FLOOR,
  apps.ownerLabel: FASTFIT_APPS_OWNER_LABEL, apps.owners: FASTFIT_APPS_OWNERS, apps.prometheus: FASTFIT_APPS_PROMETHEUS,
  apps.pendingSeconds: FASTFIT_APPS_PENDING_SECONDS, apps.maxReservationsPerNamespace: FASTFIT_APPS_MAX_RESERVATIONS_PER_NAMESPACE,
  apps.maxReservationSeconds: FASTFIT_APPS_MAX_RESERVATION_SECONDS, overcommit.default.cpu: FASTFIT_OVERCOMMIT_DEFAULT_CPU,
  overcommit.default.memory: FASTFIT_OVERCOMMIT_DEFAULT_MEMORY, overcommit.dev.cpu: FASTFIT_OVERCOMMIT_DEV_CPU,
  overcommit.dev.memory: FASTFIT_OVERCOMMIT_DEV_MEMORY, overcommit.test.cpu: FASTFIT_OVERCOMMIT_TEST_CPU, overcommit.test.memory: FASTFIT_OVERCOMMIT_TEST_MEMORY,
  overcommit.staging.cpu: FASTFIT_OVERCOMMIT_STAGING_CPU, overcommit.staging.memory: FASTFIT_OVERCOMMIT_STAGING_MEMORY,
  render.envPrefix: FASTFIT_RENDER_ENV_PREFIX, render.clusterInfo: FASTFIT_RENDER_CLUSTER_INFO, render.localStorageClass: FASTFIT_RENDER_LOCAL_STORAGE_CLASS,
  render.tolerations: FASTFIT_RENDER_TOLERATIONS, render.nodeAffinity: FASTFIT_RENDER_NODE_AFFINITY, render.spreadOver: FASTFIT_RENDER_SPREAD_OVER,
  server.listen: FASTFIT_SERVER_LISTEN, server.tlsListen: FASTFIT_SERVER_TLS_LISTEN, server.certDir: FASTFIT_SERVER_CERT_DIR,
  server.certSecret: FASTFIT_SERVER_CERT_SECRET, server.certNames: FASTFIT_SERVER_CERT_NAMES, server.webhookConfiguration: FASTFIT_SERVER_WEBHOOK_CONFIGURATION,
  server.webhooksNeedCertificate: FASTFIT_SERVER_WEBHOOKS_NEED_CERTIFICATE, server.namespace: FASTFIT_SERVER_NAMESPACE,
  server.hamiMetrics: FASTFIT_SERVER_HAMI_METRICS, server.logFormat: FASTFIT_SERVER_LOG_FORMAT, server.logLevel: FASTFIT_SERVER_LOG_LEVEL,
  leadership.lease: FASTFIT_LEADERSHIP_LEASE, leadership.leaseSeconds: FASTFIT_LEADERSHIP_LEASE_SECONDS, leadership.advertise: FASTFIT_LEADERSHIP_ADVERTISE}
metrics:
  fastfit_verb_duration_seconds: [histogram, le, verb]
  fastfit_request_duration_seconds: [histogram, code, le, route]
  fastfit_decisions: [counter, reason]
  fastfit_binds: [counter, reason]
  fastfit_refused_requests: [counter, reason]
  fastfit_forwarded_requests: [counter]
  fastfit_certificate_expiry_timestamp_seconds: [gauge]
  fastfit_retries: [counter]
  fastfit_waiting_pods: [gauge]
  fastfit_evictions: [counter]
  fastfit_build_info: [gauge, version]
  fastfit_leader: [gauge]
  fastfit_leader_terms: [counter]
  fastfit_ready: [gauge]
  fastfit_nodes: [gauge]
  fastfit_pods: [gauge]
  fastfit_pending_pods: [gauge]
  fastfit_holds: [gauge, kind]
  fastfit_watch_lag_seconds: [gauge, kind]
  fastfit_drift: [counter, kind]
  fastfit_pool_resource: [gauge, pool, resource]
  fastfit_pool_limit: [gauge, pool, resource]
  fastfit_pool_usage: [gauge, pool, resource]
  fastfit_pool_available: [gauge, pool, resource]
  fastfit_pool_usage_percentage: [gauge, pool, resource]
  fastfit_pool_exhaustion: [gauge, pool, resource]
  fastfit_pool_exhaustion_percentage: [gauge, pool, resource]
  fastfit_pool_namespace_usage: [gauge, pool, resource, target_namespace]
  fastfit_pool_namespace_usage_percentage: [gauge, pool, resource, target_namespace]
  fastfit_pool_condition: [gauge, condition, pool]
  fastfit_claim_pool: [gauge, name, pool, target_namespace]
  fastfit_claim_condition: [gauge, condition, name, target_namespace]
  fastfit_claim_resource: [gauge, name, resource, target_namespace]
  fastfit_card_memory_bytes: [gauge, card, model, node]
  fastfit_card_allocated_memory_bytes: [gauge, card, model, node]
  fastfit_card_allocated_cores_ratio: [gauge, card, model, node]
  hami_gpu_memory_limit_bytes: [gauge, device_index, device_type, device_uuid, node, zone]
  hami_gpu_core_limit_ratio: [gauge, device_index, device_type, device_uuid, node, zone]
  hami_gpu_memory_allocated_bytes: [gauge, device_cores, device_index, device_type, device_uuid, node, zone]
  hami_gpu_core_allocated_ratio: [gauge, device_index, device_type, device_uuid, node, zone]
  hami_gpu_shared_count: [gauge, device_index, device_type, device_uuid, node, zone]
  hami_node_gpu_overview: [gauge, device_cores, device_index, device_memory_limit, device_type, device_uuid, node,
    zone]
  hami_node_gpu_memory_allocated_ratio: [gauge, device_index, device_type, device_uuid, node, zone]
  hami_vgpu_memory_allocated_bytes: [gauge, container_index, device_uuid, namespace, node, pod, zone]
  hami_vgpu_core_allocated_ratio: [gauge, container_index, device_uuid, namespace, node, pod, zone]
  GPUDeviceMemoryLimit: [gauge, deviceidx, devicetype, deviceuuid, nodeid, zone]
  GPUDeviceCoreLimit: [gauge, deviceidx, devicetype, deviceuuid, nodeid, zone]
  GPUDeviceMemoryAllocated: [gauge, devicecores, deviceidx, devicetype, deviceuuid, nodeid, zone]
  GPUDeviceCoreAllocated: [gauge, deviceidx, devicetype, deviceuuid, nodeid, zone]
  GPUDeviceSharedNum: [gauge, deviceidx, devicetype, deviceuuid, nodeid, zone]
  nodeGPUOverview: [gauge, devicecores, deviceidx, devicememorylimit, devicetype, deviceuuid, nodeid, zone]
  nodeGPUMemoryPercentage: [gauge, deviceidx, deviceuuid, nodeid, zone]
  vGPUMemoryAllocated: [gauge, containeridx, deviceuuid, nodename, podname, podnamespace, zone]
  vGPUCoreAllocated: [gauge, containeridx, deviceuuid, nodename, podname, podnamespace, zone]
  hami_resource_quota_used: [gauge, limit, namespace, quota_name, zone]
  hami_resource_quota_limit: [gauge, namespace, quota_name, zone]
reasons:
  reasons: [CardCordoned, CardInMigMode, CardInsufficientCore, CardInsufficientMemory, CardMemoryUnknown, CardNotHealth,
    CardTimeSlicingExhausted, CardTooSmall, CardTypeMismatch, CardUuidMismatch, CardsInsufficientForPod, CardsUnreadable,
    DoesNotFitNow, ExclusiveDeviceAllocateConflict, Finished, Fits, Insufficient, NeighbourTookWholeCard, NeverFits,
    NoDevicePlugin, NoExecuteTaint, NoNodes, NodeAffinity, NodeInsufficientDevice, NodeName, NodePorts, NodeUnschedulable,
    NumaNotFit, OtherScheduler, Preempting, RefusedAtCreation, ResourceQuotaNotFit, Scheduled, SchedulingGated,
    SearchLimitReached, TaintToleration, UnifiedMemoryInsufficient, UnknownNode, WholeCardByDefault]
  apps: [Completed, DiskPressure, K8sRequestCPUPressure, K8sRequestMemoryPressure, LimitViolated, NoSurgeRoom, PodPendingTooLong,
    PodStarting, PodUnschedulable, PodsMissing, PodsRunning, ResourceQuotaExceeded, Running, SearchLimitReached,
    ServerMissing, ServerPendingTooLong, ServerStarting, ServerUnschedulable, Starting, StopUndone, Stopped, SystemCPUPressure,
    SystemGPUNotAvailable, SystemGPUPressure, SystemMemoryPressure, Unschedulable, UserCPUPressure, UserMemoryPressure]
  pools: [ExceedsCluster, Failed, InUse, NoExhaustions, PoolExhausted, QueueExhausted, Released, Succeeded, Unused,
    WithinCluster]
  routes: [ClusterError, Cpu, Error, Failed, FailedAndUnresolvableNodes, FailedNodes, Forbidden, GpuMemory, Host,
    InvalidNodeInfo, InvalidRequest, Node, NodeAffinity, NodeName, NodeNameToMetaVictims, NodeNameToVictims, NodeNames,
    NodePorts, Nodes, NotFound, NotStopped, OutOfcpu, Pod, PodName, PodNamespace, PodUID, Score, TaintToleration,
    TooLarge, Unauthorized, Unavailable, UnexpectedAdmissionError, WholeCards]
  moving-from-hami: [CardOverbooked, CardUnknown, CardsUnreadable, DRA, InvalidRequest, MIG, NodeName, OtherScheduler,
    OtherVendor, Unreadable, UnsupportedPolicy]
python:
  Fastfit: [keyword-only settings=None, keyword-only clock=time]
  Result: [0 nodes, 1 failed]
  Fastfit.load: [0 source, keyword-only settings=None, keyword-only clock=time]
  Fastfit.apply: [0 obj]
  Fastfit.delete: [0 kind, 1 name, 2 namespace='default']
  Fastfit.filter: [0 pod, 1 nodes=None]
  Fastfit.place: [0 pod, 1 nodes=None]
  Fastfit.bind: [0 pod, 1 node]
  Fastfit.nodes: []
