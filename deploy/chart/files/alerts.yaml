# Prometheus rules. They expect the "job" and "node" labels that the chart's PodMonitor sets.
groups:
  - name: keymount
    rules:
      - alert: KeymountDriverDown
        expr: up{job="keymount"} == 0 or keymount_registered == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The driver on {{ $labels.node }} is down or not registered with kubelet.
          description: New pods cannot mount volumes there. Read the driver's log, and check the chart's kubeletDir.
      - alert: KeymountVolumeStale
        expr: keymount_stale_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: A volume on {{ $labels.node }} has not followed its sources for over 5 minutes.
          description: "`keymount status` names the pod and the reason, as does the pod's VolumeStale Event."
      - alert: KeymountVolumeUntracked
        expr: keymount_untracked_volumes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A volume on {{ $labels.node }} gets no updates since the driver restarted.
          description: Its recovery record is damaged and kubelet has not republished it. The driver's log names it.
      - alert: KeymountBudgetNearlyFull
        expr: |
          keymount_budget_used_bytes / keymount_budget_limit_bytes > 0.9
          or keymount_budget_largest_namespace_bytes / (keymount_budget_limit_bytes / 2) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }}, or one namespace on it, uses over 90% of its memory budget.
          description: Volumes and updates past the budget are refused. Raise the chart's memoryBudget.
      - alert: KeymountInternalErrors
        expr: sum by (node) (rate(keymount_errors_total{reason="Internal"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The driver on {{ $labels.node }} keeps failing to mount or write.
          description: The fault lies with the node and not with a workload. Read the driver's log.
