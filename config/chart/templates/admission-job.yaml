{{- /* Fails the release if the chart's policy is wrong or too large. A failed Job stays, for its log. */}}
{{- if include "mountwarden.admits" . }}
apiVersion: batch/v1
kind: Job
metadata:
  name: mountwarden-admission
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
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
