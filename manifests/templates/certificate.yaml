{{- if .Values.certManager.enabled }}
# An authority of its own, because replicas trust each other by this certificate.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fastfit-self-signed
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fastfit-authority
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  isCA: true
  commonName: fastfit authority
  secretName: fastfit-authority
  duration: 87600h0m0s
  # With the same key, what it signed before a renewal stays trusted.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: fastfit-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  ca: {secretName: fastfit-authority}
---
{{- $names := include "fastfit.certNames" . | fromJsonArray }}
{{- $numeric := and (gt (len $names) 1) (regexMatch "^[0-9.]+$|:" (last $names)) }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  secretName: fastfit-tls
  commonName: fastfit
  dnsNames: {{ $numeric | ternary (initial $names) $names | toJson }}
  {{- if $numeric }}
  ipAddresses: {{ rest $names | toJson }}
  {{- end }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: fastfit}
{{- else }}
# fastfit fills it in. A certificate made here would differ on every run of `helm template`.
apiVersion: v1
kind: Secret
metadata:
  name: fastfit-tls
  {{- include "fastfit.metadata" . | nindent 2 }}
type: Opaque
{{- end }}
