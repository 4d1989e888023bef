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
