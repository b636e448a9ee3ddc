//! A round in which both trackers are stopped for longer than their deadlines.
//!
//! When they go on, their timers and their queued events are all due at once. A tracker that runs
//! the timers first judges on old evidence, and each of three kinds of backend shows that:
//!
//! - an early Pod that has turned Ready, while the time for the kubelet to agree ran out;
//! - a starting Pod that was deleted, and whose address something else now answers at;
//! - a declared backend that came up within its startup allowance, which has since ended.

use std::{
    collections::HashSet,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use readyline_integration::{App, WAIT_TIMEOUT, endpoint};
use readyline_proto::v1::{ExplainWorkloadRequest, backend_tracker_client::BackendTrackerClient};
use tokio::{
    task::JoinSet,
    time::{sleep, sleep_until, timeout},
};

use crate::{
    clients::{
        pods::{self, Pods, Shape},
        router,
        writer::{PORT, Writer},
    },
    history::{Event, History, State},
    schedule::Fault,
    system::{Injected, System},
};

const EARLY_PODS: usize = 3;
/// Half are deleted as the pause begins, and half as it ends: by then a long pause has outlasted
/// the tracker's watch, so their deletion is not even queued.
const DELETED_PODS: usize = 6;
/// Enough for the kubelet to stop a Pod and remove it.
const TIME_TO_DELETE: Duration = Duration::from_secs(3);

pub(crate) struct LongPause<'a> {
    pub(crate) system: &'a System,
    pub(crate) pods: &'a Pods,
    pub(crate) history: &'a History,
    pub(crate) round: usize,
}

impl LongPause<'_> {
    pub(crate) async fn run(self, pauses: &[Fault; 2], mut writer: Writer) -> anyhow::Result<()> {
        let length = Duration::from_millis(pauses[0].lasts_millis);
        let names = |kind: &str, count: usize| -> Vec<String> {
            (0..count).map(|number| format!("{kind}-{}-{number}", self.round)).collect()
        };
        let (early, deleted) = (names("early", EARLY_PODS), names("deleted", DELETED_PODS));
        let (app, cursor) = (App::default(), self.history.end());
        let declared = app.ip.to_string();
        let followed: HashSet<_> =
            early.iter().chain(&deleted).chain([&declared]).cloned().collect();
        let mut streams = JoinSet::new();
        for tracker in 0..2 {
            let (address, history) = (self.system.tracker(tracker), self.history.clone());
            streams.spawn(router::stream(tracker, address, followed.clone(), history));
        }

        self.system.kubelet.pause_probes();
        let workload = format!("default/{}", pods::WORKLOAD);
        let start = async |name: &String| {
            self.pods.create(name, Shape::ShortDeadline).await;
            self.probed_address(&workload, name).await
        };
        let addresses = try_join_all(deleted.iter().chain(&early).map(start)).await?;
        // Counted from before the pause, so it ends during it.
        let (allowance, declared_at) = (Duration::from_secs(length.as_secs() - 1), Instant::now());
        let backend = writer.declare_with_startup_probe(app, allowance).await;
        self.probed_address(&backend.workload.to_string(), &declared).await?;
        early.iter().for_each(|name| self.pods.open(name));
        self.streamed(&early, &[State::Early], cursor).await?;

        let injected = join_all(pauses.iter().map(|pause| self.system.inject(*pause))).await;
        let ends = tokio::time::Instant::now() + length;
        self.history.record(Event::Opening(declared.clone()));
        backend.app.listen(PORT);
        // Otherwise a very slow machine has given the trackers cause to hold it.
        if declared_at.elapsed() < allowance {
            self.history.record(Event::UpInPause(declared.clone()));
        }
        self.system.kubelet.resume_probes();
        for name in &early {
            self.reported(name, State::Ready, cursor).await?;
            self.history.record(Event::ReadyInPause(name.clone()));
        }
        let replace = async |(number, (name, address)): (usize, (&String, IpAddr))| {
            if number % 2 == 1 {
                sleep_until(ends - TIME_TO_DELETE).await;
            }
            self.replace(name, address, cursor).await
        };
        let successors =
            try_join_all(deleted.iter().zip(addresses).enumerate().map(replace)).await?;
        sleep_until(ends).await;
        join_all(injected.into_iter().map(Injected::lift)).await;

        let caught_up = async {
            self.streamed(&early, &[State::Ready], cursor).await?;
            self.streamed(&deleted, &[State::Gone], cursor).await?;
            self.streamed(&[declared], &[State::Ready, State::Held], cursor).await
        };
        let caught_up = caught_up.await;
        self.history.record(Event::CaughtUp);
        drop((streams, successors));
        join_all(early.iter().map(|name| self.pods.delete(name))).await;
        writer.end(backend).await;
        caught_up
    }

    /// Deletes a Pod, and returns what then answers at its address.
    async fn replace(&self, pod: &str, address: IpAddr, cursor: usize) -> anyhow::Result<App> {
        self.pods.delete(pod).await;
        self.reported(pod, State::Gone, cursor).await?;
        let successor = App::at(address);
        successor.listen(PORT);
        self.history.record(Event::ReplacedInPause(pod.to_owned()));
        Ok(successor)
    }

    /// A backend's address, once both trackers have the result of a probe of it.
    async fn probed_address(&self, workload: &str, name: &str) -> anyhow::Result<IpAddr> {
        let poll = async |tracker: usize| {
            let channel = endpoint(self.system.tracker(tracker)).connect_lazy();
            let mut client = BackendTrackerClient::new(channel);
            let request =
                ExplainWorkloadRequest { workload: workload.into(), ..Default::default() };
            loop {
                let answer = client.explain_workload(request.clone()).await;
                let backends = answer.into_iter().flat_map(|answer| answer.into_inner().backends);
                let probed =
                    backends.filter(|one| one.gates.iter().any(|g| g.last_result.is_some()));
                if let Some(backend) = probed.filter_map(|one| one.backend).find(|b| b.name == name)
                {
                    return backend.addresses[0].parse().expect("a tracker gives IP addresses");
                }
                sleep(Duration::from_millis(200)).await;
            }
        };
        let both = timeout(WAIT_TIMEOUT, async { tokio::join!(poll(0), poll(1)) }).await;
        Ok(both.with_context(|| format!("{name} was never probed"))?.0)
    }

    /// Waits until the API server has shown a Pod in this state.
    async fn reported(&self, pod: &str, wanted: State, mut cursor: usize) -> anyhow::Result<()> {
        let what = format!("the API server says that {pod} is {wanted:?}");
        let is_it = |event: &Event| matches!(event, Event::Pod(name, state) if name == pod && *state == wanted);
        self.history.follow(&what, &mut cursor, |entry| is_it(&entry.event)).await
    }

    /// Waits until both trackers have sent each of the backends in one of these states.
    async fn streamed(
        &self,
        backends: &[String],
        wanted: &[State],
        mut cursor: usize,
    ) -> anyhow::Result<()> {
        let mut missing: HashSet<(usize, String)> = backends
            .iter()
            .flat_map(|name| [0, 1].map(|tracker| (tracker, name.clone())))
            .collect();
        let what = format!("{backends:?} are {wanted:?}");
        let streamed = self.history.follow(&what, &mut cursor, |entry| {
            if let Event::Streamed { tracker, name, state } = &entry.event
                && wanted.contains(state)
            {
                missing.remove(&(*tracker, name.clone()));
            }
            missing.is_empty()
        });
        streamed.await
    }
}
