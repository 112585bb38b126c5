{{- /* Its rights last only while Helm waits for it. A failed Job stays, for its log. */}}
{{- define "mountwarden.admissionHook" -}}
name: mountwarden-admission
labels: {{- include "mountwarden.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-install,post-upgrade,post-rollback
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if include "mountwarden.admits" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "mountwarden.admissionHook" . | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "mountwarden.admissionHook" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [mountwarden-refuse, mountwarden-warn]
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [mountwarden-refuse, mountwarden-warn]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "mountwarden.admissionHook" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: mountwarden-admission
subjects:
  - kind: ServiceAccount
    name: mountwarden-admission
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "mountwarden.admissionHook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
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
      # It must be able to mend a policy that refuses the network plugin.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      serviceAccountName: mountwarden-admission
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson (.Values.admission.nodeSelector | default .Values.nodeSelector) }}
      # Not every taint, or it could land on a node that is gone.
      tolerations:
        - { key: node.kubernetes.io/not-ready, operator: Exists }
        - { key: node.kubernetes.io/network-unavailable, operator: Exists }
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        - { key: {{ .Values.startupTaint.key | quote }}, operator: Exists }
        {{- with .Values.admission.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      containers:
        - name: apply
          command: [/pod/apply-admission, {{ .Release.Namespace | quote }}]
          {{- include "mountwarden.unprivilegedContainer" . | nindent 10 }}
          volumeMounts:
            - { name: policy, mountPath: /policy, readOnly: true }
            - { name: api, mountPath: /api, readOnly: true }
      volumes:
        - name: policy
          configMap:
            name: mountwarden-policy
        {{- include "mountwarden.apiVolume" . | nindent 8 }}
{{- end }}
