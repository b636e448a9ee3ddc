//! Prints changes to backends, a line each, for `watch`, `up` and `demo`.

use std::{collections::HashMap, io, time::SystemTime};

use readyline_proto::{
    time::from_timestamp,
    v1::{Backend, Reason},
};
use serde::Serialize;

use crate::{
    output::json::{self, Layout},
    print::{self, Format},
};

/// One line of `watch -o json`. Scripts rely on these names.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    workload: &'a str,
    backend: &'a str,
    address: String,
    ready: bool,
    reason: &'a str,
    reason_code: &'static str,
    serving: bool,
    terminating: bool,
    early: bool,
    uid: &'a str,
    revision: &'a str,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    warnings: &'a [String],
    time: String,
}

pub(crate) struct Printer {
    format: Format,
    /// The last line of each backend that is not routable. A Pod that is starting changes in ways
    /// that the text does not show, such as its node, and would be printed twice.
    waiting_by_uid: HashMap<String, String>,
}

impl Printer {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, waiting_by_uid: HashMap::new() }
    }

    pub(crate) fn print(&mut self, backends: &[Backend]) -> anyhow::Result<()> {
        for backend in backends {
            let time = backend.update_time.as_ref().and_then(from_timestamp);
            // A time from the future is not shown; it could be beyond what can be formatted.
            let time = time.into_iter().fold(SystemTime::now(), SystemTime::min);
            match self.format {
                Format::Text => self.print_text(backend, time)?,
                Format::Json => print_json(backend, time)?,
            }
        }
        Ok(())
    }

    fn print_text(&mut self, backend: &Backend, time: SystemTime) -> io::Result<()> {
        let Backend { uid, workload, message, warnings, .. } = backend;
        let state = if backend.ready() { "routable" } else { "not routable" };
        let warnings: String = warnings.iter().map(|w| format!("; warning: {w}")).collect();
        let text =
            format!("{workload}  {}  {state:12}  {message}{warnings}", name_and_address(backend));
        let last = if backend.ready() || backend.reason() == Reason::Removed {
            self.waiting_by_uid.remove(uid)
        } else {
            self.waiting_by_uid.insert(uid.clone(), text.clone())
        };
        if last.as_ref() == Some(&text) {
            return Ok(());
        }
        print::line(format_args!("{}  {text}", humantime::format_rfc3339_millis(time)))
    }
}

fn print_json(backend: &Backend, time: SystemTime) -> anyhow::Result<()> {
    let line = Line {
        workload: &backend.workload,
        backend: &backend.name,
        address: dial_address(backend),
        ready: backend.ready(),
        reason: &backend.message,
        reason_code: backend.reason().as_str_name(),
        serving: backend.serving(),
        terminating: backend.terminating(),
        early: backend.early,
        uid: &backend.uid,
        revision: &backend.revision_id,
        warnings: &backend.warnings,
        time: humantime::format_rfc3339_micros(time).to_string(),
    };
    // Standard output is line-buffered, so each line is flushed.
    Ok(json::write(&mut io::stdout(), &line, Layout::OneLine)?)
}

/// A backend's name and address, or whichever of them says it all.
pub(crate) fn name_and_address(backend: &Backend) -> String {
    match backend.addresses.first() {
        None => backend.name.clone(),
        Some(ip) if *ip == backend.name => dial_address(backend),
        Some(_) => format!("{} {}", backend.name, dial_address(backend)),
    }
}

/// The first address that routers dial, or the bare IP of a backend without ports.
pub(crate) fn dial_address(backend: &Backend) -> String {
    match backend.socket_address(None) {
        Some(address) => address.to_string(),
        None => backend.addresses.first().cloned().unwrap_or_default(),
    }
}
