{{- /*
Helm cannot compile a policy, so it holds only the bindings, and admission-writer.yaml writes the two
policies that they name. A policy does nothing without its binding, which also owns it.
*/}}
{{- if include "mountwarden.admits" . }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "admission.enabled needs Kubernetes 1.30 or later" }}
{{- end }}
{{- $refusal := ternary "Deny" "Warn" (eq (include "mountwarden.admits" .) "enforce") }}
{{- range $name, $action := dict "mountwarden-refuse" $refusal "mountwarden-warn" "Warn" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "mountwarden.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $action }}]
  # Whatever is written into the policy, it reaches nothing else.
  matchResources:
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ $.Release.Namespace | quote }}] }
    resourceRules:
      - apiGroups: ["", apps, batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources:
          [pods, pods/ephemeralcontainers, podtemplates, replicationcontrollers,
           daemonsets, deployments, replicasets, statefulsets, cronjobs, jobs]
{{- end }}
{{- end }}
