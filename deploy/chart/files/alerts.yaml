# Prometheus rules. They expect the "job" and "node" labels that the chart's PodMonitor sets.
# KeymountDriverMissing also needs kube-state-metrics.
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
      - alert: KeymountDriverAbsent
        expr: absent(up{job="keymount"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no driver on any node.
          description: Either none runs, and no volume is mounted or updated, or the PodMonitor is not selected. Run `keymount doctor`.
      # A pod that was never made, or has no address yet, is no target, so "up" says nothing of it.
      - alert: KeymountDriverMissing
        expr: |
          kube_pod_info{created_by_kind="DaemonSet", created_by_name="keymount"} unless on (namespace, pod) up{job="keymount"}
          or kube_daemonset_status_desired_number_scheduled{daemonset="keymount"}
            > kube_daemonset_status_current_number_scheduled{daemonset="keymount"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ if $labels.pod }}The driver pod {{ $labels.pod }} has not started{{ else }}A node has no driver pod{{ end }}.'
          description: Volumes on that node are neither mounted nor updated. `keymount doctor` names the node and the cause.
      # Kubelet retries a failed publish at least every 2 minutes, for as long as the pod waits.
      - alert: KeymountPublishesFailing
        expr: sum by (node, reason) (rate(keymount_errors_total{operation="publish"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.node }} have failed to get their volumes for 15 minutes, as {{ $labels.reason }}.
          description: "`kubectl get events --all-namespaces --field-selector reason=FailedMount` names each pod and its fix."
      - alert: KeymountVolumeStale
        expr: keymount_stale_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: A volume on {{ $labels.node }} has not followed its sources for over 5 minutes.
          description: "`keymount status` names the pod and the reason, as does the pod's VolumeStale Event."
      - alert: KeymountReloadFailing
        expr: keymount_lagging_volumes{reason="ReloadFailed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An application on {{ $labels.node }} has not taken its new files for 5 minutes.
          description: "`keymount status` names the pod and the reason, as does the pod's ReloadFailed Event."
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
