# The chart's defaults, written by `make manifests`. Change the chart, not this file.
# Set kube-scheduler's image tag to your cluster's version, then: kubectl apply -f manifests/fastfit.yaml
---
apiVersion: v1
kind: Namespace
metadata:
  name: fastfit
---
# Source: fastfit/crds/apps.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.fastfit.dev
spec:
  group: fastfit.dev
  scope: Namespaced
  names: {kind: App, listKind: AppList, plural: apps, singular: app}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Reserved until, type: string, jsonPath: .spec.reservation.expires}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: An app that fastfit has admitted. fastfit writes it; use the /v1/apps routes to change it.
          properties:
            spec:
              type: object
              properties:
                requirement:
                  type: object
                  description: What the app said that it needs. gpu is memory on one card.
                  properties:
                    cpu: {x-kubernetes-int-or-string: true}
                    memory: {x-kubernetes-int-or-string: true}
                    disk: {x-kubernetes-int-or-string: true}
                    gpu: {x-kubernetes-int-or-string: true}
                    gpuType: {type: string}
                workloads:
                  type: array
                  description: Their selectors find the app's pods. With none, its instance label does.
                  items: &workload
                    type: object
                    required: [kind, namespace, name]
                    properties:
                      kind: {type: string}
                      namespace: {type: string}
                      name: {type: string}
                      selector: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      labels: {type: object, additionalProperties: {type: string}}
                      replicas: {type: integer, minimum: 0}
                sharedServer:
                  type: object
                  description: Pods in another namespace that the app depends on.
                  required: [namespace]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    selector: {type: object, additionalProperties: {type: string}}
                stopWhenUnschedulable: {type: boolean}
                digest:
                  type: string
                  description: Of the request that was last admitted.
                wait:
                  type: object
                  description: The time for which room has been reserved for pods that have not all come.
                  required: [since, until]
                  properties:
                    since: {type: string, format: date-time}
                    until: {type: string, format: date-time}
                stopped:
                  type: object
                  description: Present while the app is stopped.
                  properties:
                    reason: {type: string}
                    message: {type: string}
                    saved:
                      type: array
                      description: Each stopped workload, with the replicas that it had.
                      items: *workload
                reservation:
                  type: object
                  description: The room that is held for the app's pods.
                  required: [id, expires]
                  properties:
                    id: {type: string}
                    digest: {type: string}
                    expires: {type: string, format: date-time}
                    disk: {type: integer, format: int64, minimum: 0}
                    usageSource: {type: string}
                    present:
                      type: array
                      description: UIDs of the app's pods that were bound before the reservation.
                      items: {type: string}
                    replaces:
                      type: array
                      description: UIDs of the pods whose room the slots count on.
                      items: {type: string}
                    arrived:
                      type: array
                      description: UIDs of the pods that have taken slots.
                      items: {type: string}
                    groups:
                      type: array
                      items:
                        type: object
                        required: [workload, template]
                        properties:
                          workload: *workload
                          template:
                            type: object
                            description: As much of the pod as placing it depends on.
                            x-kubernetes-preserve-unknown-fields: true
                          slots:
                            type: array
                            items:
                              type: object
                              required: [node]
                              properties:
                                node: {type: string}
                                pod: {type: string, description: The one pod that may take the slot.}
                                taken: {type: boolean}
                                ties:
                                  type: array
                                  description: The node affinities of its pod's volumes, which bound where it may move.
                                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                                cards:
                                  type: array
                                  description: For each container, its shares as [card, MiB, cores], and then any MIG instance.
                                  items:
                                    type: array
                                    items:
                                      type: array
                                      items: {x-kubernetes-int-or-string: true}
            status:
              type: object
              properties:
                state: {type: string, enum: [Starting, Running, Unschedulable, Stopped]}
                reason: {type: string}
                message: {type: string}
