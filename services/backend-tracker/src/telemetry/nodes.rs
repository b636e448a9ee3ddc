//! The metrics and the log of lost nodes. The series are there only with `--lost-nodes`.

use std::mem;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge, Meter},
};
use readyline_tracker_core::{Guard, Heartbeat, Loss, LostNodesMode, NodeCounts, NodeEvent, Reply};

use super::instruments::{WRITE_OUTCOMES, counter_of, write_label};
use crate::outlet::WriteOutcome;

/// In the order of `NodeState`.
const STATES: [&str; 4] = ["lost", "silent", "never_heard", "answering"];
/// In the order of `LossOutcome::ALL`.
const OUTCOMES: [&str; 6] =
    ["confirmed", "answered", "disputed", "lifted", "pods_gone", "unopposed"];
/// In the order of `Reply`.
const REPLIES: [&str; 3] = ["answer", "silence", "no_socket"];
const GUARDS: [(Guard, &str); 4] = [
    (Guard::LateTimers, "late_timers"),
    (Guard::NoSockets, "no_sockets"),
    (Guard::StaleWatch, "stale_watch"),
    (Guard::MostNodesSilent, "most_nodes_silent"),
];

pub(crate) struct NodeMetrics {
    mode: KeyValue,
    heartbeats: Counter<u64>,
    losses: Counter<u64>,
    marks: Counter<u64>,
    nodes: Gauge<u64>,
    pods: Gauge<u64>,
    suspended: Gauge<u64>,
    /// What the log last said of the Pods on lost nodes, and of a guard that stops all verdicts.
    logged_pods: (usize, usize),
    logged_guard: Option<Guard>,
}

impl NodeMetrics {
    pub(super) fn new(meter: &Meter, mode: LostNodesMode) -> Self {
        let gauge = |name, text| meter.u64_gauge(name).with_description(text).build();
        let mode = match mode {
            LostNodesMode::Observe => "observe",
            LostNodesMode::Withdraw => "withdraw",
            LostNodesMode::Mark => "mark",
        };
        let mut metrics = Self {
            mode: KeyValue::new("mode", mode),
            heartbeats: counter_of(
                meter,
                ("readyline.node.heartbeats", "Heartbeats to nodes that have ended"),
                ("reply", &REPLIES),
            ),
            losses: counter_of(
                meter,
                ("readyline.node.losses", "Verdicts that withdrew a Pod, or would have"),
                ("outcome", &OUTCOMES),
            ),
            marks: counter_of(
                meter,
                ("readyline.node.marks", "Writes that set a Pod's Ready to false"),
                ("outcome", &WRITE_OUTCOMES),
            ),
            nodes: gauge("readyline.nodes", "Nodes that have a Ready or marked tracked Pod"),
            pods: gauge("readyline.node.lost_pods", "Ready or marked Pods on lost nodes"),
            suspended: gauge("readyline.node.suspended", "1 while a guard stops all verdicts"),
            logged_pods: (0, 0),
            logged_guard: None,
        };
        metrics.set_counts(NodeCounts::default());
        metrics
    }

    pub(crate) fn replied(&self, replies: &[(Heartbeat, Reply)]) {
        let mut counts = [0; REPLIES.len()];
        replies.iter().for_each(|(_, reply)| counts[*reply as usize] += 1);
        for (count, label) in counts.into_iter().zip(REPLIES).filter(|(count, _)| *count > 0) {
            self.heartbeats.add(count, &[KeyValue::new("reply", label)]);
        }
    }

    pub(crate) fn marked(&self, outcome: &WriteOutcome) {
        self.marks.add(1, &[write_label(outcome)]);
    }

    pub(crate) fn record(&mut self, event: NodeEvent) {
        match event {
            NodeEvent::Lost(Loss { node, silent_since, lost_at, .. }) => {
                let (seconds, mode) = (lost_at.since(silent_since).as_secs_f64(), &self.mode.value);
                tracing::warn!(?node, %mode, "node lost: no Pod of it has answered for {seconds:.1} s");
            }
            NodeEvent::Concluded(loss) => self.concluded(&loss),
            NodeEvent::Returned(node) => tracing::info!(?node, "a lost node has answered"),
            NodeEvent::Counted(counts) => self.set_counts(counts),
        }
    }

    fn concluded(&self, loss: &Loss) {
        let Loss { node, lost_at, pods, outcome: Some((outcome, at)), .. } = loss else { return };
        let seconds = at.since(*lost_at).as_secs_f64();
        tracing::info!(?node, pods, "{seconds:.1} s after a node was lost, {outcome}");
        let label = KeyValue::new("outcome", OUTCOMES[*outcome as usize]);
        self.losses.add((*pods > 0).into(), &[label]);
    }

    fn set_counts(&mut self, counts: NodeCounts) {
        let NodeCounts { nodes, withdrawn, kept, guard } = counts;
        for (count, state) in nodes.into_iter().zip(STATES) {
            self.nodes.record(count as u64, &[KeyValue::new("state", state)]);
        }
        for (count, state) in [(withdrawn, "withdrawn"), (kept, "kept")] {
            self.pods.record(count as u64, &[KeyValue::new("state", state), self.mode.clone()]);
        }
        for (own, label) in GUARDS {
            self.suspended.record((guard == Some(own)).into(), &[KeyValue::new("guard", label)]);
        }
        self.log_counts(counts);
    }

    fn log_counts(&mut self, counts: NodeCounts) {
        let NodeCounts { withdrawn, kept, guard, .. } = counts;
        if mem::replace(&mut self.logged_pods, (withdrawn, kept)) != (withdrawn, kept) {
            tracing::info!(withdrawn, kept, mode = %self.mode.value, "Pods on lost nodes");
        }
        match guard {
            Some(own @ (Guard::NoSockets | Guard::MostNodesSilent)) => {
                if self.logged_guard.replace(own) != guard {
                    tracing::warn!("no node is called lost for now: {own}");
                }
            }
            // A pause and a lost watch have their own lines in the log.
            Some(_) => {}
            None => {
                if self.logged_guard.take().is_some() {
                    tracing::info!("nodes can be called lost again");
                }
            }
        }
    }
}
