//! Turns what the driver reports into metrics and spans.
//!
//! A Pod's time to routable is recorded when it turns Ready, if it has a plan and the tracker saw
//! its whole start; its time saved is 0 if it was not early. A declared backend's time counts from
//! when the tracker heard of it. The delay to publish does not include the network.

use std::{collections::HashMap, sync::Arc};

use opentelemetry::{
    KeyValue,
    global::BoxedTracer,
    metrics::{Histogram, Meter},
};
use readyline_tracker_core::{
    BackendView, Detail, EarlyRouting, Outcome, ProbeOrder, Startup, Tracker, Uid, Warning,
};

use super::{
    counts::{Counts, State, Withdrawal},
    health,
    nodes::NodeMetrics,
    nudges::NudgeMetrics,
    routers,
    start::StartTrace,
};
use crate::{TrackerOptions, clock::Clock, outlet::Hub, problems::Problems};

/// From a process that only opens a port to one that loads a model.
const START_SECONDS: [f64; 14] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 60.0, 180.0, 600.0];
const DELAY_SECONDS: [f64; 10] = [0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0];
/// The room for starts that is kept between bursts.
const IDLE_STARTS: usize = 1024;

pub(crate) struct Telemetry {
    pub(crate) nudges: NudgeMetrics,
    pub(crate) nodes: Option<NodeMetrics>,
    clock: Clock,
    counts: Arc<Counts>,
    mode: KeyValue,
    time_to_routable: Histogram<f64>,
    time_saved: Histogram<f64>,
    publish_delay: Histogram<f64>,
    /// `None` if spans go nowhere.
    tracer: Option<BoxedTracer>,
    /// Of backends that are starting. A Pod has one only for the sake of its span.
    pub(super) starts_by_uid: HashMap<Uid, StartTrace>,
    /// Starts that have ended, and how. Their spans wait until the core's outputs are all out.
    ended: Vec<(StartTrace, Arc<BackendView>)>,
    has_synced_store: bool,
}

impl Telemetry {
    pub(crate) fn new(
        options: &TrackerOptions,
        hub: Hub,
        problems: Problems,
        clock: Clock,
    ) -> Self {
        use readyline_serve::telemetry::{is_tracing, meter, tracer};
        Self::with(&meter(), is_tracing().then(tracer), options, hub, problems, clock)
    }

    pub(super) fn with(
        meter: &Meter,
        tracer: Option<BoxedTracer>,
        options: &TrackerOptions,
        hub: Hub,
        problems: Problems,
        clock: Clock,
    ) -> Self {
        let is_observing = EarlyRouting::from(options.early_routing) == EarlyRouting::Observe;
        let mode = KeyValue::new("mode", if is_observing { "observe" } else { "on" });
        let counts = Arc::new(Counts::default());
        counts.register(meter, options, &mode);
        routers::register(meter, &hub);
        health::register(meter, hub, problems, clock);
        let seconds = |name: &'static str, description: &'static str, buckets: &[f64]| {
            let histogram = meter.f64_histogram(name).with_description(description);
            histogram.with_unit("s").with_boundaries(buckets.into()).build()
        };
        Self {
            nudges: NudgeMetrics::new(meter),
            nodes: options.lost.mode().map(|mode| NodeMetrics::new(meter, mode)),
            time_to_routable: seconds(
                "readyline.time_to_routable",
                "From a Pod's containers running, or a backend's declaration, until it was routable",
                &START_SECONDS,
            ),
            time_saved: seconds(
                "readyline.time_saved",
                "How long before Ready a Pod that was not nudged was routable, or would have been",
                &START_SECONDS,
            ),
            publish_delay: seconds(
                "readyline.publish_delay",
                "From learning that a backend's readiness changed until routers' streams had it",
                &DELAY_SECONDS,
            ),
            clock,
            counts,
            mode,
            tracer,
            starts_by_uid: HashMap::new(),
            ended: Vec::new(),
            has_synced_store: false,
        }
    }

