//! The arithmetic of the timeline.

use crate::support::*;

/// Kubernetes routes, Readyline routes, a slow start is killed, a hang stops traffic, and is killed.
fn figures(manifest: &str) -> String {
    let timeline = planned(manifest, "").timeline.unwrap();
    [
        timeline.kubernetes_routable,
        timeline.readyline_routable,
        timeline.slow_start_killed,
        timeline.hang_unrouted,
        timeline.hang_killed,
    ]
    .map(|range| {
        range.map_or("never".into(), |range| {
            format!("{}-{}", range.earliest_seconds(), range.latest_seconds())
        })
    })
    .join(" ")
}

#[test]
fn the_figures_follow_the_kubelets_state_machine() {
    let readiness = |probe: &str| app(&format!("readinessProbe: {{{probe}}}"));
    let all = app(
        "startupProbe: {httpGet: {port: web}, initialDelaySeconds: 4, periodSeconds: 2, failureThreshold: 30}, \
         readinessProbe: {httpGet: {port: web}, periodSeconds: 5, successThreshold: 2}, \
         livenessProbe: {grpc: {port: 8080}, periodSeconds: 2, timeoutSeconds: 20}",
    );
    let after_sidecar = deployment(
        "initContainers: [{name: db, restartPolicy: Always, startupProbe: {tcpSocket: {port: 5}, initialDelaySeconds: 3}}], \
         containers: [{name: app, readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 2}}]",
    );
    for (manifest, expected) in [
        (app(""), "0-0 0-0 never never never"),
        (readiness("httpGet: {port: web}"), "0-10 0-0 never 21-31 never"),
        (readiness("tcpSocket: {port: web}"), "0-10 0-0 never never never"),
        (readiness("exec: {command: [ok]}, initialDelaySeconds: 5"), "5-15 5-15 never 21-31 never"),
        (readiness("httpGet: {port: unknown}"), "never never never never never"),
        (
            knative("readinessProbe: {tcpSocket: {}, successThreshold: 3}"),
            "20-30 0.04-0.04 never never never",
        ),
        (all, "9-16 9-9 62-64 11-16 60-62"),
        (after_sidecar, "5-25 5-15 23-33 never never"),
    ] {
        assert_eq!(figures(&manifest), expected, "{manifest}");
    }
}
