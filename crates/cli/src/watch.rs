//! `readyline watch` and `readyline wait`: a router's view of the stream.

use std::{process::ExitCode, time::Duration};

use readyline_client::{Backend, Scope, Subscription, Update};
use readyline_proto::{WorkloadName, parse_namespace};

use crate::{
    changes::{Printer, dial_address},
    print::{self, OutputFlag},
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

impl Watch {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let scope = match (self.workload, self.namespace) {
            (Some(workload), _) => Scope::Workload(workload),
            (None, Some(namespace)) => Scope::Namespace(namespace),
            (None, None) => Scope::Everything,
        };
        let mut subscriber = Subscriber::new(self.server.tracker().1, scope)?;
        let mut changed = subscriber.next().await?;
        if changed.is_empty() {
            print::note("no backends yet");
        }
        let mut printer = Printer::new(self.output.output);
        loop {
            printer.print(&changed)?;
            changed = subscriber.next().await?;
        }
    }
}

impl Wait {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { workload, timeout, server } = self;
        let mut subscriber =
            Subscriber::new(server.tracker().1, Scope::Workload(workload.clone()))?;
        subscriber.quiet = true;
        if let Ok(backend) =
            tokio::time::timeout(Duration::from(timeout), subscriber.routable()).await
        {
            print::line(dial_address(&backend?))?;
            return Ok(ExitCode::SUCCESS);
        }
        let cause = match (&subscriber.last_error, subscriber.subscription.backends().next()) {
            (Some(last_error), _) => last_error.clone(),
            (None, Some(backend)) => format!("{}: {}", backend.name, backend.message),
            (None, None) if subscriber.subscription.is_stale() => {
                "the tracker has no verdict yet".into()
            }
            (None, None) => "it has no backends".to_owned(),
        };
        print::note(format_args!("error: {workload} is not routable after {timeout}: {cause}"));
        Ok(ExitCode::FAILURE)
    }
}

/// A subscription that tells the user, once, when it has lost its tracker.
pub(crate) struct Subscriber {
    subscription: Subscription,
    remote: Remote,
    /// Why there is no stream.
    last_error: Option<String>,
    /// Says nothing on standard error.
    pub(crate) quiet: bool,
}

impl Subscriber {
    pub(crate) fn new(remote: Remote, scope: Scope) -> anyhow::Result<Self> {
        Ok(Self::of(remote.subscribe(scope)?, remote))
    }

    pub(crate) fn of(subscription: Subscription, remote: Remote) -> Self {
        Self { subscription, remote, last_error: None, quiet: false }
    }

    /// The next backends to be new, changed or gone. Empty for a snapshot that changes nothing.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Vec<Backend>> {
        loop {
            let update = self.subscription.next().await;
            match update.map_err(|refused| self.remote.failure(refused.status()))? {
                Update::Changed(changed) => {
                    if self.last_error.take().is_some() {
                        self.note("connected");
                    }
                    return Ok(changed);
                }
                Update::Interrupted(status) => {
                    let last_error = self.remote.failure(&status).to_string();
                    if self.last_error.is_none() {
                        self.note(&format!("retrying: {last_error}"));
                    }
                    self.last_error = Some(last_error);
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
