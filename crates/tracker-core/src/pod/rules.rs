//! The rules that decide whether a Pod is routable, numbered as in the manual.
//!
//! Deletion and a terminal phase come first. Then rule 2 overrides the rest, which only ever speak
//! of a Pod that is not Ready.

use readyline_proto::v1::Reason;

use super::{
    Tracked,
    stage::{Loan, Stage},
    state::Pod,
};
use crate::{Failure, Outcome, Time};

impl Tracked {
    /// Rule 1, never too soon. Whether every gate has passed for the current instances.
    pub(super) fn has_passed_every_gate(&self) -> bool {
        self.admits_early()
            && self.may_probe()
            && self.pod.is_running()
            && self.indices().all(|index| self.passes(index))
    }

    /// Rule 2, never later than Kubernetes. Whether the Pod can serve on Kubernetes' word alone.
    pub(super) fn is_serving_in_kubernetes(&self) -> bool {
        self.pod.is_ready() && self.pod.identity.address().is_some()
    }

    /// Rule 3, the kubelet's no wins. Whether Kubernetes has spoken against these instances, so that
    /// only Ready can make them routable. `earlier` is the last state of the same instances.
    fn is_withdrawn_by_kubernetes(&self, earlier: Option<&Pod>) -> bool {
        let has_turned_against = |earlier: &Pod| {
            let mut containers = earlier.containers.iter().zip(&self.pod.containers);
            earlier.is_ready()
                || earlier.finished
                || containers.any(|(was, is)| {
                    (was.ready && !is.ready) || (was.running.is_some() && is.running.is_none())
                })
        };
        earlier.is_some_and(has_turned_against) || self.pod.shows_withdrawal()
    }

    /// Rule 4, early is a loan. Why a Pod that was admitted early must be withdrawn again, if it must.
    fn withdrawal_of_loan(&self, loan: &Loan, now: Time) -> Option<Stage> {
        let has_failed = |&index: &usize| {
            self.check(index).is_some_and(|check| {
                let is_refused = check.outcome() == Some(Outcome::Failed(Failure::Refused));
                check.has_ever_passed && (is_refused || !check.passed)
            })
        };
        let (reason, failed_gate) = match self.indices().find(has_failed) {
            Some(index) => (Reason::ReadinessFailed, Some(index)),
            None if !self.has_passed_every_gate() => (Reason::AwaitingKubernetes, None),
            None if loan.ends().is_some_and(|end| end <= now) => (Reason::KubeletSilent, None),
            None => return None,
        };
        Some(Stage::Withdrawn { reason, failed_gate })
    }

    /// The stage that Kubernetes' latest word puts the Pod in, unless it leaves the stage as it is.
    pub(super) fn stage_from_kubernetes(&self, earlier: Option<&Pod>, now: Time) -> Option<Stage> {
        if self.pod.finished {
            Some(Stage::Finished)
        } else if self.pod.terminating {
            Some(Stage::Terminating)
        } else if self.pod.is_ready() {
            let is_news = !matches!(self.stage, Stage::Ready(_));
            is_news.then(|| Stage::Ready(self.probe_warning(now).map(Box::new)))
        } else {
            let reason = Reason::KubernetesNotReady;
            self.is_withdrawn_by_kubernetes(earlier)
                .then_some(Stage::Withdrawn { reason, failed_gate: None })
        }
    }

    /// The stage that the tracker's own evidence moves the Pod to, if any. Rule 5, no guessing:
    /// a Pod whose feed `is_stale` is not admitted, since it may be gone.
    pub(super) fn stage_from_probes(&self, is_stale: bool, now: Time) -> Option<Stage> {
        match (&self.stage, &self.plan) {
            (Stage::Starting, Some(plan)) if !is_stale && self.has_passed_every_gate() => {
                Some(Stage::Early(Loan::new(plan, now)))
            }
            (Stage::Early(loan), _) => self.withdrawal_of_loan(loan, now),
            _ => None,
        }
    }
}
