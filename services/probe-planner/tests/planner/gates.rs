//! Which gates a plan has, and who judges them.

use readyline_proto::v1::{EarlyRouting, GateKind, Judge, Plan, probe::Handler};

use crate::support::*;

fn plan(manifest: &str) -> Plan {
    let workload = planned(manifest, SIDECAR_PROBES);
    workload.plan.unwrap_or_else(|| panic!("{:?}", workload.diagnostics))
}

/// The gates other than "is running", each as `ID:JUDGE`.
fn judges(plan: &Plan) -> String {
    let gates = plan.gates.iter().filter(|gate| gate.kind() != GateKind::Running);
    let judge = |judge| if judge == Judge::Tracker { "tracker" } else { "kubelet" };
    gates.map(|gate| format!("{}:{}", gate.id, judge(gate.judge()))).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_gate_gets_its_judge() {
    let http = "containers: [{name: app, ports: [{containerPort: 80}], readinessProbe: {httpGet: {port: 80}}}]";
    let meshed = |spec: &str| annotated("readyline.dev/mesh: 'true'", spec);
    // As Istio's injector rewrites the probe of `container`.
    let agent = |container: &str, proxy: &str| {
        let get = format!("{{port: 15020, path: /app-health/{container}/readyz}}");
        app(&format!("readinessProbe: {{httpGet: {get}}}}}, {{name: {proxy}"))
    };
    for (manifest, gates, early) in [
        (app(""), "app/connect:tracker", EarlyRouting::Full),
        (deployment("containers: [{name: app}]"), "", EarlyRouting::None),
        (app("readinessProbe: {grpc: {port: 8080}}"), "app/readiness:tracker", EarlyRouting::Full),
        (
            app("readinessProbe: {exec: {command: [ok]}}"),
            "app/readiness:kubelet app/connect:tracker",
            EarlyRouting::None,
        ),
        (
            app("readinessProbe: {httpGet: {port: web, host: a.example}}"),
            "app/readiness:kubelet app/connect:tracker",
            EarlyRouting::None,
        ),
        (
            app("readinessProbe: {tcpSocket: {port: other}}"),
            "app/readiness:kubelet app/connect:tracker",
            EarlyRouting::None,
        ),
        (
            app("startupProbe: {exec: {command: [ok]}}, readinessProbe: {tcpSocket: {port: web}}"),
            "app/startup:kubelet app/readiness:tracker",
            EarlyRouting::Partial,
        ),
        (
            deployment(&format!("hostNetwork: true, {http}")),
            "app/readiness:kubelet",
            EarlyRouting::None,
        ),
        (meshed(http), "app/readiness:tracker", EarlyRouting::Full),
        (
            meshed(&http.replace("httpGet", "tcpSocket")),
            "app/readiness:kubelet",
            EarlyRouting::None,
        ),
        (app("}, {name: istio-proxy"), "app/connect:kubelet", EarlyRouting::None),
        (agent("app", "istio-proxy"), "app/readiness:tracker", EarlyRouting::Full),
        (
            agent("other", "istio-proxy"),
            "app/readiness:tracker app/connect:kubelet",
            EarlyRouting::Partial,
        ),
        (
            agent("app", "linkerd-proxy"),
            "app/readiness:tracker app/connect:kubelet",
            EarlyRouting::Partial,
        ),
        (
            annotated("readyline.dev/early-routing: 'off'", http),
            "app/readiness:tracker",
            EarlyRouting::None,
        ),
        (
            deployment(&format!(
                "readinessGates: [{{conditionType: a.io/lb}}, {{conditionType: a.io/lb}}], {http}"
            )),
            "app/readiness:tracker condition:a.io/lb:kubelet",
            EarlyRouting::Full,
        ),
        (
            deployment(&format!(
                "initContainers: [{{name: once}}, {{name: db, restartPolicy: Always, readinessProbe: {{tcpSocket: {{port: 5}}}}}}], {http}"
            )),
            "app/readiness:tracker db/readiness:tracker",
            EarlyRouting::Full,
        ),
    ] {
        let plan = plan(&manifest);
        assert_eq!((&*judges(&plan), plan.early_routing()), (gates, early), "{manifest}");
    }
}

#[test]
fn traffic_ports_are_declared_or_annotated_and_never_inferred() {
    let ports = |manifest: &str| {
        plan(manifest).traffic_ports.iter().map(|port| port.number).collect::<Vec<_>>()
    };
    let spec = "initContainers: [{name: db, restartPolicy: Always, ports: [{containerPort: 1}]}], containers: [\
        {name: linkerd-proxy, ports: [{containerPort: 2}]}, \
        {name: app, ports: [{containerPort: 3, protocol: UDP}, {containerPort: 4}, {containerPort: 5, name: admin}]}]";
    assert_eq!(ports(&deployment(spec)), [4]);
    assert_eq!(ports(&annotated("readyline.dev/port: 'admin, 9,9'", spec)), [5, 9]);
    let probed_only =
        deployment("containers: [{name: app, readinessProbe: {tcpSocket: {port: 80}}}]");
    assert_eq!(
        (ports(&probed_only), codes(&probed_only, "")),
        (vec![], vec!["no-traffic-port".into(), "undeclared-port".into()])
    );
}

#[test]
fn an_exec_probe_on_a_knative_sidecar_needs_no_port() {
    let exec = "readinessProbe: {exec: {command: [ok]}}";
    let manifest = knative_with_sidecar(exec, exec);
    assert_eq!(
        judges(&plan(&manifest)),
        "app/readiness:kubelet app/connect:tracker side/readiness:kubelet"
    );
    let refused = planned(&manifest, "");
    assert!(!refused.deployable());
    assert!(refused.diagnostics[0].fix.contains("--feature multi-container-probing=enabled"));
}

#[test]
fn exec_readiness_and_startup_probes_turn_the_optimization_off() {
    let optimized =
        |manifest: String| planned(&manifest, SIDECAR_PROBES).knative.unwrap().probe_optimization();
    assert!(optimized(knative("livenessProbe: {exec: {command: [ok]}}")));
    assert!(!optimized(knative("startupProbe: {tcpSocket: {port: 3000}}")));
    assert!(!optimized(knative_with_sidecar("", "readinessProbe: {exec: {command: [ok]}}")));
}

#[test]
fn a_management_port_is_probed_and_not_published() {
    let plan =
        plan(&knative("readinessProbe: {httpGet: {port: 8081}}, livenessProbe: {tcpSocket: {}}"));
    assert_eq!(judges(&plan), "app/readiness:tracker app/connect:tracker");
    assert_eq!((plan.traffic_ports.len(), plan.traffic_ports[0].number), (1, 3000));
    let liveness = plan.liveness_checks[0].probe.clone().unwrap();
    assert!(matches!(liveness.handler, Some(Handler::TcpSocket(tcp)) if tcp.port == 3000));

    let second_port = planned(&knative("").replace("3000}", "3000}, {containerPort: 8081}"), "");
    assert_eq!(second_port.diagnostics[0].fix, "leave it undeclared and probe it by number");
}

#[test]
fn the_model_ignores_spelling_and_holds_no_command() {
    let model = |entries: &str| planned(&app(entries), "").model.unwrap();
    assert_eq!(
        model(
            "image: a, readinessProbe: {httpGet: {port: web}}, livenessProbe: {exec: {command: [a]}}"
        ),
        model(
            "image: b, env: [{name: A, value: b}], livenessProbe: {exec: {command: [b]}}, \
             readinessProbe: {httpGet: {port: 8080, path: /, scheme: HTTP}, periodSeconds: 10}"
        )
    );
}

#[test]
fn only_knatives_queue_proxy_is_marked_as_such() {
    for (port_name, is_marked, dialled) in [("queue-port", true, 8012), ("amqp", false, 8080)] {
        let ports = format!("ports: [{{name: {port_name}, containerPort: 8012}}]");
        let probe = "readinessProbe: {httpGet: {port: 8012}}";
        let plan = plan(&app(&format!("}}, {{name: queue-proxy, {ports}, {probe}")));
        let marked = plan.gates.iter().filter(|gate| gate.queue_proxy).map(|gate| &gate.id);
        let expected = ["queue-proxy/running", "queue-proxy/readiness"];
        assert_eq!(Vec::from_iter(marked), if is_marked { &expected[..] } else { &[] });
        assert_eq!(plan.traffic_ports[0].number, dialled);
    }
}
