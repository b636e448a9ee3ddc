//! Guesses from programs' settings, and what else is wrong with a request or wastes time.

use crate::support::*;

fn env(variables: &str) -> String {
    let variable = |pair: &str| {
        pair.split_once('=').map(|(name, value)| format!("{{name: {name}, value: '{value}'}}"))
    };
    format!("env: [{}]", variables.split(' ').filter_map(variable).collect::<Vec<_>>().join(", "))
}

/// Each (settings, `httpGet`'s entries) in every probe.
fn probed(cases: &[(&str, &str)]) -> Vec<String> {
    let probe = |(settings, get): &(&str, &str)| {
        everywhere(&format!("{WEB}, {settings}"), &format!("httpGet: {{{get}}}"))
    };
    cases.iter().flat_map(probe).collect()
}

#[test]
fn a_health_port_that_is_moved() {
    let (flag, spring) =
        ("args: ['--health-probe-bind-address=:81']", env("MANAGEMENT_SERVER_PORT=81"));
    let by_variable = format!("args: [--health-port, '$(P)'], {}", env("P=81"));
    let wrong = [
        (flag, "port: 82, path: /readyz"),
        (flag, "port: web, path: /healthz"),
        (&by_variable, "port: 82"),
        (&spring, "port: web, path: /actuator/health"),
    ];
    let right = [
        (flag, "port: 81, path: /readyz"),
        (&spring, "port: web, path: /ping"),
        ("args: ['--health-addr=:81', --port=8080]", "port: web, path: /ready"),
        (
            "env: [{name: MANAGEMENT_SERVER_PORT, valueFrom: {}}]",
            "port: web, path: /actuator/health",
        ),
    ];
    tells_apart("health-port-moved", "", &probed(&wrong), &probed(&right));
}

#[test]
fn a_base_path_that_is_missing() {
    let (spring, options) = (
        env("SERVER_SERVLET_CONTEXT_PATH=/desk"),
        env("JAVA_OPTS=-Dserver.servlet.context-path=/desk"),
    );
    let (url, moved) = (
        "args: ['--web.external-url=https://u:S3CRET@a/stats']",
        env("MANAGEMENT_ENDPOINTS_WEB_BASE_PATH=/ops"),
    );
    let wrong = [
        (&*spring, "port: web, path: /desktop"),
        (&options, "port: web"),
        (url, "port: web, path: /-/ready"),
        (&moved, "port: web, path: /actuator/health"),
    ];
    let right = [
        (&*spring, "port: web, path: 'desk?a'"),
        (&spring, "port: 81, path: /up"),
        (&moved, "port: web, path: /ops/health"),
        (
            "args: ['--web.external-url=https://a/stats', --web.route-prefix=/]",
            "port: web, path: /-/ready",
        ),
        ("image: a/thanos, args: [--web.route-prefix=/stats]", "port: web, path: /-/ready"),
    ];
    tells_apart("base-path-missing", "", &probed(&wrong), &probed(&right));
    let said = |case| format!("{:?}", planned(&probed(&[case])[2], "").diagnostics);
    assert!(
        said(wrong[0]).contains("SERVER_SERVLET_CONTEXT_PATH=/desk")
            && said(wrong[0]).contains("/desk/desktop")
    );
    assert!(!said(wrong[2]).contains("S3CRET"));
}

#[test]
fn tls_that_is_switched_on() {
    let on = env("SERVER_SSL_ENABLED=true");
    let wrong = [(&*on, "port: web"), ("args: [--enable-tls, --verbose]", "port: web")];
    let right = [
        (&*on, "port: web, scheme: HTTPS"),
        (&on, "port: 81"),
        ("args: [--tls.enabled=false]", "port: web"),
        ("args: [--enable-tls, --tls-port=8443]", "port: web"),
        ("command: [sh, -c, \"serve\\n# --enable-tls\"]", "port: web"),
    ];
    tells_apart("plaintext-probe-on-tls-port", "", &probed(&wrong), &probed(&right));
}

#[test]
fn hosts_that_are_not_allowed() {
    let host = |name: &str| format!("port: web, httpHeaders: [{{name: host, value: '{name}'}}]");
    let (listed, any, own) = (
        env("ALLOWED_HOSTS=a.example,.b.example"),
        env("ALLOWED_HOSTS=*"),
        env("ALLOWED_HOSTS=a,$(IP)"),
    );
    let (other, first, below) = (host("ab.example"), host("A.example:80"), host("c.b.example"));
    let right = [(&*listed, &*first), (&listed, &below), (&any, "port: web"), (&own, "port: web")];
    tells_apart(
        "host-not-allowed",
        "",
        &probed(&[(&listed, "port: web"), (&listed, &other)]),
        &probed(&right),
    );
}

#[test]
fn a_shutdown_that_outlasts_the_grace_period() {
    let hook = "lifecycle: {preStop: {exec: {command: [sleep, '10']}}}";
    let wrong = [
        app("args: [--shutdown-delay=30s]"),
        app(&format!("args: [--graceful-timeout, '25'], {hook}")),
    ];
    let right = [
        app("args: [--shutdown-timeout=30s]"),
        app("args: [--shutdown-timeout=20000]"),
        wrong[1].replace("spec: {", "spec: {terminationGracePeriodSeconds: 40, "),
    ];
    tells_apart("shutdown-outlasts-grace", "", &wrong, &right);
}

#[test]
fn a_path_that_begins_with_two_slashes() {
    let to = |path: &str| {
        let handler = format!("httpGet: {{port: 81, path: '{path}'}}");
        [everywhere(WEB, &handler), in_hooks(WEB, &handler)[1..].into()].concat()
    };
    tells_apart(
        "path-begins-with-two-slashes",
        "",
        &[to("//up"), to("//a/up")].concat(),
        &[to("/a//up"), to("///up")].concat(),
    );
}

#[test]
fn a_repeated_key() {
    let twice = app("readinessProbe: {tcpSocket: {port: web}, periodSeconds: 1, periodSeconds: 2}");
    let json = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "name": "b"}]}}"#;
    let merged = app(
        "readinessProbe: &a {tcpSocket: {port: web}, periodSeconds: 1}, livenessProbe: {<<: *a, periodSeconds: 2}",
    );
    tells_apart("repeated-key", "", &[twice, json.into()], &[merged]);
}

#[test]
fn wasted_seconds_are_counted_as_the_containers_start() {
    let probed = |timing: &str| everywhere(WEB, &format!("httpGet: {{port: web}}, {timing}"));
    let (long, short) = (
        probed("initialDelaySeconds: 30, periodSeconds: 1"),
        probed("initialDelaySeconds: 10, periodSeconds: 1"),
    );
    tells_apart("long-initial-delay", "", &long[..4], &[&long[4..], &short].concat());
    tells_apart(
        "slow-startup-probe",
        "",
        &probed("periodSeconds: 10")[..2],
        &probed("periodSeconds: 5"),
    );

    let container = |name: &str, probe: &str, timing: &str| {
        format!("{{name: {name}, {probe}: {{exec: {{command: [a]}}, {timing}}}}}")
    };
    let manifest = deployment(&format!(
        "initContainers: [{}], containers: [{}, {}]",
        container("first, restartPolicy: Always", "startupProbe", "periodSeconds: 8"),
        container("a", "readinessProbe", "initialDelaySeconds: 60"),
        container("b", "readinessProbe", "initialDelaySeconds: 20"),
    ));
    assert_eq!(planned(&manifest, "").lost_seconds, 7 + 60);
    assert_eq!(
        planned(&manifest, "ignore=long-initial-delay ignore=slow-startup-probe").lost_seconds,
        0
    );
}
