//! Spans and metrics over OTLP, and what becomes of the services without their collector.

use opentelemetry_proto::tonic::trace::v1::Span;
use readyline_integration::{
    App, Launcher, Readyline,
    cluster::{Cluster, app_container, workload_pod},
    eventually, free_address, pod,
};
use readyline_proto::v1::{
    ListRevisionsRequest, ManifestFile, Reason, RegisterRevisionRequest, manifest_file::Source,
};
use rustix::process::Signal;
use tokio::net::TcpListener;
use tonic::Request;

use crate::{
    WEB,
    collector::{Collector, attribute},
    observed, observed_services,
};

const SECRET: &str = "s3cr3t";

fn registration(manifest: String) -> Request<RegisterRevisionRequest> {
    let file = ManifestFile { source: Some(Source::Text(manifest)), ..Default::default() };
    Request::new(RegisterRevisionRequest { files: vec![file], options: None })
}

#[track_caller]
fn assert_child(child: &Span, parent: &Span) {
    let family = (&child.trace_id, &child.parent_span_id);
    assert_eq!(family, (&parent.trace_id, &parent.span_id), "{} of {}", child.name, parent.name);
}

#[tokio::test]
async fn one_trace_follows_a_manifest_and_another_its_backend_with_no_secret_in_either() {
    let collector = Collector::at(free_address()).await;
    let mut services = observed_services(|launcher| {
        launcher.args(["--otlp-endpoint", &collector.url]).env("READYLINE_LOG", "debug");
    })
    .await;
    let probes = format!(
        "env: [{{name: KEY, value: {SECRET}}}], startupProbe: {{tcpSocket: {{port: 8080}}, failureThreshold: 60}}, \
         readinessProbe: {{httpGet: {{port: 8080, path: '/?key={SECRET}', httpHeaders: [{{name: X-Key, value: {SECRET}}}]}}}}"
    );
    let mut request = registration(pod("web", &probes));
    let traceparent = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
    let headers = [
        ("traceparent", traceparent),
        ("tracestate", format!("k={SECRET}")),
        ("x-key", SECRET.into()),
    ];
    for (name, value) in headers {
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    services.state.state().register_revision(request).await.unwrap();

    let registered = collector.span("revision-state", "/RegisterRevision").await;
    assert_eq!(
        (&registered.trace_id[..], &registered.parent_span_id[..]),
        (&[0xab; 16][..], &[0xcd; 8][..])
    );
    assert_child(&collector.span("probe-planner", "/Compile").await, &registered);
    let received = collector.span("backend-tracker", "receive plan").await;
    assert_child(&received, &registered);

    let (app, router) = (App::default(), services.tracker.router(WEB));
    services.state.declare(WEB, app.ip, "").await;
    router.told(app.ip, Reason::Probing, "connection refused").await;
    router.ready(app.listen(8080).ip).await;
    let start = collector.span("backend-tracker", "start backend").await;
    assert_eq!(attribute(&start.attributes, "readyline.outcome"), "gates_passed");
    let revision = |span: &Span| attribute(&span.attributes, "readyline.revision");
    assert!(
        revision(&start).contains("/revisions/web-") && revision(&start) == revision(&received)
    );
    let spans = collector.received().spans.into_iter().map(|(_, span)| span);
    let gates: Vec<Span> = spans.filter(|span| span.name == "gate").collect();
    let names: Vec<_> = gates.iter().map(|g| attribute(&g.attributes, "readyline.gate")).collect();
    assert_eq!(names, ["app/running", "app/startup", "app/readiness"]);
    gates.iter().for_each(|gate| assert_child(gate, &start));
    assert!(gates.is_sorted_by_key(|gate| gate.end_time_unix_nano));
    assert_eq!(gates[2].end_time_unix_nano, start.end_time_unix_nano);
    // The router's stream is still open, and its span is not.
    collector.span("backend-tracker", "/WatchBackends").await;

    let broken = registration(pod("web", &format!("readinessProbe: {SECRET}")));
    services.state.state().register_revision(broken).await.unwrap_err();
    eventually("the refusal and the tracker's metrics are exported", async || {
        let received = collector.received();
        let code = |span: &Span| attribute(&span.attributes, "rpc.response.status_code");
        received.spans.iter().any(|(_, span)| code(span) == "INVALID_ARGUMENT")
            && received.metrics.contains(&("backend-tracker".into(), "readyline.probes".into()))
    })
    .await;
    assert!(!collector.received().text.contains(SECRET));
    for service in services.all() {
        assert!(!service.metrics().await.contains(SECRET));
        assert!(!service.process.stderr().contains(SECRET));
    }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn one_trace_follows_a_pods_spec_from_the_tracker_to_the_planner() {
    let (cluster, collector) = (Cluster::start().await, Collector::at(free_address()).await);
    let _services = observed_services(|launcher| {
        launcher.args(["--otlp-endpoint", &collector.url]);
        if launcher.program() == "backend-tracker" {
            launcher.kubernetes(cluster.control_plane.admin_kubeconfig());
        }
    })
    .await;
    cluster.apply(workload_pod("web", "web", &[app_container(&[], 1)])).await;

    let registered = collector.span("revision-state", "/RegisterPodRevision").await;
    assert_child(&registered, &collector.span("backend-tracker", "register spec").await);
    assert_child(&collector.span("probe-planner", "/CompilePod").await, &registered);
    let start = collector.span("backend-tracker", "start backend").await;
    assert_eq!(attribute(&start.attributes, "readyline.source"), "pod");
}

#[tokio::test]
async fn one_process_is_traced_too_and_heeds_the_standard_variables() {
    let (collector, app) = (Collector::at(free_address()).await, App::default());
    let manifest = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&manifest, pod("web", "")).unwrap();
    let mut up = Launcher::up();
    observed(&mut up).flags(&format!("--backend {} -f", app.ip)).arg(manifest.path());
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=blue"),
        ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=staging"),
        ("OTEL_SERVICE_NAME", "edge"),
        ("OTEL_METRICS_EXPORTER", "none"),
    ] {
        up.env(name, value);
    }
    let _up = up.start().await;

    let registered = collector.span("edge", "/RegisterRevision").await;
    assert_child(&collector.span("edge", "/Compile").await, &registered);
    assert_child(&collector.span("edge", "receive plan").await, &registered);
    app.listen(8080);
    collector.span("edge", "start backend").await;
    let received = collector.received();
    assert!(received.text.contains(r#""x-tenant": "blue""#) && received.text.contains("staging"));
    assert_eq!(received.metrics, []);
}

#[tokio::test]
async fn a_collector_with_tls_is_sent_metrics_only_if_it_is_trusted() {
    let (collector, own) = Collector::with_tls(free_address()).await;
    let (_, another) = Collector::with_tls(free_address()).await;
    for (root, outcome) in [(another, "failed"), (own, "ok")] {
        assert_eq!(collector.received().metrics, []);
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, root).unwrap();
        let mut planner = Launcher::planner();
        observed(&mut planner).args(["--otlp-endpoint", &collector.url]);
        let planner = planner.env("SSL_CERT_FILE", roots.path()).start().await;
        let exports = format!(r#"otlp_exports_total{{outcome="{outcome}",signal="metrics"}}"#);
        planner.reaches(&exports, |count| count > 0.0).await;
    }
    assert_ne!(collector.received().metrics, []);
}

#[tokio::test]
async fn a_dead_collector_is_warned_of_once_and_used_when_it_comes_back() {
    let address = free_address();
    let mut up = Launcher::up();
    observed(&mut up).arg(format!("--otlp-endpoint=http://{address}"));
    let up = up.env("OTEL_EXPORTER_OTLP_TIMEOUT", "50").start().await;
    let (state, failed) = (up.state(), r#"otlp_exports_total{outcome="failed",signal="traces"}"#);
    let call =
        async || state.clone().list_revisions(ListRevisionsRequest::default()).await.unwrap();
    eventually("several exports have failed", async || {
        call().await;
        up.value(failed).await.is_some_and(|count| count >= 5.0)
    })
    .await;
    up.process.printed("cannot export traces").await;
    assert_eq!(up.process.stderr().matches("cannot export traces").count(), 1);

    let collector = Collector::at(address).await;
    eventually("spans arrive", async || {
        call().await;
        !collector.received().spans.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_routing_nor_the_end() {
    // It takes connections and never answers, and the exporter would wait for an hour.
    let collector = TcpListener::bind(free_address()).await.unwrap();
    let url = format!("http://{}", collector.local_addr().unwrap());
    let mut services = observed_services(|launcher| {
        launcher.args(["--otlp-endpoint", &url]);
        launcher.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_MAX_QUEUE_SIZE", "8");
    })
    .await;
    let _connection = collector.accept().await.unwrap();
    for _ in 0..100 {
        services.state.apply(&pod("web", "")).await;
    }
    let app = App::default();
    services.state.declare(WEB, app.listen(8080).ip, "").await;
    services.tracker.router(WEB).ready(app.ip).await;

    let stop = async |service: &mut Readyline| service.process.stop(Signal::TERM).await;
    let statuses = futures_util::future::join_all(services.all().map(stop)).await;
    assert!(statuses.iter().all(|status| status.success()), "{statuses:?}");
}
