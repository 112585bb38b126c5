# promtool test rules config/prometheus/alerts-test.yml
rule_files: [alerts.yml]
tests:
  - name: a well node raises nothing, even after a run of doctor
    interval: 1m
    input_series:
      - {series: 'mountwarden_unguarded{kind="registration"}', values: 0x60}
      - {series: mountwarden_registered_engines, values: 1x60}
      - {series: mountwarden_policy_stale, values: 0x60}
      - {series: mountwarden_agent_up, values: 1x60}
      # A restart of the API server, and a hold that a finished job ends.
      - {series: mountwarden_api_up, values: 1x9 0x4 1x45}
      - {series: 'mountwarden_policy_held{reason="refuses"}', values: 0x9 1x2 0x47}
      - {series: 'mountwarden_grant_expires_in_seconds{grant="later"}', values: 700000-60x60}
      - {series: 'mountwarden_grant_expires_in_seconds{grant="past"}', values: -5-60x60}
      - {series: 'mountwarden_namespace_violations_total{verdict="audit", namespace="shop"}', values: 3x60}
      - {series: 'mountwarden_missed_starts_total{violates="false"}', values: 0x5 9x55}
      # One reading in the middle of an upgrade.
      - {series: mountwarden_nri_connected, values: 1x9 0 1x49}
      - {series: 'mountwarden_program_ok{program="mountwarden-shim"}', values: 1x9 0 1x49}
      - {series: 'mountwarden_runtime_ok{path="/usr/sbin/runc"}', values: 1x9 0 1x49}
      - {series: mountwarden_metrics_timestamp_seconds, values: 0+60x60}
      - {series: 'mountwarden_violations_total{verdict="deny"}', values: 0x5 1x55}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'mountwarden_unguarded{kind="registration"}', values: 1x1500}
      - {series: 'mountwarden_unguarded{kind="pod"}', values: 3x1500}
      - {series: mountwarden_policy_stale, values: 1x1500}
      - {series: mountwarden_agent_up, values: 0x1500}
      - {series: mountwarden_api_up, values: 0x1500}
      - {series: 'mountwarden_policy_held{reason="invalid", instance="other"}', values: 1x1500}
      - {series: 'mountwarden_grant_expires_in_seconds{grant="mesh"}', values: 600000-60x1500}
      - {series: 'mountwarden_namespace_violations_total{verdict="audit", namespace="shop"}', values: 0+1x1500}
      - {series: mountwarden_nri_connected, values: 0x1500}
      - {series: 'mountwarden_missed_starts_total{violates="true"}', values: 0+1x1500}
      - {series: 'mountwarden_setting_ok{setting="apparmor"}', values: 0x1500}
      - {series: 'mountwarden_program_ok{program="mountwarden-shim"}', values: 0x1500}
      - {series: 'mountwarden_runtime_ok{path="/usr/sbin/runc"}', values: 0x1500}
      - {series: mountwarden_metrics_timestamp_seconds, values: 0x1500}
      - {series: mountwarden_failures_total, values: 0+1x1500}
      - {series: 'mountwarden_violations_total{verdict="deny"}', values: 0+1x1500}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 25h
        exp_samples: [{labels: "{}", value: 16}]
  - name: a held policy and a grant that is about to expire each raise one alert
    interval: 1m
    input_series:
      - {series: 'mountwarden_policy_stale{instance="a"}', values: 1x10}
      - {series: 'mountwarden_policy_held{instance="a", reason="invalid"}', values: 0x10}
      - {series: 'mountwarden_policy_held{instance="a", reason="refuses"}', values: 1x10}
      - {series: 'mountwarden_grant_expires_in_seconds{instance="a", grant="mesh"}', values: 7200x10}
      - {series: 'mountwarden_grant_expires_in_seconds{instance="b", grant="mesh"}', values: 7201x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: MountwardenPolicyStale, exp_alerts: []}
      - eval_time: 10m
        alertname: MountwardenPolicyHeld
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: refuses}
            exp_annotations: {summary: "a holds the chart's policy back (refuses). kubectl get nodeguards says why."}
      - eval_time: 10m
        alertname: MountwardenGrantExpiring
        exp_alerts:
          - exp_labels: {severity: warning, grant: mesh}
            exp_annotations: {summary: "The grant mesh expires in 2h 0m 0s. What relies on it is then refused at its next start."}
