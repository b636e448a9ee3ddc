//! One run: set the clients to work, go through the schedule, and read the store a last time.

use std::{
    collections::HashSet,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use fastrand::Rng;
use futures_util::future::join_all;
use readyline_integration::WAIT_TIMEOUT;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    check::Agreement,
    clients::{
        pods::{Pods, Shape},
        router::route,
        watcher::{Behaviour, Watcher},
        writer::Writer,
    },
    history::{Event, History, Router, State},
    long_pause::LongPause,
    schedule::{self, Fault, Round},
    system::{Injected, System},
};

const WATCHERS: [Behaviour; 3] = [Behaviour::Stays, Behaviour::Hops, Behaviour::Relists];
/// The Pod that lasts the whole run.
const ANCHOR: &str = "anchor";

struct Run {
    /// Watchers and routers.
    observers: JoinSet<()>,
    /// Writers, and the makers of Pods.
    workers: JoinSet<()>,
    system: Arc<System>,
    pods: Pods,
    history: History,
    rng: Rng,
}

/// Fails if something that must happen does not. Everything else is for the checks to find.
pub(crate) async fn run(
    seed: u64,
    faults: usize,
    history: &History,
    folder: &Path,
) -> anyhow::Result<()> {
    let system = Arc::new(System::start(history, folder).await);
    let pods = Pods::new(system.clone(), history.clone());
    let (history, rng) = (history.clone(), Rng::with_seed(seed));
    let (observers, workers) = (JoinSet::new(), JoinSet::new());
    let mut run = Run { observers, workers, system, pods, history, rng };
    let outcome = run.go_through(schedule::rounds(seed, faults), faults).await;
    run.workers.shutdown().await;
    run.observers.shutdown().await;
    outcome
}

impl Run {
    async fn go_through(&mut self, rounds: Vec<Round>, total: usize) -> anyhow::Result<()> {
        self.start_observers().await?;
        let lasting =
            timeout(WAIT_TIMEOUT, self.writer().start()).await.context("no first write")?;
        self.routed(&lasting.app.ip.to_string(), State::Ready, 0).await?;
        self.start_workers();

        let (began, mut done) = (Instant::now(), 0);
        let (mut agreement, mut cursor) = (Agreement::default(), 0);
        for (number, round) in rounds.iter().enumerate() {
            match round {
                Round::Storm(faults) => {
                    _ = join_all(faults.iter().map(|f| self.inject_and_lift(*f))).await
                }
                Round::Blackout { down, restart } => self.black_out(number, down, *restart).await?,
                Round::LongPause(pauses) => {
                    let writer = self.writer();
                    let Self { system, pods, history, .. } = &*self;
                    LongPause { system, pods, history, round: number }.run(pauses, writer).await?;
                }
            }
            self.system.supervise().await;
            self.history.record(Event::Healed);
            self.history.follow("the trackers agree", &mut cursor, |e| agreement.apply(e)).await?;
            if let Some(ended) = self.observers.try_join_next().or(self.workers.try_join_next()) {
                bail!("a client has stopped: {ended:?}");
            }
            done += round.faults().len();
            let (elapsed, last) = (began.elapsed().as_secs(), agreement.times[number]);
            eprintln!(
                "{elapsed:>5} s  {done}/{total} faults  watches back in {} ms, agreed {} ms later",
                last.regained_millis, last.agreed_millis
            );
        }
        self.read_back().await
    }

    /// Ends once a Pod has been admitted early on both trackers, so that every run has one.
    async fn start_observers(&mut self) -> anyhow::Result<()> {
        self.start_watchers(0, &WATCHERS).await?;
        for router in Router::all() {
            let tracker = self.system.tracker(router.tracker);
            self.observers.spawn(route(router, tracker, self.history.clone()));
        }
        self.observers.spawn(self.pods.clone().observe());
        self.system.kubelet.pause_probes();
        self.start_pod(ANCHOR, Shape::Usual, State::Early).await?;
        self.system.kubelet.resume_probes();
        self.routed(ANCHOR, State::Ready, 0).await
    }

