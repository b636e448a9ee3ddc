//! The rules for a declared backend. It has no kubelet, so the tracker is its kubelet for life.
//!
//! Until it is first routable, failures are retried fast and spend no `failureThreshold`, and a
//! passed gate is probed again every second while others wait. A startup probe that has passed is
//! not sent again. Afterwards each probe keeps its own period and thresholds; the connect gate on
//! the serving port is tried every second, and three failures withdraw the backend until it
//! connects.
//!
//! Trackers share nothing. So one that restarts probes a held instance again, with a new startup
//! allowance, and admits it if its liveness probe passes.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use readyline_proto::v1::{GateKind, GateState, Reason};

use super::{
    Context, Detail, Gate, GateView, Identity, Outcome, Plan, ProbeId, Routability, Status, Time,
    check::{Check, Regime, redirect_warning},
    pace,
    pod::MAX_GATES,
};

/// What the owner has said about a backend.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub identity: Arc<Identity>,
    pub plan: Arc<Plan>,
    /// Differs when the declaration has been replaced, which voids all earlier results. The time
    /// is part of it because a store restored from a backup hands out generations again.
    pub generation: (i64, SystemTime),
    pub declared_at: Time,
    /// Empty if the owner names none.
    pub instance: String,
    /// Whether the tracker may dial its address.
    pub allowed: bool,
    pub reports: Vec<Report>,
}

/// The owner's verdict on a gate.
#[derive(Clone, Debug)]
pub struct Report {
    pub gate: String,
    pub passed: bool,
    pub at: Time,
}

/// About five seconds of failing to open a socket. An address that this host cannot dial at all
/// must not keep routers from their snapshot for ever.
const ATTEMPTS_WITHOUT_SOCKET: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Probing fast, since this time, towards the first moment at which every gate has passed.
    Starting(Time),
    /// Has been routable. Probes follow the kubelet's periods and thresholds.
    Started,
    /// A named instance failed for good. Nothing is probed.
    Held,
}

#[derive(Debug)]
pub(crate) struct Declared {
    declaration: Declaration,
    /// One for each gate of the plan.
    checks: Vec<Check>,
    phase: Phase,
    /// The liveness or startup gate that withdrew the backend, until it passes again.
    failed_gate: Option<usize>,
    /// Its workload has Pods, among which a declared address has no place.
    among_pods: bool,
    /// For how long the tracker has been paused since the startup allowance began.
    paused: Duration,
}

impl Declared {
    pub(crate) fn new(declaration: Declaration, cx: &mut Context<'_>) -> Self {
        let checks =
            declaration.plan.gates.iter().map(|gate| initial_check(gate, &declaration)).collect();
        let mut declared = Self {
            declaration,
            checks,
            phase: Phase::Starting(cx.now),
            failed_gate: None,
            among_pods: false,
            paused: Duration::ZERO,
        };
        declared.apply_reports(cx);
        declared
    }

    /// The backend was declared before this tracker started. Where a liveness probe has had the
    /// time to fail, another tracker may have seen it do so, and it must first pass once.
    pub(crate) fn require_liveness_pass(&mut self, now: Time) {
        let age = now.since(self.declaration.declared_at);
        for (gate, check) in self.declaration.plan.gates.iter().zip(&mut self.checks) {
            if gate.kind == GateKind::Liveness
                && gate.action.is_some()
                && age >= gate.timing.earliest_failure()
            {
                check.set_passed(false, now);
            }
        }
    }

    /// It is not probed among Pods, so nothing that it passed before counts afterwards.
    pub(crate) fn set_among_pods(&mut self, among_pods: bool, cx: &mut Context<'_>) {
        if mem::replace(&mut self.among_pods, among_pods) != among_pods && self.phase != Phase::Held
        {
            self.start_over(None, cx);
        }
    }

    pub(crate) fn instance(&self) -> &str {
        &self.declaration.instance
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.declaration.identity
    }

