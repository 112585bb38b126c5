# Example alerts for `mountwarden metrics`. alerts-test.yml holds their tests.
groups:
  - name: mountwarden
    rules:
      - alert: MountwardenNotRegistered
        expr: mountwarden_unguarded{kind="registration"} > 0 or mountwarden_registered_engines == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The engine on {{ $labels.instance }} does not call mountwarden, or will not after a restart. Run mountwarden doctor."
      - alert: MountwardenProgramBroken
        expr: mountwarden_program_ok == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.program }} on {{ $labels.instance }} is missing or damaged. Run mountwarden install --upgrade from the package, or restart the chart's pod."
      - alert: MountwardenRuntimeMissing
        expr: mountwarden_runtime_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} is gone from {{ $labels.instance }}. Unless it has only moved, its pods can neither start nor stop. Run mountwarden doctor."
      - alert: MountwardenSettingWrong
        expr: mountwarden_setting_ok == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.setting }} in node.toml does not fit {{ $labels.instance }}, so ordinary pods violate the policy. Run mountwarden doctor."
      - alert: MountwardenPolicyStale
        expr: mountwarden_policy_stale == 1 unless ignoring(reason) mountwarden_policy_held == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} goes on with an older policy. Run mountwarden policy lint."
      - alert: MountwardenPolicyHeld
        expr: mountwarden_policy_held == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds the chart's policy back ({{ $labels.reason }}). kubectl get nodeguards says why."
      - alert: MountwardenCutOff
        expr: mountwarden_api_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch the API server, and goes on with the labels and the policy that it last knew."
      - alert: MountwardenGrantExpiring
        # Once for the whole cluster.
        expr: min by (grant) (mountwarden_grant_expires_in_seconds > 0) < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The grant {{ $labels.grant }} expires in {{ $value | humanizeDuration }}. What relies on it is then refused at its next start."
      - alert: MountwardenNamespaceViolating
        expr: sum by (namespace) (increase(mountwarden_namespace_violations_total{verdict="audit"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "Pods in {{ $labels.namespace }} would be refused under enforce. Their Events say why."
      - alert: MountwardenRefusing
        # The kubelet retries a refused pod, so this keeps firing. One run of doctor does not start it.
        expr: increase(mountwarden_violations_total{verdict="deny"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing containers for {{ $labels.rule }}. Read journalctl -t mountwarden."
      - alert: MountwardenFailing
        expr: increase(mountwarden_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A container on {{ $labels.instance }} was refused because of an error. Read journalctl -t mountwarden -p err."
      - alert: MountwardenPluginAway
        expr: mountwarden_nri_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The NRI plugin on {{ $labels.instance }} is not connected, so containers may start unjudged. Run mountwarden doctor."
      - alert: MountwardenMissedViolation
        expr: increase(mountwarden_missed_starts_total{violates="true"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A container that breaks the policy started on {{ $labels.instance }} while the NRI plugin was away. Run mountwarden scan."
      - alert: MountwardenAgentDown
        expr: mountwarden_agent_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves no FUSE mounts and heals no volumes."
      - alert: MountwardenOldPods
        expr: mountwarden_unguarded{kind="pod"} > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Pods on {{ $labels.instance }} are older than the install, and bypass it. Recreate them."
      - alert: MountwardenMetricsOld
        expr: time() - mountwarden_metrics_timestamp_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "mountwarden's metrics on {{ $labels.instance }} are no longer being written."
