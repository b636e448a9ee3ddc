//! The log: on standard error, as text or JSON, filtered by `READYLINE_LOG`.
//!
//! With JSON, only a mistake in the flags is reported as plain text. A line that is written during
//! a traced call also has `span.method` and `span.trace_id`.

use std::{
    env, fmt,
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use tracing_subscriber::{
    EnvFilter,
    field::RecordFields,
    filter::LevelFilter,
    fmt::{
        FormatFields,
        format::{DefaultFields, Writer},
    },
};

use super::options::LogFormat;
use crate::escape;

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
        // Reporting a failed write to standard error, on standard error, would panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log
            .with_writer(io::stderr)
            .fmt_fields(EscapedFields)
            .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
            .with_target(false)
            .init(),
        LogFormat::Json => {
            log.with_writer(|| EscapedJson).json().flatten_event(true).with_span_list(false).init();
            IS_JSON.store(true, Ordering::Relaxed);
        }
    }
}

/// Escapes the message and the fields of a line of text. The line's own colours are added later.
struct EscapedFields;

impl<'w> FormatFields<'w> for EscapedFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut plain = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut plain), fields)?;
        writer.write_str(&escape::text(&plain))
    }
}

/// Standard error, for the JSON formatter, which gives it a whole line in each write.
struct EscapedJson;

impl Write for EscapedJson {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape::json(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Whether a program reads standard error, so that nothing may be written there but the log.
pub fn logs_are_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Writes `error: MESSAGE` on standard error, or logs the message if the log is JSON.
pub fn report_error(message: &str) {
    if logs_are_json() {
        tracing::error!("{message}");
    } else {
        _ = writeln!(io::stderr(), "error: {}", escape::text(message));
    }
}
