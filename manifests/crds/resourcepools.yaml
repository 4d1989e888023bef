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
