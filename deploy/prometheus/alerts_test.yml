# promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a set whose nodes are off is quiet, and one that has lost an agent is not
    interval: 1m
    input_series:
      - {series: 'allstop_head_nodes{node_set="off"}', values: 4x20}
      - {series: 'allstop_head_nodes_connected{node_set="off"}', values: 0x20}
      - {series: 'allstop_head_nodes_off{node_set="off"}', values: 4x20}
      - {series: 'allstop_head_nodes{node_set="lost"}', values: 4x20}
      - {series: 'allstop_head_nodes_connected{node_set="lost"}', values: 3x20}
      - {series: 'allstop_head_nodes_off{node_set="lost"}', values: 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: count by (alertname, node_set) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="AllstopNodesDisconnected", node_set="lost"}', value: 1}]

  - name: a lease's age counts against the lease of its own set
    interval: 1m
    input_series:
      - {series: 'allstop_head_lease_age_seconds{node_set="short"}', values: 40x2}
      - {series: 'allstop_head_lease_duration_seconds{node_set="short"}', values: 60x2}
      - {series: 'allstop_head_lease_age_seconds{node_set="long"}', values: 40x2}
      - {series: 'allstop_head_lease_duration_seconds{node_set="long"}', values: 600x2}
    promql_expr_test:
      - expr: count by (alertname, node_set) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{alertname="AllstopLeaseRunningOut", node_set="short"}', value: 1}]

  - name: a stray that passes is quiet, and one that stays is not
    interval: 1m
    input_series:
      - {series: 'allstop_head_nodes_with_strays{node_set="passes"}', values: 1x5 0x15}
      - {series: 'allstop_head_nodes_with_strays{node_set="stays"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, node_set) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="AllstopStraysOnGpus", node_set="stays"}', value: 1}]

  - name: the first fence alerts, and the alert passes
    interval: 1m
    input_series:
      - {series: 'allstop_head_events_total{kind="fence_started"}', values: 0 0 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="AllstopFenceStarted"}', value: 1}]
      - {expr: ALERTS, eval_time: 15m, exp_samples: []}

  - name: a standby is quiet until the leader stops leading
    interval: 1m
    input_series:
      - {series: 'allstop_head_leading{instance="a"}', values: 1 1 1 0x5}
      - {series: 'allstop_head_leading{instance="b"}', values: 0x8}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AllstopNoLeader"}', value: 1}]
