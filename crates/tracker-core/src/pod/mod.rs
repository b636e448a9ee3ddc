//! One Pod's life: `state` is what Kubernetes says, `gates` is the evidence, `rules` moves it from
//! one `stage` to the next, `status` tells routers, `nudges` hurries the kubelet, `startup` records
//! how it went, and this joins them.

mod cause;
mod gates;
mod nudges;
mod rules;
mod stage;
mod startup;
mod state;
mod status;

use std::{mem, sync::Arc, time::Duration};

use readyline_proto::v1::GateKind;

pub use self::{
    cause::{Cause, Exit, Obstacles},
    startup::{Origin, Startup},
    state::{Container, Pod, ReadyCondition, node_clock_correction},
};
use self::{nudges::Nudges, stage::Stage};
use crate::{
    Context, Gate, Outcome, Plan, Planned, ProbeId, Time,
    check::{Check, Regime},
    pace::RECHECK_INTERVAL,
};

/// Each result has all of a Pod's gates judged again, so one Pod with thousands would delay all
/// others. This is room for 50 containers with three probes each.
pub(crate) const MAX_GATES: usize = 200;

/// The tracker's flags that bear on every Pod.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settings {
    /// Early admissions are recorded and not published.
    pub(crate) observing: bool,
    /// The tracker may nudge kubelets.
    pub(crate) nudging: bool,
}

#[derive(Debug)]
pub(crate) struct Tracked {
    pod: Pod,
    plan: Option<Arc<Plan>>,
    /// Its plan has more than `MAX_GATES`, and is not followed.
    has_too_many_gates: bool,
    settings: Settings,
    /// Another Pod claims its address, so one of the two is out of date.
    shares_address: bool,
    stage: Stage,
    /// For each container, when the tracker first saw its current instance running.
    seen_running: Box<[Option<Time>]>,
    /// One for each gate. Empty until the Pod is probed, which one found Ready never is.
    checks: Box<[Check]>,
    /// When the current instances were first seen, whether running or not.
    since: Time,
    /// When the tracker saw them all turn running. `None` if it was not watching then.
    witnessed_start: Option<Time>,
    /// When they were admitted early, and whether they have been withdrawn since.
    admitted: Option<Time>,
    was_withdrawn: bool,
    /// Boxed, since most Pods are long Ready and have none.
    nudges: Option<Box<Nudges>>,
}

impl Tracked {
    pub(crate) fn new(pod: Pod, settings: Settings, now: Time) -> Self {
        let mut tracked = Self {
            plan: None,
            has_too_many_gates: false,
            settings,
            shares_address: false,
            stage: Stage::Starting,
            seen_running: pod.containers.iter().map(|c| c.running.map(|_| now)).collect(),
            checks: Box::default(),
            since: now,
            witnessed_start: (pod.is_running() && !pod.is_ready()).then_some(now),
            admitted: None,
            was_withdrawn: false,
            nudges: None,
            pod,
        };
        tracked.enter(tracked.stage_from_kubernetes(None, now), now);
        tracked
    }

    pub(crate) fn pod(&self) -> &Pod {
        &self.pod
    }

    /// Whether it may yet turn Ready. Only then does the freshness of its feed bear on it.
    pub(crate) fn awaits_ready(&self) -> bool {
        matches!(self.stage, Stage::Starting | Stage::Early(_) | Stage::Withdrawn { .. })
    }

    /// Whether it may be sent heartbeats, and an answer would come from its own node.
    pub(crate) fn speaks_for_its_node(&self) -> bool {
        self.pod.dialable && (!self.shares_address || self.pod.host_network)
    }

    /// A Pod that has been withdrawn has no use for one until it has a new instance.
    pub(crate) fn needs_plan(&self) -> bool {
        matches!(self.stage, Stage::Starting | Stage::Early(_)) && !self.pod.is_partly_read
    }

    /// Takes the Pod's next state.
    pub(crate) fn observe(&mut self, mut pod: Pod, cx: &mut Context<'_>) {
        // A deletion cannot be taken back. A terminal phase can, in the mirror of a static Pod.
        pod.terminating |= self.pod.terminating;
        // Routers' views point at the identity too, so an unchanged one is kept and not doubled.
        Arc::make_mut(&mut pod.identity).revision_id = self.pod.identity.revision_id.clone();
        if pod.identity == self.pod.identity {
            pod.identity = self.pod.identity.clone();
        }
        let earlier = mem::replace(&mut self.pod, pod);
        let first_seen = |(index, is): (usize, &Container)| {
            let was = earlier.containers.get(index).filter(|was| was.instance == is.instance);
            is.running.map(|_| was.and_then(|_| self.seen_running[index]).unwrap_or(cx.now))
        };
        self.seen_running = self.pod.containers.iter().enumerate().map(first_seen).collect();

        let is_same = self.pod.has_instances_of(&earlier);
        if !is_same {
            self.void_results(cx);
            (self.stage, self.since, self.nudges) = (Stage::Starting, cx.now, None);
            (self.witnessed_start, self.admitted, self.was_withdrawn) = (None, None, false);
        }
        if self.pod.is_running() && !(is_same && earlier.is_running()) {
            self.witnessed_start = Some(cx.now);
        }
        self.enter(self.stage_from_kubernetes(is_same.then_some(&earlier), cx.now), cx.now);
    }

    fn enter(&mut self, stage: Option<Stage>, now: Time) {
        let Some(stage) = stage else { return };
        match stage {
            Stage::Early(_) => self.admitted = Some(now),
            Stage::Withdrawn { .. } => self.was_withdrawn = self.admitted.is_some(),
            _ => {}
        }
        self.stage = stage;
    }

