//! Logs, metrics and traces.
//!
//! [`Telemetry::start`] installs the global providers, after which any module may record with
//! [`meter()`] and [`tracer`]. Metrics are always kept, for the admin port; spans are made only
//! when there is a collector to send them to.

mod calls;
mod logs;
mod meter;
mod methods;
mod options;
mod otlp;
mod spans;

use std::{
    sync::{LazyLock, mpsc},
    thread,
    time::Duration,
};

use opentelemetry::{Key, KeyValue, global};
use opentelemetry_sdk::{
    Resource, metrics::SdkMeterProvider, resource::EnvResourceDetector, trace::SdkTracerProvider,
};
use prometheus::{Registry, TextEncoder};
use tower::layer::util::Stack;

use self::otlp::Collector;
pub(crate) use self::spans::inject;
pub use self::{
    logs::{logs_are_json, report_error},
    meter::meter,
    options::TelemetryOptions,
    spans::{context_of, current_traceparent, is_tracing, tracer},
};
use crate::health::Health;

/// How long a process that is ending waits for the collector to take what is left.
const LAST_EXPORT: Duration = Duration::from_secs(2);

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

/// A process's telemetry. Dropping it sends what is left to the collector.
#[derive(Debug)]
#[must_use = "exports stop as soon as this is dropped"]
pub struct Telemetry {
    metrics: SdkMeterProvider,
    traces: Option<SdkTracerProvider>,
    collector: Option<Collector>,
}

impl Telemetry {
    /// Starts it for the program `service`. What cannot be set up is logged and left out, since
    /// routers need the service more than anyone needs its telemetry.
    pub(crate) fn start(service: &'static str, options: &TelemetryOptions) -> Self {
        logs::start(options.log_format);
        let (resource, collector) = (resource(service), Collector::find(options));

        let mut metrics = SdkMeterProvider::builder().with_resource(resource.clone());
        let prometheus = opentelemetry_prometheus::exporter().with_registry(REGISTRY.clone());
        match prometheus.scope_info_enabled(false).build() {
            Ok(reader) => metrics = metrics.with_reader(reader),
            Err(error) => tracing::warn!("/metrics will be empty: {error}"),
        }
        if let Some(exporter) = collector.as_ref().and_then(Collector::metrics) {
            metrics = metrics.with_periodic_exporter(exporter);
        }
        let metrics = metrics.build();
        global::set_meter_provider(metrics.clone());

        let traces = collector.as_ref().and_then(Collector::spans).map(|exporter| {
            let traces = SdkTracerProvider::builder().with_resource(resource);
            traces.with_batch_exporter(exporter).build()
        });
        traces.iter().cloned().for_each(spans::start);
        Self { metrics, traces, collector }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let Some(collector) = self.collector.take() else { return };
        let (metrics, traces) = (self.metrics.clone(), self.traces.take());
        // The SDK's own waits add up to ten seconds, and one of them cannot be shortened.
        let (working, finished) = mpsc::channel::<()>();
        _ = thread::Builder::new().spawn(move || {
            _ = traces.map(|traces| traces.shutdown());
            _ = metrics.shutdown();
            drop((collector, working));
        });
        _ = finished.recv_timeout(LAST_EXPORT);
    }
}

/// Who is reporting. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` have the last word.
fn resource(service: &'static str) -> Resource {
    let named = Resource::builder().build().get(&Key::new("service.name"));
    let named = named.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        // Without it, a collector would take the replicas' counters for one.
        .with_attribute(KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_service_name(named.unwrap_or_else(|| service.into()))
        .build()
}

/// Counts, times and traces calls. It goes outside every layer that may refuse one.
pub(crate) fn layer() -> Stack<spans::SpanLayer, calls::CallLayer> {
    Stack::new(spans::SpanLayer, calls::layer())
}

/// Reports the server's readiness under the name of each of its `services`.
pub(crate) fn observe_readiness(health: &Health, services: &[&'static str]) {
    let (health, services) = (health.clone(), services.to_vec());
    meter()
        .u64_observable_gauge("readyline.ready")
        .with_description("1 while the server is ready, and 0 while it starts or drains")
        .with_callback(move |gauge| {
            let ready = health.still_pending().is_empty();
            for &service in &services {
                gauge.observe(ready.into(), &[KeyValue::new("api", service)]);
            }
        })
        .build();
}

/// Every metric, in Prometheus' text format.
pub(crate) fn exposition() -> prometheus::Result<String> {
    TextEncoder::new().encode_to_string(&REGISTRY.gather())
}
