//! One gate of one backend: whether it has passed, and when it is probed next.

use std::{mem, sync::Arc, time::Duration};

use readyline_proto::v1::GateKind;

use super::{
    Context, Failure, Gate, Outcome, ProbeId, Time, Warning,
    budget::Claim,
    pace::{self, RetryKind},
};

/// The kubelet tries this many times in a row before it discards an error.
const TRIES_AFTER_ERROR: u32 = 3;

/// How results are counted and attempts are spaced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Regime {
    /// Waiting for a start. A failure is retried fast and spends no threshold, but clears a pass.
    Starting { age: Duration },
    /// The kubelet's state machine, with an attempt every `period`.
    Steady { period: Duration },
}

#[derive(Debug)]
pub(crate) struct Check {
    pub(crate) passed: bool,
    pub(crate) has_ever_passed: bool,
    /// When `passed` took its value.
    pub(crate) since: Time,
    pub(crate) last: Option<(Outcome, Time)>,
    pub(crate) attempts: u64,
    /// When a probe of a Pod first made a connection.
    pub(crate) first_connected: Option<Time>,
    /// How many requests fewer than at the plain pace it has been sent. `None` from its first pass,
    /// or if it keeps that pace.
    saved_requests: Option<f32>,
    passes_in_a_row: u32,
    failures_in_a_row: u32,
    errors_in_a_row: u32,
    schedule: Schedule,
    claim: Option<Claim>,
}

#[derive(Debug)]
enum Schedule {
    /// Probe as soon as the backend's rules allow.
    Unplanned,
    Due(Time),
    /// The next interval counts from `base`: the deadline, not the moment that the timer fired.
    InFlight {
        probe: ProbeId,
        base: Time,
    },
}

impl Check {
    pub(crate) fn new(passed: bool, since: Time) -> Self {
        Self {
            passed,
            has_ever_passed: passed,
            since,
            last: None,
            attempts: 0,
            first_connected: None,
            saved_requests: (!passed).then_some(0.0),
            passes_in_a_row: 0,
            failures_in_a_row: 0,
            errors_in_a_row: 0,
            schedule: Schedule::Unplanned,
            claim: None,
        }
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.last.map(|(outcome, _)| outcome)
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        matches!(self.schedule, Schedule::InFlight { .. })
    }

    pub(crate) fn awaits(&self, id: ProbeId) -> bool {
        matches!(self.schedule, Schedule::InFlight { probe, .. } if probe == id)
    }

    pub(crate) fn set_passed(&mut self, passed: bool, at: Time) {
        self.has_ever_passed |= passed;
        if mem::replace(&mut self.passed, passed) != passed {
            self.since = at;
        }
    }

    /// Orders a probe if one is due, but none before `start` and none at all without one.
    /// Returns when to call again, unless a result is awaited.
    pub(crate) fn drive_from(
        &mut self,
        start: Option<Time>,
        gate: &Arc<Gate>,
        cx: &mut Context<'_>,
    ) -> Option<Time> {
        if start.is_none_or(|start| start > cx.now) {
            self.stop(cx);
            return start;
        }
        let due = match self.schedule {
            Schedule::InFlight { .. } => return None,
            Schedule::Due(due) if due > cx.now => return Some(due),
            Schedule::Due(due) => due,
            Schedule::Unplanned => cx.now,
        };
        let base = due.max(cx.now.minus(pace::TIMER_ROUNDING));
        self.schedule = Schedule::InFlight { probe: cx.order_probe(gate)?, base };
        self.attempts += 1;
        None
    }

    /// Stops probing, voids any probe in flight, and forgets the runs of results.
    pub(crate) fn stop(&mut self, cx: &mut Context<'_>) {
        if let Schedule::InFlight { probe, .. } = self.schedule {
            cx.cancel_probe(probe);
        }
        self.schedule = Schedule::Unplanned;
        (self.passes_in_a_row, self.failures_in_a_row, self.errors_in_a_row) = (0, 0, 0);
        self.release(cx);
    }

    /// Makes a probe of `gate` pass again before it counts. A startup pass holds for good, and a
    /// liveness check holds until it fails.
    pub(crate) fn forget_result(&mut self, gate: &Gate, now: Time) {
        if gate.action.is_some() && matches!(gate.kind, GateKind::Readiness | GateKind::Connect) {
            self.set_passed(false, now);
        }
        if !self.passed {
            self.last = None;
        }
    }

    /// Moves the next attempt to `interval` after the last result.
    pub(crate) fn respace(&mut self, interval: Duration) {
        if let (Schedule::Due(due), Some((_, finished))) = (&mut self.schedule, self.last) {
            *due = finished + interval;
        }
    }

