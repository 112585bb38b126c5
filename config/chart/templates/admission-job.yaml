{{- define "mountwarden.admissionJob" }}
  ttlSecondsAfterFinished: 86400
  backoffLimit: 3
  podFailurePolicy:
    rules:
      # A wrong policy.
      - action: FailJob
        onExitCodes: { operator: In, values: [2] }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mountwarden-admission
    spec:
      restartPolicy: Never
      {{- include "mountwarden.admissionPod" . | nindent 6 }}
      containers:
        - name: compile
          command: [/programs/mountwarden, policy, export, admission, --policy, /policy]
          {{- include "mountwarden.unprivilegedContainer" . | nindent 10 }}
          volumeMounts:
            - { name: policy, mountPath: /policy, readOnly: true }
      volumes:
        - name: policy
          configMap:
            name: mountwarden-policy
{{- end }}

{{- /* Fails the release if the chart's policy is wrong or too large. A failed Job stays a day, for its log. */}}
{{- if include "mountwarden.admits" . }}
{{- $spec := include "mountwarden.admissionJob" . }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot change. Helm replaces it, and is the only one to see the cluster from here. */}}
  name: mountwarden-admission{{ if not (lookup "v1" "Namespace" "" "kube-system") }}-{{ sha256sum $spec | trunc 8 }}{{ end }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec: {{- $spec }}
{{- end }}
