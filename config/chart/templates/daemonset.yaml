{{- $follows := include "mountwarden.follows" . }}
{{- $hasToken := include "mountwarden.hasToken" . }}
{{- $nri := .Values.nri | default dict }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mountwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "mountwarden.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable | default 1 }}
  template:
    metadata:
      labels:
        {{- include "mountwarden.labels" . | nindent 8 }}
        {{- with include "mountwarden.withoutNulls" .Values.podLabels | fromJson }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ include "mountwarden.withoutNulls" .Values.podAnnotations }}
    spec:
      hostPID: true
      # It must be able to start, and mend a policy, while that policy refuses the network plugin.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Left out, the API server would keep the last one through an upgrade.
      serviceAccountName: {{ if $hasToken }}mountwarden{{ else }}default{{ end }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ include "mountwarden.withoutNulls" .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations:
        {{- with .Values.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- if .Values.startupTaint.enabled }}
        - key: {{ .Values.startupTaint.key | quote }}
          operator: Exists
        {{- end }}
      {{- if .Values.uninstall }}
      initContainers:
        - name: uninstall
          command:
            - /programs/mountwarden-kube
            - uninstall
            {{- include "mountwarden.engineArgs" . | indent 12 }}
          {{- include "mountwarden.privilegedContainer" . | nindent 10 }}
          env: {{- include "mountwarden.prefixEnv" . | nindent 12 }}
      containers:
        - name: uninstalled
          command: [/programs/mountwarden-kube, idle]
          {{- include "mountwarden.unprivilegedContainer" . | nindent 10 }}
      {{- else }}
      initContainers:
        - name: install
          command:
            - /programs/mountwarden-kube
            - install
            - --node=$(NODE_NAME)
            {{- include "mountwarden.engineArgs" . | indent 12 }}
            {{- with .Values.node }}
            - {{ include "mountwarden.literal" (print "--settings=" (toJson .)) }}
            {{- end }}
            {{- if $nri.enabled }}
            - --nri
            {{- end }}
            {{- if .Values.acceptGaps }}
            - --accept-gaps
            {{- end }}
            {{- if not $follows }}
            - --no-api
            {{- end }}
          {{- include "mountwarden.privilegedContainer" . | nindent 10 }}
          env:
            {{- include "mountwarden.prefixEnv" . | nindent 12 }}
            {{- include "mountwarden.fieldEnv" (list "NODE_NAME" "spec.nodeName") | nindent 12 }}
          volumeMounts:
            - { name: policy, mountPath: /policy, readOnly: true }
            {{- if $follows }}
            {{- include "mountwarden.apiMount" . | nindent 12 }}
            {{- end }}
      containers:
        - name: agent
          command: [/programs/mountwarden-kube, agent]
          {{- include "mountwarden.privilegedContainer" . | nindent 10 }}
          readinessProbe:
            exec:
              command: [/programs/mountwarden-kube, ready]
            periodSeconds: 10
            timeoutSeconds: 10
          env: {{- include "mountwarden.prefixEnv" . | nindent 12 }}
          volumeMounts:
            - { name: progress, mountPath: /progress, readOnly: true }
        - name: kube
          command:
            - /programs/mountwarden-kube
            - follow
            - --node=$(NODE_NAME)
            {{- if not $follows }}
            - --no-api
            {{- end }}
            {{- if $nri.enabled }}
            - --nri
            {{- end }}
            {{- if include "mountwarden.hasStatus" . }}
            - --pod-name=$(POD_NAME)
            - --pod-uid=$(POD_UID)
            {{- end }}
            {{- if include "mountwarden.removesTaint" . }}
            - --taint={{ .Values.startupTaint.key }}
            {{- end }}
            {{- with .Values.metrics.port }}
            - --metrics-address=$(NODE_ADDRESS)
            - --metrics-port={{ . }}
            {{- end }}
            {{- with .Values.metrics.textfileDirectory }}
            - {{ include "mountwarden.literal" (print "--textfile-directory=" .) }}
            - --textfile-seconds={{ $.Values.metrics.intervalSeconds }}
            {{- end }}
          {{- include "mountwarden.privilegedContainer" . | nindent 10 }}
          {{- with .Values.metrics.port }}
          ports:
            - { name: metrics, containerPort: {{ . }} }
          {{- end }}
          env:
            {{- include "mountwarden.prefixEnv" . | nindent 12 }}
            {{- include "mountwarden.fieldEnv" (list "NODE_NAME" "spec.nodeName") | nindent 12 }}
            {{- include "mountwarden.fieldEnv" (list "NODE_ADDRESS" "status.hostIP") | nindent 12 }}
            {{- include "mountwarden.fieldEnv" (list "POD_NAME" "metadata.name") | nindent 12 }}
            {{- include "mountwarden.fieldEnv" (list "POD_UID" "metadata.uid") | nindent 12 }}
          volumeMounts:
            - { name: policy, mountPath: /policy, readOnly: true }
            - { name: progress, mountPath: /progress }
            {{- if $hasToken }}
            {{- include "mountwarden.apiMount" . | nindent 12 }}
            {{- end }}
        {{- if $nri.enabled }}
        {{- /* With --reuse-values, an older release's values have no nri.resources. */}}
        {{- $resources := $nri.resources | default (dict "requests" (dict "cpu" "100m" "memory" "16Mi")) }}
        - name: nri
          command: [/programs/mountwarden-kube, nri]
          {{- include "mountwarden.privilegedContainer" (dict "Values" .Values "Chart" .Chart "resources" $resources) | nindent 10 }}
          env: {{- include "mountwarden.prefixEnv" . | nindent 12 }}
        {{- end }}
      volumes:
        - name: policy
          configMap:
            name: mountwarden-policy
        - name: progress
          emptyDir: {}
        {{- if $hasToken }}
        {{- include "mountwarden.apiVolume" . | nindent 8 }}
        {{- end }}
      {{- end }}
