//! What `/metrics` says of calls, streams and declared backends.

use bytes::Bytes;
use http_body_util::Full;
use readyline_integration::{App, Launcher, cluster::get, pod};
use readyline_proto::v1::{
    GetRevisionRequest, Reason, WatchBackendsRequest, backend_tracker_client::BackendTrackerClient,
};
use rustix::process::Signal;
use tower::ServiceExt;

use crate::{WEB, observed, observed_services};

fn calls(code: &str, method: &str) -> String {
    format!(r#"rpc_calls_total{{code="{code}",method="{method}"}}"#)
}

#[tokio::test]
async fn a_call_counts_under_its_final_status_and_a_strange_path_makes_no_label() {
    let up = observed(&mut Launcher::up()).start().await;
    up.apply(&pod("web", "")).await;
    up.state().get_revision(GetRevisionRequest::default()).await.unwrap_err();
    for path in ["/stray.Service/Call", "/readyline.v1.RevisionState/Stray", "/stray"] {
        let request = http::Request::post(path).header("content-type", "application/grpc");
        up.channel.clone().oneshot(request.body(Default::default()).unwrap()).await.unwrap();
    }
    for (code, method, count) in [
        ("OK", "readyline.v1.RevisionState/RegisterRevision", 1.0),
        // This one never left the process.
        ("OK", "readyline.v1.ProbePlanner/Compile", 1.0),
        ("INVALID_ARGUMENT", "readyline.v1.RevisionState/GetRevision", 1.0),
        ("UNIMPLEMENTED", "unknown", 3.0),
    ] {
        up.reaches(&calls(code, method), |value| value == count).await;
    }
    assert!(!up.metrics().await.to_lowercase().contains("stray"));
    assert!(get(up.address, "/metrics").await.is_err(), "the main port has metrics");
}

#[tokio::test]
async fn a_stream_counts_while_it_is_open_and_then_by_how_it_ended() {
    const METHOD: &str = "readyline.v1.BackendTracker/WatchBackends";
    let services = observed_services(|_| {}).await;
    let tracker = &services.tracker;
    let mut client = BackendTrackerClient::new(tracker.channel.clone());
    let leaving = client.watch_backends(WatchBackendsRequest::default()).await.unwrap();
    let _staying = client.watch_backends(WatchBackendsRequest::default()).await.unwrap();
    assert_eq!(tracker.value("subscribers").await, Some(2.0));
    assert_eq!(tracker.value(&format!(r#"rpc_active{{method="{METHOD}"}}"#)).await, Some(2.0));
    drop(leaving);
    tracker.reaches(&calls("CANCELLED", METHOD), |count| count == 1.0).await;
    tracker.reaches("subscribers", |count| count == 1.0).await;

    // Reflection answers, and only then ends its stream with an error: it has no symbol `x`.
    const REFLECTION: &str = "grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    let question = tonic::body::Body::new(Full::new(Bytes::from_static(b"\0\0\0\0\x03\x22\x01x")));
    let request = http::Request::post(format!("/{REFLECTION}")).body(question).unwrap();
    let answer = tracker.channel.clone().oneshot(request).await.unwrap();
    assert!(!answer.headers().contains_key("grpc-status"));
    tracker.reaches(&calls("NOT_FOUND", REFLECTION), |count| count == 1.0).await;
    assert!(!tracker.metrics().await.contains(&format!(r#"_count{{method="{METHOD}""#)));
}

#[tokio::test]
async fn a_declared_backends_start_is_timed_and_a_lost_store_shows() {
    const STARTS: &str = r#"time_to_routable_seconds_count{source="declared"}"#;
    const READY: &str = r#"backends{source="declared",state="ready"}"#;
    let (mut services, app) = (observed_services(|_| {}).await, App::default());
    let router = services.tracker.router(WEB);
    services.state.apply(&pod("web", "readinessProbe: {httpGet: {port: 8080}}")).await;
    services.state.declare(WEB, app.ip, "").await;
    router.told(app.ip, Reason::Probing, "connection refused").await;
    services.tracker.reaches(r#"budget_demand{budget="refused"}"#, |rate| rate > 0.0).await;
    router.ready(app.listen(8080).ip).await;
    for series in [
        STARTS,
        READY,
        "publish_delay_seconds_count",
        r#"probes_total{protocol="http",result="passed"}"#,
        r#"probes_total{protocol="http",result="refused"}"#,
        r#"ready{api="readyline.v1.BackendTracker"}"#,
    ] {
        services.tracker.reaches(series, |value| value >= 1.0).await;
    }

    // A tracker that finds it healthy has seen no start.
    let mut second = Launcher::tracker(services.state.address);
    let second = observed(&mut second).allow_loopback_backends().start().await;
    second.reaches(READY, |count| count == 1.0).await;
    assert_eq!(second.value(STARTS).await, None);

    services.state.process.stop(Signal::KILL).await;
    services.tracker.reaches(r#"staleness_seconds{watch="store"}"#, |age| age > 0.0).await;
}