    /// Results that were gathered under another plan are void.
    pub(crate) fn set_plan(&mut self, planned: Option<&Planned>, cx: &mut Context<'_>) {
        let revision_id = planned.map(|planned| planned.revision_id.clone()).unwrap_or_default();
        if self.pod.identity.revision_id != revision_id {
            Arc::make_mut(&mut self.pod.identity).revision_id = revision_id;
        }
        let mut plan = planned.map(|planned| planned.plan.clone());
        self.has_too_many_gates = plan.take_if(|plan| plan.gates.len() > MAX_GATES).is_some();
        if self.plan != plan {
            self.void_results(cx);
            if let Stage::Withdrawn { failed_gate, .. } = &mut self.stage {
                *failed_gate = None;
            }
        }
        self.plan = plan;
    }

    pub(crate) fn set_shares_address(&mut self, shares_address: bool, cx: &mut Context<'_>) {
        if !mem::replace(&mut self.shares_address, shares_address) && shares_address {
            self.void_results(cx);
        }
    }

    /// The tracker has been paused since `paused`. A probe in flight may have timed out for that
    /// alone, an earlier pass is too old to admit the Pod, and the kubelet was not silent.
    pub(crate) fn resume(&mut self, paused: Time, cx: &mut Context<'_>) {
        self.stop_probes(cx);
        match (&mut self.stage, &self.plan) {
            (Stage::Early(loan), Some(plan)) => {
                loan.set_paused(true, paused);
                // It stays routable, but is not nudged on an old result.
                let checks = plan.gates.iter().zip(&mut self.checks);
                let rechecked = checks.filter(|(gate, _)| gate.kind != GateKind::Startup);
                rechecked.for_each(|(_, check)| check.last = None);
            }
            (Stage::Starting, Some(plan)) => {
                let checks = plan.gates.iter().zip(&mut self.checks);
                checks.for_each(|(gate, check)| check.forget_result(gate, cx.now));
            }
            _ => {}
        }
    }

    fn void_results(&mut self, cx: &mut Context<'_>) {
        self.stop(cx);
        self.checks = Box::default();
    }

    pub(crate) fn stop(&mut self, cx: &mut Context<'_>) {
        self.stop_probes(cx);
        self.unqueue_nudge(cx);
    }

    fn stop_probes(&mut self, cx: &mut Context<'_>) {
        self.checks.iter_mut().for_each(|check| check.stop(cx));
    }

    fn may_probe(&self) -> bool {
        self.needs_plan() && self.pod.dialable && !self.shares_address
    }

    pub(crate) fn record(&mut self, probe: ProbeId, outcome: Outcome, cx: &mut Context<'_>) {
        let Some(index) = self.checks.iter().position(|check| check.awaits(probe)) else { return };
        let gate = self.gates()[index].clone();
        if outcome.got_through() {
            self.checks[index].first_connected.get_or_insert(cx.now);
        }
        if self.earliest_kill(&gate).is_some_and(|kill| kill <= cx.now) {
            return self.checks[index].stop(cx);
        }
        let regime = match self.stage {
            Stage::Early(_) => Regime::Steady { period: RECHECK_INTERVAL },
            _ => Regime::Starting { age: self.age_of(&gate, cx.now) },
        };
        self.checks[index].record(&gate, outcome, regime, cx);
    }

    /// Applies the rules, orders the probes and the nudge that are due, and returns when something next is.
    pub(crate) fn advance(&mut self, cx: &mut Context<'_>) -> Option<Time> {
        let is_stale = cx.is_stale(self.pod.feed);
        // A start that was not watched throughout would put false times in the history.
        self.witnessed_start.take_if(|_| is_stale);
        if let Stage::Early(loan) = &mut self.stage {
            loan.set_paused(is_stale, cx.now);
        }
        self.enter(self.stage_from_probes(is_stale, cx.now), cx.now);

        if self.witnessed_start.is_some() {
            self.record_kubelets_passes(cx);
        }
        let deadlines = [self.advance_probes(cx), self.advance_nudges(is_stale, cx)];
        if let Stage::Ready(_) = self.stage {
            self.record_startup(cx);
        }
        deadlines.into_iter().flatten().min()
    }

    /// The kubelet may pass a slow app between two of our requests.
    fn record_kubelets_passes(&mut self, cx: &mut Context<'_>) {
        for index in 0..self.checks.len() {
            if self.checks[index].awaits_first_pass() && (self.pod.is_ready() || self.passes(index))
            {
                let gate = self.gates()[index].clone();
                let age = self.age_of(&gate, cx.now);
                self.checks[index].record_first_pass(&gate, age, cx);
            }
        }
    }

    fn age_of(&self, gate: &Gate, now: Time) -> Duration {
        now.since(self.started_at(gate).unwrap_or(now))
    }

    fn advance_probes(&mut self, cx: &mut Context<'_>) -> Option<Time> {
        let Some(plan) = self.plan.clone().filter(|_| self.may_probe() && self.wants_probes())
        else {
            self.stop_probes(cx);
            return None;
        };
        if self.checks.is_empty() {
            self.checks = plan.gates.iter().map(|_| Check::new(false, self.since)).collect();
            // The other containers' gates are probed again too, at the age of the whole Pod.
            if self.pod.has_restarted_container() {
                self.checks.iter_mut().for_each(Check::keep_plain_pace);
            }
        }
        let loan_ends = if let Stage::Early(loan) = &self.stage { loan.ends() } else { None };
        let deadlines = plan.gates.iter().enumerate().flat_map(|(index, gate)| {
            let start = self.probing_starts(index, cx.now);
            [
                self.checks[index].drive_from(start, gate, cx),
                start.and_then(|_| self.earliest_kill(gate)),
            ]
        });
        deadlines.flatten().chain(loan_ends).min()
    }
}
