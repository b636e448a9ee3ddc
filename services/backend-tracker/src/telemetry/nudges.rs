//! The metrics of nudges. There are at most a few for each start, so they use plain instruments.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge, Histogram, Meter},
};
use readyline_tracker_core::NudgeEffect;

use super::instruments::{WRITE_OUTCOMES, counter_of, write_label};
use crate::outlet::WriteOutcome;

/// From a kubelet that acts at once to one that waits out a long period.
const READY_SECONDS: [f64; 11] = [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0];
/// In the order of `NudgeResponse`. `unclear` means that the containers had only just started.
const EFFECTS: [&str; 3] = ["followed", "not_followed", "unclear"];

pub(crate) struct NudgeMetrics {
    writes: Counter<u64>,
    starts: Counter<u64>,
    time_to_ready: Histogram<f64>,
    ignoring_nodes: Gauge<u64>,
    queued: Gauge<u64>,
    last_queued: usize,
}

impl NudgeMetrics {
    pub(super) fn new(meter: &Meter) -> Self {
        let gauge = |name: &'static str, text: &'static str| {
            let gauge = meter.u64_gauge(name).with_description(text).build();
            gauge.record(0, &[]);
            gauge
        };
        Self {
            writes: counter_of(
                meter,
                ("readyline.nudge.writes", "Nudges sent to the API server"),
                ("outcome", &WRITE_OUTCOMES),
            ),
            starts: counter_of(
                meter,
                (
                    "readyline.nudge.starts",
                    "Nudged starts, by whether the kubelet passed the Pod within 2 s of its last nudge",
                ),
                ("effect", &EFFECTS),
            ),
            time_to_ready: (meter.f64_histogram("readyline.nudge.time_to_ready"))
                .with_description("From a Pod's last nudge until the kubelet had passed it")
                .with_unit("s")
                .with_boundaries(READY_SECONDS.into())
                .build(),
            ignoring_nodes: gauge(
                "readyline.nudge.ignoring_nodes",
                "Nodes on which nudges bring nothing",
            ),
            queued: gauge(
                "readyline.nudge.queued",
                "Pods that are due a nudge, and wait for their turn",
            ),
            last_queued: 0,
        }
    }

    pub(crate) fn written(&self, outcome: &WriteOutcome) {
        self.writes.add(1, &[write_label(outcome)]);
    }

    pub(crate) fn ended(&self, effect: NudgeEffect) {
        self.starts.add(1, &[KeyValue::new("effect", EFFECTS[effect.response as usize])]);
        self.time_to_ready.record(effect.ready_after.as_secs_f64(), &[]);
    }

    pub(crate) fn set_ignoring_nodes(&self, count: usize) {
        self.ignoring_nodes.record(count as u64, &[]);
    }

    pub(super) fn set_queued(&mut self, count: usize) {
        if std::mem::replace(&mut self.last_queued, count) != count {
            self.queued.record(count as u64, &[]);
        }
    }
}
