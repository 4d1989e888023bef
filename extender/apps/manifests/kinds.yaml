# The kinds that make pods through an operator, in the form of the setting `apps.kinds`.
# The comment above each names the source that it follows.

# Kubernetes. A Job is named after its CronJob and the minute of its run.
- apiVersion: batch/v1
  kind: CronJob
  periodic: true
  podSets:
    - template: spec.jobTemplate.spec.template
      count: [{path: spec.jobTemplate.spec.parallelism, atMost: [spec.jobTemplate.spec.completions]}]
      suspended: [spec.suspend, spec.jobTemplate.spec.suspend]
      labels: {job-name: "{name}-*"}
  notes:
    - text: was counted as one run that starts now; runs that overlap were not counted
      unless: [spec.concurrencyPolicy=Forbid, spec.concurrencyPolicy=Replace]
      keepsGuarantee: true

- apiVersion: v1
  kind: ReplicationController
  podSets:
    - {template: spec.template, count: [{path: spec.replicas}], byTemplateLabels: true, lasting: true}

# JobSet: labelAndAnnotateObject in jobset_controller.go.
- apiVersion: jobset.x-k8s.io/v1alpha2
  kind: JobSet
  podSets: &replicated-jobs
    - each: spec.replicatedJobs
      template: template.spec.template
      count:
        - {path: replicas}
        - {path: template.spec.parallelism, atMost: [template.spec.completions]}
      suspended: [$.spec.suspend]
      labels: {jobset.sigs.k8s.io/jobset-name: "{name}", jobset.sigs.k8s.io/replicatedjob-name: "{set}"}
      notes:
        - text: was counted as if it ran beside the jobs that it depends on
          when: [dependsOn]
          keepsGuarantee: true
        - text: &exclusive asks for a topology domain of its own, which was not checked
          when: ["template.metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]"]
  notes: &jobset-notes
    - {text: *exclusive, when: ["metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]"]}
    - &queued
      text: waits in a Kueue queue, which may delay its pods and add node selectors to them
      when: ["$.metadata.labels[kueue.x-k8s.io/queue-name]"]
    - &elsewhere
      text: may run in another cluster, which was not checked
      when: [$.spec.managedBy=kueue.x-k8s.io/multikueue]

# Kubeflow Trainer 2 makes a JobSet of the same name. trainjob.py works out its spec.
- {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, podSets: *replicated-jobs, notes: *jobset-notes}

# LeaderWorkerSet: leaderworkerset_controller.go and pod_controller.go.
# A worker gets its index from a webhook, which may run after fastfit's.
- apiVersion: leaderworkerset.x-k8s.io/v1
  kind: LeaderWorkerSet
  root: spec.leaderWorkerTemplate
  podSets:
    - name: leader
      when: [leaderTemplate]
      template: leaderTemplate
      count: [{path: $.spec.replicas}]
      labels: &leader {leaderworkerset.sigs.k8s.io/name: "{name}", leaderworkerset.sigs.k8s.io/worker-index: "0"}
      lasting: true
    - name: leader
      unless: [leaderTemplate]
      template: workerTemplate
      count: [{path: $.spec.replicas}]
      labels: *leader
      lasting: true
    - name: worker
      template: workerTemplate
      count: [{path: $.spec.replicas}, {path: size, minus: 1}]
      labels: {leaderworkerset.sigs.k8s.io/name: "{name}"}
      exceptLabels: {leaderworkerset.sigs.k8s.io/worker-index: "0"}
      lasting: true
  notes:
    - *queued
    - {text: *exclusive, when: ["$.metadata.annotations[leaderworkerset.sigs.k8s.io/exclusive-topology]"]}
    - text: *exclusive
      when: ["$.metadata.annotations[leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology]"]
    - {text: "has volumeClaimTemplates, which were not checked", when: [volumeClaimTemplates]}
    - text: adds groups during a roll-out (maxSurge), which were not counted
      when: [$.spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge]
      keepsGuarantee: true

