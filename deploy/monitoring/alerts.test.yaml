# promtool's tests of alerts.yaml. Each gives an alert a troubled target and a sound one, and
# checks that it is quiet at first and then fires for the troubled one alone.
rule_files: [alerts.yaml]
tests:
  - name: ReadylineNoTracker
    interval: 1m
    input_series:
      - {series: 'readyline_ready{api="readyline.v1.BackendTracker", instance="a"}', values: 0x30}
      - {series: 'readyline_ready{api="readyline.v1.BackendTracker", instance="b"}', values: 1x10 stale _x9 1x9}
      - {series: 'readyline_ready{api="other", instance="c"}', values: 1x30}
    promql_expr_test:
      - expr: &ReadylineNoTracker 'count by (severity) (ALERTS{alertname="ReadylineNoTracker", alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - {expr: *ReadylineNoTracker, eval_time: 18m, exp_samples: [{labels: '{severity="critical"}', value: 1}]}
      - {expr: *ReadylineNoTracker, eval_time: 25m, exp_samples: []}

  - name: ReadylineNoStore
    interval: 1m
    input_series:
      - {series: 'readyline_ready{api="readyline.v1.RevisionState", instance="a"}', values: 0x30}
      - {series: 'readyline_ready{api="readyline.v1.RevisionState", instance="b"}', values: 1x10 stale _x9 1x9}
      - {series: 'readyline_ready{api="other", instance="c"}', values: 1x30}
    promql_expr_test:
      - expr: &ReadylineNoStore 'count by (severity) (ALERTS{alertname="ReadylineNoStore", alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - {expr: *ReadylineNoStore, eval_time: 18m, exp_samples: [{labels: '{severity="warning"}', value: 1}]}
      - {expr: *ReadylineNoStore, eval_time: 25m, exp_samples: []}

  - name: ReadylineNoPlanner
    interval: 1m
    input_series:
      - {series: 'readyline_ready{api="readyline.v1.ProbePlanner", instance="a"}', values: 0x30}
      - {series: 'readyline_ready{api="readyline.v1.ProbePlanner", instance="b"}', values: 1x10 stale _x9 1x9}
      - {series: 'readyline_ready{api="other", instance="c"}', values: 1x30}
    promql_expr_test:
      - expr: &ReadylineNoPlanner 'count by (severity) (ALERTS{alertname="ReadylineNoPlanner", alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - {expr: *ReadylineNoPlanner, eval_time: 18m, exp_samples: [{labels: '{severity="warning"}', value: 1}]}
      - {expr: *ReadylineNoPlanner, eval_time: 25m, exp_samples: []}

  - name: ReadylineCallsFailing
    interval: 1m
    input_series:
      - {series: 'readyline_rpc_calls_total{instance="bad", method="m", code="OK"}', values: 0+90x20}
      - {series: 'readyline_rpc_calls_total{instance="bad", method="m", code="UNAVAILABLE"}', values: 0+10x20}
      - {series: 'readyline_rpc_calls_total{instance="good", method="m", code="NOT_FOUND"}', values: 0+99x20}
      - {series: 'readyline_rpc_calls_total{instance="good", method="m", code="INTERNAL"}', values: 0+1x20}
    promql_expr_test:
      - expr: &ReadylineCallsFailing 'count by (instance) (ALERTS{alertname="ReadylineCallsFailing", alertstate="firing"})'
        eval_time: 9m
        exp_samples: []
      - {expr: *ReadylineCallsFailing, eval_time: 15m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineCallsRefused
    interval: 1m
    input_series:
      - {series: 'readyline_rpc_calls_total{instance="bad", method="m", code="UNAUTHENTICATED"}', values: 0+60x20}
      - {series: 'readyline_rpc_calls_total{instance="good", method="m", code="PERMISSION_DENIED"}', values: 0+1x20}
      - {series: 'readyline_rpc_calls_total{instance="good", method="m", code="OK"}', values: 0+600x20}
    promql_expr_test:
      - expr: &ReadylineCallsRefused 'count by (instance) (ALERTS{alertname="ReadylineCallsRefused", alertstate="firing"})'
        eval_time: 14m
        exp_samples: []
      - {expr: *ReadylineCallsRefused, eval_time: 20m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineExportsFailing
    interval: 1m
    input_series:
      - {series: 'readyline_otlp_exports_total{instance="bad", outcome="failed"}', values: 0+1x40}
      - {series: 'readyline_otlp_exports_total{instance="good", outcome="failed"}', values: 0 3x39}
      - {series: 'readyline_otlp_exports_total{instance="good", outcome="ok"}', values: 0+9x40}
    promql_expr_test:
      - expr: &ReadylineExportsFailing 'count by (instance) (ALERTS{alertname="ReadylineExportsFailing", alertstate="firing"})'
        eval_time: 29m
        exp_samples: []
      - {expr: *ReadylineExportsFailing, eval_time: 35m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylinePodWatchLost
    interval: 1m
    input_series:
      - {series: 'readyline_staleness_seconds{instance="bad", watch="pods"}', values: 0+60x8 0}
      - {series: 'readyline_staleness_seconds{instance="good", watch="pods"}', values: 0 60 0x7}
      - {series: 'readyline_staleness_seconds{instance="good", watch="store"}', values: 0+60x9}
    promql_expr_test:
      - expr: &ReadylinePodWatchLost 'count by (instance) (ALERTS{alertname="ReadylinePodWatchLost", alertstate="firing"})'
        eval_time: 2m
        exp_samples: []
      - {expr: *ReadylinePodWatchLost, eval_time: 3m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}
      - {expr: *ReadylinePodWatchLost, eval_time: 9m, exp_samples: []}

  - name: ReadylineStoreWatchLost
    interval: 1m
    input_series:
      - {series: 'readyline_staleness_seconds{instance="bad", watch="store"}', values: 0+60x8 0}
      - {series: 'readyline_staleness_seconds{instance="good", watch="store"}', values: 0 60 0x7}
      - {series: 'readyline_staleness_seconds{instance="good", watch="pods"}', values: 0+60x9}
    promql_expr_test:
      - expr: &ReadylineStoreWatchLost 'count by (instance) (ALERTS{alertname="ReadylineStoreWatchLost", alertstate="firing"})'
        eval_time: 5m
        exp_samples: []
      - {expr: *ReadylineStoreWatchLost, eval_time: 6m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}
      - {expr: *ReadylineStoreWatchLost, eval_time: 9m, exp_samples: []}

  - name: ReadylineNamespaceWatchLost
    interval: 1m
    input_series:
      - {series: 'readyline_staleness_seconds{instance="bad", watch="namespaces"}', values: 0+60x10}
      - {series: 'readyline_staleness_seconds{instance="good", watch="store"}', values: 0+60x10}
    promql_expr_test:
      - expr: &ReadylineNamespaceWatchLost 'count by (instance) (ALERTS{alertname="ReadylineNamespaceWatchLost", alertstate="firing"})'
        eval_time: 5m
        exp_samples: []
      - {expr: *ReadylineNamespaceWatchLost, eval_time: 7m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineObjectProblems
    interval: 1m
    input_series:
      - {series: 'readyline_problems{instance="bad", reason="unreadable"}', values: 1x20}
      - {series: 'readyline_problems{instance="good", reason="no_backends"}', values: 1x9 0x10}
    promql_expr_test:
      - expr: &ReadylineObjectProblems 'count by (instance) (ALERTS{alertname="ReadylineObjectProblems", alertstate="firing"})'
        eval_time: 14m
        exp_samples: []
      - {expr: *ReadylineObjectProblems, eval_time: 18m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineOutOfSockets
    interval: 1m
    input_series:
      - {series: 'readyline_probes_total{instance="bad", result="no_socket"}', values: 0+5x10}
      - {series: 'readyline_probes_total{instance="good", result="no_socket"}', values: 0 5x9}
      - {series: 'readyline_probes_total{instance="good", result="refused"}', values: 0+900x10}
    promql_expr_test:
      - expr: &ReadylineOutOfSockets 'count by (instance) (ALERTS{alertname="ReadylineOutOfSockets", alertstate="firing"})'
        eval_time: 4m
        exp_samples: []
      - {expr: *ReadylineOutOfSockets, eval_time: 8m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineBudgetExceeded
    interval: 1m
    input_series:
      - {series: 'readyline_budget_demand{instance="bad", budget="request"}', values: 1500x20}
      - {series: 'readyline_budget_limit{instance="bad", budget="request"}', values: 500x20}
      - {series: 'readyline_budget_demand{instance="good", budget="refused"}', values: 30000x20}
      - {series: 'readyline_budget_limit{instance="good", budget="refused"}', values: 20000x20}
    promql_expr_test:
      - expr: &ReadylineBudgetExceeded 'count by (instance) (ALERTS{alertname="ReadylineBudgetExceeded", alertstate="firing"})'
        eval_time: 14m
        exp_samples: []
      - {expr: *ReadylineBudgetExceeded, eval_time: 16m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineSlowToPublish
    interval: 1m
    input_series:
      - {series: 'readyline_publish_delay_seconds_bucket{instance="bad", le="0.1"}', values: 0+90x20}
      - {series: 'readyline_publish_delay_seconds_bucket{instance="bad", le="1"}', values: 0+100x20}
      - {series: 'readyline_publish_delay_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x20}
      - {series: 'readyline_publish_delay_seconds_bucket{instance="good", le="0.1"}', values: 0+999x20}
      - {series: 'readyline_publish_delay_seconds_bucket{instance="good", le="1"}', values: 0+1000x20}
      - {series: 'readyline_publish_delay_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: &ReadylineSlowToPublish 'count by (instance) (ALERTS{alertname="ReadylineSlowToPublish", alertstate="firing"})'
        eval_time: 9m
        exp_samples: []
      - {expr: *ReadylineSlowToPublish, eval_time: 15m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineEarlyAdmissionsWithdrawn
    interval: 1m
    input_series:
      - {series: 'readyline_early_withdrawals_total{instance="bad", mode="on", cause="probe_failed"}', values: 0+1x30}
      - {series: 'readyline_early_admissions_total{instance="bad", mode="on"}', values: 0+10x30}
      - {series: 'readyline_early_withdrawals_total{instance="good", mode="on", cause="probe_failed"}', values: 0+1x30}
      - {series: 'readyline_early_withdrawals_total{instance="good", mode="on", cause="deleted"}', values: 0+50x30}
      - {series: 'readyline_early_admissions_total{instance="good", mode="on"}', values: 0+100x30}
      - {series: 'readyline_early_withdrawals_total{instance="few", mode="on", cause="kubelet_silent"}', values: 0 1x29}
      - {series: 'readyline_early_admissions_total{instance="few", mode="on"}', values: 0 1x29}
    promql_expr_test:
      - expr: &ReadylineEarlyAdmissionsWithdrawn 'count by (instance) (ALERTS{alertname="ReadylineEarlyAdmissionsWithdrawn", alertstate="firing"})'
        eval_time: 1m
        exp_samples: []
      - {expr: *ReadylineEarlyAdmissionsWithdrawn, eval_time: 20m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylinePodsUnreached
    interval: 1m
    input_series:
      - {series: 'readyline_pods_unreached_total{instance="bad"}', values: 0+1x30}
      - {series: 'readyline_time_to_routable_seconds_count{source="pod", instance="bad"}', values: 0+2x30}
      - {series: 'readyline_pods_unreached_total{instance="good"}', values: 0+1x30}
      - {series: 'readyline_time_to_routable_seconds_count{source="pod", instance="good"}', values: 0+20x30}
    promql_expr_test:
      - expr: &ReadylinePodsUnreached 'count by (instance) (ALERTS{alertname="ReadylinePodsUnreached", alertstate="firing"})'
        eval_time: 1m
        exp_samples: []
      - {expr: *ReadylinePodsUnreached, eval_time: 20m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylinePodsWithoutPlan
    interval: 1m
    input_series:
      - {series: 'readyline_pods_unplanned{instance="bad"}', values: 2x12}
      - {series: 'readyline_pods_unplanned{instance="good"}', values: 5x5 0 5x5}
    promql_expr_test:
      - expr: &ReadylinePodsWithoutPlan 'count by (instance) (ALERTS{alertname="ReadylinePodsWithoutPlan", alertstate="firing"})'
        eval_time: 9m
        exp_samples: []
      - {expr: *ReadylinePodsWithoutPlan, eval_time: 11m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNudgesFailing
    interval: 1m
    input_series:
      - {series: 'readyline_nudge_writes_total{instance="bad", outcome="refused"}', values: 0x10 1+1x30}
      - {series: 'readyline_nudge_writes_total{instance="good", outcome="failed"}', values: 0x10 1x30}
      - {series: 'readyline_nudge_writes_total{instance="good", outcome="gone"}', values: 0+9x41}
    promql_expr_test:
      - expr: &ReadylineNudgesFailing 'count by (instance) (ALERTS{alertname="ReadylineNudgesFailing", alertstate="firing"})'
        eval_time: 11m
        exp_samples: []
      - {expr: *ReadylineNudgesFailing, eval_time: 20m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNudgesDelayed
    interval: 1m
    input_series:
      - {series: 'readyline_nudge_queued{instance="bad"}', values: 40x20}
      - {series: 'readyline_nudge_queued{instance="good"}', values: 900x2 0x18}
    promql_expr_test:
      - expr: &ReadylineNudgesDelayed 'count by (instance) (ALERTS{alertname="ReadylineNudgesDelayed", alertstate="firing"})'
        eval_time: 9m
        exp_samples: []
      - {expr: *ReadylineNudgesDelayed, eval_time: 15m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNudgesIgnored
    interval: 1m
    input_series:
      - {series: 'readyline_nudge_ignoring_nodes{instance="bad"}', values: 2x40}
      - {series: 'readyline_nudge_ignoring_nodes{instance="good"}', values: 1x12 0x28}
    promql_expr_test:
      - expr: &ReadylineNudgesIgnored 'count by (instance) (ALERTS{alertname="ReadylineNudgesIgnored", alertstate="firing"})'
        eval_time: 29m
        exp_samples: []
      - {expr: *ReadylineNudgesIgnored, eval_time: 35m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineRoutersFallingBehind
    interval: 1m
    input_series:
      - {series: 'readyline_subscriber_overflows_total{instance="bad"}', values: 0+1x20}
      - {series: 'readyline_subscriber_overflows_total{instance="good"}', values: 0 4x19}
    promql_expr_test:
      - expr: &ReadylineRoutersFallingBehind 'count by (instance) (ALERTS{alertname="ReadylineRoutersFallingBehind", alertstate="firing"})'
        eval_time: 14m
        exp_samples: []
      - {expr: *ReadylineRoutersFallingBehind, eval_time: 18m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineRoutersEvicted
    interval: 1m
    input_series:
      - {series: 'readyline_subscriber_evictions_total{instance="bad"}', values: 0x4 9x20}
      - {series: 'readyline_subscriber_evictions_total{instance="good"}', values: 7x25}
    promql_expr_test:
      - expr: &ReadylineRoutersEvicted 'count by (instance) (ALERTS{alertname="ReadylineRoutersEvicted", alertstate="firing"})'
        eval_time: 20m
        exp_samples: []
      - {expr: *ReadylineRoutersEvicted, eval_time: 7m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineXdsRefused
    interval: 1m
    input_series:
      - {series: 'readyline_xds_nacks_total{instance="bad", type="cluster"}', values: 0x4 1x20}
      - {series: 'readyline_xds_nacks_total{instance="good", type="cluster"}', values: 7x25}
    promql_expr_test:
      - expr: &ReadylineXdsRefused 'count by (instance) (ALERTS{alertname="ReadylineXdsRefused", alertstate="firing"})'
        eval_time: 4m
        exp_samples: []
      - {expr: *ReadylineXdsRefused, eval_time: 6m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}
      - {expr: *ReadylineXdsRefused, eval_time: 20m, exp_samples: []}

  - name: ReadylineNoSliceWriter
    interval: 1m
    input_series:
      - {series: 'readyline_slices_leader{job="bad", instance="a"}', values: 1x4 0x5}
      - {series: 'readyline_slices_leader{job="bad", instance="b"}', values: 0x10}
      - {series: 'readyline_slices_leader{job="good", instance="a"}', values: 1x4 0x5}
      - {series: 'readyline_slices_leader{job="good", instance="b"}', values: 0x5 1x4}
    promql_expr_test:
      - expr: &ReadylineNoSliceWriter 'count by (job) (ALERTS{alertname="ReadylineNoSliceWriter", alertstate="firing"})'
        eval_time: 6m
        exp_samples: []
      - {expr: *ReadylineNoSliceWriter, eval_time: 8m, exp_samples: [{labels: '{job="bad"}', value: 1}]}

  - name: ReadylineSliceWatchStalled
    interval: 1m
    input_series:
      - {series: 'readyline_slices_stalled{instance="bad"}', values: 0x4 1x5}
      - {series: 'readyline_slices_stalled{instance="good"}', values: 0x4 1 0x4}
    promql_expr_test:
      - expr: &ReadylineSliceWatchStalled 'count by (instance) (ALERTS{alertname="ReadylineSliceWatchStalled", alertstate="firing"})'
        eval_time: 6m
        exp_samples: []
      - {expr: *ReadylineSliceWatchStalled, eval_time: 8m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineSliceWritesFailing
    interval: 1m
    input_series:
      - {series: 'readyline_slices_writes_total{instance="bad", outcome="error"}', values: 0+5x20}
      - {series: 'readyline_slices_writes_total{instance="good", outcome="conflict"}', values: 0+1x20}
      - {series: 'readyline_slices_writes_total{instance="good", outcome="ok"}', values: 0+9x20}
      - {series: 'readyline_slices_writes_total{instance="idle", outcome="error"}', values: 3x20}
    promql_expr_test:
      - expr: &ReadylineSliceWritesFailing 'count by (instance) (ALERTS{alertname="ReadylineSliceWritesFailing", alertstate="firing"})'
        eval_time: 9m
        exp_samples: []
      - {expr: *ReadylineSliceWritesFailing, eval_time: 15m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNodeLost
    interval: 1m
    input_series:
      - {series: 'readyline_nodes{instance="bad", state="lost"}', values: 0x4 1x20}
      - {series: 'readyline_nodes{instance="good", state="lost"}', values: 0x4 1x6 0x15}
    promql_expr_test:
      - expr: &ReadylineNodeLost 'count by (instance) (ALERTS{alertname="ReadylineNodeLost", alertstate="firing"})'
        eval_time: 14m
        exp_samples: []
      - {expr: *ReadylineNodeLost, eval_time: 16m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNodeFalseAlarms
    interval: 1m
    input_series:
      - {series: 'readyline_node_losses_total{instance="bad", outcome="answered"}', values: 0x60 1x9 3x20}
      - {series: 'readyline_node_losses_total{instance="good", outcome="confirmed"}', values: 0+1x90}
    promql_expr_test:
      - expr: &ReadylineNodeFalseAlarms 'count by (instance) (ALERTS{alertname="ReadylineNodeFalseAlarms", alertstate="firing"})'
        eval_time: 68m
        exp_samples: []
      - {expr: *ReadylineNodeFalseAlarms, eval_time: 75m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNodeVerdictsSuspended
    interval: 1m
    input_series:
      - {series: 'readyline_node_suspended{instance="bad", guard="late_timers"}', values: 0x10 1x20}
      - {series: 'readyline_node_suspended{instance="good", guard="late_timers"}', values: 0x10 1x2 0x20}
    promql_expr_test:
      - expr: &ReadylineNodeVerdictsSuspended 'count by (instance) (ALERTS{alertname="ReadylineNodeVerdictsSuspended", alertstate="firing"})'
        eval_time: 13m
        exp_samples: []
      - {expr: *ReadylineNodeVerdictsSuspended, eval_time: 20m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineNodesNeverHeard
    interval: 1m
    input_series:
      - {series: 'readyline_nodes{instance="bad", state="never_heard"}', values: 2x40}
      - {series: 'readyline_nodes{instance="good", state="never_heard"}', values: 2x5 0x35}
    promql_expr_test:
      - expr: &ReadylineNodesNeverHeard 'count by (instance) (ALERTS{alertname="ReadylineNodesNeverHeard", alertstate="firing"})'
        eval_time: 29m
        exp_samples: []
      - {expr: *ReadylineNodesNeverHeard, eval_time: 31m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}

  - name: ReadylineMarksFailing
    interval: 1m
    input_series:
      - {series: 'readyline_node_marks_total{instance="bad", outcome="refused"}', values: 0x4 3x20}
      - {series: 'readyline_node_marks_total{instance="good", outcome="gone"}', values: 0+1x25}
    promql_expr_test:
      - expr: &ReadylineMarksFailing 'count by (instance) (ALERTS{alertname="ReadylineMarksFailing", alertstate="firing"})'
        eval_time: 4m
        exp_samples: []
      - {expr: *ReadylineMarksFailing, eval_time: 6m, exp_samples: [{labels: '{instance="bad"}', value: 1}]}
