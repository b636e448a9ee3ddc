//! Mistakes that other readiness systems have made, tried on declared backends. The exact timing
//! of each is checked on a virtual clock, in the tracker's own tests.

use std::time::{Duration, Instant};

use readyline_integration::{Answer, App, Readyline, WAIT_TIMEOUT, pod};
use readyline_proto::v1::{
    Reason, WatchBackendsRequest, backend_tracker_client::BackendTrackerClient,
    watch_backends_response::Event,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tonic::transport::Endpoint;

const WEB: &str = "default/web";

/// A server with the workload default/web, whose readiness probe has these fields.
async fn serving(probe: &str) -> Readyline {
    let server = Readyline::up(&[]).await;
    server.apply(&pod("web", &format!("readinessProbe: {{{probe}}}"))).await;
    server
}

#[tokio::test]
async fn fast_until_ready_then_slow() {
    let server = serving("httpGet: {path: /ready, port: 8080}, periodSeconds: 600").await;
    let (app, router) = (App::default(), server.router(WEB));
    server.declare(WEB, app.ip, "").await;
    router.told(app.ip, Reason::Probing, "connection refused").await;
    app.listen(8080);
    router.ready(app.ip).await;
    server.tracker_runs_for(2).await;
    assert_eq!(app.seen("/").len(), 1);
}

#[tokio::test]
async fn a_stalled_router_harms_nobody_else() {
    let server = serving("tcpSocket: {port: 8080}, initialDelaySeconds: 600").await;
    let narrow = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
    let narrow = narrow.initial_stream_window_size(1024).connect().await.unwrap();
    let mut stalled = BackendTrackerClient::new(narrow);
    let mut stalled =
        stalled.watch_backends(WatchBackendsRequest::default()).await.unwrap().into_inner();
    let router = server.router(WEB);

    // Each change swaps the revision, between two whose delays differ.
    server
        .apply(&pod("web", "readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 900}"))
        .await;
    let revisions =
        server.state().list_revisions(readyline_proto::v1::ListRevisionsRequest::default()).await;
    let revisions = revisions.unwrap().into_inner().revisions;
    let app = App::default();
    for revision in revisions.iter().cycle().take(2000) {
        let request = readyline_proto::v1::DeclareBackendRequest {
            parent: "namespaces/default/workloads/web".into(),
            address: app.ip.to_string(),
            revision_id: revision.revision_id.clone(),
            ..Default::default()
        };
        server.state().declare_backend(request).await.unwrap();
    }
    server.apply(&pod("web", "readinessProbe: {tcpSocket: {port: 8080}}")).await;
    server.declare(WEB, app.listen(8080).ip, "").await;
    router.ready(app.ip).await;

    let mut heard = 0;
    loop {
        let Some(Event::Changes(changes)) = stalled.message().await.unwrap().unwrap().event else {
            continue;
        };
        heard += 1;
        if changes.updated[0].ready() {
            break;
        }
    }
    let by_the_other = router.history(app.ip).len();
    assert!(heard < by_the_other / 2, "it was sent {heard} of {by_the_other} changes");
}

#[tokio::test]
async fn the_initial_delay_is_a_floor() {
    let server = serving("httpGet: {port: 8080}, initialDelaySeconds: 2").await;
    let (app, router, before) = (App::default(), server.router(WEB), Instant::now());
    server.declare(WEB, app.listen(8080).ip, "").await;
    router.ready(app.ip).await;
    assert_eq!(app.connections(), 1);
    assert!(app.seen("/")[0].at - before >= Duration::from_millis(1999));
}

#[tokio::test]
async fn ready_is_not_for_ever() {
    let server = serving("httpGet: {port: 8080}, periodSeconds: 1, failureThreshold: 3").await;
    let (app, router) = (App::default(), server.router(WEB));
    server.declare(WEB, app.listen(8080).ip, "one").await;
    router.ready(app.ip).await;

    app.answer("/", Answer::Status(500));
    let passes = app.seen("/").len();
    router.told(app.ip, Reason::ReadinessFailed, "HTTP 500").await;
    assert!(app.seen("/").len() >= passes + 3);
    app.answer("/", Answer::Status(200));
    router.ready(app.ip).await;

    app.answer("/", Answer::Status(503));
    server.declare(WEB, app.ip, "two").await;
    router.told(app.ip, Reason::Probing, "HTTP 503").await;
    assert_eq!(router.turns(app.ip), [true, false, true, false]);
}

#[tokio::test]
async fn backends_that_hang_drip_or_never_stop_delay_no_other() {
    let server = serving("httpGet: {port: 8080}, timeoutSeconds: 600").await;
    let (apps, router) = (std::array::from_fn::<_, 20, _>(|_| App::default()), server.router(WEB));
    let [hung, dripping, endless, leaving, coming, ..] = &apps;
    hung.answer("/", Answer::Hang).listen(8080);
    dripping.answer("/", Answer::Endless(1, Duration::from_millis(100))).listen(8080);
    endless.answer("/", Answer::Endless(1 << 16, Duration::ZERO)).listen(8080);
    leaving.listen(8080);
    for app in &apps {
        server.declare(WEB, app.ip, "").await;
    }
    router.ready(endless.ip).await;
    router.ready(leaving.ip).await;

    server.cli(&format!("backend remove {WEB} {}", leaving.ip)).await.ok();
    router.told(leaving.ip, Reason::Removed, "").await;
    router.ready(coming.listen(8080).ip).await;
    for stuck in [hung, dripping] {
        assert_eq!((stuck.connections(), router.turns(stuck.ip)), (1, vec![]));
    }
}

#[tokio::test]
async fn a_body_that_stalls_counts_neither_way_and_is_never_shown() {
    let server = serving("httpGet: {port: 8080}").await;
    let (app, router) = (App::default(), server.router(WEB));
    app.answer("/", Answer::Endless(1, Duration::from_millis(100))).listen(8080);
    server.declare(WEB, app.ip, "").await;
    router.told(app.ip, Reason::Probing, "counts neither way").await;
    app.answer("/", Answer::Status(500));
    router.told(app.ip, Reason::Probing, "HTTP 500").await;
    assert!(!server.cli("why default/web -o json").await.ok().contains(App::BODY));
}

#[tokio::test]
async fn redirects_are_followed_on_the_backend_alone() {
    let server = serving("httpGet: {path: /ready, port: 8080}").await;
    let router = server.router(WEB);
    let [local, away, looping, other] = std::array::from_fn(|_| App::default());
    local
        .answer("/ready", Answer::Redirect("/broken".into()))
        .answer("/broken", Answer::Status(500));
    away.answer("/ready", Answer::Redirect(format!("http://{}:8080/", other.listen(8080).ip)));
    looping.answer("/ready", Answer::Redirect("/ready".into()));
    for app in [&local, &away, &looping] {
        server.declare(WEB, app.listen(8080).ip, "").await;
    }
    router.told(local.ip, Reason::Probing, "HTTP 500, after a 302 redirect to http on").await;
    router.told(looping.ip, Reason::Probing, "too many redirects").await;
    assert!(router.ready(away.ip).await.warnings[0].contains("another host"));
    assert_eq!(other.connections(), 0);
}

#[tokio::test]
async fn the_https_request_is_faithful_in_both_versions_of_http() {
    let server = serving(
        "httpGet: {scheme: HTTPS, path: '/ready?full=1', port: 8080, httpHeaders: [\
         {name: Host, value: shop.invalid}, {name: X-Tag, value: a}, {name: X-Tag, value: b}]}",
    )
    .await;
    for http2 in [false, true] {
        let app = App::default();
        server.declare(WEB, app.listen_tls(8080, http2).ip, "").await;
        server.router(WEB).ready(app.ip).await;
        let [request] = &app.seen("")[..] else { panic!("{:?}", app.seen("")) };
        let host = if http2 {
            request.uri.host().unwrap()
        } else {
            request.headers["host"].to_str().unwrap()
        };
        assert_eq!((request.method.as_str(), host), ("GET", "shop.invalid"));
        assert_eq!(request.uri.path_and_query().unwrap(), "/ready?full=1");
        assert_eq!(request.headers.get_all("x-tag").iter().collect::<Vec<_>>(), ["a", "b"]);
        assert!(!request.headers.contains_key("upgrade"));
    }
}

#[tokio::test]
async fn a_brief_listener_is_not_ready() {
    let probe = "httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 600, successThreshold: 3";
    let server = serving(probe).await;
    let (app, router) = (App::default(), server.router(WEB));
    let listener = TcpListener::bind((app.ip, 8080)).await.unwrap();
    server.declare(WEB, app.ip, "").await;
    // The port closes before the answer, so just one probe passes however long this test stalls.
    let (socket, _) = tokio::time::timeout(WAIT_TIMEOUT, listener.accept()).await.unwrap().unwrap();
    drop(listener);
    let mut request = BufReader::new(socket).lines();
    while !request.next_line().await.unwrap().unwrap().is_empty() {}
    let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    request.get_mut().write_all(answer).await.unwrap();
    router.told(app.ip, Reason::Probing, "connection refused").await;
    assert_eq!(router.turns(app.ip), [false; 0]);

    let reopened = Instant::now();
    router.ready(app.listen(8080).ip).await;
    assert!(reopened.elapsed() >= Duration::from_secs(2));
    assert!(app.seen("/").len() >= 3, "the brief listener's pass was counted");
}

#[tokio::test]
async fn grpc_failures_are_told_apart() {
    let server = serving("grpc: {port: 8080, service: orders}").await;
    let router = server.router(WEB);
    let [no_health, unknown, not_serving, tls_only] = std::array::from_fn(|_| App::default());
    no_health.answer("/grpc.health.v1.Health/Check", Answer::Unimplemented).listen(8080);
    unknown.listen(8080);
    not_serving.listen(8080).set_health("orders", false).await;
    tls_only.listen_tls(8080, true).set_health("orders", true).await;
    for (app, reason) in [
        (&no_health, "does not implement grpc.health.v1.Health"),
        (&unknown, "does not know this service name"),
        (&not_serving, "NOT_SERVING"),
        (&tls_only, "may need TLS"),
    ] {
        server.declare(WEB, app.ip, "").await;
        router.told(app.ip, Reason::Probing, reason).await;
        assert_eq!(router.turns(app.ip), [false; 0]);
    }
}