# Kubeflow's training-operator 1.9: GenLabels in job_controller.go, and each kind's defaults.
- apiVersion: kubeflow.org/v1
  kind: PyTorchJob
  podSets:
    - each: spec.pytorchReplicaSpecs
      template: template
      count: &replicas [{path: replicas}]
      suspended: &run-policy [$.spec.runPolicy.suspend]
      labels:
        training.kubeflow.org/operator-name: pytorchjob-controller
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/replica-type: "{set}"
      # Only workers get it, so a tiny master is counted as slightly larger than it is.
      adds:
        - name: init-pytorch
          init: true
          when: [$.spec.pytorchReplicaSpecs.Master]
          requests: {cpu: 50m, memory: 10Mi}
          limits: {cpu: 100m, memory: 20Mi}
  notes: &training-notes
    - *queued
    - text: may be scaled within its elasticPolicy; only its replicas were counted
      when: [spec.elasticPolicy]
      keepsGuarantee: true
    - text: has a schedulingPolicy for a gang scheduler, which was not checked
      when: [spec.runPolicy.schedulingPolicy]
    - text: may run in another cluster, which was not checked
      when: [spec.runPolicy.managedBy=kueue.x-k8s.io/multikueue]

- apiVersion: kubeflow.org/v1
  kind: TFJob
  podSets:
    - each: spec.tfReplicaSpecs
      template: template
      count: *replicas
      suspended: *run-policy
      labels:
        training.kubeflow.org/operator-name: tfjob-controller
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/replica-type: "{set}"
  notes: *training-notes

- apiVersion: kubeflow.org/v1
  kind: XGBoostJob
  podSets:
    - each: spec.xgbReplicaSpecs
      template: template
      count: *replicas
      suspended: *run-policy
      labels:
        training.kubeflow.org/operator-name: xgboostjob-controller
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/replica-type: "{set}"
  notes: *training-notes

- apiVersion: kubeflow.org/v1
  kind: PaddleJob
  podSets:
    - each: spec.paddleReplicaSpecs
      template: template
      count: *replicas
      suspended: *run-policy
      labels:
        training.kubeflow.org/operator-name: paddlejob-controller
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/replica-type: "{set}"
  notes: *training-notes

- apiVersion: kubeflow.org/v1
  kind: JAXJob
  podSets:
    - each: spec.jaxReplicaSpecs
      template: template
      count: *replicas
      suspended: *run-policy
      labels:
        training.kubeflow.org/operator-name: jaxjob-controller
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/replica-type: "{set}"
  notes: *training-notes

- apiVersion: kubeflow.org/v1
  kind: MPIJob
  podSets:
    - name: launcher
      template: spec.mpiReplicaSpecs.Launcher.template
      count: [{path: spec.mpiReplicaSpecs.Launcher.replicas}]
      suspended: *run-policy
      labels: &mpi-v1
        training.kubeflow.org/operator-name: mpijob-controller
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/replica-type: "{set}"
      adds:
        - name: kubectl-delivery
          init: true
          requests: &delivery {cpu: 100m, memory: 512Mi, ephemeral-storage: 5Gi}
          limits: *delivery
    - name: worker
      when: [spec.mpiReplicaSpecs.Worker]
      template: spec.mpiReplicaSpecs.Worker.template
      count: &mpi-workers [{path: spec.mpiReplicaSpecs.Worker.replicas, default: 0}]
      suspended: *run-policy
      labels: *mpi-v1
  notes: *training-notes

# mpi-operator: defaultLabels in mpi_job_controller.go.
- apiVersion: kubeflow.org/v2beta1
  kind: MPIJob
  podSets:
    - name: launcher
      template: spec.mpiReplicaSpecs.Launcher.template
      count: [{path: spec.mpiReplicaSpecs.Launcher.replicas}]
      suspended: *run-policy
      labels: &mpi-v2
        training.kubeflow.org/operator-name: mpi-operator
        training.kubeflow.org/job-name: "{name}"
        training.kubeflow.org/job-role: "{set}"
    - name: worker
      when: [spec.mpiReplicaSpecs.Worker]
      template: spec.mpiReplicaSpecs.Worker.template
      count: *mpi-workers
      suspended: *run-policy
      labels: *mpi-v2
  notes: *training-notes

