//! What Knative deploys and then does otherwise than the manifest says.

use crate::support::*;

fn ready(probe: &str) -> String {
    knative(&format!("readinessProbe: {{{probe}}}"))
}

fn sidecar_ready(probe: &str) -> String {
    knative_with_sidecar("", &format!("readinessProbe: {{{probe}}}"))
}

#[test]
fn probes_that_queue_proxy_cannot_run() {
    let wrong = [
        sidecar_ready("tcpSocket: {port: '7000'}"),
        ready("httpGet: {port: 70000}"),
        ready("grpc: {port: 70000}"),
        ready("httpGet: {scheme: FTP}"),
        ready("httpGet: {path: /100%}"),
        ready("httpGet: {httpHeaders: [{name: 'a b'}]}"),
    ];
    let right = [
        sidecar_ready("tcpSocket: {port: 7000}"),
        ready("httpGet: {path: '/a%20b?c=100%', scheme: http}"),
        ready("httpGet: {httpHeaders: [{name: a_b}]}"),
    ];
    tells_apart("knative-never-ready", SIDECAR_PROBES, &wrong, &right);
    assert!(wrong.iter().all(|manifest| planned(manifest, SIDECAR_PROBES).deployable()));
    let by_kubelet = knative("livenessProbe: {httpGet: {scheme: HTTPS}}");
    tells_apart(
        "knative-verifies-certificate",
        "",
        &[ready("httpGet: {scheme: HTTPS}")],
        &[by_kubelet],
    );
}

#[test]
fn a_port_name_left_on_a_kubelet_probe_cannot_resolve() {
    let wrong = [
        knative("startupProbe: {httpGet: {port: http}}"),
        knative_with_sidecar("", "livenessProbe: {tcpSocket: {port: db}}"),
    ];
    let right = [knative("livenessProbe: {httpGet: {port: http}}"), ready("httpGet: {port: http}")];
    tells_apart("unknown-port-name", SIDECAR_PROBES, &wrong, &right);
}

#[test]
fn a_liveness_management_port_is_kept_only_with_the_flag() {
    let live = |probe: &str| knative(&format!("livenessProbe: {{{probe}}}"));
    let moved = [live("httpGet: {port: 8081}"), live("tcpSocket: {port: 8081}")];
    let kept = [live("httpGet: {}"), live("httpGet: {port: 3000}"), live("grpc: {port: 8081}")];
    tells_apart("knative-liveness-port-rewritten", "", &moved, &kept);
    tells_apart("knative-liveness-port-rewritten", SIDECAR_PROBES, &[], &moved);
}

#[test]
fn ports_and_hosts() {
    let plain = [knative(""), ready("tcpSocket: {host: 127.0.0.1}")];
    tells_apart("knative-serving-port-unchecked", "", &[ready("httpGet: {port: 8081}")], &plain);
    tells_apart("knative-probes-queue-proxy", "", &[ready("tcpSocket: {port: 8012}")], &plain);
    tells_apart("knative-port-clash", "", &[knative("").replace("3000", "8112")], &plain);
    tells_apart("knative-host-ignored", "", &[ready("httpGet: {host: shop.example}")], &plain);

    let h2c = [ready("httpGet: {}").replace("3000", "3000, name: h2c")];
    tells_apart("http-probe-on-grpc-port", "", &h2c, &[]);
    tells_apart("http-probe-on-grpc-port", "autodetect-http2=enabled", &[], &h2c);
}

#[test]
fn what_the_activator_routes_past() {
    let delayed = "tcpSocket: {port: 3000}, initialDelaySeconds: 45";
    let held_back = ready(&format!(
        "{delayed}}}, startupProbe: {{tcpSocket: {{port: 3000}}, failureThreshold: 30"
    ));
    let right = [
        held_back,
        ready("exec: {command: [ok]}, initialDelaySeconds: 45"),
        ready("httpGet: {}, initialDelaySeconds: 3"),
    ];
    tells_apart(
        "knative-delay-ignored",
        SIDECAR_PROBES,
        &[ready(delayed), sidecar_ready(delayed), ready("grpc: {}, initialDelaySeconds: 45")],
        &right,
    );

    let exec = "readinessProbe: {exec: {command: [ok]}}";
    tells_apart(
        "knative-exec-sidecar-bypassed",
        SIDECAR_PROBES,
        &[knative_with_sidecar("", exec)],
        &[knative_with_sidecar(exec, exec)],
    );
}

#[test]
fn a_front_that_forwards_to_an_unprobed_sidecar() {
    let forwards = "env: [{name: UPSTREAM, value: 'http://localhost:7000/api'}]";
    let right = [
        knative_with_sidecar(forwards, "readinessProbe: {tcpSocket: {port: 7000}}"),
        knative_with_sidecar("args: ['--listen=127.0.0.1:7000']", ""),
        knative_with_sidecar("", ""),
        knative_with_sidecar(&forwards.replace("UPSTREAM", "OTEL_EXPORTER_OTLP_ENDPOINT"), ""),
        knative_with_sidecar(forwards, "}, {name: logs"),
    ];
    let one_of_two = knative_with_sidecar(forwards, "}, {name: api, args: [--port=7000]");
    let blamed = planned(&one_of_two, SIDECAR_PROBES)
        .diagnostics
        .into_iter()
        .filter(|found| found.code == "knative-backend-unprobed");
    assert_eq!(
        blamed.map(|found| found.path).collect::<Vec<_>>(),
        ["spec.template.spec.containers[2].readinessProbe"]
    );
    tells_apart(
        "knative-backend-unprobed",
        SIDECAR_PROBES,
        &[knative_with_sidecar(forwards, "")],
        &right,
    );
}

#[test]
fn the_progress_deadline_can_be_extended() {
    let patient = knative("startupProbe: {tcpSocket: {port: 3000}, failureThreshold: 100}");
    let extended = patient
        .replace("annotations: {}", "annotations: {serving.knative.dev/progress-deadline: 16m40s}");
    tells_apart("start-exceeds-deadline", "", &[patient], &[extended]);
}
