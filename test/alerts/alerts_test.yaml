# Unit tests for the chart's alert rules; `make check-chart` runs them with promtool.
rule_files: [../../deploy/chart/files/alerts.yaml]
tests:
  - name: a healthy node with a short outage and tenants' mistakes raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="keymount",node="a"}', values: 1 0 0 1+0x20}
      - {series: 'up{job="other",node="a"}', values: 0+0x20}
      - {series: 'keymount_registered{node="a"}', values: 0 1+0x20}
      - {series: 'keymount_stale_seconds{node="a"}', values: 0 60 120 0+0x20}
      - {series: 'keymount_untracked_volumes{node="a"}', values: 1 1 0+0x20}
      - {series: 'keymount_budget_limit_bytes{node="a"}', values: 100+0x20}
      - {series: 'keymount_budget_used_bytes{node="a"}', values: 85+0x20}
      - {series: 'keymount_budget_largest_namespace_bytes{node="a"}', values: 40+0x20}
      - {series: 'keymount_errors_total{node="a",reason="Forbidden"}', values: 0+5x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: each fault raises its alert for its node
    interval: 1m
    input_series:
      - {series: 'up{job="keymount",node="down"}', values: 0+0x20}
      - {series: 'keymount_registered{node="unregistered"}', values: 0+0x20}
      - {series: 'keymount_stale_seconds{node="stale"}', values: 0+60x20}
      - {series: 'keymount_untracked_volumes{node="untracked"}', values: 1+0x20}
      - {series: 'keymount_budget_limit_bytes{node="full"}', values: 100+0x20}
      - {series: 'keymount_budget_used_bytes{node="full"}', values: 95+0x20}
      - {series: 'keymount_budget_limit_bytes{node="greedy"}', values: 100+0x20}
      - {series: 'keymount_budget_largest_namespace_bytes{node="greedy"}', values: 48+0x20}
      - {series: 'keymount_errors_total{node="failing",reason="Internal"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KeymountDriverDown",node="down"}', value: 1}
          - {labels: '{alertname="KeymountDriverDown",node="unregistered"}', value: 1}
          - {labels: '{alertname="KeymountVolumeStale",node="stale"}', value: 1}
          - {labels: '{alertname="KeymountVolumeUntracked",node="untracked"}', value: 1}
          - {labels: '{alertname="KeymountBudgetNearlyFull",node="full"}', value: 1}
          - {labels: '{alertname="KeymountBudgetNearlyFull",node="greedy"}', value: 1}
          - {labels: '{alertname="KeymountInternalErrors",node="failing"}', value: 1}
