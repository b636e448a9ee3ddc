//! The five rules that decide whether a Pod is routable.
//!
//! Deletion and a terminal phase are final. Otherwise `never_later_than_kubernetes` overrides the
//! rest, which only ever speak of a Pod that is not Ready.

use std::{collections::HashMap, time::Duration};

use readyline_proto::v1::{GateKind, Reason};

use super::{Pod, Stage, Tracked};
use crate::{Failure, Outcome, Plan, Time};

/// What the kubelet's verdict may take to reach the tracker, beyond the probes themselves.
const REPORTING_ALLOWANCE: Duration = Duration::from_secs(5);

impl Tracked {
    /// Rule 1. Whether every gate has passed for the current instances.
    pub(super) fn never_too_soon(&self) -> bool {
        self.admits_early()
            && self.may_probe()
            && self.pod.is_running()
            && self.indices().all(|index| self.passes(index))
    }

    /// Rule 2. Whether the Pod is routable on Kubernetes' word, whatever else is down or blocked.
    pub(super) fn never_later_than_kubernetes(&self) -> bool {
        self.pod.is_ready() && self.pod.identity.address().is_some()
    }

    /// Rule 3. Whether Kubernetes has spoken against these instances, so that only Ready can make
    /// them routable. `earlier` is the last state of the same instances.
    pub(super) fn the_kubelets_no_wins(&self, earlier: Option<&Pod>) -> bool {
        let has_turned_against = |earlier: &Pod| {
            let mut containers = earlier.containers.iter().zip(&self.pod.containers);
            earlier.is_ready()
                || containers.any(|(was, is)| {
                    (was.ready && !is.ready) || (was.running.is_some() && is.running.is_none())
                })
        };
        !self.pod.is_ready()
            && (earlier.is_some_and(has_turned_against) || self.pod.shows_withdrawal())
    }

    /// Rule 4. Why a Pod that was admitted early must be withdrawn again, if it must.
    pub(super) fn early_is_a_loan(&self, loan: &Loan, now: Time) -> Option<Stage> {
        let has_failed = |&index: &usize| {
            self.check(index).is_some_and(|check| {
                let is_refused = check.outcome() == Some(Outcome::Failed(Failure::Refused));
                check.has_ever_passed && (is_refused || !check.passed)
            })
        };
        let (reason, culprit) = match self.indices().find(has_failed) {
            Some(index) => (Reason::ReadinessFailed, Some(index)),
            None if !self.never_too_soon() => (Reason::AwaitingKubernetes, None),
            None if loan.ends().is_some_and(|end| end <= now) => (Reason::KubeletSilent, None),
            None => return None,
        };
        Some(Stage::Withdrawn { reason, culprit })
    }

    /// Rule 5. Whether what the tracker knows of the Pod is current enough to admit it on.
    pub(super) fn no_guessing(&self) -> bool {
        !self.surroundings.stale
    }
}

/// How long the kubelet has left to agree with an early admission.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loan {
    left: Duration,
    /// `None` while the watch is lost, when the kubelet's silence means nothing.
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
