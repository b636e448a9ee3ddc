//! When a Pod is nudged, and what came of it.
//!
//! The kubelet stays the judge, so no nudge makes a Pod Ready too soon. But a nudged probe that
//! fails restarts the kubelet's period, and makes it later. Hence a nudge waits until it would pass.

use std::{sync::Arc, time::Duration};

use readyline_proto::v1::GateKind;

use super::Tracked;
use crate::{
    Context, Gate, NudgeEffect, NudgeProgress, NudgeResponse, NudgeValue, NudgeView, Outcome, Time,
    nudge::{RESPONSE_TIME, Ticket},
};

/// Where the tracker has seen every probe pass. The second is for a kubelet that was busy.
const ATTEMPTS: u8 = 2;
/// Where an exec probe may or may not pass: at once, then after 1, 2, 4 and 8 s.
const EXEC_ATTEMPTS: u8 = 5;
const FIRST_EXEC_INTERVAL: Duration = Duration::from_secs(1);
/// A kubelet probes by itself when containers have just started, so Ready then proves nothing.
const KUBELETS_OWN_PROBE: Duration = Duration::from_secs(1);
/// With a shorter period, the kubelet's timer follows most nudges as soon as their effect would.
const SHORTEST_CONCLUSIVE_PERIOD: Duration = Duration::from_secs(5);

/// The nudges of one set of instances, from when the kubelet calls them all started.
#[derive(Debug, Default)]
pub(super) struct Nudges {
    started: Time,
    /// When the first was due.
    due: Option<Time>,
    step: Step,
    /// Made by any replica.
    attempts: u8,
    last_attempt: Time,
    /// The last attempt known to be stored, and since when.
    stored: Option<(u8, Time)>,
    failure: Option<Arc<str>>,
    /// The kubelet's period, if the first nudge was sure to pass at once and was watched since.
    period: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Idle,
    Queued(Ticket),
    /// With its attempt, since the answer to an earlier one may still come.
    InFlight(u8),
    Skipped,
    /// The kubelet has passed every container.
    Ended(Option<NudgeEffect>),
}

impl Nudges {
    fn note_stored(&mut self, attempt: u8, now: Time) {
        if self.stored.is_none_or(|(known, _)| known < attempt) {
            (self.stored, self.failure) = (Some((attempt, now)), None);
            (self.attempts, self.last_attempt) = (self.attempts.max(attempt), now);
        }
    }
}

impl Tracked {
    /// Whether the serving port is worth probing though the Pod cannot be admitted early: its
    /// opening is the best hint that an exec probe would pass.
    pub(super) fn needs_hint(&self) -> bool {
        self.settings.nudging
            && !self.pod.opted_out
            && self.gates().iter().any(|gate| {
                gate.kind == GateKind::Readiness
                    && gate.is_exec
                    && gate.timing.success_threshold == 1
            })
    }

    /// The readiness probes that a nudge would make the kubelet run.
    fn pending_probes(&self) -> impl Iterator<Item = &Arc<Gate>> {
        self.gates().iter().filter(|gate| {
            let container = self.pod.position(&gate.container).map(|at| &self.pod.containers[at]);
            gate.kind == GateKind::Readiness && container.is_some_and(|container| !container.ready)
        })
    }

    fn has_started(&self) -> bool {
        self.pod.is_running() && self.pod.containers.iter().all(|container| container.started)
    }

    /// From when a nudge would pass, as far as the tracker can know. Otherwise what stands in its
    /// way, which is `None` if the Pod has no use for one.
    fn earliest_nudge(&self, is_stale: bool) -> Result<Time, Option<NudgeProgress>> {
        if !self.settings.nudging || !self.may_probe() || self.pending_probes().next().is_none() {
            return Err(None);
        }
        let is_unknowable = |gate: &&Arc<Gate>| {
            gate.action.is_none() && !(gate.is_exec && gate.timing.success_threshold == 1)
        };
        let is_unpassed = |&index: &usize| {
            let own = self.check(index).filter(|check| check.has_ever_passed);
            let still_passes =
                own.is_none_or(|check| check.outcome().is_some_and(Outcome::is_pass));
            self.gates()[index].action.is_some() && !(self.passes(index) && still_passes)
        };
        let obstacle = if self.pod.opted_out {
            NudgeProgress::OptedOut
        } else if let Some(gate) = self.pending_probes().find(is_unknowable) {
            NudgeProgress::Unsafe(gate.clone())
        } else if !self.has_started() {
            NudgeProgress::AwaitingStart
        } else if let Some(index) = self.indices().find(is_unpassed) {
            NudgeProgress::AwaitingGate(self.gates()[index].clone())
        } else if is_stale {
            NudgeProgress::Stale
        } else {
            return Ok(self.last_delay().map(|(end, _)| end).unwrap_or_default());
        };
        Err(Some(obstacle))
    }

