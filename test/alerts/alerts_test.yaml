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
      - {series: 'keymount_errors_total{node="a",operation="update",reason="Forbidden"}', values: 0+5x20}
      - {series: 'keymount_errors_total{node="a",operation="publish",reason="Missing"}', values: 0+1x5 5+0x15}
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

  - name: a cluster without any driver
    interval: 1m
    input_series:
      - {series: 'up{job="keymount",node="a"}', values: 1 1 stale}
      - {series: 'up{job="other",node="a"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="KeymountDriverAbsent"}', value: 1}]

  - name: a driver pod that is not made or does not start is missing, and those of nodes that come and go are not
    interval: 1m
    input_series:
      - {series: 'up{job="keymount",namespace="k",pod="running"}', values: 1+0x20}
      - {series: 'up{job="keymount",namespace="k",pod="joined"}', values: _x5 1+0x15}
      - {series: 'up{job="keymount",namespace="k",pod="left"}', values: 1 1 stale}
      - {series: 'kube_pod_info{namespace="k",pod="running",created_by_kind="DaemonSet",created_by_name="keymount"}', values: 1+0x20}
      - {series: 'kube_pod_info{namespace="k",pod="joined",created_by_kind="DaemonSet",created_by_name="keymount"}', values: 1+0x20}
      - {series: 'kube_pod_info{namespace="k",pod="left",created_by_kind="DaemonSet",created_by_name="keymount"}', values: 1 1 1 stale}
      - {series: 'kube_pod_info{namespace="k",pod="pending",created_by_kind="DaemonSet",created_by_name="keymount"}', values: 1+0x20}
      - {series: 'kube_pod_info{namespace="k",pod="other",created_by_kind="DaemonSet",created_by_name="other"}', values: 1+0x20}
      - {series: 'kube_daemonset_status_desired_number_scheduled{namespace="k",daemonset="keymount"}', values: 4+0x20}
      - {series: 'kube_daemonset_status_current_number_scheduled{namespace="k",daemonset="keymount"}', values: 3+0x15 4+0x4}
    alert_rule_test:
      - alertname: KeymountDriverMissing
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: k, daemonset: keymount}
            exp_annotations:
              summary: A node has no driver pod.
              description: &missing Volumes on that node are neither mounted nor updated. `keymount doctor` names the node and the cause.
          - &pending
            exp_labels: {severity: critical, namespace: k, pod: pending, created_by_kind: DaemonSet, created_by_name: keymount}
            exp_annotations:
              summary: The driver pod pending has not started.
              description: *missing
      - {alertname: KeymountDriverMissing, eval_time: 18m, exp_alerts: [*pending]}

  - name: one pod that kubelet retries at its slowest
    interval: 1m
    input_series:
      - {series: 'up{job="keymount",node="a"}', values: 1+0x20}
      - series: 'keymount_errors_total{node="a",operation="publish",reason="Forbidden"}'
        values: 7 8 8 9 9 10 10 10 11 11 12 12 13 13 14 14 15 15 16 16 17
    promql_expr_test:
      - expr: count by (alertname, node, reason) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="KeymountPublishesFailing",node="a",reason="Forbidden"}', value: 1}]

  - name: a reload that keeps failing, and one that only waits
    interval: 1m
    input_series:
      - {series: 'up{job="keymount",node="a"}', values: 1+0x10}
      - {series: 'keymount_lagging_volumes{node="a",reason="ReloadFailed"}', values: 0 1+0x10}
      - {series: 'keymount_lagging_volumes{node="b",reason="ReloadPending"}', values: 1+0x10}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="KeymountReloadFailing",node="a"}', value: 1}]