# KubeRay: labelPod and the added containers in common/pod.go, and GetWorkerGroupDesiredReplicas.
- apiVersion: ray.io/v1
  kind: RayCluster
  root: spec
  podSets:
    - &ray-head
      name: headgroup
      template: headGroupSpec.template
      suspended: [$.spec.suspend, suspend]
      labels: {ray.io/cluster: "{name}", ray.io/node-type: head}
      lasting: true
      adds:
        - &ray-autoscaler
          name: autoscaler
          when: [enableInTreeAutoscaling]
          requests: {cpu: 500m, memory: 512Mi}
          limits: {cpu: 500m, memory: 512Mi}
          resources: autoscalerOptions.resources
    - &ray-workers
      each: workerGroupSpecs
      nameAt: groupName
      template: template
      count:
        - {path: replicas, default: 0, atLeast: [minReplicas], atMost: [maxReplicas]}
        - {path: numOfHosts}
      suspended: [$.spec.suspend, suspend]
      labels: {ray.io/cluster: "{name}", ray.io/node-type: worker, ray.io/group: "{set}"}
      adds:
        - {name: wait-gcs-ready, init: true, requests: &waiting {cpu: 200m, memory: 256Mi}, limits: *waiting}
  notes: &ray-notes
    - *queued
    - *elsewhere
    - text: may autoscale its workers up to maxReplicas; only their replicas were counted
      when: [enableInTreeAutoscaling]
      keepsGuarantee: true
    - text: gets a collector container in each pod, which was not counted
      when: [historyServerOptions.collectorOptions]
    - text: gets a volume for its head from the operator, which was not checked
      when: [gcsFaultToleranceOptions.storage]
    - text: asks for a gang scheduler, which was not checked
      when: ["$.metadata.labels[ray.io/gang-scheduling-enabled]"]

# A RayJob's or RayService's cluster has its name and a random suffix.
- apiVersion: ray.io/v1
  kind: RayJob
  root: spec.rayClusterSpec
  podSets:
    - <<: *ray-head
      unless: [$.spec.clusterSelector]
      labels: &ray-owned-head {ray.io/cluster: "{name}-*", ray.io/node-type: head}
      lasting: false
      adds:
        - *ray-autoscaler
        - name: ray-job-submitter
          when: [$.spec.submissionMode=SidecarMode]
          requests: &submitter-requests {cpu: 500m, memory: 200Mi}
          limits: &submitter-limits {cpu: "1", memory: 1Gi}
    - <<: *ray-workers
      unless: [$.spec.clusterSelector]
      labels: &ray-owned-workers {ray.io/cluster: "{name}-*", ray.io/node-type: worker, ray.io/group: "{set}"}
    - name: submitter
      when: [$.spec.submitterPodTemplate]
      unless:
        - $.spec.submissionMode=HTTPMode
        - $.spec.submissionMode=InteractiveMode
        - $.spec.submissionMode=SidecarMode
      template: $.spec.submitterPodTemplate
      suspended: [$.spec.suspend]
      labels: {job-name: "{name}"}
    - name: submitter
      unless:
        - $.spec.submitterPodTemplate
        - $.spec.submissionMode=HTTPMode
        - $.spec.submissionMode=InteractiveMode
        - $.spec.submissionMode=SidecarMode
      adds: [{name: ray-job-submitter, requests: *submitter-requests, limits: *submitter-limits}]
      suspended: [$.spec.suspend]
      labels: {job-name: "{name}"}
      notes:
        - text: runs its job on a RayCluster that exists already, whose room was not checked
          when: [$.spec.clusterSelector]
          keepsGuarantee: true
  notes: *ray-notes

# raycronjob_controller.go. Each run is a RayJob, named after the RayCronJob and a suffix.
- apiVersion: ray.io/v1
  kind: RayCronJob
  root: spec.jobTemplate.rayClusterSpec
  periodic: true
  podSets:
    - <<: *ray-head
      unless: [$.spec.jobTemplate.clusterSelector]
      labels: *ray-owned-head
      lasting: false
      adds:
        - *ray-autoscaler
        - name: ray-job-submitter
          when: [$.spec.jobTemplate.submissionMode=SidecarMode]
          requests: *submitter-requests
          limits: *submitter-limits
    - {<<: *ray-workers, unless: [$.spec.jobTemplate.clusterSelector], labels: *ray-owned-workers}
    - name: submitter
      when: [$.spec.jobTemplate.submitterPodTemplate]
      unless:
        - $.spec.jobTemplate.submissionMode=HTTPMode
        - $.spec.jobTemplate.submissionMode=InteractiveMode
        - $.spec.jobTemplate.submissionMode=SidecarMode
      template: $.spec.jobTemplate.submitterPodTemplate
      suspended: [$.spec.suspend]
      labels: {job-name: "{name}-*"}
    - name: submitter
      unless:
        - $.spec.jobTemplate.submitterPodTemplate
        - $.spec.jobTemplate.submissionMode=HTTPMode
        - $.spec.jobTemplate.submissionMode=InteractiveMode
        - $.spec.jobTemplate.submissionMode=SidecarMode
      adds: [{name: ray-job-submitter, requests: *submitter-requests, limits: *submitter-limits}]
      suspended: [$.spec.suspend]
      labels: {job-name: "{name}-*"}
  notes:
    - text: was counted as one run that starts now; overlapping runs, autoscaling and added collectors were not

