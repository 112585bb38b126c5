{{- if include "mountwarden.admits" . }}
{{- $name := "mountwarden-admission-writer" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [mountwarden-refuse, mountwarden-warn]
    verbs: [create, get, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [mountwarden-refuse, mountwarden-warn]
    verbs: [get]
---
{{ include "mountwarden.binding" (list . $name "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
{{ include "mountwarden.binding" (list . $name "Role") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two releases would write over each other.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "mountwarden.admissionPod" . | nindent 6 }}
      containers:
        - name: write
          command:
            - /programs/mountwarden-kube
            - admission
            {{- if not (include "mountwarden.follows" .) }}
            - --no-teams
            {{- end }}
          {{- include "mountwarden.unprivilegedContainer" . | nindent 10 }}
          readinessProbe:
            exec:
              command: [/programs/mountwarden-kube, admission-ready]
            timeoutSeconds: 10
          volumeMounts:
            - { name: progress, mountPath: /progress }
            {{- include "mountwarden.apiMount" . | nindent 12 }}
      volumes:
        - name: progress
          emptyDir: {}
        {{- include "mountwarden.apiVolume" . | nindent 8 }}
{{- end }}
