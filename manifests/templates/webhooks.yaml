{{- if .Values.webhooks.enabled }}
{{- $names := include "fastfit.names" . | fromYaml }}
{{- $schedulers := concat (list "default-scheduler") $names.schedulers (dig "webhook" "otherSchedulers" list .Values.settings) | uniq }}
{{- if dig "gangs" "serveVolcano" false .Values.settings }}
{{- $schedulers = append $schedulers "volcano" | uniq }}
{{- end }}
{{- /* `helm upgrade --reuse-values` gives no defaults for values that the older chart lacked. */}}
{{- $sharing := (.Values.sharing).enabled | default false }}
{{- $resources := list $names.count $names.memory $names.memoryPercentage $names.cores "amd.com/apu" "nvidia.com/gb10" "nvidia.com/gpu.shared" "metax-tech.com/gpu" "enflame.com/gcu" }}
{{- $resources = concat $resources (include "fastfit.vendorResources" . | fromYaml).all }}
{{- $namesCards := print
  "[object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list, "
  "list.exists(c, c.?resources.?limits.orValue({}).exists(name, "
  "(name in " (toJson $resources | replace "," ", ") " || name.startsWith('nvidia.com/mig-')) && string(c.resources.limits[name]) != '0')))" }}
{{- $asksForGpu := print "object.spec.schedulerName in " (toJson $schedulers | replace "," ", ") " && " $namesCards }}
{{- if $names.dra }}
{{- $asksForGpu = print "(" $asksForGpu ") || (object.spec.schedulerName in " (toJson $schedulers | replace "," ", ") " && has(object.spec.resourceClaims))" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "fastfit.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- /* While fastfit is down, a GPU pod must not slip past it, and no other pod may wait for it. */}}
  {{- range list (list "gpu-pods" "Fail" 10 $asksForGpu) (list "other-pods" "Ignore" 2 (print "!(" $asksForGpu ")")) }}
  - name: {{ index . 0 }}.fastfit.dev
    failurePolicy: {{ index . 1 }}
    timeoutSeconds: {{ index . 2 }}
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: {{ index . 0 }}
        expression: {{ index . 3 | quote }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    {{- include "fastfit.webhook" (list $ "/webhooks/pods") | nindent 4 }}
    {{- include "fastfit.webhookSelectors" $ | nindent 4 }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "fastfit.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- range $plural, $operations := dict "resourcepools" "[CREATE, UPDATE]" "resourcepoolclaims" "[CREATE, UPDATE, DELETE]" }}
  - name: {{ $plural }}.fastfit.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [fastfit.dev], apiVersions: [v1alpha1], operations: {{ $operations }}, resources: [{{ $plural }}]}
    {{- include "fastfit.webhook" (list $ (print "/webhooks/" $plural)) | nindent 4 }}
  {{- end }}
  {{- /* In a pool that shares, no quota keeps these within their team's claim, so they may not opt out. */}}
  - name: bypassing-pods.fastfit.dev
    failurePolicy: {{ $sharing | ternary "Fail" "Ignore" }}
    timeoutSeconds: {{ $sharing | ternary 10 2 }}
    matchConditions:
      - name: skips-fastfit
        expression: {{ print "object.spec.?nodeName.orValue('') != '' || !(object.spec.schedulerName in " (toJson $names.schedulers) ")" | quote }}
      - name: has-cards
        expression: {{ print "size(object.spec.?resourceClaims.orValue([])) > 0 || " $namesCards | quote }}
      - name: not-a-mirror
        expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    {{- include "fastfit.webhook" (list . "/webhooks/bypassing-pods") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        {{- include "fastfit.otherNamespaces" . | nindent 8 }}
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
    {{- include "fastfit.webhook" (list . "/webhooks/workloads") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {key: fastfit.dev/admission, operator: In, values: [enforce, warn]}
        {{- include "fastfit.otherNamespaces" . | nindent 8 }}
{{- end }}
