//! The three services on a fake API server, and subscribers to them.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use readyline_integration::{Services, WAIT_TIMEOUT, endpoint};
use readyline_proto::v1::{
    WatchBackendsRequest, WatchBackendsResponse, backend_tracker_client::BackendTrackerClient,
    watch_backends_request::Scope, watch_backends_response::Event,
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Streaming, transport::Channel};

use super::{
    api::FakeApi,
    pod::{Pod, State},
};
use crate::{builds::Build, usage::Usage};

pub(super) const PODS_IN_WORKLOAD: u32 = 15;
pub(super) const NAMESPACES: u32 = 100;

pub(super) fn workloads(count: u32) -> Vec<Arc<str>> {
    (0..count).map(|n| format!("team-{}/service-{n}", n % NAMESPACES).into()).collect()
}

/// Ready Pods, numbered from 0 and dealt out to `workloads` in turn.
pub(super) fn ready_pods(workloads: &[Arc<str>], count: u32) -> impl Iterator<Item = Pod> {
    (0..count)
        .zip(workloads.iter().cycle())
        .map(|(n, workload)| Pod::new(n, workload, State::Ready))
}

pub(super) struct Rig {
    pub(super) services: Services,
    pub(super) api: FakeApi,
    pub(super) tracker: Usage,
}

impl Rig {
    /// Returns once the tracker has listed `pods` and has their plans.
    pub(super) async fn start(
        pods: impl IntoIterator<Item = Pod>,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        Self::of(&Build::Own, pods, flags).await
    }

    /// The same, with the tracker of `build`.
    pub(super) async fn of(
        build: &Build,
        pods: impl IntoIterator<Item = Pod>,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        let rig = Self::spawn(build, pods, flags).await?;
        rig.settle().await?;
        Ok(rig)
    }

    /// Returns once the tracker has listed `pods`.
    pub(super) async fn spawn(
        build: &Build,
        pods: impl IntoIterator<Item = Pod>,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        let api = FakeApi::start(pods).await?;
        let kubeconfig = api.kubeconfig.path();
        let services = Services::with_tracker(|tracker| {
            _ = build.choose(tracker).kubernetes(kubeconfig).args(flags)
        })
        .await;
        // In a cluster it has cores of its own. Here it would take the tracker's to record starts.
        Usage(services.state.process.id()).lower_priority()?;
        Ok(Self { tracker: Usage(services.tracker.process.id()), services, api })
    }

    pub(super) fn tracker_megabytes(&self) -> anyhow::Result<f64> {
        self.tracker.resident_megabytes()
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.services.tracker.address
    }

    /// Waits until the tracker has next to nothing to do.
    pub(super) async fn settle(&self) -> anyhow::Result<()> {
        for _ in 0..600 {
            let before = self.tracker.cpu()?;
            sleep(Duration::from_millis(500)).await;
            if self.tracker.cpu()?.saturating_sub(before) < Duration::from_millis(3) {
                return Ok(());
            }
        }
        anyhow::bail!("the tracker never came to rest")
    }

    /// The tracker's share of a core over the next `span`, in percent.
    pub(super) async fn percent_over(&self, span: Duration) -> anyhow::Result<f64> {
        let meter = self.meter()?;
        sleep(span).await;
        Ok(meter.tracker_time()?.div_duration_f64(span) * 100.0)
    }

    /// Starts counting everybody's CPU time.
    pub(super) fn meter(&self) -> anyhow::Result<Meter> {
        let processes = [self.tracker, Usage(self.services.state.process.id()), Usage::own()];
        let before = processes.iter().map(|process| process.cpu()).collect::<Result<_, _>>()?;
        Ok(Meter { processes, before, began: Instant::now() })
    }
}

pub(super) struct Meter {
    processes: [Usage; 3],
    before: Vec<Duration>,
    began: Instant,
}

impl Meter {
    pub(super) fn tracker_time(&self) -> anyhow::Result<Duration> {
        Ok(self.processes[0].cpu()?.saturating_sub(self.before[0]))
    }

