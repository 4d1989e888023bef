# Takes fastfit's finalizers off, so that nothing waits for a controller that has gone.
apiVersion: batch/v1
kind: Job
metadata:
  name: fastfit-uninstall
  {{- include "fastfit.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        fastfit.dev/webhook: ignore
    spec:
      {{- include "fastfit.placement" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: fastfit
          image: {{ include "fastfit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [remove-finalizers]
          securityContext: {{- include "fastfit.containerSecurity" . | nindent 12 }}
