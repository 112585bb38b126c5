{{- define "mountwarden.mainFile" -}}
# The Helm chart replaces this file and chart-*.toml. Change its values instead.
version = 1
{{- with .mode }}

[defaults]
mode = {{ quote . }}
{{- end }}

# Grants only loosen, so no other file can lock the chart's pod out.
[[grant]]
name = "mountwarden-chart"
match = { namespace = {{ quote .namespace }} }
profile = "privileged"
{{- end }}
{{- if eq .Release.Namespace "default" }}
{{- fail "the chart makes its namespace privileged: give it one of its own, with --namespace mountwarden --create-namespace" }}
{{- end }}
{{- /* Only a new entry fails: a node that has left must not block a later change. */}}
{{- range include "mountwarden.idleTrialNodes" . | splitList " " | compact }}
{{- $before := lookup "v1" "ConfigMap" $.Release.Namespace "mountwarden-policy" | dig "data" "trial-nodes" "" }}
{{- if not (has . (splitList " " $before)) }}
{{- fail (printf "%q in trial.nodes fits no node: kubectl get nodes has their names" .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: mountwarden-policy
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "mountwarden.labels" . | nindent 4 }}
    mountwarden/policy: "true"
data:
  force: {{ .Values.force | default false | quote }}
  admission: {{ include "mountwarden.admits" . | quote }}
  chart.toml: |
    {{- include "mountwarden.mainFile" (dict "mode" .Values.mode "namespace" .Release.Namespace) | nindent 4 }}
  {{- range $name, $text := .Values.policy }}
  {{- if $text }}
  chart-{{ $name }}.toml: {{ toJson $text }}
  {{- end }}
  {{- end }}
  {{- if (.Values.trial).nodes }}
  # On these nodes, each NAME.trial stands in for NAME.
  trial-nodes: {{ join " " .Values.trial.nodes | quote }}
  {{- with .Values.trial.mode }}
  chart.toml.trial: |
    {{- include "mountwarden.mainFile" (dict "mode" . "namespace" $.Release.Namespace) | nindent 4 }}
  {{- end }}
  {{- range $name, $text := .Values.trial.policy }}
  {{- if kindIs "string" $text }}
  chart-{{ $name }}.toml.trial: {{ toJson $text }}
  {{- end }}
  {{- end }}
  {{- end }}
