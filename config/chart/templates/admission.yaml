{{- /*
Helm cannot compile a policy, so it holds only the bindings, and admission-job.yaml writes the two
policies that they name. A policy does nothing without its binding, which also owns it.
*/}}
{{- if include "mountwarden.admits" . }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "admission.enabled needs Kubernetes 1.30 or later" }}
{{- end }}
{{- range $name, $action := dict "mountwarden-refuse" "Deny" "mountwarden-warn" "Warn" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "mountwarden.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $action }}]
{{- end }}
{{- end }}
