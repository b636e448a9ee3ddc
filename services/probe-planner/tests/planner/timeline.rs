//! The arithmetic of the timeline.

use crate::support::*;

/// Kubernetes routes, Readyline routes, a slow start is killed, a hang stops traffic, and is killed.
fn figures(manifest: &str, cluster: &str) -> String {
    let timeline = planned(manifest, cluster).timeline.unwrap();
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
        assert_eq!(figures(&manifest, ""), expected, "{manifest}");
    }
}

#[test]
fn a_pod_that_is_never_ready_has_no_route() {
    let (grpc, on_node) = (
        app("readinessProbe: {grpc: {port: 8080}}"),
        app("readinessProbe: {tcpSocket: {port: web, host: localhost}}"),
    );
    let sidecar = deployment(
        "initContainers: [{name: db, restartPolicy: Always}], containers: [{name: app}]",
    );
    for (manifest, cluster) in [
        (&grpc, "1.25 kubelet=1.23"),
        (&on_node, ""),
        (&on_node, "ignore=host-is-node"),
        (&sidecar, "1.28"),
        (&sidecar, "1.29 kubelet=1.28"),
        (&knative("readinessProbe: {httpGet: {scheme: ftp}}"), ""),
    ] {
        assert!(figures(manifest, cluster).starts_with("never never "), "{cluster}: {manifest}");
    }
}

#[test]
fn the_figures_are_those_of_the_pod_that_the_kubelet_gets() {
    let slow = app(
        "startupProbe: {tcpSocket: {port: web}, failureThreshold: 30}, livenessProbe: {tcpSocket: {port: web}}",
    );
    let exec = app("livenessProbe: {exec: {command: [ok]}}");
    let delayed = knative_with_sidecar(
        "",
        "readinessProbe: {httpGet: {port: 7000}, initialDelaySeconds: 60}",
    );
    for (manifest, cluster, expected) in [
        (&slow, "1.19", "0-10 0-0 290-300 never never"),
        (&slow, "1.19 kubelet=1.17", "0-0 0-0 20-30 never never"),
        (&exec, "1.20", "0-0 0-0 20-30 21-31 21-31"),
        (&exec, "1.19", "0-0 0-0 20-30 never never"),
        (&delayed, SIDECAR_PROBES, "0-10 60-60 never never never"),
        (&knative("startupProbe: {httpGet: {port: http}}"), "", "never never never never never"),
        (&knative("readinessProbe: {grpc: {}}"), "1.25 kubelet=1.23", "0-10 0-0 never 21-31 never"),
        (
            &app("livenessProbe: {grpc: {port: 8080}}"),
            "1.25 kubelet=1.23",
            "0-0 0-0 never never never",
        ),
    ] {
        assert_eq!(figures(manifest, cluster), expected, "{cluster}: {manifest}");
    }
}

#[test]
fn a_connect_gate_that_the_kubelet_judges_is_waited_for() {
    let meshed = app("readinessProbe: {httpGet: {port: 9000}}}, {name: linkerd-proxy");
    assert!(figures(&meshed, "").starts_with("0-10 0-10 "));
}

#[test]
fn the_nudged_row_knows_which_probes_and_kubelets_cannot_gain() {
    let (http, exec) = ("httpGet: {port: web}", "exec: {command: [ok]}");
    let readiness = |probe: &str| app(&format!("readinessProbe: {{{probe}}}"));
    let started =
        |more: &str| app(&format!("startupProbe: {{{http}}}, readinessProbe: {{{http}{more}}}"));
    let plain = "containers: [{name: app, readinessProbe: {exec: {command: [ok]}}}]";
    for (manifest, cluster, expected) in [
        (readiness(http), "", "0-1 "),
        (readiness(http), "1.22", "0-1 "),
        (readiness(http), "1.37", "0-1 "),
        (readiness(http), "1.38 kubelet=1.37", "0-1 "),
        (readiness(http), "1.38 ContainerScopedProbes=disabled", "0-1 "),
        (readiness(&format!("{exec}, initialDelaySeconds: 5")), "", "5-6 "),
        (readiness(&format!("{http}, successThreshold: 3")), "", "20-21 "),
        (started(", initialDelaySeconds: 30"), "", "30-31 "),
        (knative("readinessProbe: {httpGet: {}}"), "", "0-1 "),
        (readiness(http), "1.21", "0-10 a kubelet before 1.22"),
        (readiness(http), "1.38", "0-10 a kubelet with ContainerScopedProbes"),
        (app(""), "", "0-0 it has no readiness probe"),
        (started(""), "", "0-20 no nudge hurries a startup probe"),
        (
            readiness(&format!("{exec}, successThreshold: 2")),
            "",
            "10-20 app/readiness needs several",
        ),
        (readiness("httpGet: {port: web, host: a.example}"), "", "0-10 the tracker cannot send"),
        (deployment(&format!("hostNetwork: true, {plain}")), "", "0-10 it shares its node"),
        (annotated("readyline.dev/early-routing: 'off'", plain), "", "0-10 early routing is off"),
    ] {
        let timeline = planned(&manifest, cluster).timeline.unwrap();
        let (range, why) = (timeline.nudged_routable.unwrap(), timeline.no_nudge_gain);
        let found = format!("{}-{} {why}", range.earliest_seconds(), range.latest_seconds());
        assert!(found.starts_with(expected), "{found}: {cluster}: {manifest}");
        assert_eq!(why.is_empty(), expected.ends_with(' '), "{found}: {cluster}: {manifest}");
    }
}
