//! `readyline watch` and `readyline wait`: a router's view of the stream.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use readyline_client::{Backend, Scope, Subscription, Update};
use readyline_proto::{NameError, WorkloadName, check_namespace, time::from_timestamp};
use serde::Serialize;

use crate::{
    print::{self, Format, OutputFlag},
    remote::{Remote, ServerFlags},
};

/// Print each backend, then each change, as routers hear of them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  readyline watch default/hello\n  readyline watch -n shop -o json"
)]
pub(crate) struct Watch {
    /// The workload [default: all]
    #[arg(value_name = "NS/NAME")]
    workload: Option<WorkloadName>,

    /// Every workload of this namespace
    #[arg(short, long, conflicts_with = "workload", value_parser = parse_namespace)]
    namespace: Option<String>,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

/// Wait until a workload has a routable backend, and print its address
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline wait default/hello --timeout 5s")]
pub(crate) struct Wait {
    /// The workload
    #[arg(value_name = "NS/NAME")]
    workload: WorkloadName,

    /// Give up after this long, with exit status 1
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: humantime::Duration,

    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) fn parse_namespace(text: &str) -> Result<String, NameError> {
    check_namespace(text).map(|()| text.to_owned())
}

impl Watch {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let scope = match (self.workload, self.namespace) {
            (Some(workload), _) => Scope::Workload(workload),
            (None, Some(namespace)) => Scope::Namespace(namespace),
            (None, None) => Scope::Everything,
        };
        let mut feed = Feed::new(self.server.tracker().1, scope);
        let mut changed = feed.next().await?;
        if changed.is_empty() {
            print::note("no backends yet");
        }
        loop {
            print_changes(&changed, self.output.output)?;
            changed = feed.next().await?;
        }
    }
}

impl Wait {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { workload, timeout, server } = self;
        let mut feed = Feed::new(server.tracker().1, Scope::Workload(workload.clone()));
        feed.quiet = true;
        if let Ok(backend) = tokio::time::timeout(Duration::from(timeout), feed.routable()).await {
            print::line(dial_address(&backend?))?;
            return Ok(ExitCode::SUCCESS);
        }
        let cause = match (&feed.trouble, feed.subscription.backends().next()) {
            (Some(trouble), _) => trouble.clone(),
            (None, Some(backend)) => format!("{}: {}", backend.name, backend.message),
            (None, None) if feed.subscription.is_stale() => "the tracker has no verdict yet".into(),
            (None, None) => "it has no backends".to_owned(),
        };
        print::note(format_args!("error: {workload} is not routable after {timeout}: {cause}"));
        Ok(ExitCode::FAILURE)
    }
}

/// A subscription that tells the user, once, when it has lost its tracker.
pub(crate) struct Feed {
    subscription: Subscription,
    remote: Remote,
    /// Why there is no stream.
    trouble: Option<String>,
    /// Says nothing on standard error.
    pub(crate) quiet: bool,
}

impl Feed {
    pub(crate) fn new(remote: Remote, scope: Scope) -> Self {
        let subscription = Subscription::new([remote.address.endpoint()], scope);
        Self { subscription, remote, trouble: None, quiet: false }
    }

    /// The next backends to be new, changed or gone. Empty for a snapshot that changes nothing.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Vec<Backend>> {
        loop {
            let update = self.subscription.next().await;
            match update.map_err(|refused| self.remote.failure(refused.status()))? {
                Update::Changed(changed) => {
                    if self.trouble.take().is_some() {
                        self.note("connected");
                    }
                    return Ok(changed);
                }
                Update::Interrupted(status) => {
                    let trouble = self.remote.failure(&status).to_string();
                    if self.trouble.is_none() {
                        self.note(&format!("retrying: {trouble}"));
                    }
                    self.trouble = Some(trouble);
                }
                _ if self.subscription.is_stale() => self.note(STALE),
                _ => self.note("the tracker is up to date again"),
            }
        }
    }

    async fn routable(&mut self) -> anyhow::Result<Backend> {
        loop {
            if let Some(backend) = self.next().await?.into_iter().find(Backend::ready) {
                return Ok(backend);
            }
        }
    }

    fn note(&self, text: &str) {
        if !self.quiet {
            print::note(text);
        }
    }
}

pub(crate) const STALE: &str = "the tracker has lost a source, and may be missing changes";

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

pub(crate) fn print_changes(backends: &[Backend], format: Format) -> anyhow::Result<()> {
    for backend in backends {
        let time = backend.update_time.as_ref().and_then(from_timestamp);
        // A time from the future is not shown; it could be beyond what can be formatted.
        let time = time.into_iter().fold(SystemTime::now(), SystemTime::min);
        let (workload, name, message) = (&backend.workload, &backend.name, &backend.message);
        let address = dial_address(backend);
        if format == Format::Text {
            let state = if backend.ready() { "routable" } else { "not routable" };
            let is_named = backend.addresses.first() != Some(name);
            let place = if is_named { format!("{name} {address}") } else { address };
            let warnings: String =
                backend.warnings.iter().map(|w| format!("; warning: {w}")).collect();
            let time = humantime::format_rfc3339_millis(time);
            print::line(format_args!(
                "{time}  {workload}  {place}  {state:12}  {message}{warnings}"
            ))?;
            continue;
        }
        let line = Line {
            workload,
            backend: name,
            address,
            ready: backend.ready(),
            reason: message,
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
        writeln!(io::stdout(), "{}", serde_json::to_string(&line)?)?;
    }
    Ok(())
}

/// The first address that routers dial, or the bare IP of a backend without ports.
pub(crate) fn dial_address(backend: &Backend) -> String {
    let ip = backend.addresses.first().cloned().unwrap_or_default();
    let port = backend.ports.first().and_then(|port| u16::try_from(port.number).ok());
    match (ip.parse::<IpAddr>(), port) {
        (Ok(ip), Some(port)) => SocketAddr::new(ip, port).to_string(),
        _ => ip,
    }
}