    pub(crate) fn redeclare(&mut self, declaration: Declaration, cx: &mut Context<'_>) {
        if declaration.generation != self.declaration.generation {
            self.stop(cx);
            *self = Self::new(declaration, cx);
            return;
        }
        if declaration.plan != self.declaration.plan {
            self.carry_over(&declaration, cx);
        }
        self.declaration = declaration;
        self.apply_reports(cx);
    }

    /// The plan was compiled again. Gates that are the same keep their state, so that an upgrade
    /// of the planner withdraws a backend only for a condition that it has never passed.
    fn carry_over(&mut self, next: &Declaration, cx: &mut Context<'_>) {
        let gates = &self.declaration.plan.gates;
        let mut checks: Vec<Check> =
            next.plan.gates.iter().map(|gate| initial_check(gate, next)).collect();
        let by_id: HashMap<&str, usize> =
            next.plan.gates.iter().enumerate().map(|(new, gate)| (&*gate.id, new)).collect();
        let new_position = |old: usize| {
            by_id.get(&*gates[old].id).copied().filter(|&new| next.plan.gates[new] == gates[old])
        };
        for (old, mut check) in self.checks.drain(..).enumerate() {
            match new_position(old) {
                Some(new) => checks[new] = check,
                None => check.stop(cx),
            }
        }
        self.failed_gate = self.failed_gate.and_then(new_position);
        if self.phase != Phase::Held || self.failed_gate.is_none() {
            (self.phase, self.paused) = (Phase::Starting(cx.now), Duration::ZERO);
        }
        self.checks = checks;
    }

    fn apply_reports(&mut self, cx: &mut Context<'_>) {
        self.declaration.reports.sort_by(|a, b| a.gate.cmp(&b.gate));
        let plan = self.declaration.plan.clone();
        for (index, gate) in plan.gates.iter().enumerate() {
            if gate.action.is_some() || gate.kind == GateKind::Running {
                continue;
            }
            let (passed, at) = match self.report(gate) {
                Some(report) => (report.passed, report.at),
                None => (passes_at_first(gate), cx.now),
            };
            self.checks[index].set_passed(passed, at);
            let is_fatal = matches!(gate.kind, GateKind::Liveness | GateKind::Startup);
            if is_fatal && !passed && self.report(gate).is_some() && self.failed_gate.is_none() {
                self.fail_gate(index, cx);
            }
        }
    }

    fn report(&self, gate: &Gate) -> Option<&Report> {
        let reports = &self.declaration.reports;
        reports.binary_search_by(|report| report.gate.cmp(&gate.id)).ok().map(|at| &reports[at])
    }

    pub(crate) fn record(&mut self, probe: ProbeId, outcome: Outcome, cx: &mut Context<'_>) {
        let Some(index) = self.checks.iter().position(|check| check.awaits(probe)) else { return };
        let gate = &self.declaration.plan.gates[index];
        let check = &mut self.checks[index];
        let (is_liveness, had_passed) = (gate.kind == GateKind::Liveness, check.passed);
        // Liveness is hurried only when it has failed, and so is what the backend waits for.
        let is_steady = if is_liveness { had_passed } else { self.phase == Phase::Started };
        let regime = if is_steady {
            Regime::Steady { period: gate.timing.period }
        } else if self.declaration.plan.gates.len() > MAX_GATES {
            // Each result has every gate judged again, so with this many it gets no fast retries.
            Regime::Starting { age: Duration::MAX }
        } else {
            Regime::Starting { age: cx.now.since(self.declaration.declared_at) }
        };
        check.record(gate, outcome, regime, cx);
        match (is_liveness, had_passed, check.passed) {
            (true, false, true) => check.respace(gate.timing.period),
            (true, true, false) => {
                check.respace(pace::REQUEST_INTERVAL);
                self.fail_gate(index, cx);
            }
            _ => {}
        }
    }

    /// Where the kubelet would kill the container. A named instance is held until its owner
    /// replaces it; any other starts over, and must also pass the gate that it failed.
    fn fail_gate(&mut self, failed_gate: usize, cx: &mut Context<'_>) {
        self.failed_gate = Some(failed_gate);
        if !self.instance().is_empty() {
            self.phase = Phase::Held;
        } else {
            self.start_over(Some(failed_gate), cx);
        }
    }

