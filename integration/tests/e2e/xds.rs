//! The xDS outlet, with grpcio's own client and with clients that misbehave.

use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{
            DiscoveryRequest, DiscoveryResponse,
            aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
        },
    },
    google::rpc,
};
use readyline_integration::{
    Answer, App, Readyline, endpoint, eventually, free_address, repository,
    routers::{GrpcClient, Tally},
    run,
};
use readyline_proto::v1::{WatchBackendsRequest, backend_tracker_client::BackendTrackerClient};
use rustix::process::Signal;
use tokio::{process::Command, sync::mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

use crate::{
    readyline,
    routers::{HEALTH, WEB, serve_web},
};

const ASSIGNMENT: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";

/// A client of assignments, on a connection of its own with a window of one small message.
struct Raw {
    requests: mpsc::UnboundedSender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
    request: DiscoveryRequest,
}

fn narrow(server: &Readyline) -> tonic::transport::Channel {
    endpoint(server.address).initial_stream_window_size(256).connect_lazy()
}

impl Raw {
    async fn ask(server: &Readyline, names: Vec<String>) -> Self {
        let request = DiscoveryRequest {
            node: Some(Node { id: "raw\u{1b}[31m".into(), ..Node::default() }),
            type_url: ASSIGNMENT.into(),
            resource_names: names,
            ..DiscoveryRequest::default()
        };
        let (requests, queued) = mpsc::unbounded_channel();
        requests.send(request.clone()).unwrap();
        let mut client = AggregatedDiscoveryServiceClient::new(narrow(server));
        let call = client.stream_aggregated_resources(UnboundedReceiverStream::new(queued)).await;
        Self { requests, responses: call.unwrap().into_inner(), request }
    }

    /// Reads a response and replies to it. Returns whether it lists `app`.
    async fn reply(&mut self, error_detail: Option<rpc::Status>, app: &App) -> bool {
        let DiscoveryResponse { nonce, resources, .. } =
            self.responses.message().await.unwrap().unwrap();
        let reply =
            DiscoveryRequest { response_nonce: nonce, error_detail, ..self.request.clone() };
        self.requests.send(reply).unwrap();
        resources.iter().any(|r| String::from_utf8_lossy(&r.value).contains(&app.ip.to_string()))
    }
}

#[tokio::test]
#[ignore = "needs a python3 with grpcio on PATH"]
async fn grpcio_holds_a_call_from_zero_balances_and_outlives_a_restart_of_the_tracker() {
    let (data, address) = (tempfile::tempdir().unwrap(), free_address());
    let flags = ["--data", data.path().to_str().unwrap()];
    let mut server = Readyline::up_at(address, &flags).await;
    let (client, [first, second, third]) =
        (GrpcClient::start(&[address]).await, <[App; 3]>::default());

    // The workload is not even known yet.
    client.call_steadily(WEB).await;
    serve_web(&server, &[&first, &second, &third]).await;
    first.answer("/ready", Answer::Status(503)).listen(8080);
    eventually("it fails many probes", async || first.seen("/ready").len() >= 20).await;
    assert!(first.seen(HEALTH).is_empty(), "called too soon");
    first.answer("/ready", Answer::Status(200));
    client.first_answer(WEB).await;

    second.listen(8080);
    eventually("the second is called", async || !second.seen(HEALTH).is_empty()).await;
    let calls = || [&first, &second].map(|app| app.seen(HEALTH).len());
    let before = calls();
    Tally::after(40, || client.tally()).await;
    assert!(calls().iter().zip(before).all(|(now, before)| now - before >= 15), "{:?}", calls());

    first.answer("/ready", Answer::Status(503));
    eventually("the first is no longer called", async || {
        let before = calls();
        Tally::after(20, || client.tally()).await;
        calls()[0] == before[0]
    })
    .await;

    server.process.stop(Signal::KILL).await;
    Tally::after(20, || client.tally()).await;
    let server = Readyline::up_at(address, &flags).await;
    third.listen(8080);
    eventually("the third is called", async || !third.seen(HEALTH).is_empty()).await;

    // By the name's port too, and to none once the last is withdrawn.
    client.hold("default/web:8080").await;
    client.first_answer("default/web:8080").await;
    assert_eq!(client.tally().failures, [""; 0]);
    for app in [&second, &third] {
        app.answer("/ready", Answer::Status(503));
    }
    eventually("calls fail", async || !client.tally().failures.is_empty()).await;
    assert!(client.tally().failures[0].contains("UNAVAILABLE"), "{:?}", client.tally());
    assert!(!server.process.stderr().contains("refused a response"));
}

#[tokio::test]
#[ignore = "needs a python3 with xds-protos on PATH"]
async fn envoys_bootstrap_is_a_message_of_envoys_own_protos() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut parse = Command::new("python3");
    parse.arg(repository().join("integration/python/envoy_bootstrap.py")).arg(file.path());
    let bootstrap =
        readyline("xds-bootstrap --envoy --route shop/web --server [::1]:7473").await.ok();

    std::fs::write(&file, &bootstrap).unwrap();
    let parsed = run(&mut parse).await.ok();
    for part in [r#""cluster": "shop/web""#, r#""namespace": "shop""#, r#""address": "::1""#] {
        assert!(parsed.contains(part), "no {part} in {parsed}");
    }
    std::fs::write(&file, bootstrap.replace("stat_prefix", "stats_prefix")).unwrap();
    run(&mut parse).await.fails(1, &["stats_prefix"]);
}

#[tokio::test]
async fn a_refusal_is_logged_as_text() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    let mut client = Raw::ask(&server, vec![WEB.into()]).await;
    let error = rpc::Status { message: "no\nlocality".into(), ..rpc::Status::default() };
    client.reply(Some(error), &app).await;
    let line = server.process.printed("an xDS client refused a response").await;
    assert!(line.contains(r"no\nlocality") && line.contains(r"raw\u{1b}"), "{line}");
}

#[tokio::test]
async fn clients_that_never_read_never_reply_or_want_too_much_delay_nobody() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    serve_web(&server, &[&app]).await;
    let names =
        |count| (1..count).map(|n| format!("default/web-{n}")).chain([WEB.into()]).collect();
    let _never_reads = Raw::ask(&server, names(1000)).await;
    let _never_reads_the_stream = BackendTrackerClient::new(narrow(&server))
        .watch_backends(WatchBackendsRequest::default())
        .await
        .unwrap();
    let mut never_replies = Raw::ask(&server, names(1)).await;
    never_replies.responses.message().await.unwrap();
    let refusal = Raw::ask(&server, names(5000)).await.responses.message().await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(refusal.message().contains("1000"), "{refusal}");

    let (mut good, router) = (Raw::ask(&server, names(1)).await, server.router(WEB));
    assert!(!good.reply(None, &app).await);
    for _ in 0..3 {
        app.listen(8080);
        assert!(good.reply(None, &app).await);
        router.ready(app.ip).await;
        app.close(8080).await;
        assert!(!good.reply(None, &app).await);
    }
}
