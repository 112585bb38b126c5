{{- /* Root on any node can read this token. docs/fleet.md says what each right is for. */}}
{{- if include "mountwarden.hasToken" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mountwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mountwarden
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
rules:
  {{- if include "mountwarden.follows" . }}
  - { apiGroups: [""], resources: [namespaces], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [get] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  {{- end }}
  {{- if include "mountwarden.removesTaint" . }}
  - { apiGroups: [""], resources: [nodes], verbs: [patch] }
  {{- end }}
---
{{ include "mountwarden.binding" (list . "mountwarden" "ClusterRole") }}
{{- end }}
{{- if include "mountwarden.follows" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mountwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch] }
  {{- if include "mountwarden.hasStatus" . }}
  - { apiGroups: [mountwarden.internal], resources: [nodeguards], verbs: [create, patch] }
  {{- end }}
---
{{ include "mountwarden.binding" (list . "mountwarden" "Role") }}
{{- end }}
