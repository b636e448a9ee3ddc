//! What is refused, dropped, or admitted in vain, by version.

use readyline_probe_planner::compile;
use readyline_proto::v1::probe::Handler;

use crate::support::*;

#[test]
fn each_gated_field_follows_the_clusters_versions() {
    let grpc = app("readinessProbe: {grpc: {port: 8080}}");
    let tls = app("readinessProbe: {grpc: {port: 8080, mode: TLS}}");
    let h2c = app("readinessProbe: {httpGet: {port: web, protocol: HTTP2}}");
    let startup = app("startupProbe: {tcpSocket: {port: web}}");
    let grace = app("livenessProbe: {tcpSocket: {port: web}, terminationGracePeriodSeconds: 5}");
    let sidecar = deployment(
        "initContainers: [{name: db, restartPolicy: Always}], containers: [{name: app}]",
    );
    let (policy, sleep) =
        (app("restartPolicy: Never"), app("lifecycle: {preStop: {sleep: {seconds: 5}}}"));
    let old_api = app("").replace("apps/v1", "extensions/v1beta1");
    for (manifest, cluster, alarm, deployable) in [
        (&grpc, "1.22", "needs-newer-kubernetes", false),
        (&grpc, "1.23", "needs-newer-kubernetes", false),
        (&grpc, "1.23 GRPCContainerProbe=enabled", "", true),
        (&grpc, "v1.24.17-eks-1", "", true),
        (&grpc, "1.25 kubelet=1.23", "kubelet-too-old", true),
        (&grpc, "1.27 GRPCContainerProbe=disabled", "", true),
        (&tls, "1.36", "needs-newer-kubernetes", false),
        (&tls, "1.37", "tls-mode-dropped", true),
        (&tls, "1.37 GRPCContainerProbeTLS=enabled", "", true),
        (&tls, "1.37 GRPCContainerProbeTLS=enabled kubelet=1.36", "kubelet-too-old", true),
        (&tls.replace("TLS", "Plaintext"), "1.37", "", true),
        (&h2c, "1.37", "field-ignored", true),
        (
            &h2c.replace("web,", "web, scheme: HTTPS,")
                .replace("name: web, scheme: HTTPS,", "name: web,"),
            "1.37 H2CContainerProbe=enabled",
            "invalid-handler",
            false,
        ),
        (&startup, "1.15", "needs-newer-kubernetes", false),
        (&startup, "1.17", "field-ignored", true),
        (&grace, "1.24", "field-ignored", true),
        (&grace, "1.25", "", true),
        (&sidecar, "1.27", "needs-newer-kubernetes", false),
        (&sidecar, "1.28", "sidecar-policy-dropped", true),
        (&sidecar, "1.29 kubelet=1.28", "kubelet-too-old", true),
        (&policy, "1.33", "invalid-restart-policy", false),
        (&policy, "1.35", "", true),
        (&sleep, "1.29", "needs-newer-kubernetes", false),
        (&sleep.replace("5}", "0}"), "1.32", "needs-newer-kubernetes", false),
        (&sleep.replace("5}", "0}"), "1.32 PodLifecycleSleepActionAllowZero=enabled", "", true),
        (&sleep.replace("5}", "0}"), "1.33", "", true),
        (&old_api, "1.15", "", true),
        (&old_api, "1.16", "unserved-api-version", false),
    ] {
        let got = (alarms(manifest, cluster).join(" "), planned(manifest, cluster).deployable());
        assert_eq!(got, (alarm.to_owned(), deployable), "{cluster}: {manifest}");
    }
}

#[test]
fn the_plan_holds_only_what_the_api_server_keeps() {
    let manifest = app("readinessProbe: {grpc: {port: 8080, mode: TLS}}");
    let uses_tls = |cluster| {
        let probe = planned(&manifest, cluster).plan.unwrap().gates.remove(1).probe.unwrap();
        matches!(probe.handler, Some(Handler::Grpc(grpc)) if grpc.tls)
    };
    assert!(uses_tls("1.37 GRPCContainerProbeTLS=enabled"));
    assert!(!uses_tls("1.37"));
    for cluster in ["", "1.37"] {
        let fix = planned(&manifest, cluster).diagnostics.remove(0).fix;
        assert!(fix.contains("--kubernetes-version 1.37 --feature GRPCContainerProbeTLS=enabled"));
    }
}

#[test]
fn a_cluster_that_cannot_exist_is_refused() {
    for (cluster, cause) in [
        ("2.0", "not a Kubernetes version"),
        ("1.30 kubelet=1.31", "cannot be newer"),
        ("multi-container-probes=enabled", "did you mean multi-container-probing?"),
        ("multi-container=maybe", "enabled or disabled"),
    ] {
        let error = compile(&request(app(""), cluster)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn host_ports_must_equal_container_ports_in_regular_containers_only() {
    let mapped = "[{name: a, ports: [{containerPort: 80, hostPort: 81}]}]";
    let on_node = |lists: String| alarms(&deployment(&format!("hostNetwork: true, {lists}")), "");
    assert_eq!(on_node(format!("containers: {mapped}")), ["invalid-port"]);
    assert_eq!(on_node(format!("initContainers: {mapped}, containers: [{{name: b}}]")), [""; 0]);
}