- apiVersion: ray.io/v1
  kind: RayService
  root: spec.rayClusterConfig
  surges: true
  podSets:
    - {<<: *ray-head, labels: *ray-owned-head}
    - {<<: *ray-workers, labels: *ray-owned-workers}
  notes: *ray-notes

# Knative Serving: MakeDeployment in revision/resources/deploy.go.
- apiVersion: serving.knative.dev/v1
  kind: Service
  surges: true
  podSets:
    - template: spec.template
      ownFields: [containerConcurrency, timeoutSeconds, responseStartTimeoutSeconds, idleTimeoutSeconds]
      count:
        - path: spec.template.metadata.annotations[autoscaling.knative.dev/initial-scale]
          atLeast:
            - spec.template.metadata.annotations[autoscaling.knative.dev/initialScale]
            - spec.template.metadata.annotations[autoscaling.knative.dev/min-scale]
            - spec.template.metadata.annotations[autoscaling.knative.dev/minScale]
      labels: {serving.knative.dev/service: "{name}"}
      adds: [{name: queue-proxy, requests: {cpu: 25m}}]
  notes:
    - {text: "may autoscale; only the pods that it starts with were counted", keepsGuarantee: true}
    - text: gets a queue-proxy container, counted as Knative's default of 25m CPU; the cluster may set more

# KServe: components/predictor.go and its siblings. inference.py works out spec.components.
- apiVersion: serving.kserve.io/v1beta1
  kind: InferenceService
  surges: true
  podSets:
    - each: spec.components
      template: template
      count: [{path: minReplicas}]
      suspended: &stopped ["$.metadata.annotations[serving.kserve.io/stop]=true"]
      labels: {serving.kserve.io/inferenceservice: "{name}", component: "{set}"}
  notes:
    - {text: "may autoscale; only its minReplicas were counted, and at least one", keepsGuarantee: true}
    - text: may get containers from KServe and Knative (storage-initializer, agent, queue-proxy), which were not counted

# KServe: workload_single_node.go and workload_multi_node.go.
- apiVersion: serving.kserve.io/v1alpha1
  kind: LLMInferenceService
  root: spec
  surges: true
  podSets: &llm-pods
    - name: workload
      when: [template]
      unless: [worker]
      podSpec: template
      count: [{path: replicas}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload}
    - name: leader
      when: [template, worker]
      podSpec: template
      count: [{path: replicas}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-leader}
    - name: worker
      when: [worker, parallelism.data]
      podSpec: worker
      count: [{path: replicas}, {path: parallelism.data, per: parallelism.dataLocal, minus: 1}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-worker}
    - name: worker
      when: [worker]
      unless: [parallelism.data]
      podSpec: worker
      count: [{path: replicas}, {path: parallelism.pipeline, minus: 1}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-worker}
    - name: workload-prefill
      when: [prefill.template]
      unless: [prefill.worker]
      podSpec: prefill.template
      count: [{path: prefill.replicas}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-prefill}
    - name: leader-prefill
      when: [prefill.template, prefill.worker]
      podSpec: prefill.template
      count: [{path: prefill.replicas}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-leader-prefill}
    - name: worker-prefill
      when: [prefill.worker, prefill.parallelism.data]
      podSpec: prefill.worker
      count: [{path: prefill.replicas}, {path: prefill.parallelism.data, per: prefill.parallelism.dataLocal, minus: 1}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-worker-prefill}
    - name: worker-prefill
      when: [prefill.worker]
      unless: [prefill.parallelism.data]
      podSpec: prefill.worker
      count: [{path: prefill.replicas}, {path: prefill.parallelism.pipeline, minus: 1}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-workload-worker-prefill}
    - name: scheduler
      when: [router.scheduler.template]
      podSpec: router.scheduler.template
      count: [{path: router.scheduler.replicas}]
      suspended: *stopped
      labels: {app.kubernetes.io/name: "{name}", app.kubernetes.io/component: llminferenceservice-router-scheduler}
  notes: &llm-notes
    - text: gets containers, resources and pods from KServe's presets and its baseRefs, which were not counted
    - {text: "may autoscale; only its replicas were counted", when: [scaling], keepsGuarantee: true}

- apiVersion: serving.kserve.io/v1alpha2
  kind: LLMInferenceService
  root: spec
  surges: true
  podSets: *llm-pods
  notes: *llm-notes
