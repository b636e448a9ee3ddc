//! Each example manifest, from its plan to a routable backend.

use readyline_integration::{Answer, App, Process, Readyline, eventually, example, free_address};
use readyline_proto::v1::{GateState, Reason};
use serde_json::Value;

use crate::readyline;

const MULTI: &str = "--feature multi-container-probing=enabled";
const GRPC_TLS: &str = "--kubernetes-version 1.37 --feature GRPCContainerProbeTLS=enabled";

async fn plan(file: &str, flags: &str) -> Value {
    let line = format!("plan -f {file} -o json {flags}");
    readyline(line.trim_end()).await.json()["workloads"][0].clone()
}

fn judge<'a>(workload: &'a Value, id: &str) -> &'a Value {
    let gates = workload["plan"]["gates"].as_array().unwrap();
    &gates.iter().find(|gate| gate["id"] == id).unwrap_or_else(|| panic!("no {id}"))["judge"]
}

/// An example with one piece of text replaced, as a file.
fn variant(name: &str, from: &str, to: &str) -> (tempfile::NamedTempFile, String) {
    let text = std::fs::read_to_string(example(name)).unwrap();
    assert!(text.contains(from), "{name} no longer has {from:?}");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.replace(from, to)).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

async fn up(file: &str, flags: &str, app: &App) -> Readyline {
    let line = format!("-f {file} --backend {} {flags}", app.ip);
    Readyline::up(&line.split_whitespace().collect::<Vec<_>>()).await
}

#[tokio::test]
async fn an_exec_probe_on_a_portless_sidecar_is_valid() {
    let file = example("exec-sidecar.yaml");
    readyline(&format!("plan -f {file}")).await.fails(1, &["multi-container-probing"]);
    let workload = plan(&file, MULTI).await;
    assert_eq!(workload["deployable"], true);
    assert_eq!(workload["knative"]["probeOptimization"], false);
    assert_eq!(judge(&workload, "app/readiness"), "JUDGE_KUBELET");
    assert_eq!(judge(&workload, "sidecar/readiness"), "JUDGE_KUBELET");
    assert_eq!(judge(&workload, "app/connect"), "JUDGE_TRACKER");

    let app = App::default();
    let server = up(&file, MULTI, &app).await;
    let router = server.router("default/exec-sidecar");
    for gate in ["app/readiness", "sidecar/readiness"] {
        server
            .cli(&format!("backend report default/exec-sidecar {} {gate} passed", app.ip))
            .await
            .ok();
    }
    eventually("the reports arrive", async || {
        server.gate("default/exec-sidecar", "sidecar/readiness").await.state() == GateState::Passed
    })
    .await;
    router.told(app.ip, Reason::Probing, "app/connect").await;
    assert_eq!(router.turns(app.ip), [false; 0]);
    app.listen(8080);
    router.ready(app.ip).await;
}

#[tokio::test]
async fn no_backend_is_routable_before_its_startup_and_exec_gates() {
    let file = example("slow-start.yaml");
    assert_eq!(plan(&file, MULTI).await["knative"]["probeOptimization"], false);
    assert_eq!(
        plan(&example("management-port.yaml"), "").await["knative"]["probeOptimization"],
        true
    );

    let app = App::default();
    app.answer("/started", Answer::Status(503)).listen(8080);
    let server = up(&file, MULTI, &app).await;
    let router = server.router("default/slow-start");
    // At the probe's own period, this many attempts would outlast the test's timeout.
    eventually("startup is probed fast", async || app.seen("/started").len() > 70).await;
    assert!(app.seen("/ready").is_empty());

    app.answer("/started", Answer::Status(200));
    router.told(app.ip, Reason::AwaitingReport, "sidecar/readiness (exec)").await;
    eventually("readiness is probed again", async || app.seen("/ready").len() > 1).await;
    assert_eq!(router.turns(app.ip), [false; 0]);
    let report = format!("backend report default/slow-start {} sidecar/readiness passed", app.ip);
    assert!(server.cli("why default/slow-start").await.ok().contains(&report));
    server.cli(&report).await.ok();
    router.ready(app.ip).await;
}

#[tokio::test]
async fn a_management_port_is_probed_and_never_published() {
    let app = App::default();
    app.listen(8081);
    let server = up(&example("management-port.yaml"), "", &app).await;
    let router = server.router("default/management-port");
    eventually("the management port passes", async || {
        server.gate("default/management-port", "app/readiness").await.state() == GateState::Passed
    })
    .await;
    router.told(app.ip, Reason::Probing, "app/connect (TCP :8080)").await;
    assert_eq!(router.turns(app.ip), [false; 0]);

    app.listen(8080);
    let ports = router.ready(app.ip).await.ports;
    assert_eq!(ports.iter().map(|port| port.number).collect::<Vec<_>>(), [8080]);
}

