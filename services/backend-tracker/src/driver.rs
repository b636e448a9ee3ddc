//! The one task that owns the core: it feeds it events and the time, runs the probes, heartbeats
//! and writes that it orders, and hands its changes to the hub. It waits on nothing else.

use std::{collections::HashMap, iter, pin::pin, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use readyline_serve::Pending;
use readyline_tracker_core::{
    Heartbeat, MarkOrder, NudgeOrder, NudgeResponse, Outcome, Output, ProbeId, ProbeOrder, Reply,
    Sources, Startup, Time, Tracker,
};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinError, JoinSet},
    time::{Instant, interval_at},
};

use crate::{
    clock::Clock,
    outlet::{Hub, PodWriter, Question, WriteOutcome},
    probe::{Heartbeats, Prober},
    registry::Registrations,
    source::{Input, Resumptions},
    tasks::output_unless_cancelled,
    telemetry::Telemetry,
};

/// A list of this many Pods leaves megabytes free behind it.
const LARGE_LIST: usize = 5000;
/// Few enough that routers hear of the first without delay.
const RESULTS_AT_ONCE: usize = 32;
/// A Pod's revision expires a week after it was last registered.
const REFRESH_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// An order, what came of it, and when.
type Probed = (ProbeOrder, Outcome, Time);

pub(crate) struct Driver {
    pub(crate) tracker: Tracker,
    pub(crate) clock: Clock,
    pub(crate) hub: Hub,
    pub(crate) prober: Arc<Prober>,
    pub(crate) registrations: Registrations,
    pub(crate) nudger: Option<PodWriter<NudgeOrder>>,
    pub(crate) marker: Option<PodWriter<MarkOrder>>,
    pub(crate) heartbeats: Option<Heartbeats>,
    pub(crate) startups: mpsc::Sender<Startup>,
    /// Each is dropped once it has happened, which tells health checks.
    pub(crate) first_list: Option<Pending>,
    pub(crate) first_sync: Option<Pending>,
    pub(crate) resumptions: Resumptions,
    pub(crate) telemetry: Telemetry,
    pub(crate) work: Work,
}

/// What the driver has started and not yet seen the end of.
#[derive(Default)]
pub(crate) struct Work {
    probes: JoinSet<Probed>,
    probes_by_id: HashMap<ProbeId, AbortHandle>,
    dropped_startups: u64,
}

impl Driver {
    /// Runs until every sender of `inputs` is gone, or the thread of heartbeats is.
    pub(crate) async fn run(
        mut self,
        mut inputs: mpsc::Receiver<Input>,
        mut questions: mpsc::Receiver<Question>,
    ) {
        let mut timer = pin!(tokio::time::sleep_until(Instant::now()));
        let mut refresh = interval_at(Instant::now() + REFRESH_INTERVAL, REFRESH_INTERVAL);
        let mut has_fired = false;
        loop {
            // Events move the next wake later and later. To wake early is cheaper than to follow.
            let wake = self.tracker.next_wake().map(|at| self.clock.instant(at));
            if let Some(wake) = wake.filter(|&at| at < timer.deadline() || has_fired) {
                timer.as_mut().reset(wake);
                has_fired = false;
            }
            tokio::select! {
                Some(joined) = self.work.probes.join_next() => self.probed(joined),
                Some((spec, outcome)) = self.registrations.next() => match (outcome, self.begin_turn()) {
                    (Ok(planned), now) => self.tracker.handle_plan(&spec, &planned, now),
                    (Err(pause), now) => self.tracker.handle_no_plan(&spec, pause, now),
                },
                Some(ended) = OptionFuture::from(self.nudger.as_mut().map(PodWriter::next)) => {
                    let now = self.begin_turn();
                    ended.into_iter().for_each(|(order, outcome)| self.nudged(&order, &outcome, now));
                }
                Some(ended) = OptionFuture::from(self.marker.as_mut().map(PodWriter::next)) => {
                    let now = self.begin_turn();
                    ended.into_iter().for_each(|(order, outcome)| self.marked(&order, &outcome, now));
                }
                Some(replies) = OptionFuture::from(self.heartbeats.as_mut().map(Heartbeats::next)) => {
                    let Some(replies) = replies else { return };
                    self.replied(&replies);
                }
                input = inputs.recv() => match input {
                    Some(input) => self.handle(input),
                    None => return,
                },
                Some(question) = questions.recv() => self.answer(question),
                () = &mut timer => {
                    let now = self.begin_turn();
                    self.tracker.handle_timeout(now);
                    has_fired = true;
                }
                _ = refresh.tick() => self.handle(Input::PlansOutdated),
            }
            self.carry_out();
        }
    }

