# Prometheus alert rules. None depends on how the scrape job is named.
# After a change: promtool test rules alerts.test.yaml
groups:
  - name: readyline-services
    rules:
      - alert: ReadylineNoTracker
        expr: absent(readyline_ready{api="readyline.v1.BackendTracker"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No tracker is ready, so routers hear of no change.
          runbook_url: docs/runbook.md#readylinenotracker
      - alert: ReadylineNoStore
        expr: absent(readyline_ready{api="readyline.v1.RevisionState"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No revision-state is ready, so new Pod specs get no plan and nothing can be declared.
          runbook_url: docs/runbook.md#readylinenostore
      - alert: ReadylineNoPlanner
        expr: absent(readyline_ready{api="readyline.v1.ProbePlanner"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No probe-planner is ready, so no revision can be registered.
          runbook_url: docs/runbook.md#readylinenoplanner
      - alert: ReadylineCallsFailing
        # A stream ends with UNAVAILABLE at every restart, which `for` outlasts.
        expr: |
          sum by (job, instance, method) (rate(readyline_rpc_calls_total{code=~"UNKNOWN|INTERNAL|UNAVAILABLE|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
            / sum by (job, instance, method) (rate(readyline_rpc_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.method }} fail on {{ $labels.instance }}."
          runbook_url: docs/runbook.md#readylinecallsfailing
      - alert: ReadylineCallsRefused
        expr: |
          sum by (job, instance, code) (rate(readyline_rpc_calls_total{code=~"UNAUTHENTICATED|PERMISSION_DENIED|RESOURCE_EXHAUSTED"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls with {{ $labels.code }}."
          runbook_url: docs/runbook.md#readylinecallsrefused
      - alert: ReadylineExportsFailing
        expr: sum by (job, instance) (rate(readyline_otlp_exports_total{outcome="failed"}[5m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} cannot export to its OTLP collector."
          runbook_url: docs/runbook.md#readylineexportsfailing

  - name: readyline-trackers
    rules:
      - alert: ReadylinePodWatchLost
        expr: readyline_staleness_seconds{watch="pods"} > 120
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had no watch on Pods for {{ $value | humanizeDuration }}, and its routers may use Pods that are gone."
          runbook_url: docs/runbook.md#readylinepodwatchlost
      - alert: ReadylineStoreWatchLost
        expr: readyline_staleness_seconds{watch="store"} > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had no watch on revision-state for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#readylinestorewatchlost
      - alert: ReadylineNamespaceWatchLost
        expr: readyline_staleness_seconds{watch="namespaces"} > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had no watch on Namespaces for {{ $value | humanizeDuration }}, and misses changes to their labels."
          runbook_url: docs/runbook.md#readylinenamespacewatchlost
      - alert: ReadylineObjectProblems
        expr: readyline_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} Kubernetes objects with the problem {{ $labels.reason }}."
          runbook_url: docs/runbook.md#readylineobjectproblems
      - alert: ReadylineOutOfSockets
        expr: sum by (job, instance) (rate(readyline_probes_total{result="no_socket"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot open sockets for its probes."
          runbook_url: docs/runbook.md#readylineoutofsockets
      - alert: ReadylineBudgetExceeded
        expr: readyline_budget_demand / readyline_budget_limit > 2
        for: 15m
        labels: {severity: info}
        annotations:
          summary: 'Starting backends want {{ $value | printf "%.1f" }} times the {{ $labels.budget }} budget of {{ $labels.instance }}.'
          runbook_url: docs/runbook.md#readylinebudgetexceeded
      - alert: ReadylineSlowToPublish
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(readyline_publish_delay_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizeDuration }} to publish a change, at the 99th percentile."
          runbook_url: docs/runbook.md#readylineslowtopublish

  - name: readyline-early-routing
    rules:
      - alert: ReadylineEarlyAdmissionsWithdrawn
        expr: |
          sum by (job, instance, mode) (increase(readyline_early_withdrawals_total{cause!="deleted"}[30m])) >= 3
            and sum by (job, instance, mode) (increase(readyline_early_withdrawals_total{cause!="deleted"}[30m]))
              / sum by (job, instance, mode) (increase(readyline_early_admissions_total[30m])) > 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} had to withdraw more than 5% of the Pods that it admitted early."
          runbook_url: docs/runbook.md#readylineearlyadmissionswithdrawn
      - alert: ReadylinePodsUnreached
        expr: |
          sum by (job, instance) (increase(readyline_pods_unreached_total[1h])) >= 3
            and sum by (job, instance) (increase(readyline_pods_unreached_total[1h]))
              / sum by (job, instance) (increase(readyline_time_to_routable_seconds_count{source="pod"}[1h])) > 0.25
        labels: {severity: warning}
        annotations:
          summary: "More than a quarter of new Pods turn Ready before any probe of {{ $labels.instance }} connects to them."
          runbook_url: docs/runbook.md#readylinepodsunreached
      - alert: ReadylinePodsWithoutPlan
        expr: readyline_pods_unplanned > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no plan for some starting Pods, which are routed at Kubernetes' pace."
          runbook_url: docs/runbook.md#readylinepodswithoutplan

  - name: readyline-nudges
    rules:
      - alert: ReadylineNudgesFailing
        expr: sum by (job, instance, outcome) (increase(readyline_nudge_writes_total{outcome=~"refused|failed"}[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: 'Nudges of {{ $labels.instance }} {{ if eq $labels.outcome "refused" }}are refused by RBAC, a policy or a webhook{{ else }}are throttled, time out or meet a broken webhook{{ end }}, so Pods turn Ready at the usual pace.'
          runbook_url: docs/runbook.md#readylinenudgesfailing
      - alert: ReadylineNudgesDelayed
        expr: readyline_nudge_queued > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Nudges of {{ $labels.instance }} keep waiting for its rate limit, or for a slow API server."
          runbook_url: docs/runbook.md#readylinenudgesdelayed
      - alert: ReadylineNudgesIgnored
        expr: readyline_nudge_ignoring_nodes > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Nudges of {{ $labels.instance }} bring nothing on {{ $value }} nodes."
          runbook_url: docs/runbook.md#readylinenudgesignored

  - name: readyline-routers
    rules:
      - alert: ReadylineRoutersFallingBehind
        expr: rate(readyline_subscriber_overflows_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Routers of {{ $labels.instance }} read too slowly, and keep being given new snapshots."
          runbook_url: docs/runbook.md#readylineroutersfallingbehind
      - alert: ReadylineRoutersEvicted
        expr: increase(readyline_subscriber_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} ended calls that were not being read, to stay within its send budget."
          runbook_url: docs/runbook.md#readylineroutersevicted
      - alert: ReadylineXdsRefused
        expr: increase(readyline_xds_nacks_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An xDS client of {{ $labels.instance }} refused a response of type {{ $labels.type }}, and keeps its old one."
          runbook_url: docs/runbook.md#readylinexdsrefused
      - alert: ReadylineNoSliceWriter
        expr: max by (job) (readyline_slices_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No tracker holds the Lease and can write, so EndpointSlices no longer follow their Pods.
          runbook_url: docs/runbook.md#readylinenoslicewriter
      - alert: ReadylineSliceWatchStalled
        expr: readyline_slices_stalled > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot watch Services or EndpointSlices, so it cannot keep slices current."
          runbook_url: docs/runbook.md#readylineslicewatchstalled
      - alert: ReadylineSliceWritesFailing
        expr: |
          sum by (job, instance) (rate(readyline_slices_writes_total[5m])) > 0
            unless sum by (job, instance) (rate(readyline_slices_writes_total{outcome="ok"}[5m]))
              > sum by (job, instance) (rate(readyline_slices_writes_total[5m])) / 2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "At least half of the writes of EndpointSlices by {{ $labels.instance }} fail."
          runbook_url: docs/runbook.md#readylineslicewritesfailing

  - name: readyline-lost-nodes
    rules:
      - alert: ReadylineNodeLost
        expr: readyline_nodes{state="lost"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes do not answer {{ $labels.instance }}, and Kubernetes has not evicted their Pods."
          runbook_url: docs/runbook.md#readylinenodelost
      - alert: ReadylineNodeFalseAlarms
        expr: sum by (job, instance) (increase(readyline_node_losses_total{outcome=~"answered|disputed"}[1h])) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps calling nodes lost that Kubernetes does not."
          runbook_url: docs/runbook.md#readylinenodefalsealarms
      - alert: ReadylineNodeVerdictsSuspended
        expr: sum by (job, instance) (avg_over_time(readyline_node_suspended[10m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} doubts itself most of the time, and would not notice a dead node."
          runbook_url: docs/runbook.md#readylinenodeverdictssuspended
      - alert: ReadylineNodesNeverHeard
        expr: readyline_nodes{state="never_heard"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has never heard {{ $value }} nodes, and would not notice their loss."
          runbook_url: docs/runbook.md#readylinenodesneverheard
      - alert: ReadylineMarksFailing
        expr: sum by (job, instance) (increase(readyline_node_marks_total{outcome=~"refused|failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not mark Pods of a lost node, so most routers kept sending to them."
          runbook_url: docs/runbook.md#readylinemarksfailing