    /// Counts the result of the probe in flight, and plans the next one.
    pub(crate) fn record(
        &mut self,
        gate: &Gate,
        outcome: Outcome,
        regime: Regime,
        cx: &mut Context<'_>,
    ) {
        let Schedule::InFlight { base, .. } = self.schedule else { return };
        self.release(cx);
        if let (Regime::Starting { age }, true) = (regime, outcome.is_pass()) {
            self.record_first_pass(gate, age, cx);
        }
        self.count(gate, outcome, regime, cx.now);
        self.last = Some((outcome, cx.now));

        let timing = &gate.timing;
        let due = match (regime, outcome) {
            (_, Outcome::NoSocket) => cx.now + pace::NO_SOCKET_INTERVAL,
            (Regime::Steady { .. }, Outcome::BrokenBody)
                if !self.errors_in_a_row.is_multiple_of(TRIES_AFTER_ERROR) =>
            {
                base + pace::REQUEST_INTERVAL
            }
            (Regime::Starting { age }, Outcome::Failed(Failure::Refused)) => {
                let wanted = RetryKind::Refused.interval(age);
                base + self.claim(RetryKind::Refused, wanted, timing.period, cx)
            }
            (Regime::Starting { age }, _)
                if !outcome.is_pass() || (timing.fast_passes && !self.passed) =>
            {
                let wanted = self.request_interval(gate, age, cx);
                base + self.claim(RetryKind::Request, wanted, timing.period, cx)
            }
            // Counted from the answer, so that the passes of a threshold are a full period apart.
            (_, _) if outcome.is_pass() && !self.passed && !timing.fast_passes => {
                cx.now + timing.period
            }
            (Regime::Starting { .. }, _) => base + pace::RECHECK_INTERVAL,
            (Regime::Steady { period }, _) => base + period,
        };
        self.schedule = Schedule::Due(due.max(cx.now));
    }

    fn count(&mut self, gate: &Gate, outcome: Outcome, regime: Regime, now: Time) {
        match outcome {
            Outcome::NoSocket => {}
            Outcome::BrokenBody => self.errors_in_a_row = self.errors_in_a_row.wrapping_add(1),
            Outcome::Passed | Outcome::Redirected { .. } => {
                (self.failures_in_a_row, self.errors_in_a_row) = (0, 0);
                self.passes_in_a_row = self.passes_in_a_row.saturating_add(1);
                if self.passes_in_a_row >= gate.timing.success_threshold {
                    self.set_passed(true, now);
                }
            }
            Outcome::Failed(_) | Outcome::FailedAfter(..) => {
                (self.passes_in_a_row, self.errors_in_a_row) = (0, 0);
                if let Regime::Steady { .. } = regime {
                    self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                    if self.failures_in_a_row < gate.timing.failure_threshold {
                        return;
                    }
                }
                self.set_passed(false, now);
            }
        }
    }

    /// Whether it has been probed, and no probe of it has passed.
    pub(crate) fn awaits_first_pass(&self) -> bool {
        self.saved_requests.is_some() && self.last.is_some()
    }

    /// Keeps it from using or teaching a learned pace.
    pub(crate) fn keep_plain_pace(&mut self) {
        self.saved_requests = None;
    }

    /// Teaches the pace of the revision's later starts. Only the first call counts, and only after
    /// an earlier result: without one, the app may have been passing for long.
    pub(crate) fn record_first_pass(&mut self, gate: &Gate, age: Duration, cx: &mut Context<'_>) {
        if self.awaits_first_pass() {
            let failed = self.outcome().filter(|last| last.is_failure());
            cx.record_first_pass(gate, age, failed.is_some_and(|it| it != Failure::Refused.into()));
        }
        self.keep_plain_pace();
    }

    fn request_interval(&mut self, gate: &Gate, age: Duration, cx: &Context<'_>) -> Duration {
        let period = gate.timing.period;
        let plain = |age: Duration| RetryKind::Request.interval(age).min(period);
        let Some(saved) = &mut self.saved_requests else { return plain(age) };
        let Some(window) = cx.usual_pass(gate) else { return plain(age) };
        let mut interval = window.interval(age, f64::from(*saved), plain).min(period);
        if interval < plain(age) && !cx.has_spare_requests(interval) {
            interval = plain(age);
        }
        let skipped = interval.div_duration_f32(plain(age.saturating_add(interval))) - 1.0;
        *saved = (*saved + skipped).max(0.0);
        interval
    }

    /// The interval that the budget grants.
    fn claim(
        &mut self,
        kind: RetryKind,
        wanted: Duration,
        period: Duration,
        cx: &mut Context<'_>,
    ) -> Duration {
        if wanted >= period {
            return period;
        }
        let (claim, granted) = cx.claim_retries(kind, wanted);
        self.claim = Some(claim);
        granted.min(period)
    }

    fn release(&mut self, cx: &mut Context<'_>) {
        if let Some(claim) = self.claim.take() {
            cx.release_retries(claim);
        }
    }
}

/// A warning for the first of `gates` whose check last passed on a redirect.
pub(crate) fn redirect_warning(gates: &[Arc<Gate>], checks: &[Check]) -> Option<Warning> {
    gates.iter().zip(checks).find_map(|(gate, check)| {
        let outcome = check.outcome().filter(|o| matches!(o, Outcome::Redirected { .. }))?;
        Some(Warning::Redirected(gate.clone(), outcome))
    })
}