    fn start_workers(&mut self) {
        // The long-lived outlast any delay that the agreement allows.
        for (worker, life_millis) in [0..1_500, 500..4_000, 6_000..20_000].into_iter().enumerate() {
            let (writer, rng) = (self.writer(), self.rng.fork());
            self.workers.spawn(writer.start_backends(life_millis.clone()));
            self.workers.spawn(self.pods.clone().start_pods(worker, life_millis, rng));
        }
        for writer in [self.writer(), self.writer(), self.writer()] {
            self.workers.spawn(writer.churn());
        }
    }

    fn writer(&mut self) -> Writer {
        Writer::new(self.system.stores(), self.rng.fork(), self.history.clone())
    }

    /// Returns once each has listed the store.
    async fn start_watchers(
        &mut self,
        first_id: usize,
        behaviours: &[Behaviour],
    ) -> anyhow::Result<()> {
        let (mut cursor, mut listing) = (self.history.end(), HashSet::new());
        for (id, &behaviour) in (first_id..).zip(behaviours) {
            let watcher = Watcher::new(id, behaviour, self.rng.fork(), self.history.clone());
            self.observers.spawn(watcher.run(self.system.stores()));
            listing.insert(id);
        }
        let listed = self.history.follow("the watchers have listed", &mut cursor, |entry| {
            if let Event::Batch { watcher, has_token: true, .. } = &entry.event {
                listing.remove(watcher);
            }
            listing.is_empty()
        });
        listed.await
    }

    async fn inject_and_lift(&self, fault: Fault) {
        sleep(Duration::from_millis(fault.after_millis)).await;
        let injected = self.system.inject(fault).await;
        sleep(Duration::from_millis(fault.lasts_millis)).await;
        injected.lift().await;
    }

    async fn black_out(&self, round: usize, down: &[Fault], restart: Fault) -> anyhow::Result<()> {
        let injected = join_all(down.iter().map(|fault| self.system.inject(*fault))).await;
        self.history.record(Event::BlackoutBegan);
        self.inject_and_lift(restart).await;
        let new_pod = format!("blackout-{round}");
        let routed = self.start_pod(&new_pod, Shape::Novel, State::Ready).await;
        self.history.record(Event::BlackoutEnding(new_pod.clone()));
        self.pods.delete(&new_pod).await;
        join_all(injected.into_iter().map(Injected::lift)).await;
        routed
    }

    async fn start_pod(&self, name: &str, shape: Shape, until: State) -> anyhow::Result<()> {
        let cursor = self.history.end();
        self.pods.create(name, shape).await;
        self.pods.open(name);
        self.routed(name, until, cursor).await
    }

    /// Waits until both trackers have shown the backend in this state.
    async fn routed(&self, backend: &str, wanted: State, mut cursor: usize) -> anyhow::Result<()> {
        let (what, mut shown) = (format!("{backend} is {wanted:?}"), [false; 2]);
        let routed = self.history.follow(&what, &mut cursor, |entry| {
            if let Event::Heard { router, name, state, .. } = &entry.event {
                shown[router.tracker] |= name == backend && *state == wanted;
            }
            shown == [true; 2]
        });
        routed.await
    }

    /// Lists each replica from the start, and then sends one last backend through the lasting watches.
    async fn read_back(&mut self) -> anyhow::Result<()> {
        self.history.record(Event::Stopping);
        self.workers.shutdown().await;
        let first_id = WATCHERS.len();
        self.start_watchers(first_id, &[Behaviour::Stays; 2]).await?;
        let mut cursor = self.history.end();
        let fence = timeout(WAIT_TIMEOUT, self.writer().start()).await.context("no last write")?;
        let suffix = format!("/{}", fence.app.ip);
        let mut behind = HashSet::from([0, 1, first_id, first_id + 1]);
        let passed = self.history.follow("the watchers see the last write", &mut cursor, |entry| {
            if let Event::Batch { watcher, changes, .. } = &entry.event
                && changes.iter().any(|(_, change)| change.name.ends_with(&suffix))
            {
                behind.remove(watcher);
            }
            behind.is_empty()
        });
        passed.await
    }
}
