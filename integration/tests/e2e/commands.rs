//! The `readyline` command, as a user and a script see it.

use readyline_integration::{
    Answer, App, Process, Readyline, eventually, example, free_address, pod,
};
use readyline_proto::v1::Reason;
use rustix::process::Signal;
use serde_json::Value;

use crate::readyline;

#[tokio::test]
async fn the_demo_shows_the_plan_and_then_a_routable_backend() {
    let output = readyline("demo").await.ok();
    let places =
        ["readiness", "connection refused", "every gate has passed", "ms after its port opened"]
            .map(|text| output.find(text).unwrap_or_else(|| panic!("no {text:?} in {output}")));
    assert!(places.is_sorted(), "{output}");
}

#[tokio::test]
async fn the_demo_ends_quietly_when_interrupted() {
    let mut demo = Process::start("readyline", &["demo"]);
    demo.printed("connection refused").await;
    assert!(demo.stop(Signal::INT).await.success());
    assert_eq!(demo.stderr(), "");
}

#[tokio::test]
async fn the_report_that_why_suggests_is_accepted() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    server.apply(&pod("web", "readinessProbe: {exec: {command: [check]}}")).await;
    server.declare("default/web", app.listen(8080).ip, "one").await;
    let router = server.router("default/web");
    router.told(app.ip, Reason::AwaitingReport, "").await;
    let why = server.cli("why default/web").await.ok();
    server.cli(why.split_once("Once it passes: readyline ").unwrap().1.trim()).await.ok();
    router.ready(app.ip).await;
}

#[tokio::test]
async fn watch_outlasts_its_server_and_prints_a_json_line_for_each_change() {
    let (address, app) = (free_address(), App::default());
    let watch = ["watch", "default/hello", "-o", "json", "--server", &address.to_string()];
    let watch = Process::start("readyline", &watch);
    watch.printed("retrying").await;

    let arguments = ["-f", &example("hello.yaml"), "--backend", &app.ip.to_string()];
    let mut server = Readyline::up_at(address, &arguments).await;
    watch.printed("connection refused").await;
    app.listen(8080);
    watch.printed("\"ready\":true").await;
    server.process.printed("every gate has passed").await;
    assert!(server.process.stop(Signal::TERM).await.success());
    let _empty = Readyline::up_at(address, &[]).await;
    watch.printed("REASON_REMOVED").await;

    let lines: Vec<Value> =
        watch.stdout().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["ready"]).collect::<Vec<_>>(), [false, true, false]);
    for line in lines {
        assert_eq!(line["workload"], "default/hello");
        assert_eq!(line["backend"], app.ip.to_string());
        assert_eq!(line["address"], format!("{}:8080", app.ip));
        assert!(line["reason"].is_string());
    }
}

#[tokio::test]
async fn why_and_wait_name_the_gate_and_its_last_result() {
    let app = App::default();
    app.answer("/ready", Answer::Status(503)).listen(8080);
    let server =
        Readyline::up(&["-f", &example("hello.yaml"), "--backend", &app.ip.to_string()]).await;
    server.router("default/hello").told(app.ip, Reason::Probing, "503").await;

    let why = server.cli("why default/hello").await.ok();
    let marked = why.lines().find(|line| line.starts_with('>')).unwrap();
    assert!(marked.contains("app/readiness") && marked.contains("HTTP 503"), "{why}");
    let why = server.cli("why default/hello -o json").await.json();
    assert_eq!(why["backends"][0]["blockingGate"], "app/readiness");
    server.cli("wait default/hello --timeout 2s").await.fails(1, &["app/readiness", "HTTP 503"]);
    assert!(server.cli("why default/other").await.ok().contains("has no backends"));
}

#[tokio::test]
async fn revisions_and_backends_are_stored_listed_and_removed() {
    let data = tempfile::tempdir().unwrap();
    let arguments = ["--data", data.path().to_str().unwrap()];
    let mut server = Readyline::up(&arguments).await;
    let apply = format!("apply -f {}", example("hello.yaml"));
    assert!(server.cli(&apply).await.ok().ends_with("created\n"));
    assert!(server.cli(&apply).await.ok().ends_with("already stored\n"));
    let ip = App::default().ip;
    for (instance, outcome) in [("old", "declared"), ("old", "renewed"), ("one", "replaced")] {
        let add = format!("backend add default/hello {ip} --instance {instance}");
        assert!(server.cli(&add).await.ok().contains(outcome));
    }

    server.process.stop(Signal::KILL).await;
    let server = Readyline::up(&arguments).await;
    let revisions = server.cli("revisions -o json").await.json();
    let [revision] = &revisions["revisions"].as_array().unwrap()[..] else { panic!("{revisions}") };
    let id = revision["revisionId"].as_str().unwrap();
    assert!(server.cli("revisions default/hello").await.ok().contains(id));
    assert!(server.cli("backend list").await.ok().contains(&format!("{ip}  {id}  one")));

    let delete = format!("revisions delete default/hello {id}");
    server.cli(&delete).await.fails(2, &["backend"]);
    server.cli(&format!("backend remove default/hello {ip}")).await.ok();
    server.cli(&delete).await.ok();
    assert_eq!(server.cli("revisions").await.ok(), "");
}

#[tokio::test]
async fn a_declaration_ends_with_its_time_to_live() {
    let server = Readyline::up(&["-f", &example("hello.yaml")]).await;
    let (app, router) = (App::default(), server.router("default/hello"));
    router.staleness(false).await;
    server.cli(&format!("backend add default/hello {} --ttl 2s", app.listen(8080).ip)).await.ok();
    router.told(app.ip, Reason::Removed, "").await;
    assert_eq!(router.turns(app.ip), [true, false]);
}

#[tokio::test]
async fn header_values_reach_the_backend_and_nobody_else() {
    let server = Readyline::up(&[]).await;
    let probe =
        "readinessProbe: {httpGet: {port: 8080, httpHeaders: [{name: X-Key, value: hunter2}]}}";
    server.apply(&pod("web", probe)).await;
    let app = App::default();
    server.declare("default/web", app.listen(8080).ip, "").await;
    eventually("it is probed", async || !app.seen("/").is_empty()).await;
    assert_eq!(app.seen("/")[0].headers["x-key"], "hunter2");

    let revisions = server.cli("revisions -o json").await.ok();
    assert!(revisions.contains("X-Key"));
    let why = server.cli("why default/web -o json").await.ok();
    for shown in [revisions, why, server.process.stderr(), server.process.stdout().concat()] {
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn completions_know_the_verbs() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(readyline(&format!("completions {shell}")).await.ok().contains("revisions"));
    }
}