    /// Returns the time, once the core has had the chance to notice a pause.
    fn begin_turn(&mut self) -> Time {
        let now = self.clock.now();
        self.tracker.handle_wake(now);
        now
    }

    fn handle(&mut self, input: Input) {
        let now = self.begin_turn();
        match input {
            Input::Declarations(declarations) => self.tracker.handle_listing(declarations, now),
            Input::DeclarationsChanged { declared, removed } => {
                declared.into_iter().for_each(|one| self.tracker.handle_declaration(one, now));
                removed.iter().for_each(|uid| self.tracker.handle_removal(uid, now));
            }
            Input::PlansOutdated => self.tracker.refresh_specs(now),
            Input::Pods(feed, changes, _) if changes.is_empty() => {
                self.tracker.handle_feed_activity(feed, now)
            }
            Input::Pods(_, changes, received) => {
                changes.into_iter().for_each(|change| match change {
                    Ok(pod) => self.tracker.handle_pod(pod, received, now),
                    Err(departure) => self.tracker.handle_pod_gone(departure, received, now),
                });
            }
            Input::ListStarted(feed) => self.tracker.handle_list_started(feed),
            Input::PodsListed { feed, listed, as_of } => {
                self.tracker.handle_feed_listed(feed, as_of, now);
                if listed >= LARGE_LIST {
                    self.carry_out();
                    // The allocator gives freed memory back only as it is used, and the tracker
                    // may now be idle for hours.
                    tokio::task::spawn_blocking(|| mimalloc::collect(true));
                }
            }
            Input::FeedStarted(feed, namespace) => {
                self.tracker.handle_feed_started(feed, &namespace, now);
            }
            Input::FeedEnded(feed) => self.tracker.handle_feed_ended(feed, now),
            Input::Current(source, as_of) => self.tracker.handle_source_current(source, as_of, now),
            Input::Forbidden(source, cause) => {
                self.tracker.handle_source_forbidden(source, &cause, now)
            }
            Input::Lost(source, cause) => self.tracker.handle_source_lost(source, &cause, now),
        }
    }

    fn answer(&self, question: Question) {
        let now = self.clock.now();
        match question {
            Question::Backends { workload, after, limit, reply } => {
                _ = reply.send(self.tracker.explain(&workload, &after, now).take(limit).collect());
            }
            Question::Nodes { limit, reply } => {
                _ = reply.send(self.tracker.report_nodes(limit, now))
            }
        }
    }

    fn publish_sources(&mut self, sources: Arc<Sources>) {
        let (has_pods, has_store) = (sources.has_listed_pods(), sources.has_synced_store());
        self.hub.set_sources(sources);
        self.first_list.take_if(|_| has_pods);
        self.first_sync.take_if(|_| has_store);
    }

    fn carry_out(&mut self) {
        while let Some(output) = self.tracker.poll_output() {
            match output {
                Output::Probe(order) => self.start_probe(order),
                Output::Cancel(id) => {
                    self.work.probes_by_id.remove(&id).iter().for_each(AbortHandle::abort);
                }
                Output::Updated(view) => {
                    self.telemetry.published(self.hub.update(view.clone()), &view)
                }
                Output::Removed(view) => {
                    self.telemetry.published(self.hub.remove(view.clone()), &view)
                }
                Output::Unsettled(workload) => self.hub.unsettle(workload),
                Output::Settled(workload) => self.hub.settle(&workload),
                Output::Started(startup) => self.queue_startup(startup),
                Output::Nudged(identity, effect) => {
                    self.telemetry.nudges.ended(effect);
                    self.hub.count_nudges(&identity.workload, |counts| {
                        counts.starts += i64::from(effect.response != NudgeResponse::Unclear);
                        counts.followed += i64::from(effect.response == NudgeResponse::Followed);
                    });
                }
                Output::IgnoringNudges(nodes) => self.announce_nodes(nodes),
                Output::Heartbeats(batch) => {
                    if let Some(heartbeats) = &self.heartbeats {
                        heartbeats.send(batch);
                    }
                }
                Output::Node(event) => {
                    if let Some(metrics) = &mut self.telemetry.nodes {
                        metrics.record(event);
                    }
                }
                Output::Sources(sources) => self.publish_sources(sources),
                Output::Resumed { at, after } => {
                    let seconds = after.as_secs_f64();
                    tracing::warn!(
                        "the tracker did not run for {seconds:.1} s, and admits nothing early until it has caught up"
                    );
                    self.resumptions.record(at);
                }
            }
        }
        while let Some(nudger) = self.nudger.as_mut().filter(|_| self.tracker.queued_nudges() > 0)
            && nudger.has_room()
            && let Some(order) = self.tracker.poll_nudge(self.clock.now())
        {
            nudger.send(order);
        }
        while let Some(marker) = self.marker.as_mut().filter(|_| self.tracker.has_marks_due())
            && marker.has_room()
            && let Some(order) = self.tracker.poll_mark(self.clock.now())
        {
            marker.send(order);
        }
        self.telemetry.finish_turn(&self.tracker);
        // No plan is of use until a list is complete, and fetching them would slow the first one.
        while self.registrations.has_room()
            && self.tracker.sources().has_current_feed()
            && let Some(spec) = self.tracker.poll_spec()
        {
            self.registrations.start(spec);
        }
    }