#[tokio::test]
async fn knatives_rules_for_a_management_port_are_explained() {
    let name = "management-port.yaml";
    let (_file, path) = variant(name, "port: 8081", "port: 0");
    let gates = plan(&path, "").await["plan"]["gates"].to_string();
    assert!(gates.contains("8080") && !gates.contains("GATE_KIND_CONNECT"), "{gates}");

    let (_file, path) = variant(name, "readinessProbe", "livenessProbe");
    let diagnostics = plan(&path, "").await["diagnostics"].clone();
    let is_overwrite = |d: &Value| {
        d["severity"] == "SEVERITY_WARNING"
            && d["path"].as_str().unwrap().ends_with("livenessProbe.httpGet.port")
    };
    assert!(diagnostics.as_array().unwrap().iter().any(is_overwrite), "{diagnostics}");

    let second = "- containerPort: 8080\n            - containerPort: 8081";
    let (_file, path) = variant(name, "- containerPort: 8080", second);
    readyline(&format!("plan -f {path}")).await.fails(1, &["undeclared", "by number"]);
}

#[tokio::test]
async fn startup_and_liveness_probes_stop_until_there_is_a_new_instance() {
    let workload = "default/probe-lifetimes";
    let app = App::default();
    app.answer("/started", Answer::Status(503)).listen(8080);
    let server = Readyline::up(&["-f", &example("probe-lifetimes.yaml")]).await;
    let router = server.router(workload);
    let add = async |instance| {
        server.cli(&format!("backend add {workload} {} --instance {instance}", app.ip)).await.ok()
    };

    add("one").await;
    router.told(app.ip, Reason::StartupFailed, "until a new instance").await;
    let failed_startups = app.seen("/").len();
    app.answer("/started", Answer::Status(200));
    add("one").await;
    server.tracker_runs_for(2).await;
    assert_eq!(app.seen("/").len(), failed_startups);

    add("two").await;
    router.ready(app.ip).await;
    eventually("liveness is probed twice", async || app.seen("/alive").len() >= 2).await;
    app.answer("/alive", Answer::Status(500));
    let passed_checks = app.seen("/alive").len();
    router.told(app.ip, Reason::LivenessFailed, "HTTP 500").await;
    assert_eq!(app.seen("/started").len(), failed_startups + 1);
    assert_eq!(app.seen("/alive").len(), passed_checks + 2);

    app.answer("/alive", Answer::Status(200));
    // A probe that was in flight may still arrive.
    server.tracker_runs_for(1).await;
    let all = app.seen("/").len();
    server.tracker_runs_for(2).await;
    assert_eq!(app.seen("/").len(), all);

    add("three").await;
    router.ready(app.ip).await;
    assert_eq!(app.seen("/started").len(), failed_startups + 2);
    assert_eq!(router.turns(app.ip), [true, false, true]);
}

#[tokio::test]
async fn a_grpc_probe_asks_for_its_service_over_tls() {
    let file = example("grpc-tls.yaml");
    let without_flags = readyline(&format!("plan -f {file}")).await.stdout;
    assert!(without_flags.contains("1.37") && without_flags.contains("GRPCContainerProbeTLS"));
    let old = format!("plan -f {} --kubernetes-version 1.23", example("grpc-etcd.yaml"));
    readyline(&old).await.fails(1, &["1.24"]);

    let app = App::default();
    app.listen_tls(8443, true).set_health("orders", false).await;
    let server = up(&file, GRPC_TLS, &app).await;
    let router = server.router("default/grpc-tls");
    router.told(app.ip, Reason::Probing, "NOT_SERVING").await;
    app.set_health("orders", true).await;
    router.ready(app.ip).await;
    assert_eq!(
        app.seen("/grpc.health.v1.Health/Check")[0].headers["user-agent"],
        "kube-probe/1.34"
    );
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_grpc_probe_passes_on_a_real_etcd() {
    let (app, data) = (App::default(), tempfile::tempdir().unwrap());
    let server = up(&example("grpc-etcd.yaml"), "", &app).await;
    let router = server.router("default/etcd");
    router.told(app.ip, Reason::Probing, "connection refused").await;

    let clients = format!("http://{}:2379", app.ip);
    let _etcd = Process::spawn(
        tokio::process::Command::new("etcd")
            .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &format!("http://{}", free_address())])
            .arg("--data-dir")
            .arg(data.path()),
    );
    router.ready(app.ip).await;
}