    pub(super) fn micros_for_each(&self, count: usize) -> anyhow::Result<f64> {
        Ok(self.tracker_time()?.as_secs_f64() * 1e6 / count as f64)
    }

    /// The tracker's time for each of `count` units of work, and each process's share of a core.
    pub(super) fn summary(&self, count: usize, unit: &str) -> anyhow::Result<String> {
        let percent = |index: usize| {
            let spent = self.processes[index].cpu()?.saturating_sub(self.before[index]);
            anyhow::Ok(spent.div_duration_f64(self.began.elapsed()) * 100.0)
        };
        let each = self.micros_for_each(count)?;
        let (tracker, store, generator) = (percent(0)?, percent(1)?, percent(2)?);
        Ok(format!(
            "tracker {each:.0} us {unit}, {tracker:.0}% of a core; store {store:.0}%; generator {generator:.0}%"
        ))
    }
}

/// One backend's change, as a subscriber got it.
pub(super) struct Heard {
    pub(super) at: Instant,
    pub(super) number: u32,
    pub(super) ready: bool,
}

/// Streams that have had their snapshots, and all that they hear afterwards.
pub(super) struct Subscribers {
    pub(super) heard: mpsc::UnboundedReceiver<Heard>,
    _streams: JoinSet<()>,
}

impl Subscribers {
    /// One stream for each of `workloads`, with so many on each connection.
    pub(super) async fn open<'a>(
        server: SocketAddr,
        workloads: impl IntoIterator<Item = &'a str>,
        on_connection: usize,
    ) -> anyhow::Result<Self> {
        let ((sender, heard), mut streams) = (mpsc::unbounded_channel(), JoinSet::new());
        let workloads: Vec<&str> = workloads.into_iter().collect();
        for group in workloads.chunks(on_connection) {
            let channel = connect(server).await?;
            for workload in group {
                streams.spawn(listen(subscribe(&channel, workload).await?.1, sender.clone()));
            }
        }
        Ok(Self { heard, _streams: streams })
    }

    pub(super) async fn next(&mut self) -> anyhow::Result<Heard> {
        timeout(WAIT_TIMEOUT, self.heard.recv()).await?.context("every stream has ended")
    }
}

pub(super) async fn connect(server: SocketAddr) -> anyhow::Result<Channel> {
    Ok(endpoint(server).connect().await?)
}

/// The last chunk of the snapshot, and the stream that goes on from there.
pub(super) async fn subscribe(
    channel: &Channel,
    workload: &str,
) -> anyhow::Result<(WatchBackendsResponse, Streaming<WatchBackendsResponse>)> {
    subscribe_to(channel, Scope::Workload(workload.to_owned())).await
}

pub(super) async fn subscribe_to(
    channel: &Channel,
    scope: Scope,
) -> anyhow::Result<(WatchBackendsResponse, Streaming<WatchBackendsResponse>)> {
    let request = WatchBackendsRequest { scope: Some(scope) };
    let mut client = BackendTrackerClient::new(channel.clone());
    let mut stream = client.watch_backends(request).await?.into_inner();
    loop {
        let message = stream.message().await?.context("the stream ended")?;
        if let Some(Event::Snapshot(chunk)) = &message.event
            && chunk.end
        {
            ensure!(!chunk.stale, "the tracker is stale");
            return Ok((message, stream));
        }
    }
}

async fn listen(mut stream: Streaming<WatchBackendsResponse>, heard: mpsc::UnboundedSender<Heard>) {
    while let Ok(Some(message)) = stream.message().await {
        let at = Instant::now();
        let backends = match message.event {
            Some(Event::Changes(changes)) => changes.updated.into_iter().chain(changes.removed),
            Some(Event::Snapshot(chunk)) => chunk.backends.into_iter().chain(Vec::new()),
            _ => continue,
        };
        for backend in backends {
            let number = Pod::number_of(&backend.name).expect("the benchmark names every Pod");
            _ = heard.send(Heard { at, number, ready: backend.ready() });
        }
    }
}
