# Example rules. They expect the scrape job of the head to be named allstop-head.
groups:
  - name: allstop
    rules:
      # No `for`: with the default lease, nodes kill their jobs 69 s after losing the head.
      - alert: AllstopHeadDown
        expr: up{job="allstop-head"} == 0
        labels: {severity: critical}
        annotations:
          summary: A head does not answer. Unless another leads, nodes kill their jobs after a lease.

      - alert: AllstopNoLeader
        expr: max by (job) (allstop_head_leading) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: No head leads. Nodes kill their jobs after a lease. Does etcd have a quorum?

      - alert: AllstopCancelOverdue
        expr: allstop_head_cancel_overdue_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: A job is still CANCELLING five minutes after its grace. See allstop list.

      - alert: AllstopStoreFailing
        expr: allstop_head_store_healthy == 0 or allstop_agent_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store, and starts no jobs."

      - alert: AllstopFencingSuspended
        expr: allstop_head_fencing_suspended == 1
        labels: {severity: critical}
        annotations:
          summary: The fallback powers nothing off until an admin runs allstop resume-fencing.

      - alert: AllstopFenceUnconfirmed
        expr: allstop_head_nodes_fencing > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "Nodes of {{ $labels.node_set }} should be off, and may still be running."

      - alert: AllstopFenceStarted
        expr: increase(allstop_head_events_total{kind="fence_started"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The head began to power nodes off. See allstop events.

      - alert: AllstopProviderFailing
        expr: allstop_head_provider_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} may be unable to power off {{ $labels.node_set }}."

      - alert: AllstopNodesQuarantined
        expr: allstop_head_nodes_quarantined > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Something is stuck on nodes of {{ $labels.node_set }}. See allstop nodes."

      - alert: AllstopStraysOnGpus
        expr: allstop_head_nodes_with_strays > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Processes of no job hold GPUs of {{ $labels.node_set }}. See allstop nodes."

      - alert: AllstopNodesDisconnected
        expr: allstop_head_nodes - allstop_head_nodes_connected - allstop_head_nodes_off > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of {{ $labels.node_set }} have no agent, and are not known to be off."

      - alert: AllstopLeaseRunningOut
        expr: allstop_head_lease_age_seconds > allstop_head_lease_duration_seconds / 2
        labels: {severity: warning}
        annotations:
          summary: "A busy node of {{ $labels.node_set }} has been silent for half of its lease."

      - alert: AllstopPreemptionWatchFailing
        expr: allstop_agent_preemption_watch_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} would miss a preemption notice."