---
# Source: fastfit/crds/resourcepoolclaims.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcepoolclaims.fastfit.dev
spec:
  group: fastfit.dev
  scope: Namespaced
  names:
    kind: ResourcePoolClaim
    listKind: ResourcePoolClaimList
    plural: resourcepoolclaims
    singular: resourcepoolclaim
    categories: [fastfit]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Exhausted")].reason'}
        - {name: Position, type: integer, jsonPath: .status.position}
        - {name: Bound, type: string, jsonPath: '.status.conditions[?(@.type=="Bound")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Exhausted")].message'}
        - {name: Problem, type: string, priority: 1, jsonPath: '.status.conditions[?(@.reason=="Failed")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A namespace's request for part of a ResourcePool.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [claim]
              properties:
                pool:
                  description: The pool to claim from. Left out, one is chosen.
                  type: string
                  maxLength: 63
                claim:
                  description: The amounts, in the pool's keys. A claim gets all of them or waits.
                  type: object
                  maxProperties: 64
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    maxLength: 64
                    pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                weight:
                  description: In a pool that shares, the namespace's part of what is lent. 1 unless set.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                  maximum: 1000
                cardModel:
                  description: In a pool that shares, the amounts are owned only on cards of this model.
                  type: string
                  maxLength: 100
                borrowingLimit:
                  description: The most that the namespace may borrow. A key that is left out has no limit.
                  type: object
                  maxProperties: 64
                  additionalProperties: *quantity
                lendingLimit:
                  description: The most of this claim that others may borrow. A key that is left out has no limit.
                  type: object
                  maxProperties: 64
                  additionalProperties: *quantity
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                pool:
                  type: object
                  properties:
                    name: {type: string}
                    uid: {type: string}
                allocated:
                  description: What the claim holds now.
                  type: object
                  additionalProperties: {type: string}
                sharing:
                  description: In a pool that shares, the figures of the claim's whole namespace.
                  type: object
                  properties:
                    owned: &amounts
                      type: object
                      additionalProperties: {type: string}
                    used: *amounts
                    borrowed: *amounts
                    lent: *amounts
                position:
                  description: Its place in the queue, if it is among the first 100 that wait.
                  type: integer
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
---
# Source: fastfit/crds/resourcepools.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcepools.fastfit.dev
spec:
  group: fastfit.dev
  scope: Cluster
  names:
    kind: ResourcePool
    listKind: ResourcePoolList
    plural: resourcepools
    singular: resourcepool
    shortNames: [quotapool]
    categories: [fastfit]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Namespaces, type: integer, jsonPath: .status.namespaceCount}
        - {name: Claims, type: integer, jsonPath: .status.claimCount}
        - {name: Waiting, type: integer, jsonPath: .status.waitingCount}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Overcommitted, type: string, jsonPath: '.status.conditions[?(@.type=="Overcommitted")].status'}
        - {name: Available, type: string, jsonPath: .status.allocation.available}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Resources that the selected namespaces share out by claims.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                # It becomes a label value on the pool's quotas.
                name: {type: string, maxLength: 63}
            spec:
              type: object
              required: [quota]
              properties:
                selectors:
                  description: A namespace is in the pool if any of these selects it. With none, no namespace is.
                  type: array
                  items:
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties: {type: string}
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required: [key, operator]
                          properties:
                            key: {type: string}
                            operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                            values:
                              type: array
                              items: {type: string}
                quota:
                  description: The pool's size, and the scopes of each namespace's ResourceQuota.
                  type: object
                  properties:
                    hard:
                      description: The pool's size, in the keys of a ResourceQuota.
                      type: object
                      maxProperties: 64
                      additionalProperties: &quantity
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        minimum: 0
                        maxLength: 64
                        pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                    scopes:
                      type: array
                      items: {type: string}
                    scopeSelector:
                      type: object
                      properties:
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [scopeName, operator]
                            properties:
                              scopeName: {type: string}
                              operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                              values:
                                type: array
                                items: {type: string}
                defaults:
                  description: Added to every namespace's quota, at no cost to the pool.
                  type: object
                  maxProperties: 64
                  additionalProperties: *quantity
                config:
                  type: object
                  default: {}
                  properties:
                    orderedQueue:
                      description: A claim waits behind an earlier one that is short of a resource it needs.
                      type: boolean
                      default: false
                    defaultsZero:
                      description: A namespace gets none of a resource until it claims some. Otherwise it has no limit until then.
                      type: boolean
                      default: false
                    deleteBoundResources:
                      description: Deleting the pool deletes its allocated claims.
                      type: boolean
                      default: false
                sharing:
                  description: Lends the cards, GPU memory and cores that are idle or unclaimed, and takes them back.
                  type: object
                  properties:
                    enabled: {type: boolean}
                    minRuntimeSeconds:
                      description: Borrowed work is not evicted before it has run this long. 0 unless set.
                      type: integer
                      minimum: 0
                      maximum: 1000000000
                    cardModel:
                      description: The pool counts only cards of this model, such as A100.
                      type: string
                      maxLength: 100
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                namespaceCount: {type: integer}
                claimCount: {type: integer, description: Allocated claims.}
                waitingCount: {type: integer, description: Claims that wait to be allocated or to grow.}
                namespaces:
                  type: array
                  items: {type: string}
                claims:
                  description: What each claim holds, by namespace.
                  type: object
                  # Atomic, or managedFields would list every namespace a second time.
                  x-kubernetes-map-type: atomic
                  additionalProperties:
                    type: array
                    items:
                      type: object
                      properties:
                        name: {type: string}
                        uid: {type: string}
                        claims: &amounts
                          type: object
                          additionalProperties: {type: string}
                retained:
                  description: What each namespace is charged beyond its claims, because it is still consumed.
                  type: object
                  x-kubernetes-map-type: atomic
                  additionalProperties:
                    type: object
                    properties:
                      amounts: *amounts
                      podsUntil:
                        description: In a namespace that has left the pool, only pods created by this time count.
                        type: string
                allocation:
                  description: Used is what is claimed or retained.
                  type: object
                  properties:
                    hard: *amounts
                    used: *amounts
                    available: *amounts
                sharing:
                  description: In a pool that shares, the sums over its namespaces.
                  type: object
                  properties:
                    owned: *amounts
                    used: *amounts
                    borrowed: *amounts
                    lent: *amounts
                    recentUse:
                      description: What each namespace has borrowed lately, as a part of the pool.
                      type: object
                      x-kubernetes-map-type: atomic
                      additionalProperties:
                        type: object
                        properties:
                          borrowed: {type: number}
                          average: {type: number}
                          since: {type: integer, format: int64}
                exhaustions:
                  description: For each resource that claims are short of, what they ask for and what there is.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      available: {type: string}
                      requesting: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
