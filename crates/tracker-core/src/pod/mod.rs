//! A Pod's way from starting to routable: `state` is what Kubernetes says, `gates` is the
//! evidence, `rules` decides, `status` tells, `nudges` hurries the kubelet, and this joins them.

mod gates;
mod nudges;
mod rules;
mod state;
mod status;

use std::{mem, sync::Arc, time::Duration};

use readyline_proto::v1::Reason;

pub use self::state::{Container, Pod, ReadyCondition};
use self::{nudges::Nudges, rules::Loan};
use super::{
    Context, Identity, NudgeEffect, Outcome, Plan, Planned, ProbeId, Time, Warning,
    check::{Check, Regime},
    pace::RECHECK_INTERVAL,
};

/// What bears on a Pod from outside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Surroundings {
    /// The watch that it came from is lost, or still listing.
    pub(super) stale: bool,
    /// Another Pod claims its address, so one of the two is out of date.
    pub(super) shared_address: bool,
    /// Early admissions are recorded and not published.
    pub(super) observing: bool,
    /// The tracker may nudge kubelets.
    pub(super) nudging: bool,
}

/// How a Pod started, for the history.
#[derive(Debug, PartialEq, Eq)]
pub struct Startup {
    pub identity: Arc<Identity>,
    /// Tells this start from the same Pod's others.
    pub instances: u64,
    pub running: Time,
    pub routable_after: Duration,
    pub ready_after: Duration,
    pub observed: bool,
    pub withdrawn: bool,
    pub nudged: Option<NudgeEffect>,
}

/// Where the current instances stand, as long as the Pod is not Ready.
#[derive(Clone, Copy, Debug)]
enum Stage {
    Waiting,
    OnLoan(Loan),
    /// Only Ready or a new instance brings it back.
    Withdrawn {
        reason: Reason,
        culprit: Option<usize>,
    },
}

impl Stage {
    fn culprit(self) -> Option<usize> {
        if let Self::Withdrawn { culprit, .. } = self { culprit } else { None }
    }
}

#[derive(Debug)]
pub(super) struct Tracked {
    pod: Pod,
    plan: Option<Arc<Plan>>,
    surroundings: Surroundings,
    stage: Stage,
    /// For each container, when the tracker first saw its current instance running.
    seen_running: Box<[Option<Time>]>,
    /// One for each gate. Empty until the Pod is probed, which one found Ready never is.
    checks: Box<[Check]>,
    got_through: bool,
    doubt: Option<Warning>,
    /// When the current instances were first seen, whether running or not.
    since: Time,
    /// When the tracker saw them all turn running. `None` if it was not watching then.
    witnessed_start: Option<Time>,
    admitted: Option<Time>,
    /// Boxed, since most Pods are long Ready and have none.
    nudges: Option<Box<Nudges>>,
}

impl Tracked {
    pub(super) fn new(pod: Pod, surroundings: Surroundings, now: Time) -> Self {
        let mut tracked = Self {
            plan: None,
            surroundings,
            stage: Stage::Waiting,
            seen_running: pod.containers.iter().map(|c| c.running.map(|_| now)).collect(),
            checks: Box::default(),
            got_through: false,
            doubt: None,
            since: now,
            witnessed_start: (pod.is_running() && !pod.is_ready() && !surroundings.stale)
                .then_some(now),
            admitted: None,
            nudges: None,
            pod,
        };
        tracked.heed_the_kubelet(None);
        tracked
    }

    pub(super) fn pod(&self) -> &Pod {
        &self.pod
    }

    /// Whether a plan or its surroundings could still change its verdict.
    fn is_starting(&self) -> bool {
        !self.pod.is_ready() && !self.pod.terminating && !self.pod.finished
    }

    /// A Pod that Kubernetes has withdrawn has no use for one until it has a new instance.
    pub(super) fn needs_plan(&self) -> bool {
        self.is_starting() && !matches!(self.stage, Stage::Withdrawn { .. })
    }

    /// Takes the Pod's next state.
    pub(super) fn observe(&mut self, mut pod: Pod, cx: &mut Context<'_>) {
        pod.terminating |= self.pod.terminating;
        pod.finished |= self.pod.finished;
        // Routers' views point at the identity too, so an unchanged one is kept and not doubled.
        Arc::make_mut(&mut pod.identity).revision_id = self.pod.identity.revision_id.clone();
        if pod.identity == self.pod.identity {
            pod.identity = self.pod.identity.clone();
        }
        let earlier = mem::replace(&mut self.pod, pod);
        let containers = earlier.containers.iter().zip(&self.pod.containers);
        for ((was, is), seen) in containers.zip(&mut self.seen_running) {
            let kept = seen.filter(|_| was.instance == is.instance);
            *seen = is.running.map(|_| kept.unwrap_or(cx.now));
        }

        let is_same = self.pod.has_instances_of(&earlier);
        if !is_same {
            self.void_results(cx);
            (self.stage, self.since) = (Stage::Waiting, cx.now);
            (self.doubt, self.witnessed_start, self.admitted) = (None, None, None);
            self.nudges = None;
        }
        if self.pod.is_running() && !(is_same && earlier.is_running()) && !self.surroundings.stale {
            self.witnessed_start = Some(cx.now);
        }
        if self.pod.is_ready() && !earlier.is_ready() {
            self.doubt = self.doubt(cx.now);
        }
        self.heed_the_kubelet(is_same.then_some(&earlier));
    }

