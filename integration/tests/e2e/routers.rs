//! The client crate and the examples built on the stream, with real requests.

use std::collections::HashSet;

use futures_util::{StreamExt, future::select_all};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use readyline_client::{LiveView, Scope, Subscription};
use readyline_integration::{
    Answer, App, Process, Readyline,
    cluster::send,
    endpoint, eventually, example, pod, repository,
    routers::{ExampleRouter, status_of},
};
use tokio::process::Command;
use tonic::{
    body::Body,
    transport::{Channel, channel},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::discover::Change;

pub(crate) const WEB: &str = "default/web";
pub(crate) const HEALTH: &str = "/grpc.health.v1.Health/Check";

/// A server with the workload `web`, whose one failed probe of `/ready` withdraws a backend.
pub(crate) async fn serve_web(server: &Readyline, apps: &[&App]) {
    let probe = "readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, \
                 timeoutSeconds: 30, failureThreshold: 1}";
    server.apply(&pod("web", probe)).await;
    for app in apps {
        server.declare(WEB, app.ip, "").await;
    }
}

fn view_of_web(server: &Readyline) -> LiveView {
    let scope = Scope::Workload(WEB.parse().unwrap());
    LiveView::new(Subscription::new([endpoint(server.address)], scope))
}

#[tokio::test]
async fn the_example_router_holds_so_many_requests_and_releases_them_on_the_first_backend() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    serve_web(&server, &[&app]).await;
    let flags = ["--hold-requests=2", "--hold-time=10m"];
    let router = ExampleRouter::start(WEB, &[server.address], &flags).await;

    let requests = [(); 3].map(|()| tokio::spawn(status_of(router.address, "web")));
    let (one_too_many, _, held) = select_all(requests).await;
    assert_eq!(one_too_many.unwrap().unwrap(), StatusCode::SERVICE_UNAVAILABLE);
    app.answer("/ready", Answer::Status(503)).listen(8080);
    eventually("it fails many probes", async || app.seen("/ready").len() >= 10).await;
    assert!(held.iter().all(|request| !request.is_finished()), "released too soon");

    app.answer("/ready", Answer::Status(200));
    for request in held {
        assert_eq!(request.await.unwrap().unwrap(), StatusCode::OK);
    }
}

#[tokio::test]
async fn the_example_router_holds_a_request_only_so_long() {
    let server = Readyline::up(&[]).await;
    let router = ExampleRouter::start(WEB, &[server.address], &["--hold-time=50ms"]).await;
    assert_eq!(status_of(router.address, "web").await.unwrap(), StatusCode::GATEWAY_TIMEOUT);
}

#[tokio::test]
async fn the_example_router_passes_on_all_but_the_headers_of_its_own_connection() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    serve_web(&server, &[app.listen(8080)]).await;
    let router = ExampleRouter::start(WEB, &[server.address], &[]).await;
    let request = Request::post("/cart?item=1")
        .header("host", "shop.example")
        .header("connection", "x-hop")
        .header("x-hop", "1")
        .header("x-kept", "2");
    let response = send(router.address, request.body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), App::BODY);

    let [seen] = &app.seen("/cart")[..] else { panic!("not one request") };
    assert_eq!((seen.method.as_str(), seen.uri.query()), ("POST", Some("item=1")));
    let names: HashSet<&str> = seen.headers.keys().map(|name| name.as_str()).collect();
    assert!(names.contains("x-kept") && !names.contains("x-hop"), "{names:?}");
    assert_eq!(seen.headers["host"], "shop.example");
}

#[tokio::test]
async fn a_balanced_channel_holds_a_call_from_zero_balances_and_heeds_a_withdrawal() {
    let (server, [first, second]) = (Readyline::up(&[]).await, <[App; 2]>::default());
    serve_web(&server, &[&first, &second]).await;
    let view = view_of_web(&server);
    let client = HealthClient::new(view.channel(endpoint));
    let check = move || {
        let mut client = client.clone();
        tokio::spawn(async move { client.check(HealthCheckRequest::default()).await.unwrap() })
    };

    let held = check();
    server.tracker_runs_for(1).await;
    assert!(!held.is_finished());
    first.listen(8080);
    held.await.unwrap();

    second.listen(8080);
    eventually("both are called", async || {
        check().await.is_ok() && !second.seen(HEALTH).is_empty()
    })
    .await;

    first.answer("/ready", Answer::Status(503));
    eventually("one is withdrawn", async || view.routable().len() == 1).await;
    let calls = first.seen(HEALTH).len();
    for _ in 0..50 {
        check().await.unwrap();
    }
    assert_eq!(first.seen(HEALTH).len(), calls);
}

#[tokio::test]
async fn discovery_feeds_tonics_own_balancer() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    serve_web(&server, &[app.listen(8080)]).await;
    let (channel, changes) = Channel::balance_channel(1024);
    let mut discovery = view_of_web(&server).discover(endpoint);
    tokio::spawn(async move {
        while let Some(Ok(change)) = discovery.next().await {
            let change = match change {
                Change::Insert(address, endpoint) => channel::Change::Insert(address, endpoint),
                Change::Remove(address) => channel::Change::Remove(address),
            };
            changes.send(change).await.unwrap();
        }
    });
    HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(app.seen(HEALTH).len(), 1);
}

#[tokio::test]
#[ignore = "needs grpcurl, and a python3 with grpcio, on PATH"]
async fn the_python_and_grpcurl_examples_follow_a_workload() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    serve_web(&server, &[&app]).await;
    let arguments = [&server.address.to_string(), WEB];
    let python = Process::spawn(Command::new("python3").arg(example("watch.py")).args(arguments));
    let grpcurl =
        Process::spawn(Command::new(repository().join("examples/watch.sh")).args(arguments));
    python.printed("routable: []").await;
    grpcurl.printed(r#""ready": false"#).await;

    app.listen(8080);
    python.printed(&format!("routable: ['{}:8080']", app.ip)).await;
    grpcurl.printed(r#""ready": true"#).await;

    server.cli(&format!("backend remove {WEB} {}", app.ip)).await.ok();
    grpcurl.printed(r#""removed""#).await;
    eventually("Python sees it go", async || python.stdout().len() == 3).await;
    assert_eq!(python.stdout()[2], "routable: []");
}
