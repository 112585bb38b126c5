{{- /* A node has one mountwarden. With fixed names, Helm refuses a second release. */}}
{{- define "mountwarden.selector" -}}
app.kubernetes.io/name: mountwarden
{{- end }}

{{- define "mountwarden.labels" -}}
{{ include "mountwarden.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* Not empty if the pod is to remove the start-up taint. */}}
{{- define "mountwarden.removesTaint" -}}
{{ if and .Values.startupTaint.enabled (not .Values.uninstall) }}true{{ end }}
{{- end }}

{{- /* Not empty if the pod is to follow the API server. With --reuse-values, the key may be missing. */}}
{{- define "mountwarden.follows" -}}
{{ if and (ne (toString .Values.apiAccess) "false") (not .Values.uninstall) }}true{{ end }}
{{- end }}

{{- define "mountwarden.hasToken" -}}
{{ or (include "mountwarden.follows" .) (include "mountwarden.removesTaint" .) }}
{{- end }}

{{- /* Not empty if there are NodeGuards. Before 1.30, nothing could keep a node to its own. */}}
{{- define "mountwarden.hasStatus" -}}
{{ if and (include "mountwarden.follows" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{- /* The admission mode, if the API server is to have the policy. With --reuse-values, a key may be missing. */}}
{{- define "mountwarden.admits" -}}
{{ if and (.Values.admission).enabled (not .Values.uninstall) }}{{ .Values.admission.mode | default "enforce" }}{{ end }}
{{- end }}

{{- /* A map as JSON. A stored null means that the key is gone, where the API server would read "". */}}
{{- define "mountwarden.withoutNulls" -}}
{{- $kept := dict }}
{{- range $key, $value := . }}{{ if not (kindIs "invalid" $value) }}{{ $_ := set $kept $key $value }}{{ end }}{{ end }}
{{- toJson $kept }}
{{- end }}

{{- /* The entries of trial.nodes that fit no node. helm template sees no nodes, and finds none. */}}
{{- define "mountwarden.idleTrialNodes" -}}
{{- with (.Values.trial).nodes }}
{{- $names := list }}
{{- range (lookup "v1" "Node" "" "").items }}{{ $names = append $names .metadata.name }}{{ end }}
{{- range $pattern := ternary list . (empty $names) }}
{{- $expression := printf "(?m)^%s$" ($pattern | replace "." "\\." | replace "*" ".*") }}
{{- if not (regexMatch $expression (join "\n" $names)) }} {{ $pattern }}{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "mountwarden.container" -}}
{{- $repository := required "set image.repository to where you pushed the image that scripts/image builds" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{- toYaml (.resources | default .Values.resources) | nindent 2 }}
{{- end }}

{{- define "mountwarden.privilegedContainer" -}}
{{ include "mountwarden.container" . }}
securityContext:
  privileged: true
  readOnlyRootFilesystem: true
{{- end }}

{{- define "mountwarden.unprivilegedContainer" -}}
{{ include "mountwarden.container" . }}
securityContext:
  runAsUser: 65534
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "mountwarden.apiVolume" -}}
- name: api
  projected:
    sources:
      - serviceAccountToken:
          path: token
      - configMap:
          name: kube-root-ca.crt
      - downwardAPI:
          items:
            - { path: namespace, fieldRef: { fieldPath: metadata.namespace } }
{{- end }}

{{- define "mountwarden.apiMount" -}}
- { name: api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
{{- end }}

{{- define "mountwarden.prefixEnv" -}}
- name: PREFIX
  value: {{ .Values.prefix | default "/opt/mountwarden" | quote }}
{{- end }}

{{- /* A kubelet expands $(NAME) in an argument. */}}
{{- define "mountwarden.literal" -}}
{{ replace "$" "$$" . | quote }}
{{- end }}

{{- define "mountwarden.engineArgs" -}}
{{- with .Values.engine }}
- --engine={{ . }}
{{- end }}
{{- with .Values.restartCommand }}
- {{ include "mountwarden.literal" (print "--restart-command=" .) }}
{{- end }}
{{- end }}

{{- /* The variable $(NAME) from a field of the pod, given as (list NAME FIELD). */}}
{{- define "mountwarden.fieldEnv" -}}
- { name: {{ first . }}, valueFrom: { fieldRef: { fieldPath: {{ last . }} } } }
{{- end }}

{{- /* Binds the role of one name to the ServiceAccount of that name, given as (list CHART NAME KIND). */}}
{{- define "mountwarden.binding" -}}
{{- $chart := index . 0 }}{{ $name := index . 1 }}{{ $kind := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $chart.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "mountwarden.labels" $chart | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ $chart.Release.Namespace | quote }} }
{{- end }}

{{- /* Where the pods that deal with the admission policy run. */}}
{{- define "mountwarden.admissionPod" -}}
# It must be able to mend a policy that refuses the network plugin.
hostNetwork: true
automountServiceAccountToken: false
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ include "mountwarden.withoutNulls" (.Values.admission.nodeSelector | default .Values.nodeSelector) }}
# Root on its node can use its token, so it keeps away from tenants where it can.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
# Not every taint, or it could land on a node that is gone.
tolerations:
  - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule }
  - { key: node.kubernetes.io/network-unavailable, operator: Exists }
  - { key: node-role.kubernetes.io/control-plane, operator: Exists }
  - { key: {{ .Values.startupTaint.key | quote }}, operator: Exists }
  {{- with .Values.admission.tolerations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
