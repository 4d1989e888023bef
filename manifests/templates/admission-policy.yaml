{{- if .Values.admissionPolicy.enabled }}
{{- $names := include "fastfit.names" . | fromYaml }}
{{- $chosen := (include "fastfit.vendorResources" . | fromYaml).chosen | toJson | replace "\"" "'" | replace "," ", " }}
{{- $policy := .Files.Get "admission-policy.yaml" }}
{{ regexReplaceAllLiteral "(?s)\\['hygon.com/dcumem'.*?\\]" $policy $chosen
  | replace "system:serviceaccount:fastfit:fastfit" (printf "system:serviceaccount:%s:fastfit" .Release.Namespace)
  | replace "system:serviceaccount:kube-system:hami-device-plugin" .Values.admissionPolicy.devicePluginAccount
  | replace "'nvidia.com/gpu'" (squote $names.count)
  | replace "'nvidia.com/gpumem'" (squote $names.memory)
  | replace "'nvidia.com/gpumem-percentage'" (squote $names.memoryPercentage)
  | replace "'nvidia.com/gpucores'" (squote $names.cores) }}
{{- end }}