---
# Source: fastfit/templates/deployment.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: fastfit
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
description: For fastfit itself, which every GPU pod waits for.
---
# Source: fastfit/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fastfit
      app.kubernetes.io/component: scheduler
---
# Source: fastfit/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
---
# Source: fastfit/templates/certificate.yaml
# fastfit fills it in. A certificate made here would differ on every run of `helm template`.
apiVersion: v1
kind: Secret
metadata:
  name: fastfit-tls
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
type: Opaque
---
# Source: fastfit/templates/deployment.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
data:
  settings.yaml: |
    leadership:
      lease: fastfit
    server:
      certNames:
      - fastfit.fastfit.svc
      certSecret: fastfit-tls
      listen: 127.0.0.1:8888
      logFormat: json
      namespace: fastfit
      tlsListen: :8443
      webhookConfiguration: fastfit
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 200, burst: 400}
    leaderElection:
      leaderElect: true
      resourceName: fastfit-scheduler
      resourceNamespace: "fastfit"
    percentageOfNodesToScore: 1
    profiles:
      - schedulerName: "fastfit"
        pluginConfig:
          - name: NodeResourcesFit
            args:
              ignoredResources: ["nvidia.com/gpumem","nvidia.com/gpumem-percentage","nvidia.com/gpucores","nvidia.com/priority","hygon.com/dcumem","hygon.com/dcucores","amd.com/gpumem","amd.com/gpucores","iluvatar.ai/MR-V100.vMem","iluvatar.ai/MR-V100.vCore","iluvatar.ai/MR-V50.vMem","iluvatar.ai/MR-V50.vCore","iluvatar.ai/BI-V150.vMem","iluvatar.ai/BI-V150.vCore","iluvatar.ai/BI-V100.vMem","iluvatar.ai/BI-V100.vCore","huawei.com/Ascend910A-memory","huawei.com/Ascend910A-core","huawei.com/Ascend910B2-memory","huawei.com/Ascend910B2-core","huawei.com/Ascend910B3-memory","huawei.com/Ascend910B3-core","huawei.com/Ascend910B4-1-memory","huawei.com/Ascend910B4-1-core","huawei.com/Ascend910B4-memory","huawei.com/Ascend910B4-core","huawei.com/Ascend310P-memory","huawei.com/Ascend310P-core","huawei.com/Ascend910C-memory","huawei.com/Ascend910C-core","cambricon.com/mlu.smlu.vmemory","cambricon.com/mlu.smlu.vcore","metax-tech.com/vmemory","metax-tech.com/vcore","mthreads.com/sgpu-memory","mthreads.com/sgpu-core","enflame.com/gcu-memory","enflame.com/gcu-core","kunlunxin.com/vxpu-memory","iluvatar.ai/MR-V100-vgpu","iluvatar.ai/MR-V50-vgpu","iluvatar.ai/BI-V150-vgpu","iluvatar.ai/BI-V100-vgpu","cambricon.com/vmlu","mthreads.com/vgpu"]
      - schedulerName: "hami-scheduler"
        pluginConfig:
          - name: NodeResourcesFit
            args:
              ignoredResources: ["nvidia.com/gpumem","nvidia.com/gpumem-percentage","nvidia.com/gpucores","nvidia.com/priority","hygon.com/dcumem","hygon.com/dcucores","amd.com/gpumem","amd.com/gpucores","iluvatar.ai/MR-V100.vMem","iluvatar.ai/MR-V100.vCore","iluvatar.ai/MR-V50.vMem","iluvatar.ai/MR-V50.vCore","iluvatar.ai/BI-V150.vMem","iluvatar.ai/BI-V150.vCore","iluvatar.ai/BI-V100.vMem","iluvatar.ai/BI-V100.vCore","huawei.com/Ascend910A-memory","huawei.com/Ascend910A-core","huawei.com/Ascend910B2-memory","huawei.com/Ascend910B2-core","huawei.com/Ascend910B3-memory","huawei.com/Ascend910B3-core","huawei.com/Ascend910B4-1-memory","huawei.com/Ascend910B4-1-core","huawei.com/Ascend910B4-memory","huawei.com/Ascend910B4-core","huawei.com/Ascend310P-memory","huawei.com/Ascend310P-core","huawei.com/Ascend910C-memory","huawei.com/Ascend910C-core","cambricon.com/mlu.smlu.vmemory","cambricon.com/mlu.smlu.vcore","metax-tech.com/vmemory","metax-tech.com/vcore","mthreads.com/sgpu-memory","mthreads.com/sgpu-core","enflame.com/gcu-memory","enflame.com/gcu-core","kunlunxin.com/vxpu-memory","iluvatar.ai/MR-V100-vgpu","iluvatar.ai/MR-V50-vgpu","iluvatar.ai/BI-V150-vgpu","iluvatar.ai/BI-V100-vgpu","cambricon.com/vmlu","mthreads.com/vgpu"]
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        nodeCacheCapable: true
        ignorable: false
        filterVerb: place?sample=true
        prioritizeVerb: prioritize
        preemptVerb: preempt
        weight: 100
        httpTimeout: 10s
      - urlPrefix: http://127.0.0.1:8888
        nodeCacheCapable: true
        ignorable: false
        bindVerb: bind
        httpTimeout: 120s
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
rules:
  # The ledger, binds and node locks.
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # To nominate a node for a waiting pod, and to have kube-scheduler retry such pods when a node comes.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # Callers of the TLS port.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # Pools.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [fastfit.dev], resources: [resourcepools], verbs: [get, list, watch, patch]}
  - {apiGroups: [fastfit.dev], resources: [resourcepoolclaims], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [fastfit.dev], resources: [resourcepools/status, resourcepoolclaims/status], verbs: [update]}
  # Apps: reservations, stop and resume, and what a trial must know.
  - {apiGroups: [fastfit.dev], resources: [apps], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [fastfit.dev], resources: [apps/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, patch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [""], resources: [limitranges, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
  # Cards that DRA offers.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # Gangs.
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
  # Snapshots.
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # To have its own webhooks trust its certificate.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [fastfit]
    verbs: [get, update]
---
# Source: fastfit/templates/rbac.yaml
# Whoever may edit a namespace may also claim from a pool, and reserve, stop and resume apps there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit-edit
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [fastfit.dev], resources: [apps/operations], verbs: [create]}
  - {apiGroups: [fastfit.dev], resources: [resourcepoolclaims], verbs: [create, update, patch, delete]}
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit-view
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [fastfit.dev], resources: [apps, resourcepoolclaims], verbs: [get, list, watch]}
---
# Source: fastfit/templates/rbac.yaml
# Bind Prometheus's account to this, unless it may already read /metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit-metrics
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fastfit
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "fastfit"}
subjects:
  - {kind: ServiceAccount, name: fastfit, namespace: "fastfit"}
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fastfit-kube-scheduler
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: fastfit, namespace: "fastfit"}
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fastfit-volume-scheduler
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: fastfit, namespace: "fastfit"}
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
rules:
  # A create cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  # The marker that tells a first install from a deleted Lease, and the record of usage, one for each day.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fastfit-usage-0, fastfit-usage-1, fastfit-usage-2, fastfit-usage-3, fastfit-usage-4, fastfit-usage-5, fastfit-usage-6, fastfit-usage-7, fastfit-usage-8, fastfit-usage-9, fastfit-usage-10, fastfit-usage-11, fastfit-usage-12, fastfit-usage-13, fastfit-usage-14, fastfit-usage-15, fastfit-usage-16, fastfit-usage-17, fastfit-usage-18, fastfit-usage-19, fastfit-usage-20, fastfit-usage-21, fastfit-usage-22, fastfit-usage-23, fastfit-usage-24, fastfit-usage-25, fastfit-usage-26, fastfit-usage-27, fastfit-usage-28, fastfit-usage-29, fastfit-usage-30, fastfit-usage-31, fastfit-usage-32, fastfit-usage-33, fastfit-usage-34, fastfit-usage-35, fastfit-usage-36]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fastfit, fastfit-scheduler]
    verbs: [get, update]
  # Each new leader looks for moves that are under way.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [fastfit-moves], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [fastfit-tls], verbs: [get, update]}
