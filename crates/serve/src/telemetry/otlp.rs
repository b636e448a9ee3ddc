//! Exports to an OTLP collector, from threads of their own. Whoever ends a span only tries to put
//! it in a bounded queue, so a collector that is dead or slow costs telemetry and nothing else.
//!
//! The queue holds 2,048 spans by default, and more are dropped. `OTEL_BSP_*` and
//! `OTEL_METRIC_EXPORT_INTERVAL` set it and the pace, and `OTEL_EXPORTER_OTLP_HEADERS` carries
//! credentials. `OTEL_TRACES_EXPORTER=none`, `OTEL_METRICS_EXPORTER=none` and
//! `OTEL_SDK_DISABLED=true` turn exports off, and leave `/metrics` as it is.

use std::{
    env,
    sync::Mutex,
    time::{Duration, Instant},
};

use http::{Uri, uri::Scheme};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{ExporterBuildError, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    metrics::{Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter},
};
use tokio::runtime::{self, Handle, Runtime};
use tonic::transport::ClientTlsConfig;

use super::{
    meter::meter,
    options::{TelemetryOptions, parse_endpoint},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// `OTEL_EXPORTER_OTLP_TIMEOUT` covers neither connecting nor reading the answer's body.
const LONGEST_EXPORT: Duration = Duration::from_secs(60);
/// Also for a collector that comes and goes. Every failure is counted.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(600);

/// Where each signal goes.
#[derive(Debug)]
pub(super) struct Collector {
    traces: Option<Uri>,
    metrics: Option<Uri>,
    /// Keeps the connections' work off the threads that probe and serve. `None` once dropped.
    runtime: Option<Runtime>,
}

impl Collector {
    /// `None` if nothing is to be exported.
    pub(super) fn find(options: &TelemetryOptions) -> Option<Self> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let [traces, metrics] = ["TRACES", "METRICS"].map(|signal| {
            endpoint(signal, options.otlp_endpoint.as_ref(), variable).unwrap_or_else(|problem| {
                tracing::warn!("{} will not be exported: {problem}", signal.to_lowercase());
                None
            })
        });
        traces.as_ref().or(metrics.as_ref())?;
        let mut runtime = runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("otlp").enable_all().build();
        let runtime = runtime.inspect_err(|e| tracing::warn!("nothing will be exported: {e}"));
        Some(Self { traces, metrics, runtime: Some(runtime.ok()?) })
    }

    pub(super) fn spans(&self) -> Option<impl SpanExporter + use<>> {
        let builder = opentelemetry_otlp::SpanExporter::builder().with_tonic();
        self.exporter("traces", self.traces.as_ref()?, builder, |builder| builder.build())
    }

    pub(super) fn metrics(&self) -> Option<impl PushMetricExporter + use<>> {
        let builder = opentelemetry_otlp::MetricExporter::builder().with_tonic();
        self.exporter("metrics", self.metrics.as_ref()?, builder, |builder| builder.build())
    }

    fn exporter<B: WithExportConfig + WithTonicConfig, E>(
        &self,
        signal: &'static str,
        endpoint: &Uri,
        builder: B,
        build: fn(B) -> Result<E, ExporterBuildError>,
    ) -> Option<Watched<E>> {
        let runtime = self.runtime.as_ref()?.handle();
        let _inside = runtime.enter();
        let mut builder = builder.with_endpoint(endpoint.to_string());
        if endpoint.scheme() == Some(&Scheme::HTTPS) {
            let tls = ClientTlsConfig::new().with_native_roots().timeout(HANDSHAKE_TIMEOUT);
            builder = builder.with_tls_config(tls);
        }
        let exporter =
            build(builder).inspect_err(|e| tracing::warn!("{signal} will not be exported: {e}"));
        let (endpoint, runtime) = (endpoint.clone(), runtime.clone());
        Some(Watched { exporter: exporter.ok()?, signal, endpoint, runtime, warned: None.into() })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Where `signal` goes: the flag says, or else OpenTelemetry's own variables.
fn endpoint(
    signal: &str,
    flag: Option<&Uri>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    let is =
        |name: &str, value: &str| variable(name).is_some_and(|v| v.eq_ignore_ascii_case(value));
    if is("OTEL_SDK_DISABLED", "true") || is(&format!("OTEL_{signal}_EXPORTER"), "none") {
        return Ok(None);
    }
    if flag.is_some() {
        return Ok(flag.cloned());
    }
    let setting = |setting: &str| {
        [format!("OTEL_EXPORTER_OTLP_{signal}_{setting}"), format!("OTEL_EXPORTER_OTLP_{setting}")]
            .into_iter()
            .find_map(|name| Some((variable(&name)?, name)))
    };
    let Some((text, name)) = setting("ENDPOINT") else { return Ok(None) };
    if let Some((_, name)) = setting("PROTOCOL").filter(|(protocol, _)| protocol != "grpc") {
        return Err(format!("{name}: only grpc is supported"));
    }
    parse_endpoint(&text).map(Some).map_err(|expected| format!("{name}: {expected}"))
}

/// An exporter whose exports are limited in time and counted, and whose failures are seldom logged.
#[derive(Debug)]
struct Watched<E> {
    exporter: E,
    signal: &'static str,
    endpoint: Uri,
    runtime: Handle,
    warned: Mutex<Option<Instant>>,
}

impl<E> Watched<E> {
    async fn watch(&self, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        // The SDK polls this on a thread that has no timers.
        let export = {
            let _inside = self.runtime.enter();
            tokio::time::timeout(LONGEST_EXPORT, export)
        };
        let result = export.await.unwrap_or(Err(OTelSdkError::Timeout(LONGEST_EXPORT)));

        let Self { signal, endpoint, .. } = self;
        let outcome = if result.is_ok() { "ok" } else { "failed" };
        meter()
            .u64_counter("readyline.otlp.exports")
            .with_description("Batches sent to the OTLP collector")
            .build()
            .add(1, &[KeyValue::new("signal", *signal), KeyValue::new("outcome", outcome)]);
        let mut warned = crate::lock(&self.warned);
        if let Err(error) = &result
            && warned.is_none_or(|at| at.elapsed() >= BETWEEN_WARNINGS)
        {
            *warned = Some(Instant::now());
            tracing::warn!("cannot export {signal} to {endpoint}, and will keep trying: {error}");
        }
        result
    }
}

impl<E: SpanExporter> SpanExporter for Watched<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.watch(self.exporter.export(batch)).await
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl<E: PushMetricExporter> PushMetricExporter for Watched<E> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.watch(self.exporter.export(metrics)).await
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host that traces go to, with these variables, each written without `OTEL_`.
    fn host(flag: Option<&str>, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable = |name: &str| {
            let set = variables.iter().find(|(set, _)| name.strip_prefix("OTEL_") == Some(set));
            set.map(|(_, value)| value.to_string())
        };
        let found = endpoint("TRACES", flag.map(|url| url.parse().unwrap()).as_ref(), variable)?;
        Ok(found.map(|uri| uri.host().unwrap().to_owned()))
    }

    #[test]
    fn the_flag_comes_before_the_signals_variable_and_that_before_the_general_one() {
        let both = [
            ("EXPORTER_OTLP_ENDPOINT", "http://general"),
            ("EXPORTER_OTLP_TRACES_ENDPOINT", "http://own"),
        ];
        assert_eq!(host(Some("http://flag"), &both), Ok(Some("flag".into())));
        assert_eq!(host(None, &both), Ok(Some("own".into())));
        assert_eq!(host(None, &both[..1]), Ok(Some("general".into())));
        assert_eq!(host(None, &[]), Ok(None));
        assert_eq!(host(Some("http://flag"), &[("TRACES_EXPORTER", "none")]), Ok(None));
        assert_eq!(host(Some("http://flag"), &[("SDK_DISABLED", "TRUE")]), Ok(None));
    }

    #[test]
    fn a_variable_that_cannot_be_followed_is_named_and_not_shown() {
        let problem = host(None, &[("EXPORTER_OTLP_ENDPOINT", "http://u:hunter2@a")]).unwrap_err();
        assert!(problem.starts_with("OTEL_EXPORTER_OTLP_ENDPOINT") && !problem.contains("hunter2"));
        let http =
            [("EXPORTER_OTLP_ENDPOINT", "http://a"), ("EXPORTER_OTLP_PROTOCOL", "http/json")];
        assert!(host(None, &http).unwrap_err().contains("only grpc"));
    }
}