    fn start_probe(&mut self, order: ProbeOrder) {
        let (id, prober, clock) = (order.id, self.prober.clone(), self.clock);
        let task = self.work.probes.spawn(async move {
            let outcome = match &order.gate.action {
                Some(action) => {
                    prober.probe(order.address, action, order.gate.timing.timeout).await
                }
                None => unreachable!("the core orders probes only for gates that it judges"),
            };
            (order, outcome, clock.now())
        });
        self.work.probes_by_id.insert(id, task);
    }

    /// Takes the results that are there with `first`.
    fn probed(&mut self, first: Result<Probed, JoinError>) {
        let more = iter::from_fn(|| self.work.probes.try_join_next());
        let all = Vec::from_iter(iter::once(first).chain(more).take(RESULTS_AT_ONCE));
        let now = self.begin_turn();
        for (order, outcome, finished) in all.into_iter().filter_map(output_unless_cancelled) {
            self.work.probes_by_id.remove(&order.id);
            self.telemetry.probed(&order, outcome);
            self.tracker.handle_result(&order, outcome, finished, now);
        }
    }

    fn nudged(&mut self, order: &NudgeOrder, outcome: &WriteOutcome, now: Time) {
        self.telemetry.nudges.written(outcome);
        if matches!(outcome, WriteOutcome::Refused(_) | WriteOutcome::Failed(_)) {
            self.hub.count_nudges(&order.identity.workload, |counts| counts.failed += 1);
        }
        self.tracker.handle_nudged(order, outcome.failure().map(Arc::from), now);
    }

    fn replied(&mut self, replies: &[(Heartbeat, Reply)]) {
        let now = self.begin_turn();
        self.telemetry.nodes.iter().for_each(|metrics| metrics.replied(replies));
        for (heartbeat, reply) in replies {
            self.tracker.handle_reply(heartbeat, *reply, now);
        }
    }

    fn marked(&mut self, order: &MarkOrder, outcome: &WriteOutcome, now: Time) {
        self.telemetry.nodes.iter().for_each(|metrics| metrics.marked(outcome));
        self.tracker.handle_marked(order, outcome.into(), now);
    }

    /// `nodes` are in order.
    fn announce_nodes(&self, nodes: Vec<Arc<str>>) {
        self.telemetry.nudges.set_ignoring_nodes(nodes.len());
        let earlier = self.hub.set_nodes_ignoring_nudges(nodes.clone());
        for node in nodes.iter().filter(|node| earlier.binary_search(node).is_err()) {
            tracing::warn!(
                ?node,
                "nudges bring nothing on this node, so it now gets only a rare one"
            );
        }
        for node in earlier.iter().filter(|node| nodes.binary_search(node).is_err()) {
            tracing::info!(?node, "nudging every start on this node again");
        }
    }

    fn queue_startup(&mut self, startup: Startup) {
        self.telemetry.started(&startup);
        if self.startups.try_send(startup).is_err() {
            self.telemetry.dropped_startup();
            self.work.dropped_startups += 1;
            if self.work.dropped_startups.is_power_of_two() {
                let dropped = self.work.dropped_startups;
                tracing::warn!(dropped, "revision-state is behind, so the history will have gaps");
            }
        }
    }
}
