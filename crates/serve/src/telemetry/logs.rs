//! The log: on standard error, as text or JSON, filtered by `READYLINE_LOG`.

use std::{
    env,
    error::Error,
    io::{self, IsTerminal, Write},
    panic,
    sync::atomic::{AtomicBool, Ordering},
};

use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use super::options::LogFormat;
use crate::status::error_chain;

/// The Kubernetes client logs every failed attempt; the tracker reports each cause once.
/// OpenTelemetry announces its providers.
const DEFAULT_FILTER: &str = "info,kube_client=off,kube_runtime=off,opentelemetry=warn";

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(super) fn start(format: LogFormat) {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .parse_lossy(env::var("READYLINE_LOG").unwrap_or_else(|_| DEFAULT_FILTER.to_owned()));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting a failed write to standard error, on standard error, would panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log
            .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
            .with_target(false)
            .init(),
        LogFormat::Json => {
            log.json().flatten_event(true).with_span_list(false).init();
            IS_JSON.store(true, Ordering::Relaxed);
            panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
}

/// Whether a program reads standard error, so that nothing may be written there but the log.
pub fn logs_are_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Says why the process is ending, with every cause.
pub(crate) fn report_fatal(error: &(dyn Error + 'static)) {
    if logs_are_json() {
        tracing::error!("{}", error_chain(error));
    } else {
        _ = writeln!(io::stderr(), "error: {}", error_chain(error));
    }
}