    /// The pending probe whose initial delay ends last, and when.
    fn last_delay(&self) -> Option<(Time, &Arc<Gate>)> {
        let ends =
            self.pending_probes().filter_map(|g| Some((self.first_seen(g)? + g.timing.delay, g)));
        ends.max_by_key(|(end, _)| *end)
    }

    /// When the next nudge is due, if another may be made.
    fn next_nudge(&self, is_stale: bool) -> Option<Time> {
        let nudges =
            self.nudges.as_ref().filter(|n| matches!(n.step, Step::Idle | Step::Queued(_)))?;
        let earliest = self.earliest_nudge(is_stale).ok()?;
        let has_exec = self.pending_probes().any(|gate| gate.is_exec);
        let interval = match nudges.attempts {
            0 => return Some(earliest),
            made if has_exec && made < EXEC_ATTEMPTS => FIRST_EXEC_INTERVAL * (1 << (made - 1)),
            made if made < ATTEMPTS => RESPONSE_TIME,
            _ => return None,
        };
        Some(earliest.max(nudges.last_attempt + interval))
    }

    /// Queues a nudge that is due, drops one that is overtaken, and returns when one next is due.
    pub(super) fn advance_nudges(&mut self, is_stale: bool, cx: &mut Context<'_>) -> Option<Time> {
        let is_nudged = self.pod.nudge_attempt.is_some();
        if (self.settings.nudging || is_nudged) && self.may_probe() && self.has_started() {
            self.nudges
                .get_or_insert_with(|| Box::new(Nudges { started: cx.now, ..Nudges::default() }));
        }
        self.nudges.as_ref()?;
        self.follow_annotation(is_stale, cx.now);
        if self.pod.containers.iter().all(|container| container.ready) {
            self.end_nudges(cx);
        }
        let due = self.next_nudge(is_stale);
        let nudges = self.nudges.as_mut()?;
        match (nudges.step, due.is_some_and(|due| due <= cx.now)) {
            (Step::Idle, true) => {
                nudges.step = Step::Queued(cx.queue_nudge());
                nudges.due.get_or_insert(cx.now);
            }
            (_, false) => self.unqueue_nudge(cx),
            _ => {}
        }
        due.filter(|&due| due > cx.now)
    }

    /// Counts what the Pod shows to have been stored, by this replica or any other.
    fn follow_annotation(&mut self, is_stale: bool, now: Time) {
        let period = self.pod.nudge_attempt.and_then(|_| self.period_if_one_nudge_passes());
        let Some(nudges) = self.nudges.as_mut().filter(|n| !matches!(n.step, Step::Ended(_)))
        else {
            return;
        };
        if let Some(attempt) = self.pod.nudge_attempt {
            // If it was there from the first, there is no telling how old it is.
            if nudges.attempts == 0 && attempt == 1 && nudges.started < now {
                nudges.period = period;
            }
            nudges.note_stored(attempt, now);
        }
        nudges.period.take_if(|_| is_stale);
    }

    /// The longest period of the pending probes, if one nudge is enough to pass them all.
    fn period_if_one_nudge_passes(&self) -> Option<Duration> {
        let is_sure =
            |gate: &Arc<Gate>| gate.action.is_some() && gate.timing.success_threshold == 1;
        let longest = self.pending_probes().map(|gate| gate.timing.period).max();
        longest.filter(|_| self.pending_probes().all(is_sure))
    }

    pub(super) fn unqueue_nudge(&mut self, cx: &mut Context<'_>) {
        if let Some(nudges) = &mut self.nudges
            && let Step::Queued(ticket) = nudges.step
        {
            cx.unqueue_nudge(ticket);
            nudges.step = Step::Idle;
        }
    }

