apiVersion: v1
kind: ConfigMap
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
data:
  settings.yaml: | {{- include "fastfit.settings" . | nindent 4 }}
  scheduler.yaml: | {{- include "fastfit.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  replicas: {{ include "fastfit.replicas" . }}
  selector:
    matchLabels: {{- include "fastfit.selector" . | nindent 6 }}
  strategy:
    {{- if .Values.hostNetwork }}
    # The new pod needs the old one's ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "fastfit.selector" . | nindent 8 }}
        fastfit.dev/webhook: ignore
      annotations:
        kubectl.kubernetes.io/default-container: fastfit
        checksum/settings: {{ print (include "fastfit.settings" .) (include "fastfit.schedulerConfig" .) | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "fastfit.placement" . | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | default "fastfit" | quote }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "fastfit.selector" . | nindent 14 }}
      containers:
        - name: fastfit
          image: {{ include "fastfit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config=/etc/fastfit/settings.yaml]
          env:
            - name: FASTFIT_LEADERSHIP_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- if dig "autoscaling" "enabled" false .Values.settings }}
            - name: FASTFIT_AUTOSCALING_OWN_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ include "fastfit.port" . }}}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # The API server goes on calling the webhooks here until the Service has dropped this pod.
            preStop: {exec: {command: [sleep, "5"]}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "fastfit.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/fastfit, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/fastfit-tls, readOnly: true}
            {{- end }}
        {{- if .Values.kubeScheduler.enabled }}
        - name: kube-scheduler
          image: {{ include "fastfit.schedulerImage" . | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/fastfit/scheduler.yaml
            - --authentication-skip-lookup=true
            {{- range .Values.kubeScheduler.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /healthz}
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.kubeScheduler.resources | nindent 12 }}
          securityContext: {{- include "fastfit.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/fastfit, readOnly: true}
        {{- end }}
      volumes:
        - {name: settings, configMap: {name: fastfit}}
        # The private key passes through here, so it stays in memory.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if .Values.certManager.enabled }}
        - {name: tls, secret: {secretName: fastfit-tls}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  selector: {{- include "fastfit.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fastfit
  {{- include "fastfit.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fastfit.selector" . | nindent 6 }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: fastfit
  {{- include "fastfit.labels" . | nindent 2 }}
value: 1000000000
description: For fastfit itself, which every GPU pod waits for.
{{- end }}
{{- if has (int .Values.port) (list 8888 10259) }}
{{- fail "port: 8888 is fastfit's loopback port, and 10259 is kube-scheduler's; choose another" }}
{{- end }}
{{- if and .Values.hostNetwork (eq (int .Values.port) 10250) }}
{{- fail "port: with hostNetwork, 10250 is the kubelet's; choose another" }}
{{- end }}
{{- if and .Values.hostNetwork .Values.kubeScheduler.enabled }}
{{- fail "hostNetwork is for a kube-scheduler on the host, whose port a second one would take: set kubeScheduler.enabled=false" }}
{{- end }}
