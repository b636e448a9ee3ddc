//! `readyline watch` and `readyline wait`: a router's view of the stream.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use readyline_client::{Backend, Scope, Subscription, Update};
use readyline_proto::v1::ExplainWorkloadRequest;

use crate::{
    changes::{Printer, dial_address},
    cluster::NotRunning,
    print::{self, OutputFlag},
    remote::{Remote, ServerFlags},
    target::{self, Known, NamespaceFlag, Pattern},
};

const HINT_TIMEOUT: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Print each backend, then each change, as routers hear of them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  readyline watch default/hello\n  readyline watch -n shop -o json"
)]
pub(crate) struct Watch {
    #[arg(value_name = "WORKLOAD", help = target::HELP)]
    workload: Option<String>,

    #[command(flatten)]
    namespace: NamespaceFlag,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

/// Wait until a workload has a routable backend, and print its address
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline wait default/hello --timeout 5s")]
pub(crate) struct Wait {
    #[arg(value_name = "WORKLOAD", help = target::HELP)]
    workload: String,

    #[command(flatten)]
    namespace: NamespaceFlag,

    /// Give up after this long, with exit status 1
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: humantime::Duration,

    #[command(flatten)]
    server: ServerFlags,
}

impl Watch {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let mut has_said = false;
        let remote = running_tracker(&self.server, |cause| {
            if !std::mem::replace(&mut has_said, true) {
                print::note(format_args!("retrying: {cause}"));
            }
        })
        .await?;
        let mut subscriber = match &self.workload {
            Some(name) => {
                Subscriber::matching(remote, self.namespace.pattern(name, &self.server).await?)?
            }
            None => {
                let scope = self.namespace.namespace.map_or(Scope::Everything, Scope::Namespace);
                Subscriber::new(remote, scope)?
            }
        };
        let mut changed = subscriber.next().await?;
        if changed.is_empty() {
            print::note("no backends yet");
            subscriber.note_nearest().await;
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
        let Self { workload, namespace, timeout, server } = self;
        let (started, mut cause) = (Instant::now(), "no tracker was reached".to_owned());
        let workload = namespace.pattern(&workload, &server).await?;
        let time_left = || Duration::from(timeout).saturating_sub(started.elapsed());
        let tracker = running_tracker(&server, |latest| cause = latest);
        let Ok(remote) = tokio::time::timeout(time_left(), tracker).await else {
            print::note(format_args!("error: no word of {workload} after {timeout}: {cause}"));
            return Ok(ExitCode::FAILURE);
        };
        let mut subscriber = Subscriber::matching(remote?, workload.clone())?;
        subscriber.quiet = true;
        if let Ok(backend) = tokio::time::timeout(time_left(), subscriber.routable()).await {
            print::line(dial_address(&backend?))?;
            return Ok(ExitCode::SUCCESS);
        }
        let first = subscriber.subscription.backends().find(|one| subscriber.wants(one));
        let is_unknown = subscriber.last_error.is_none() && first.is_none();
        let cause = match (&subscriber.last_error, first) {
            (Some(last_error), _) => last_error.clone(),
            (None, Some(backend)) => {
                let cause = subscriber.cause_of(backend).await;
                format!("{}: {}", backend.name, cause.as_ref().unwrap_or(&backend.message))
            }
            (None, None) if subscriber.subscription.is_stale() => {
                "the tracker has no verdict yet".into()
            }
            (None, None) => "it has no backends".to_owned(),
        };
        print::note(format_args!("error: {workload} is not routable after {timeout}: {cause}"));
        if is_unknown {
            subscriber.note_nearest().await;
        }
        Ok(ExitCode::FAILURE)
    }
}

/// Waits until a cluster has a tracker running, and calls `retrying` each time that it has none.
async fn running_tracker(
    server: &ServerFlags,
    mut retrying: impl FnMut(String),
) -> anyhow::Result<Remote> {
    loop {
        match server.tracker().await {
            Err(error) if error.is::<NotRunning>() => retrying(error.to_string()),
            found => return found,
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

/// A subscription that tells the user, once, when it has lost its tracker.
pub(crate) struct Subscriber {
    subscription: Subscription,
    remote: Remote,
    /// The workloads that are wanted, if the user named any.
    pattern: Option<Pattern>,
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
        Self { subscription, remote, pattern: None, last_error: None, quiet: false }
    }

    /// A name that may cover workloads yet to come needs the stream of its whole namespace.
    fn matching(remote: Remote, pattern: Pattern) -> anyhow::Result<Self> {
        let scope = pattern
            .only()
            .map_or_else(|| Scope::Namespace(pattern.namespace.clone()), Scope::Workload);
        Ok(Self { pattern: Some(pattern), ..Self::new(remote, scope)? })
    }

    fn wants(&self, backend: &Backend) -> bool {
        let name = backend.workload.split_once('/').map_or("", |(_, name)| name);
        self.pattern.as_ref().is_none_or(|pattern| pattern.covers(name))
    }

    /// What Kubernetes says keeps it from running, if the tracker answers soon.
    async fn cause_of(&self, backend: &Backend) -> Option<String> {
        let request =
            ExplainWorkloadRequest { workload: backend.workload.clone(), ..Default::default() };
        let mut tracker = self.remote.tracker_client();
        let page = tokio::time::timeout(HINT_TIMEOUT, tracker.explain_workload(request))
            .await
            .ok()?
            .ok()?;
        let mut all = page.into_inner().backends.into_iter();
        Some(
            all.find(|one| one.backend.as_ref().is_some_and(|it| it.uid == backend.uid))?
                .cause?
                .message,
        )
    }

    /// Only a hint, so it must not hold the command up.
    async fn note_nearest(&self) {
        let (Some(pattern), mut tracker) = (&self.pattern, self.remote.tracker_client()) else {
            return;
        };
        let mut known = Known::ToTracker(&mut tracker);
        let suggestion = async {
            let nearby = known.workloads(&pattern.namespace).await.ok()?;
            known.suggestion(pattern, &nearby).await
        };
        if let Ok(Some(suggestion)) = tokio::time::timeout(HINT_TIMEOUT, suggestion).await {
            print::note(suggestion);
        }
    }

    /// The next backends to be new, changed or gone. Empty for a snapshot that changes nothing.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Vec<Backend>> {
        loop {
            let update = self.subscription.next().await;
            match update.map_err(|refused| self.remote.failure(refused.status()))? {
                Update::Changed(mut changed) => {
                    changed.retain(|backend| self.wants(backend));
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
