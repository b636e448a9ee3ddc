//! `readyline up`: the three services in one process, on one port.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use readyline_backend_tracker::{BackendTracker, TrackerOptions};
use readyline_client::{Scope, Subscription};
use readyline_proto::{
    WorkloadName,
    v1::{DeclareBackendRequest, RegisterRevisionRequest},
};
use readyline_revision_state::{RevisionState, StoreOptions};
use readyline_serve::{Channel, DeclaredCidrs, ListenOptions, Server, TelemetryOptions};
use tokio::{runtime, task::JoinSet};

use crate::{
    apply,
    backend::{self, parse_ip},
    changes::Printer,
    planning::{self, PlanFlags},
    print::{self, Format, OutputFlag},
    remote::{Remote, state_client},
    watch::Subscriber,
};

/// Run the three services in one process, and print changes as `watch` does
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  readyline up -f app.yaml --backend 127.0.0.1\n  \
    readyline up --kubernetes --early-routing observe\n  \
    readyline up --data /var/lib/readyline --declared-cidrs 10.0.0.0/8")]
pub(crate) struct Up {
    /// Files or folders of manifests to apply first, or - for standard input
    #[arg(short = 'f', long = "file", env = "READYLINE_FILE", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,

    /// Declare this address as a backend of each workload in the files
    #[arg(long = "backend", env = "READYLINE_BACKEND", value_name = "IP", value_delimiter = ',', requires = "files", value_parser = parse_ip)]
    backends: Vec<IpAddr>,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    plan: PlanFlags,

    #[command(flatten)]
    services: Services,

    #[command(flatten)]
    telemetry: TelemetryOptions,
}

/// The flags of the three services.
#[derive(clap::Args)]
#[command(next_help_heading = "Services")]
pub(crate) struct Services {
    #[command(flatten)]
    listen: ListenOptions<7470>,

    #[command(flatten)]
    store: StoreOptions,

    #[command(flatten)]
    cidrs: DeclaredCidrs,

    #[command(flatten)]
    tracker: TrackerOptions,
}

impl Up {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let _telemetry = readyline_serve::init_process("readyline", &self.telemetry);
        let cidrs = self.services.cidrs.clone().or_loopback();
        for &address in &self.backends {
            cidrs.check(address).context("--backend")?;
        }
        let mut request: Option<RegisterRevisionRequest> = None;
        if !self.files.is_empty() {
            request = planning::checked_request(&self.files, &self.plan)?;
            if request.is_none() {
                print::note("nothing was applied, and no server was started");
                return Ok(ExitCode::FAILURE);
            }
        }
        let in_memory = self.services.store.is_unset();
        let mut running = self.services.start(request, &self.backends, print::note).await?;
        if in_memory {
            print::note("the store is in memory; pass --data DIR to keep it");
        }
        print_in_background(&running, self.output.output)?;
        running.stopped().await?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The services at work. Dropping this stops them.
pub(crate) struct Running {
    address: SocketAddr,
    /// Needs no credentials. It is not the services' own, which a stalled reader could hold up.
    in_process: Channel,
    synced: Shared<BoxFuture<'static, ()>>,
    tasks: JoinSet<anyhow::Result<()>>,
}

impl Services {
    /// Calls from outside wait until `request` is applied and the tracker has caught up with it.
    /// `report` is told of each thing that is stored.
    pub(crate) async fn start(
        self,
        request: Option<RegisterRevisionRequest>,
        backends: &[IpAddr],
        report: fn(String),
    ) -> anyhow::Result<Running> {
        let cidrs = self.cidrs.or_loopback();
        let mut server = Server::bind(&self.listen).await?;
        let (address, channel) = (server.address(), server.in_process_channel());
        readyline_probe_planner::add_to(&mut server);
        let state = RevisionState::open(&self.store, channel.clone(), cidrs.clone()).await?;
        state.add_to(&mut server);
        let tracker =
            BackendTracker::add_to(&mut server, &self.tracker, channel.clone(), cidrs).await?;
        let (first_sync, synced) = (tracker.first_sync(), tracker.first_sync().boxed().shared());
        let in_process = server.in_process_channel();

        let mut tasks: JoinSet<anyhow::Result<()>> = JoinSet::new();
        tasks.spawn(async move {
            let served = tokio::select! {
                served = server.serve_after(first_sync) => served,
                () = state.maintain() => unreachable!("maintenance never ends"),
            };
            state.close().await;
            Ok(served?)
        });
        if let Some(request) = request {
            store(channel, request, backends, report).await?;
        }
        // Started last, so that it never probes a declaration that is about to be replaced.
        tasks.spawn(async { Ok(tracker.run().await?) });
        Ok(Running { address, in_process, synced, tasks })
    }
}

async fn store(
    channel: Channel,
    request: RegisterRevisionRequest,
    backends: &[IpAddr],
    report: fn(String),
) -> anyhow::Result<()> {
    let mut state = state_client(channel);
    for registration in state.register_revision(request).await?.into_inner().registrations {
        report(apply::summary(&registration));
        let revision = registration.revision.unwrap_or_default();
        for address in backends {
            let request = DeclareBackendRequest {
                parent: revision.workload.parse::<WorkloadName>()?.resource_name(),
                address: address.to_string(),
                revision_id: revision.revision_id.clone(),
                ..Default::default()
            };
            let declared = state.declare_backend(request).await?.into_inner();
            report(backend::summary(&declared.backend.unwrap_or_default(), "declared"));
        }
    }
    Ok(())
}

impl Running {
    pub(crate) fn remote(&self) -> anyhow::Result<Remote> {
        Ok(Remote::tracker(self.address.to_string().parse()?))
    }

    /// Resolves when the services have drained, or at once if one of them fails.
    pub(crate) async fn stopped(&mut self) -> anyhow::Result<()> {
        while let Some(outcome) = self.tasks.join_next().await {
            outcome??;
        }
        Ok(())
    }
}

/// On a thread of its own, since a full or closed standard output must not stop the services.
fn print_in_background(running: &Running, format: Format) -> anyhow::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let subscription = Subscription::over([running.in_process.clone().into()], Scope::Everything);
    let (mut subscriber, synced) =
        (Subscriber::of(subscription, running.remote()?), running.synced.clone());
    let print_all = async move {
        synced.await;
        subscriber.quiet = true;
        let mut printer = Printer::new(format);
        while let Ok(changed) = subscriber.next().await {
            if printer.print(&changed).is_err() {
                break;
            }
        }
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(print_all))?;
    Ok(())
}