    /// Its turn has come. Returns what to write, unless its node ignores nudges.
    pub(crate) fn take_nudge(&mut self, cx: &mut Context<'_>) -> Option<NudgeValue> {
        self.unqueue_nudge(cx);
        let (period, instances) = (self.period_if_one_nudge_passes(), self.pod.instances_digest());
        let nudges = self.nudges.as_mut()?;
        if nudges.attempts == 0 {
            nudges.period = period;
            if !cx
                .node_takes_nudge(period.is_some_and(|period| period >= SHORTEST_CONCLUSIVE_PERIOD))
            {
                nudges.step = Step::Skipped;
                return None;
            }
        }
        nudges.attempts += 1;
        nudges.step = Step::InFlight(nudges.attempts);
        Some(NudgeValue { instances, attempt: nudges.attempts })
    }

    /// The write of `value` has ended. A failure costs its attempt, and nothing else.
    pub(crate) fn record_nudge(&mut self, value: NudgeValue, failure: Option<Arc<str>>, now: Time) {
        let is_current = value.instances == self.pod.instances_digest();
        let Some(nudges) = self.nudges.as_mut().filter(|_| is_current) else { return };
        let is_awaited = nudges.step == Step::InFlight(value.attempt);
        if is_awaited {
            nudges.step = Step::Idle;
        }
        if failure.is_none() && is_awaited {
            nudges.note_stored(value.attempt, now);
        } else if nudges.stored.is_none_or(|(stored, _)| stored < value.attempt) {
            (nudges.failure, nudges.last_attempt) = (failure, now);
        }
    }

    /// The kubelet has passed every container. Reports what that says of the nudges and the node.
    fn end_nudges(&mut self, cx: &mut Context<'_>) {
        self.unqueue_nudge(cx);
        let Some(nudges) = self.nudges.as_mut().filter(|n| !matches!(n.step, Step::Ended(_)))
        else {
            return;
        };
        let Some((count, stored)) = nudges.stored else {
            match nudges.step {
                Step::Skipped => {}
                _ if nudges.attempts == 0 => self.nudges = None,
                _ => nudges.step = Step::Ended(None),
            }
            return;
        };
        let ready_after = cx.now.since(stored);
        let response = if ready_after > RESPONSE_TIME {
            NudgeResponse::NotFollowed
        } else if stored.since(nudges.started) < KUBELETS_OWN_PROBE {
            NudgeResponse::Unclear
        } else {
            NudgeResponse::Followed
        };
        // A Pod that takes longer than a period failed the kubelet's probes, whatever woke it.
        let period = (nudges.period).filter(|&period| {
            response != NudgeResponse::Unclear && ready_after <= period + RESPONSE_TIME
        });
        let is_hit = response == NudgeResponse::Followed;
        // That only the second nudge was followed says little either way.
        if period.is_some_and(|period| period >= SHORTEST_CONCLUSIVE_PERIOD)
            && (count == 1 || !is_hit)
        {
            cx.record_node_evidence(is_hit);
        }
        let waited = cx.now.since(nudges.due.map_or(stored, |due| due.min(stored)));
        let estimated_gain_millis =
            period.map(|period| (period / 2).as_millis() as i64 - waited.as_millis() as i64);
        let effect = NudgeEffect { nudges: count, ready_after, response, estimated_gain_millis };
        nudges.step = Step::Ended(Some(effect));
        cx.record_nudge_effect(effect);
    }

    pub(super) fn nudge_effect(&self) -> Option<NudgeEffect> {
        if let Step::Ended(effect) = self.nudges.as_ref()?.step { effect } else { None }
    }

    /// `None` if nudges have no bearing on the Pod.
    pub(crate) fn explain_nudges(&self, is_stale: bool, now: Time) -> Option<NudgeView> {
        let none = Nudges::default();
        let nudges = self.nudges.as_deref().unwrap_or(&none);
        let progress = match (nudges.step, self.earliest_nudge(is_stale)) {
            (Step::Ended(Some(effect)), _) => NudgeProgress::Ended(effect),
            (Step::Ended(None), _) if nudges.failure.is_none() => return None,
            (Step::Skipped, _) => NudgeProgress::Skipped,
            (Step::Queued(_), _) => NudgeProgress::Queued,
            (Step::InFlight(_), _) => NudgeProgress::InFlight,
            _ if nudges.attempts > 0 => NudgeProgress::Attempted,
            (_, Err(obstacle)) => obstacle?,
            (_, Ok(_)) => NudgeProgress::AwaitingDelay(
                self.last_delay().filter(|(end, _)| *end > now)?.1.clone(),
            ),
        };
        Some(NudgeView { progress, attempts: nudges.attempts, failure: nudges.failure.clone() })
    }
}
