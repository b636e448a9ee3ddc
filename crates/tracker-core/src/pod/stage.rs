//! The stages of a Pod's life, and the time that an early admission has left.

use std::{collections::HashMap, time::Duration};

use readyline_proto::v1::{GateKind, Reason};

use crate::{Plan, Time, Warning};

/// What the kubelet's verdict may take to reach the tracker, beyond the probes themselves.
const REPORTING_ALLOWANCE: Duration = Duration::from_secs(5);

/// Where a Pod stands. A new container ID or address begins again at `Starting`.
#[derive(Clone, Debug)]
pub(super) enum Stage {
    /// Neither the tracker nor Kubernetes has passed it yet.
    Starting,
    /// The tracker has passed it, and waits for Kubernetes to agree.
    Early(Loan),
    /// With what the tracker's probes had against it when it turned Ready, which is seldom anything.
    Ready(Option<Box<Warning>>),
    /// Only Ready or a new instance brings it back.
    Withdrawn {
        reason: Reason,
        failed_gate: Option<usize>,
    },
    Terminating,
    Finished,
}

impl Stage {
    pub(super) fn failed_gate(&self) -> Option<usize> {
        if let Self::Withdrawn { failed_gate, .. } = self { *failed_gate } else { None }
    }
}

/// How long the kubelet has left to agree with an early admission.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loan {
    left: Duration,
    /// `None` while the Pod's feed is stale, when the kubelet's silence means nothing.
    counting_from: Option<Time>,
}

impl Loan {
    /// Lasts as long as the kubelet needs for its slowest container.
    pub(super) fn new(plan: &Plan, now: Time) -> Self {
        let mut needs_by_container: HashMap<&str, Duration> = HashMap::new();
        for gate in &plan.gates {
            if matches!(gate.kind, GateKind::Startup | GateKind::Readiness) {
                let round = gate.timing.period + gate.timing.timeout;
                let needs = needs_by_container.entry(&gate.container).or_default();
                *needs = needs.saturating_add(round.saturating_mul(gate.timing.success_threshold));
            }
        }
        let slowest = needs_by_container.into_values().max().unwrap_or_default();
        Self { left: slowest.saturating_add(REPORTING_ALLOWANCE), counting_from: Some(now) }
    }

    pub(super) fn set_paused(&mut self, paused: bool, now: Time) {
        match (self.counting_from, paused) {
            (Some(from), true) => {
                (self.left, self.counting_from) = (self.left.saturating_sub(now.since(from)), None);
            }
            (None, false) => self.counting_from = Some(now),
            _ => {}
        }
    }

    pub(super) fn ends(&self) -> Option<Time> {
        self.counting_from.map(|from| from + self.left)
    }
}
