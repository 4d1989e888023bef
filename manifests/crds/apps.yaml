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