---
# Source: fastfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fastfit}
subjects:
  - {kind: ServiceAccount, name: fastfit, namespace: "fastfit"}
---
# Source: fastfit/templates/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/component: scheduler
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: fastfit/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fastfit
  namespace: "fastfit"
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fastfit
      app.kubernetes.io/component: scheduler
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fastfit
        app.kubernetes.io/component: scheduler
        fastfit.dev/webhook: ignore
      annotations:
        kubectl.kubernetes.io/default-container: fastfit
        checksum/settings: "c221d359939aba6e76c7245a57459a85f4f28d4dce14878a06da2549ef677f7e"
    spec:
      serviceAccountName: fastfit
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      priorityClassName: "fastfit"
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fastfit
              app.kubernetes.io/component: scheduler
      containers:
        - name: fastfit
          image: "fastfit:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [serve, --config=/etc/fastfit/settings.yaml]
          env:
            - name: FASTFIT_LEADERSHIP_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: https, containerPort: 8443}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # The API server goes on calling the webhooks here until the Service has dropped this pod.
            preStop: {exec: {command: [sleep, "5"]}}
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/fastfit, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          command: [kube-scheduler]
          args:
            - --config=/etc/fastfit/scheduler.yaml
            - --authentication-skip-lookup=true
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /healthz}
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/fastfit, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: fastfit}}
        # The private key passes through here, so it stays in memory.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
