{{- /* Outside kube-system, GKE admits a pod of a system priority class only under a quota for that class. */}}
{{- if hasPrefix "system-" (.Values.priorityClassName | default "") }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: mountwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}] }
{{- end }}

{{- /* OpenShift admits a pod only if its service account may use a constraint that allows it. */}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mountwarden-privileged
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mountwarden-privileged
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: mountwarden-privileged }
subjects:
  {{- /* A pod with no token runs as default. */}}
  {{- range list "default" "mountwarden" "mountwarden-admission-writer" }}
  - { kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace | quote }} }
  {{- end }}
{{- end }}
