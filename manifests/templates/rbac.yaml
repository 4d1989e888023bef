{{- $names := include "fastfit.names" . | fromYaml -}}
{{- $moves := or .Values.allowMoves (ne (toString (dig "moves" "afterSeconds" "" .Values.settings) | replace "<nil>" "") "") -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit
  {{- include "fastfit.labels" . | nindent 2 }}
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
  {{- if dig "dra" "allocate" false .Values.settings }}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  {{- end }}
  # Gangs.
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
  {{- if dig "gangs" "serveVolcano" false .Values.settings }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  {{- end }}
  # Snapshots.
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- if ne (toString (dig "queue" "patienceSeconds" "" .Values.settings) | replace "<nil>" "") "" }}
  # The queue reads Jobs' deadlines.
  - {apiGroups: [batch], resources: [jobs], verbs: [watch]}
  {{- end }}
  {{- if or (.Values.sharing).enabled (dig "preemption" "enabled" false .Values.settings) }}
  # Preemption, and taking back what was lent.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [watch]}
  {{- end }}
  {{- if $moves }}
  # Moves.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if not .Values.certManager.enabled }}
  # To have its own webhooks trust its certificate.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [fastfit]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
rules:
  # A create cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  # The marker that tells a first install from a deleted Lease, and the record of usage, one for each day.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ range $day := until 37 }}{{ if $day }}, {{ end }}fastfit-usage-{{ $day }}{{ end }}]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fastfit, {{ $names.own }}-scheduler]
    verbs: [get, update]
  {{- if dig "autoscaling" "enabled" false .Values.settings }}
  # The placeholders that ask an autoscaler for nodes.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  {{- end }}
  # Each new leader looks for moves that are under way.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [fastfit-moves], verbs: [get{{ if $moves }}, update{{ end }}]}
  {{- if not .Values.certManager.enabled }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [fastfit-tls], verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fastfit}
subjects:
  - {kind: ServiceAccount, name: fastfit, namespace: {{ .Release.Namespace | quote }}}
{{- $roles := dict "fastfit" "fastfit" }}
{{- if .Values.kubeScheduler.enabled }}
{{- $roles = merge $roles (dict "fastfit-kube-scheduler" "system:kube-scheduler" "fastfit-volume-scheduler" "system:volume-scheduler") }}
{{- end }}
{{- range $name, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "fastfit.labels" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: fastfit, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# Whoever may edit a namespace may also claim from a pool, and reserve, stop and resume apps there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit-edit
  {{- include "fastfit.labels" . | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [fastfit.dev], resources: [apps/operations], verbs: [create]}
  - {apiGroups: [fastfit.dev], resources: [resourcepoolclaims], verbs: [create, update, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit-view
  {{- include "fastfit.labels" . | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [fastfit.dev], resources: [apps, resourcepoolclaims], verbs: [get, list, watch]}
---
# Bind Prometheus's account to this, unless it may already read /metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fastfit-metrics
  {{- include "fastfit.labels" . | nindent 2 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