---
# Source: fastfit/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fastfit
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: gpu-pods.fastfit.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: gpu-pods
        expression: "object.spec.schedulerName in [\"default-scheduler\", \"fastfit\", \"hami-scheduler\"] && [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list, list.exists(c, c.?resources.?limits.orValue({}).exists(name, (name in [\"nvidia.com/gpu\", \"nvidia.com/gpumem\", \"nvidia.com/gpumem-percentage\", \"nvidia.com/gpucores\", \"amd.com/apu\", \"nvidia.com/gb10\", \"nvidia.com/gpu.shared\", \"metax-tech.com/gpu\", \"enflame.com/gcu\", \"hygon.com/dcunum\", \"hygon.com/dcumem\", \"hygon.com/dcucores\", \"amd.com/gpu\", \"amd.com/gpumem\", \"amd.com/gpucores\", \"birentech.com/gpu\", \"vastaitech.com/va\", \"iluvatar.ai/MR-V100-vgpu\", \"iluvatar.ai/MR-V100.vMem\", \"iluvatar.ai/MR-V100.vCore\", \"iluvatar.ai/MR-V50-vgpu\", \"iluvatar.ai/MR-V50.vMem\", \"iluvatar.ai/MR-V50.vCore\", \"iluvatar.ai/BI-V150-vgpu\", \"iluvatar.ai/BI-V150.vMem\", \"iluvatar.ai/BI-V150.vCore\", \"iluvatar.ai/BI-V100-vgpu\", \"iluvatar.ai/BI-V100.vMem\", \"iluvatar.ai/BI-V100.vCore\", \"huawei.com/Ascend910A\", \"huawei.com/Ascend910A-memory\", \"huawei.com/Ascend910A-core\", \"huawei.com/Ascend910B2\", \"huawei.com/Ascend910B2-memory\", \"huawei.com/Ascend910B2-core\", \"huawei.com/Ascend910B3\", \"huawei.com/Ascend910B3-memory\", \"huawei.com/Ascend910B3-core\", \"huawei.com/Ascend910B4-1\", \"huawei.com/Ascend910B4-1-memory\", \"huawei.com/Ascend910B4-1-core\", \"huawei.com/Ascend910B4\", \"huawei.com/Ascend910B4-memory\", \"huawei.com/Ascend910B4-core\", \"huawei.com/Ascend310P\", \"huawei.com/Ascend310P-memory\", \"huawei.com/Ascend310P-core\", \"huawei.com/Ascend910C\", \"huawei.com/Ascend910C-memory\", \"huawei.com/Ascend910C-core\", \"cambricon.com/vmlu\", \"cambricon.com/mlu.smlu.vmemory\", \"cambricon.com/mlu.smlu.vcore\", \"metax-tech.com/sgpu\", \"metax-tech.com/vmemory\", \"metax-tech.com/vcore\", \"mthreads.com/vgpu\", \"mthreads.com/sgpu-memory\", \"mthreads.com/sgpu-core\", \"enflame.com/drs-gcu\", \"enflame.com/gcu-memory\", \"enflame.com/gcu-core\", \"kunlunxin.com/vxpu\", \"kunlunxin.com/vxpu-memory\", \"kunlunxin.com/xpu\", \"aws.amazon.com/neuron\", \"aws.amazon.com/neuroncore\"] || name.startsWith('nvidia.com/mig-')) && string(c.resources.limits[name]) != '0')))"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: "fastfit", name: fastfit, port: 443, path: /webhooks/pods}
    namespaceSelector:
      matchExpressions:
        - {key: fastfit.dev/webhook, operator: NotIn, values: [ignore]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","fastfit"]
    objectSelector:
      matchExpressions:
        - {key: fastfit.dev/webhook, operator: NotIn, values: [ignore]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
  - name: other-pods.fastfit.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: other-pods
        expression: "!(object.spec.schedulerName in [\"default-scheduler\", \"fastfit\", \"hami-scheduler\"] && [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list, list.exists(c, c.?resources.?limits.orValue({}).exists(name, (name in [\"nvidia.com/gpu\", \"nvidia.com/gpumem\", \"nvidia.com/gpumem-percentage\", \"nvidia.com/gpucores\", \"amd.com/apu\", \"nvidia.com/gb10\", \"nvidia.com/gpu.shared\", \"metax-tech.com/gpu\", \"enflame.com/gcu\", \"hygon.com/dcunum\", \"hygon.com/dcumem\", \"hygon.com/dcucores\", \"amd.com/gpu\", \"amd.com/gpumem\", \"amd.com/gpucores\", \"birentech.com/gpu\", \"vastaitech.com/va\", \"iluvatar.ai/MR-V100-vgpu\", \"iluvatar.ai/MR-V100.vMem\", \"iluvatar.ai/MR-V100.vCore\", \"iluvatar.ai/MR-V50-vgpu\", \"iluvatar.ai/MR-V50.vMem\", \"iluvatar.ai/MR-V50.vCore\", \"iluvatar.ai/BI-V150-vgpu\", \"iluvatar.ai/BI-V150.vMem\", \"iluvatar.ai/BI-V150.vCore\", \"iluvatar.ai/BI-V100-vgpu\", \"iluvatar.ai/BI-V100.vMem\", \"iluvatar.ai/BI-V100.vCore\", \"huawei.com/Ascend910A\", \"huawei.com/Ascend910A-memory\", \"huawei.com/Ascend910A-core\", \"huawei.com/Ascend910B2\", \"huawei.com/Ascend910B2-memory\", \"huawei.com/Ascend910B2-core\", \"huawei.com/Ascend910B3\", \"huawei.com/Ascend910B3-memory\", \"huawei.com/Ascend910B3-core\", \"huawei.com/Ascend910B4-1\", \"huawei.com/Ascend910B4-1-memory\", \"huawei.com/Ascend910B4-1-core\", \"huawei.com/Ascend910B4\", \"huawei.com/Ascend910B4-memory\", \"huawei.com/Ascend910B4-core\", \"huawei.com/Ascend310P\", \"huawei.com/Ascend310P-memory\", \"huawei.com/Ascend310P-core\", \"huawei.com/Ascend910C\", \"huawei.com/Ascend910C-memory\", \"huawei.com/Ascend910C-core\", \"cambricon.com/vmlu\", \"cambricon.com/mlu.smlu.vmemory\", \"cambricon.com/mlu.smlu.vcore\", \"metax-tech.com/sgpu\", \"metax-tech.com/vmemory\", \"metax-tech.com/vcore\", \"mthreads.com/vgpu\", \"mthreads.com/sgpu-memory\", \"mthreads.com/sgpu-core\", \"enflame.com/drs-gcu\", \"enflame.com/gcu-memory\", \"enflame.com/gcu-core\", \"kunlunxin.com/vxpu\", \"kunlunxin.com/vxpu-memory\", \"kunlunxin.com/xpu\", \"aws.amazon.com/neuron\", \"aws.amazon.com/neuroncore\"] || name.startsWith('nvidia.com/mig-')) && string(c.resources.limits[name]) != '0'))))"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: "fastfit", name: fastfit, port: 443, path: /webhooks/pods}
    namespaceSelector:
      matchExpressions:
        - {key: fastfit.dev/webhook, operator: NotIn, values: [ignore]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","fastfit"]
    objectSelector:
      matchExpressions:
        - {key: fastfit.dev/webhook, operator: NotIn, values: [ignore]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
---
# Source: fastfit/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: fastfit
  labels:
    app.kubernetes.io/name: fastfit
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: resourcepoolclaims.fastfit.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [fastfit.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE, DELETE], resources: [resourcepoolclaims]}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: "fastfit", name: fastfit, port: 443, path: /webhooks/resourcepoolclaims}
  - name: resourcepools.fastfit.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [fastfit.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [resourcepools]}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: "fastfit", name: fastfit, port: 443, path: /webhooks/resourcepools}
  - name: bypassing-pods.fastfit.dev
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchConditions:
      - name: skips-fastfit
        expression: "object.spec.?nodeName.orValue('') != '' || !(object.spec.schedulerName in [\"fastfit\",\"hami-scheduler\"])"
      - name: has-cards
        expression: "size(object.spec.?resourceClaims.orValue([])) > 0 || [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list, list.exists(c, c.?resources.?limits.orValue({}).exists(name, (name in [\"nvidia.com/gpu\", \"nvidia.com/gpumem\", \"nvidia.com/gpumem-percentage\", \"nvidia.com/gpucores\", \"amd.com/apu\", \"nvidia.com/gb10\", \"nvidia.com/gpu.shared\", \"metax-tech.com/gpu\", \"enflame.com/gcu\", \"hygon.com/dcunum\", \"hygon.com/dcumem\", \"hygon.com/dcucores\", \"amd.com/gpu\", \"amd.com/gpumem\", \"amd.com/gpucores\", \"birentech.com/gpu\", \"vastaitech.com/va\", \"iluvatar.ai/MR-V100-vgpu\", \"iluvatar.ai/MR-V100.vMem\", \"iluvatar.ai/MR-V100.vCore\", \"iluvatar.ai/MR-V50-vgpu\", \"iluvatar.ai/MR-V50.vMem\", \"iluvatar.ai/MR-V50.vCore\", \"iluvatar.ai/BI-V150-vgpu\", \"iluvatar.ai/BI-V150.vMem\", \"iluvatar.ai/BI-V150.vCore\", \"iluvatar.ai/BI-V100-vgpu\", \"iluvatar.ai/BI-V100.vMem\", \"iluvatar.ai/BI-V100.vCore\", \"huawei.com/Ascend910A\", \"huawei.com/Ascend910A-memory\", \"huawei.com/Ascend910A-core\", \"huawei.com/Ascend910B2\", \"huawei.com/Ascend910B2-memory\", \"huawei.com/Ascend910B2-core\", \"huawei.com/Ascend910B3\", \"huawei.com/Ascend910B3-memory\", \"huawei.com/Ascend910B3-core\", \"huawei.com/Ascend910B4-1\", \"huawei.com/Ascend910B4-1-memory\", \"huawei.com/Ascend910B4-1-core\", \"huawei.com/Ascend910B4\", \"huawei.com/Ascend910B4-memory\", \"huawei.com/Ascend910B4-core\", \"huawei.com/Ascend310P\", \"huawei.com/Ascend310P-memory\", \"huawei.com/Ascend310P-core\", \"huawei.com/Ascend910C\", \"huawei.com/Ascend910C-memory\", \"huawei.com/Ascend910C-core\", \"cambricon.com/vmlu\", \"cambricon.com/mlu.smlu.vmemory\", \"cambricon.com/mlu.smlu.vcore\", \"metax-tech.com/sgpu\", \"metax-tech.com/vmemory\", \"metax-tech.com/vcore\", \"mthreads.com/vgpu\", \"mthreads.com/sgpu-memory\", \"mthreads.com/sgpu-core\", \"enflame.com/drs-gcu\", \"enflame.com/gcu-memory\", \"enflame.com/gcu-core\", \"kunlunxin.com/vxpu\", \"kunlunxin.com/vxpu-memory\", \"kunlunxin.com/xpu\", \"aws.amazon.com/neuron\", \"aws.amazon.com/neuroncore\"] || name.startsWith('nvidia.com/mig-')) && string(c.resources.limits[name]) != '0')))"
      - name: not-a-mirror
        expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: "fastfit", name: fastfit, port: 443, path: /webhooks/bypassing-pods}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","fastfit"]
  - name: workloads.fastfit.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    matchConditions:
      - name: not-made-by-a-controller
        expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicasets]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [statefulsets]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: "fastfit", name: fastfit, port: 443, path: /webhooks/workloads}
    namespaceSelector:
      matchExpressions:
        - {key: fastfit.dev/admission, operator: In, values: [enforce, warn]}
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","fastfit"]
---
# Source: fastfit/templates/admission-policy.yaml
# Keeps tenants from choosing, enlarging or hiding their own share of a card. Needs Kubernetes 1.30.
# Edit the accounts if fastfit or HAMi's device plugin runs under another name or namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fastfit-allocations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to a pod's status, and a Binding, can change its annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-a-trusted-account
      expression: >-
        !(request.userInfo.username in [
          'system:serviceaccount:fastfit:fastfit',
          'system:serviceaccount:kube-system:hami-device-plugin'])
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: keys
      expression: variables.annotations.map(key, key) + variables.oldAnnotations.map(key, key)
    - name: deviceStrings
      expression: variables.keys.filter(key, key.matches('^hami[.]io/.+-(allocated|devices-to-allocate)$'))
    - name: otherVendor
      expression: variables.deviceStrings.exists(key, !key.startsWith('hami.io/vgpu-') && key in variables.oldAnnotations)
    # The vendors' own schedulers write these too, so they are guarded only on a pod that has a device string.
    - name: vendorsKeys
      expression: >-
        !variables.otherVendor ? [] : variables.keys.filter(key, key.startsWith('huawei.com/Ascend') || key in [
        'CAMBRICON_DSMLU_PROFILE', 'metax-tech.com/gpu-devices-allocated', 'mthreads.com/gpu-index',
        'BAIDU_COM_DEVICE_IDX', 'AWS_NEURON_IDS', 'assigned-containers', 'enflame.com/gcu-assigned-index',
        'enflame.com/gcu-assigned-minor'])
    - name: changed
      expression: >-
        (variables.deviceStrings + variables.vendorsKeys + [
        'hami.io/vgpu-mig-allocations', 'hami.io/vgpu-node', 'hami.io/vgpu-time', 'hami.io/bind-phase',
        'hami.io/bind-time']).filter(key, variables.annotations[?key] != variables.oldAnnotations[?key])
  validations:
    # Another vendor's plugin runs under an account of any name. It may write to nodes, which no tenant may.
    - expression: >-
        size(variables.changed) == 0 || (variables.otherVendor &&
        request.userInfo.username.startsWith('system:serviceaccount:') &&
        ['patch', 'update'].exists(verb, authorizer.group('').resource('nodes').check(verb).allowed()))
      reason: Forbidden
      messageExpression: >-
        'only fastfit and the device plugin may set, change or remove the annotation ' + variables.changed[0]
    - expression: >-
        object.metadata.?labels[?'hami.io/vgpu-node'] ==
        (oldObject == null ? optional.none() : oldObject.metadata.?labels[?'hami.io/vgpu-node'])
      reason: Forbidden
      message: only fastfit and the device plugin may set, change or remove the label hami.io/vgpu-node
