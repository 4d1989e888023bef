{{/* One cluster has one fastfit, so its objects have fixed names. A second release fails on them. */}}
{{- define "fastfit.selector" -}}
app.kubernetes.io/name: fastfit
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "fastfit.labels" -}}
labels:
  app.kubernetes.io/name: fastfit
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "fastfit.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "fastfit.labels" . }}
{{- end }}

{{- define "fastfit.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* v1.31.4+k3s1 and v1.31.4-eks-2d5f260 both need the upstream image v1.31.4. Argo CD may say only 1.31. */}}
{{- define "fastfit.schedulerImage" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $minor := printf "v%d.%d" $cluster.Major $cluster.Minor -}}
{{- $patch := $cluster.Patch -}}
{{- /* AKS counts its long-term patches from 100, after upstream's have ended. */ -}}
{{- if ge $patch 100 -}}
{{- $patch = get (dict "v1.30" 14 "v1.31" 14 "v1.32" 13 "v1.33" 13) $minor | default 0 -}}
{{- end -}}
{{- $version := printf "%s.%d" $minor $patch -}}
{{- /* Until a version is released, only its pre-releases have images. */ -}}
{{- with regexFind "^(alpha|beta|rc)\\.[0-9]+" $cluster.Prerelease -}}
{{- $version = print $version "-" . -}}
{{- end -}}
{{ .Values.kubeScheduler.image.repository }}:{{ .Values.kubeScheduler.image.tag | default $version }}
{{- end }}

{{/* A private GKE control plane reaches only 443 and 10250. Argo CD drops the version's suffix, but lists APIs. */}}
{{- define "fastfit.port" -}}
{{- $gke := or (contains "-gke." .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "networking.gke.io/v1") -}}
{{- if .Values.port -}}
{{ int .Values.port }}
{{- else if and $gke (not .Values.hostNetwork) (not .Values.webhooks.url) -}}
10250
{{- else -}}
8443
{{- end -}}
{{- end }}

{{- define "fastfit.replicas" -}}
{{- if not (kindIs "invalid" .Values.replicas) -}}
{{ .Values.replicas }}
{{- else -}}
{{ eq (len (get (lookup "v1" "Node" "" "") "items" | default list)) 1 | ternary 1 2 }}
{{- end -}}
{{- end }}

{{- define "fastfit.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fastfit.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "fastfit.placement" -}}
serviceAccountName: fastfit
enableServiceLinks: false
securityContext: {{- include "fastfit.podSecurity" . | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* The names that the certificate is for, as JSON. */}}
{{- define "fastfit.certNames" -}}
{{- $names := list (printf "fastfit.%s.svc" .Release.Namespace) -}}
{{- with .Values.webhooks.url }}{{ $names = append $names (urlParse .).hostname }}{{ end -}}
{{ toJson $names }}
{{- end }}

{{/* The user's settings, under those that must agree with the other objects here. */}}
{{- define "fastfit.settings" -}}
{{- $server := dict "listen" "127.0.0.1:8888" "tlsListen" (print ":" (include "fastfit.port" .)) "namespace" .Release.Namespace -}}
{{- if .Values.certManager.enabled -}}
{{- $_ := set $server "certDir" "/etc/fastfit-tls" -}}
{{- else -}}
{{- $names := concat (include "fastfit.certNames" . | fromJsonArray) (dig "server" "certNames" list .Values.settings) -}}
{{- $server = merge $server (dict "certSecret" "fastfit-tls" "certNames" $names "webhookConfiguration" "fastfit") -}}
{{- end -}}
{{- $defaults := dict "server" (dict "logFormat" "json") -}}
{{- $fixed := dict "server" $server "leadership" (dict "lease" "fastfit") -}}
{{ mergeOverwrite $defaults (deepCopy .Values.settings) $fixed | toYaml }}
{{- end }}

{{/* What the settings, or their defaults, call the schedulers and the GPU resources. */}}
{{- define "fastfit.names" -}}
{{- $settings := .Values.settings -}}
{{- $own := $settings.schedulerName | default "fastfit" -}}
own: {{ $own | quote }}
{{- $dra := dig "dra" "allocate" false $settings | ternary (print $own "-dra") "" }}
dra: {{ $dra | quote }}
schedulers: {{ list $own "hami-scheduler" $dra | compact | uniq | toJson }}
{{- range $key, $usual := dict "count" "gpu" "memory" "gpumem" "memoryPercentage" "gpumem-percentage" "cores" "gpucores" "priority" "priority" }}
{{ $key }}: {{ dig "gpu" "resources" $key (print "nvidia.com/" $usual) $settings | quote }}
{{- end }}
{{- end }}

{{/* The other vendors' resources: those that nodes do not advertise, those that a stock plugin serves, and all. */}}
{{- define "fastfit.vendorResources" -}}
{{- $own := dig "gpu" "vendors" list .Values.settings -}}
{{- $names := include "fastfit.names" . | fromYaml -}}
{{- $taken := list $names.count $names.memory $names.memoryPercentage $names.cores $names.priority -}}
{{- range $own }}{{ $taken = concat $taken (compact (list .name .count .memory .cores)) }}{{ end -}}
{{- $rows := list -}}
{{- range .Files.Get "vendors.yaml" | fromYamlArray -}}
{{- if not (or (has .name $taken) (has .count $taken) (has .memory $taken) (has .cores $taken)) -}}
{{- $rows = append $rows . -}}
{{- end -}}
{{- end -}}
{{- $shares := list -}}{{- $counts := list -}}{{- $chosen := list -}}{{- $all := list -}}
{{- range concat $rows $own -}}
{{- $all = concat $all (list .count .memory .cores) -}}
{{- if .memory }}{{ $shares = concat $shares (list .memory .cores) }}{{ end -}}
{{- if not (dig "advertised" true .) }}{{ $counts = append $counts .count }}{{ end -}}
{{- if not .stock }}{{ $chosen = append $chosen .count }}{{ end -}}
{{- end -}}
unadvertised: {{ concat $shares $counts | compact | toJson }}
chosen: {{ concat $shares $chosen | compact | toJson }}
all: {{ compact $all | toJson }}
{{- end }}

{{/* What `fastfit scheduler-config` prints. A test keeps the two alike. */}}
{{- define "fastfit.schedulerConfig" -}}
{{- $names := include "fastfit.names" . | fromYaml -}}
{{- $vendors := include "fastfit.vendorResources" . | fromYaml -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 200, burst: 400}
leaderElection:
  leaderElect: true
  resourceName: {{ $names.own }}-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
{{- $sample := ne (toString .Values.kubeScheduler.sampleNodes) "false" }}
percentageOfNodesToScore: {{ ternary 1 100 $sample }}
{{- $tag := regexFind "^v?1\\.[0-9]+" (.Values.kubeScheduler.image.tag | default "") }}
{{- $minor := (semver ($tag | default .Capabilities.KubeVersion.Version)).Minor }}
{{- if and .Values.kubeScheduler.longBackoff (not $sample) (ge $minor 34) }}
podInitialBackoffSeconds: 20
podMaxBackoffSeconds: 40
{{- end }}
profiles:
{{- range $names.schedulers }}
  - schedulerName: {{ . | quote }}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: {{ concat (list $names.memory $names.memoryPercentage $names.cores $names.priority) $vendors.unadvertised | toJson }}
    {{- if eq . $names.dra }}
    plugins: {multiPoint: {disabled: [{name: DynamicResources}]}}
    {{- end }}
{{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:8888
    nodeCacheCapable: true
    ignorable: false
    filterVerb: {{ ternary "place?sample=true" "place" $sample }}
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 100
    httpTimeout: 10s
  - urlPrefix: http://127.0.0.1:8888
    nodeCacheCapable: true
    ignorable: false
    bindVerb: bind
    httpTimeout: {{ dig "scheduling" "bindTimeoutSeconds" 120 .Values.settings | int }}s
{{- end }}

{{/* What every webhook has. Takes the root and a path. */}}
{{- define "fastfit.webhook" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  {{- with $root.Values.webhooks.url }}
  url: {{ print . (index $ 1) | quote }}
  {{- else }}
  service: {namespace: {{ $root.Release.Namespace | quote }}, name: fastfit, port: 443, path: {{ index . 1 }}}
  {{- end }}
{{- end }}

{{- define "fastfit.webhookMetadata" -}}
name: fastfit
{{ include "fastfit.labels" . }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/fastfit
{{- end }}
{{- end }}

{{/* Neither fastfit's own pods nor kube-system's ever wait for fastfit. */}}
{{- define "fastfit.otherNamespaces" -}}
- key: kubernetes.io/metadata.name
  operator: NotIn
  values: {{ concat (list "kube-system" .Release.Namespace) .Values.webhooks.ignoredNamespaces | uniq | toJson }}
{{- end }}

{{- define "fastfit.webhookSelectors" -}}
namespaceSelector:
  matchExpressions:
    - {key: fastfit.dev/webhook, operator: NotIn, values: [ignore]}
    - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    {{- include "fastfit.otherNamespaces" . | nindent 4 }}
objectSelector:
  matchExpressions:
    - {key: fastfit.dev/webhook, operator: NotIn, values: [ignore]}
    - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
{{- end }}
