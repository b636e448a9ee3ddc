//! Each mistake gets a message that names its cause, and the right exit status or gRPC code.

use std::fs;

use readyline_integration::{Readyline, binary, example, free_address, pod, run};
use readyline_proto::{
    limits::{MANIFEST_REQUEST_BYTES, TRACKER_REQUEST_BYTES},
    v1::{
        CompileRequest, ExplainWorkloadRequest, ManifestFile,
        backend_tracker_client::BackendTrackerClient, manifest_file::Source,
        probe_planner_client::ProbePlannerClient,
    },
};
use rustix::process::Signal;
use tonic::Code;
use tonic_types::StatusExt;

use crate::readyline;

#[tokio::test]
async fn a_bad_file_stores_nothing_and_starts_nothing() {
    let (server, folder) = (Readyline::up(&[]).await, tempfile::tempdir().unwrap());
    let refused = format!("{}\n---\n{}", pod("good", ""), pod("bad", "readinessProbe: {}"));
    for (name, text, status, cause) in [
        ("broken.yaml", Some("kind: [Pod\nspec: {"), 2, "broken.yaml"),
        ("nothing.yaml", Some(""), 2, "empty"),
        ("missing.yaml", None, 2, "No such file"),
        ("refused.yaml", Some(refused.as_str()), 1, "readinessProbe"),
    ] {
        let path = folder.path().join(name);
        text.inspect(|text| fs::write(&path, text).unwrap());
        server.cli(&format!("apply -f {}", path.display())).await.fails(status, &[name, cause]);
        readyline(&format!("up --listen 127.0.0.1:0 -f {}", path.display()))
            .await
            .fails(status, &[cause]);
    }
    assert_eq!(server.cli("revisions").await.ok(), "");
}

#[tokio::test]
async fn a_bad_address_or_name_is_explained() {
    let server =
        Readyline::up(&["-f", &example("hello.yaml"), "--declared-cidrs", "127.0.0.0/24"]).await;
    for (line, cause) in [
        ("backend add default/hello localhost", "no host name"),
        ("backend add default/hello 127.0.0.1:8080", "no port"),
        ("backend add default/hello 127.0.1.1", "outside --declared-cidrs (127.0.0.0/24)"),
        ("backend add default/other 127.0.0.1", "default/other"),
        ("backend remove default/hello 127.0.0.9", "127.0.0.9"),
        ("why hello", "NAMESPACE/NAME"),
        ("wait default/hello --timeout soon", "--timeout"),
    ] {
        server.cli(line).await.fails(2, &[cause]);
    }
    readyline("why default/hello --server nowhere").await.fails(2, &["HOST:PORT"]);
    readyline("up --listen 7470").await.fails(2, &["IP:PORT"]);
}

#[tokio::test]
async fn every_server_refuses_a_taken_port_and_an_open_one() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, folder) = (taken.local_addr().unwrap().to_string(), tempfile::tempdir().unwrap());
    for program in ["readyline", "probe-planner", "revision-state", "backend-tracker"] {
        for (listen, cause) in [(taken.as_str(), "in use"), ("0.0.0.0:0", "--insecure")] {
            let mut command = tokio::process::Command::new(binary(program));
            command.args((program == "readyline").then_some("up")).args(["--listen", listen]);
            run(command.current_dir(&folder)).await.fails(2, &[listen, cause]);
        }
    }
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    let nobody = free_address().to_string();
    let apply = format!("apply -f {}", example("hello.yaml"));
    for line in [&apply, "revisions", "backend list", "why default/hello"] {
        readyline(&format!("{line} --server {nobody}")).await.fails(2, &[&nobody, "refused"]);
    }
    let wait = format!("wait default/hello --timeout 2s --server {nobody}");
    readyline(&wait).await.fails(1, &[&nobody, "refused"]);
}

#[tokio::test]
async fn a_locked_or_damaged_store_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().to_str().unwrap();
    let mut first = Readyline::up(&["--data", data, "-f", &example("hello.yaml")]).await;
    let again = format!("up --listen 127.0.0.1:0 --data {data}");
    readyline(&again).await.fails(2, &[data, "in use"]);
    assert!(first.cli("revisions").await.ok().contains("default/hello"));
    first.process.stop(Signal::TERM).await;

    let database = folder.path().join("readyline.db");
    assert!(database.exists());
    _ = fs::remove_file(folder.path().join("readyline.db-wal"));
    let rubbish = "rubbish ".repeat(1000);
    fs::write(&database, &rubbish).unwrap();
    readyline(&again).await.fails(2, &["readyline.db", "database"]);
    assert_eq!(fs::read_to_string(&database).unwrap(), rubbish);
}

#[tokio::test]
async fn an_oversized_or_malformed_request_gets_its_code_and_the_server_carries_on() {
    let server = Readyline::up(&[]).await;
    let source = Some(Source::Content(vec![b' '; MANIFEST_REQUEST_BYTES]));
    let files = vec![ManifestFile { source, ..Default::default() }];
    let request = CompileRequest { files, ..Default::default() };
    let status =
        ProbePlannerClient::new(server.channel.clone()).compile(request).await.unwrap_err();
    assert_eq!(status.code(), Code::OutOfRange);
    assert!(status.message().contains(&MANIFEST_REQUEST_BYTES.to_string()));

    let mut tracker = BackendTrackerClient::new(server.channel.clone());
    let explain = |workload: String| ExplainWorkloadRequest { workload, ..Default::default() };
    let status =
        tracker.explain_workload(explain("a".repeat(TRACKER_REQUEST_BYTES))).await.unwrap_err();
    assert_eq!(status.code(), Code::OutOfRange);
    let status = tracker.explain_workload(explain("hello".into())).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, "workload");
    tracker.explain_workload(explain("default/hello".into())).await.unwrap();
}