    /// Probing begins again from startup. The `spared` gate keeps its state and its pace.
    fn start_over(&mut self, spared: Option<usize>, cx: &mut Context<'_>) {
        (self.phase, self.paused) = (Phase::Starting(cx.now), Duration::ZERO);
        let gates = self.declaration.plan.gates.iter().zip(&mut self.checks).enumerate();
        for (_, (gate, check)) in gates.filter(|(index, _)| Some(*index) != spared) {
            if gate.action.is_some() && gate.kind != GateKind::Liveness {
                check.stop(cx);
                check.set_passed(false, cx.now);
                check.last = None;
            }
        }
    }

    /// Does what is due, and returns when something next will be.
    pub(crate) fn advance(&mut self, cx: &mut Context<'_>) -> Option<Time> {
        let plan = self.declaration.plan.clone();
        let is_spent = |index: &usize| self.allowance_end(*index).is_some_and(|end| end <= cx.now);
        if let Some(index) = (0..plan.gates.len()).find(is_spent) {
            self.fail_gate(index, cx);
        }
        self.failed_gate.take_if(|index| self.phase != Phase::Held && self.checks[*index].passed);
        if matches!(self.phase, Phase::Starting(_)) && self.checks.iter().all(|c| c.passed) {
            self.phase = Phase::Started;
            for (gate, check) in plan.gates.iter().zip(&mut self.checks) {
                check.respace(gate.timing.period);
            }
        }

        let deadlines = plan.gates.iter().enumerate().flat_map(|(index, gate)| {
            // The declaration may be gone, and its address another's, so nothing new may pass.
            let is_waiting = cx.is_store_catching_up() && !self.checks[index].passed;
            let start = self.probing_starts(index).filter(|_| !is_waiting);
            [self.checks[index].drive_from(start, gate, cx), self.allowance_end(index)]
        });
        deadlines.flatten().min()
    }

    /// The tracker was paused for `length`. That time is no part of a startup allowance, and no
    /// result from before it admits the backend or ends the allowance.
    pub(crate) fn resume(&mut self, length: Duration, cx: &mut Context<'_>) {
        self.stop(cx);
        if let Phase::Starting(_) = self.phase {
            self.paused += length;
            for (gate, check) in self.declaration.plan.gates.iter().zip(&mut self.checks) {
                check.forget_result(gate, cx.now);
            }
        }
    }

    pub(crate) fn stop(&mut self, cx: &mut Context<'_>) {
        self.checks.iter_mut().for_each(|check| check.stop(cx));
    }

    /// Why it is neither probed nor routed to, whatever its gates.
    fn exclusion(&self) -> Option<Reason> {
        let outside = (!self.declaration.allowed).then_some(Reason::AddressNotAllowed);
        outside.or(self.among_pods.then_some(Reason::WorkloadHasPods))
    }

    /// From when the tracker probes this gate. `None` if, as things stand, it does not.
    fn probing_starts(&self, index: usize) -> Option<Time> {
        let plan = &self.declaration.plan;
        let gate = &plan.gates[index];
        let is_done = gate.kind == GateKind::Startup && self.checks[index].passed;
        let is_blocked = plan.startup_before(index).is_some_and(|at| !self.checks[at].passed);
        let may_probe = gate.action.is_some() && self.exclusion().is_none();
        (may_probe && self.phase != Phase::Held && !is_done && !is_blocked)
            .then(|| self.declaration.declared_at + gate.timing.delay)
    }