    pub(crate) fn probed(&self, order: &ProbeOrder, outcome: Outcome) {
        if let Some(action) = &order.gate.action {
            self.counts.count_probe(&action.protocol, outcome);
        }
    }

    /// Routers have been told that a backend, which was `old`, is now `new` or has been removed.
    pub(crate) fn published(&mut self, old: Option<Arc<BackendView>>, new: &Arc<BackendView>) {
        let (old, is_ready) = (old.as_deref(), new.status.is_ready());
        self.counts.replace(old, new);
        if old.is_some_and(|old| old.status.is_ready() != is_ready) {
            self.publish_delay.record(self.clock.now().since(new.updated).as_secs_f64(), &[]);
        }
        match (old.is_some_and(is_admitted_early), is_admitted_early(new)) {
            (false, true) => self.counts.count_admission(),
            (true, false) if !is_ready => self.counts.count_withdrawal(Withdrawal::of(new)),
            _ => {}
        }
        let is_unreached = matches!(new.status.warning, Some(Warning::NeverReached(..)));
        if is_unreached && old.is_some_and(|old| !old.status.is_ready()) {
            self.counts.count_unreached();
        }
        if self.tracer.is_some() || !new.is_pod() {
            self.trace_start(old, new);
        }
    }

    fn trace_start(&mut self, old: Option<&BackendView>, new: &Arc<BackendView>) {
        let uid = &new.identity.uid;
        if State::of(new) == Some(State::Starting) {
            let is_new = new.is_pod() || self.has_synced_store;
            let start = self.starts_by_uid.entry(uid.clone());
            start.or_insert_with(|| StartTrace::begin(new.updated, is_new)).record(new);
        } else if old.and_then(State::of) == Some(State::Starting)
            && let Some(start) = self.starts_by_uid.remove(uid).filter(StartTrace::is_a_start)
        {
            if new.status.is_ready() && !new.is_pod() {
                let took = new.updated.since(start.began()).as_secs_f64();
                self.time_to_routable.record(took, &[KeyValue::new("source", "declared")]);
            }
            if self.tracer.is_some() {
                self.ended.push((start, new.clone()));
            }
        }
    }

    /// A Pod has turned Ready.
    pub(crate) fn started(&self, startup: &Startup) {
        let Startup { routable_after, ready_after, observed, .. } = *startup;
        let routable_after_all = if observed { ready_after } else { routable_after };
        let source = KeyValue::new("source", "pod");
        self.time_to_routable.record(routable_after_all.as_secs_f64(), &[source]);
        // A nudge brings Ready forward too, so the gap between the two is no longer the gain.
        if startup.nudged.is_none() {
            let saved = ready_after.saturating_sub(routable_after);
            self.time_saved.record(saved.as_secs_f64(), std::slice::from_ref(&self.mode));
        }
    }

    pub(crate) fn dropped_startup(&self) {
        self.counts.count_dropped_startup();
    }

    /// The core has no more outputs for now.
    pub(crate) fn finish_turn(&mut self, tracker: &Tracker) {
        self.has_synced_store = self.has_synced_store || tracker.sources().has_synced_store();
        self.counts.set_demand(tracker.retry_demand());
        self.nudges.set_queued(tracker.queued_nudges());
        if let Some(tracer) = &self.tracer {
            for (start, end) in self.ended.drain(..) {
                let gates = || tracker.gates_of(&end.identity.uid, self.clock.now());
                start.emit_spans(&end, gates, tracer, self.clock);
            }
        }
        if self.starts_by_uid.len().max(IDLE_STARTS) * 4 < self.starts_by_uid.capacity() {
            self.starts_by_uid.shrink_to(IDLE_STARTS);
            self.ended.shrink_to_fit();
        }
    }
}

/// Whether a Pod has been admitted ahead of Kubernetes, or would have been if not only observing.
fn is_admitted_early(view: &BackendView) -> bool {
    view.is_early() || view.status.detail == Some(Detail::Observing)
}