    fn heed_the_kubelet(&mut self, earlier: Option<&Pod>) {
        if self.the_kubelets_no_wins(earlier) {
            self.stage = Stage::Withdrawn { reason: Reason::KubernetesNotReady, culprit: None };
        }
    }

    /// Results that were gathered under another plan are void.
    pub(super) fn set_plan(&mut self, planned: Option<&Planned>, cx: &mut Context<'_>) {
        let revision_id = planned.map(|planned| planned.revision_id.clone()).unwrap_or_default();
        if self.pod.identity.revision_id != revision_id {
            Arc::make_mut(&mut self.pod.identity).revision_id = revision_id;
        }
        let plan = planned.map(|planned| planned.plan.clone());
        if self.plan != plan {
            self.void_results(cx);
            if let Stage::Withdrawn { culprit, .. } = &mut self.stage {
                *culprit = None;
            }
        }
        self.plan = plan;
    }

    pub(super) fn set_surroundings(&mut self, surroundings: Surroundings, cx: &mut Context<'_>) {
        if surroundings.shared_address && !self.surroundings.shared_address {
            self.void_results(cx);
        }
        if surroundings.stale {
            self.witnessed_start = None;
        }
        self.surroundings = surroundings;
    }

    fn void_results(&mut self, cx: &mut Context<'_>) {
        self.stop(cx);
        (self.checks, self.got_through) = (Box::default(), false);
    }

    pub(super) fn stop(&mut self, cx: &mut Context<'_>) {
        self.stop_probes(cx);
        self.unqueue_nudge(cx);
    }

    fn stop_probes(&mut self, cx: &mut Context<'_>) {
        self.checks.iter_mut().for_each(|check| check.stop(cx));
    }

    fn may_probe(&self) -> bool {
        self.needs_plan() && self.pod.dialable && !self.surroundings.shared_address
    }

    pub(super) fn record(&mut self, probe: ProbeId, outcome: Outcome, cx: &mut Context<'_>) {
        let Some(index) = self.checks.iter().position(|check| check.awaits(probe)) else { return };
        let gate = self.gates()[index].clone();
        self.got_through |= outcome.got_through();
        if self.earliest_kill(&gate).is_some_and(|kill| kill <= cx.now) {
            return self.checks[index].stop(cx);
        }
        let regime = match self.stage {
            Stage::OnLoan(_) => Regime::Steady { period: RECHECK_INTERVAL },
            _ => Regime::Starting { age: cx.now.since(self.started_at(&gate).unwrap_or(cx.now)) },
        };
        self.checks[index].record(&gate, outcome, regime, cx);
    }

    /// Applies the rules, orders the probes and the nudge that are due, and returns when something next is.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> Option<Time> {
        let deadlines = [self.advance_gates(cx), self.advance_nudges(cx)];
        if self.pod.is_ready() {
            self.record_startup(cx);
        }
        deadlines.into_iter().flatten().min()
    }

    fn advance_gates(&mut self, cx: &mut Context<'_>) -> Option<Time> {
        if self.pod.is_ready() {
            // Kubernetes has taken over, and the stage stays as it was for the history.
        } else if let Stage::OnLoan(mut loan) = self.stage {
            loan.set_paused(self.surroundings.stale, cx.now);
            self.stage = self.early_is_a_loan(&loan, cx.now).unwrap_or(Stage::OnLoan(loan));
        } else if let Some(plan) = &self.plan
            && self.never_too_soon()
            && self.no_guessing()
        {
            (self.stage, self.admitted) = (Stage::OnLoan(Loan::new(plan, cx.now)), Some(cx.now));
        }

        let Some(plan) = self.plan.clone().filter(|_| self.may_probe() && self.wants_probes())
        else {
            self.stop_probes(cx);
            return None;
        };
        if self.checks.is_empty() {
            self.checks = plan.gates.iter().map(|_| Check::new(false, self.since)).collect();
        }
        let loan_ends = if let Stage::OnLoan(loan) = self.stage { loan.ends() } else { None };
        let deadlines = plan.gates.iter().enumerate().flat_map(|(index, gate)| {
            let start = self.probing_starts(index, cx.now);
            [self.checks[index].drive_from(start, gate, cx), start.and(self.earliest_kill(gate))]
        });
        deadlines.flatten().chain(loan_ends).min()
    }

    /// Once for each start that the tracker saw from beginning to end.
    fn record_startup(&mut self, cx: &mut Context<'_>) {
        let (Some(running), Some(_)) = (self.witnessed_start.take(), &self.plan) else { return };
        let kept = self.admitted.filter(|_| matches!(self.stage, Stage::OnLoan(_)));
        cx.record_startup(Startup {
            identity: self.pod.identity.clone(),
            instances: self.pod.instances_digest(),
            running,
            routable_after: kept.unwrap_or(cx.now).since(running),
            ready_after: cx.now.since(running),
            observed: self.surroundings.observing,
            withdrawn: self.admitted.is_some() && kept.is_none(),
            nudged: self.nudge_effect(),
        });
    }
}