    /// When a failing startup probe has had its period times its threshold. A probe in flight may
    /// finish first, and only the backend's own failure can end the allowance.
    fn allowance_end(&self, index: usize) -> Option<Time> {
        let (gate, check) = (&self.declaration.plan.gates[index], &self.checks[index]);
        let Phase::Starting(began) = self.phase else { return None };
        let is_failing = check.outcome().is_some_and(Outcome::is_failure) && !check.is_in_flight();
        if gate.kind != GateKind::Startup || !is_failing {
            return None;
        }
        let allowance = gate.timing.period.saturating_mul(gate.timing.failure_threshold);
        Some(self.probing_starts(index)?.max(began) + allowance + self.paused)
    }

    fn state(&self, index: usize, now: Time) -> GateState {
        let gate = &self.declaration.plan.gates[index];
        if self.checks[index].passed {
            return GateState::Passed;
        }
        match self.probing_starts(index) {
            _ if self.failed_gate == Some(index) => GateState::Failed,
            None if gate.action.is_some() => GateState::Blocked,
            None if self.report(gate).is_some() => GateState::Failed,
            None => GateState::AwaitingReport,
            Some(start) if start > now => GateState::Delayed,
            Some(_) if self.phase == Phase::Started => GateState::Failed,
            Some(_) => GateState::Probing,
        }
    }

    pub(crate) fn status(&self, now: Time) -> Status {
        if let Some(reason) = self.exclusion() {
            return Status::not_ready(reason);
        }
        let gates = &self.declaration.plan.gates;
        let waiting = (0..gates.len()).filter(|&index| !self.checks[index].passed);
        // A blocked gate is never the cause: the startup gate that blocks it is.
        let first_cause = || waiting.min_by_key(|&i| self.state(i, now) == GateState::Blocked);
        let Some(index) = self.failed_gate.or_else(first_cause) else {
            return Status {
                warning: redirect_warning(gates, &self.checks),
                ..Status::new(Routability::Ready, Reason::GatesPassed)
            };
        };
        let reason = match (self.state(index, now), gates[index].kind) {
            (GateState::Delayed, _) => Reason::InitialDelay,
            (GateState::AwaitingReport, _) => Reason::AwaitingReport,
            (GateState::Probing | GateState::Blocked, _) => Reason::Probing,
            (_, GateKind::Liveness) => Reason::LivenessFailed,
            (_, GateKind::Startup) => Reason::StartupFailed,
            (_, _) => Reason::ReadinessFailed,
        };
        Status {
            gate: Some(gates[index].clone()),
            outcome: self.checks[index].outcome(),
            detail: (self.phase == Phase::Held).then_some(Detail::Held),
            ..Status::not_ready(reason)
        }
    }

    /// Whether the verdict rests on evidence, and not merely on a tracker that has just started
    /// having had no time to probe.
    pub(crate) fn is_settled(&self, now: Time) -> bool {
        let is_known_to_wait = |index: usize| match self.state(index, now) {
            GateState::Passed | GateState::Blocked => false,
            GateState::Probing => match self.checks[index].outcome() {
                Some(Outcome::NoSocket) => self.checks[index].attempts >= ATTEMPTS_WITHOUT_SOCKET,
                outcome => outcome.is_some_and(|outcome| !outcome.is_pass()),
            },
            _ => true,
        };
        self.exclusion().is_some()
            || !matches!(self.phase, Phase::Starting(_))
            || (0..self.checks.len()).any(is_known_to_wait)
    }

    pub(crate) fn explain(&self, now: Time) -> Vec<GateView> {
        let gates = self.declaration.plan.gates.iter().zip(&self.checks).enumerate();
        let view = |(index, (gate, check)): (usize, (&Arc<Gate>, &Check))| GateView {
            gate: gate.clone(),
            is_probed: gate.action.is_some(),
            state: self.state(index, now),
            since: check.since,
            last: check.last,
            attempts: check.attempts,
        };
        gates.map(view).collect()
    }
}

/// A declared backend counts as running, and as alive until a probe says otherwise.
fn passes_at_first(gate: &Gate) -> bool {
    matches!(gate.kind, GateKind::Running | GateKind::Liveness)
}

fn initial_check(gate: &Gate, declaration: &Declaration) -> Check {
    Check::new(passes_at_first(gate), declaration.declared_at)
}
