{{- if and .Values.admissionPolicy.enabled (dig "dra" "allocate" false .Values.settings) }}
{{- $names := include "fastfit.names" . | fromYaml }}
{{ .Files.Get "dra-policy.yaml"
  | replace "system:serviceaccount:fastfit:fastfit" (printf "system:serviceaccount:%s:fastfit" .Release.Namespace)
  | replace "schedulerName fastfit-dra" (print "schedulerName " $names.own "-dra") }}
{{- end }}
