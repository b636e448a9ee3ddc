//! JSON logs.

use readyline_integration::{Launcher, free_address, pod, run};
use rustix::process::Signal;
use serde_json::Value;

use crate::{collector::Collector, observed};

/// Asserts that every line is an object with the fields that the manual promises.
fn objects(log: &str) -> Vec<Value> {
    let parse = |line: &str| {
        let object: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
        assert!(
            ["timestamp", "level", "target"].iter().all(|key| object[key].is_string()),
            "{line}"
        );
        object
    };
    log.lines().map(parse).collect()
}

#[tokio::test]
async fn every_line_is_an_object_and_those_of_a_call_name_its_trace() {
    let collector = Collector::at(free_address()).await;
    let mut up = Launcher::up();
    observed(&mut up).args(["--otlp-endpoint", &collector.url]);
    let mut up = up.env("READYLINE_LOG_FORMAT", "json").env("READYLINE_LOG", "debug").start().await;
    up.apply(&pod("web", "")).await;
    let trace = collector.span("readyline", "/RegisterRevision").await.trace_id;
    let trace: String = trace.iter().map(|byte| format!("{byte:02x}")).collect();
    up.process.printed("the store is in memory").await;
    assert!(up.process.stop(Signal::TERM).await.success());

    let lines = objects(&up.process.stderr());
    assert!(lines.iter().any(|line| line["span"]["trace_id"] == *trace));
}

#[tokio::test]
async fn a_diagnostic_is_logged_by_its_place_and_without_the_manifests_text() {
    let manifest = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&manifest, pod("web", "readinessProbe: {httpGet: {port: unnamed}}")).unwrap();
    let mut up = observed(&mut Launcher::up()).flags("--log-format json").command();
    let ended = run(up.arg("-f").arg(manifest.path())).await;
    ended.fails(1, &["nothing was applied"]);
    let diagnostic = &objects(&ended.stderr)[0];
    assert!(diagnostic["code"].is_string() && diagnostic["line"] == 1, "{diagnostic}");
    assert!(!ended.stderr.contains("unnamed"));
}

#[tokio::test]
async fn an_error_that_ends_the_process_is_an_object_too() {
    let taken = std::net::TcpListener::bind(free_address()).unwrap();
    for mut launcher in [Launcher::planner(), Launcher::up()] {
        observed(&mut launcher).flags("--log-format json").at(taken.local_addr().unwrap());
        let ended = run(&mut launcher.command()).await;
        ended.fails(2, &["cannot listen on"]);
        assert_eq!(objects(&ended.stderr).last().unwrap()["level"], "ERROR");
    }
}

#[tokio::test]
async fn a_bad_flag_is_refused_and_a_bad_standard_variable_only_warned_of() {
    let mut planner = observed(&mut Launcher::planner()).clone();
    let refused = run(planner.command().args(["--otlp-endpoint", "collector:4317"])).await;
    refused.fails(2, &["--otlp-endpoint", "http://HOST:PORT"]);
    let planner = planner.env("OTEL_EXPORTER_OTLP_ENDPOINT", "not a URL").start().await;
    planner.process.printed("traces will not be exported: OTEL_EXPORTER_OTLP_ENDPOINT").await;
}
