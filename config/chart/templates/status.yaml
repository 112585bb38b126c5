{{- if include "mountwarden.hasStatus" . }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeguards.mountwarden.internal
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
spec:
  group: mountwarden.internal
  scope: Namespaced
  names: { kind: NodeGuard, plural: nodeguards, singular: nodeguard }
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Release, type: string, jsonPath: .status.release }
        - { name: Mode, type: string, jsonPath: .status.mode }
        - { name: Policy, type: string, jsonPath: .status.policy }
        - { name: Guarded, type: boolean, jsonPath: .status.guarded }
        - { name: Holding, type: boolean, jsonPath: .status.holding }
        - { name: Gaps, type: integer, jsonPath: .status.gaps }
        - { name: Trial, type: boolean, jsonPath: .status.trial }
        - { name: Refusing, type: integer, jsonPath: .status.refusing }
        - { name: Reason, type: string, jsonPath: .status.reason }
      schema:
        openAPIV3Schema:
          description: What mountwarden's pod last said of the node of this name.
          type: object
          properties:
            status:
              type: object
              properties:
                release: { type: string, maxLength: 64 }
                mode: { type: string, maxLength: 64, description: The policy's default mode. }
                policy: { type: string, maxLength: 64, description: A hash of the policy's files that are in force. }
                guarded: { type: boolean, description: Whether the engine has new pods judged. }
                holding: { type: boolean, description: Whether the node holds a newer policy back. }
                gaps: { type: integer, description: How many runtime handlers and older pods stay unguarded. }
                trial: { type: boolean, description: Whether the chart's trial.nodes names the node. }
                refusing: { type: integer, description: How many containers the node has refused and would refuse again. }
                reason: { type: string, maxLength: 1024, description: What is wrong. }
---
{{- /* RBAC cannot say "the one of its own node", and root on any node can read the pod's token. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mountwarden-status
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [mountwarden.internal]
        apiVersions: ["*"]
        resources: [nodeguards]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: by-mountwarden
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:mountwarden'
  validations:
    - message: mountwarden may write only the status of the node that its pod runs on
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    - message: a status must not hold up its own deletion
      expression: size(dyn(object).metadata.?finalizers.orValue([])) == 0
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mountwarden-status
  labels: {{- include "mountwarden.labels" . | nindent 4 }}
spec:
  policyName: mountwarden-status
  validationActions: [Deny]
{{- end }}