---
# Source: fastfit/templates/admission-policy.yaml
# The plugin is not told which pod it serves. One that skips the scheduler would get the cards of
# whichever pod holds the node's lock.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fastfit-node-name
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: names-a-node
      expression: object.spec.?nodeName.orValue('') != ''
    # A kubelet only mirrors a pod that it already runs. NVIDIA's operator checks each node with such a pod.
    - name: not-a-trusted-account
      expression: >-
        !('system:nodes' in request.userInfo.?groups.orValue([])) &&
        !(request.userInfo.username in ['system:serviceaccount:gpu-operator:nvidia-operator-validator'])
  variables:
    - name: resources
      expression: "['nvidia.com/gpu', 'nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores']"
    - name: otherVendors
      expression: >-
        ['hygon.com/dcumem', 'hygon.com/dcucores', 'amd.com/gpumem', 'amd.com/gpucores', 'iluvatar.ai/MR-V100.vMem', 'iluvatar.ai/MR-V100.vCore', 'iluvatar.ai/MR-V50.vMem', 'iluvatar.ai/MR-V50.vCore', 'iluvatar.ai/BI-V150.vMem', 'iluvatar.ai/BI-V150.vCore', 'iluvatar.ai/BI-V100.vMem', 'iluvatar.ai/BI-V100.vCore', 'huawei.com/Ascend910A-memory', 'huawei.com/Ascend910A-core', 'huawei.com/Ascend910B2-memory', 'huawei.com/Ascend910B2-core', 'huawei.com/Ascend910B3-memory', 'huawei.com/Ascend910B3-core', 'huawei.com/Ascend910B4-1-memory', 'huawei.com/Ascend910B4-1-core', 'huawei.com/Ascend910B4-memory', 'huawei.com/Ascend910B4-core', 'huawei.com/Ascend310P-memory', 'huawei.com/Ascend310P-core', 'huawei.com/Ascend910C-memory', 'huawei.com/Ascend910C-core', 'cambricon.com/mlu.smlu.vmemory', 'cambricon.com/mlu.smlu.vcore', 'metax-tech.com/vmemory', 'metax-tech.com/vcore', 'mthreads.com/sgpu-memory', 'mthreads.com/sgpu-core', 'enflame.com/gcu-memory', 'enflame.com/gcu-core', 'kunlunxin.com/vxpu-memory', 'hygon.com/dcunum', 'iluvatar.ai/MR-V100-vgpu', 'iluvatar.ai/MR-V50-vgpu', 'iluvatar.ai/BI-V150-vgpu', 'iluvatar.ai/BI-V100-vgpu', 'cambricon.com/vmlu', 'metax-tech.com/sgpu', 'mthreads.com/vgpu', 'enflame.com/drs-gcu', 'kunlunxin.com/vxpu']
  validations:
    # The API server requires a limit for each extended resource, so requests need no look.
    - expression: >-
        (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).all(c,
          dyn(c).?resources.?limits.orValue({}).all(name,
            !(name in variables.resources || name in variables.otherVendors) ||
            string(dyn(c).resources.limits[name]) == '0'))
      reason: Forbidden
      message: >-
        a pod that asks for a GPU may not set spec.nodeName, since no card would be chosen for it;
        use a nodeSelector on kubernetes.io/hostname
---
# Source: fastfit/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fastfit-allocations
spec:
  policyName: fastfit-allocations
  validationActions: [Deny]
---
# Source: fastfit/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fastfit-node-name
spec:
  policyName: fastfit-node-name
  validationActions: [Deny]
