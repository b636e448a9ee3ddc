//! Where each gate of a Pod stands, from the kubelet's reports and the tracker's own probes.

use std::{sync::Arc, time::Duration};

use readyline_proto::v1::{GateKind, GateState};

use super::{Container, Tracked};
use crate::{Failure, Gate, Outcome, Time, Warning, check::Check};

/// A probe that has had no answer for this long when the Pod turns Ready is taken to be blocked.
const UNANSWERED: Duration = Duration::from_secs(1);

/// Whether this is queue-proxy's readiness probe, which stands for those of all other containers.
fn covers_all_containers(gate: &Gate) -> bool {
    gate.kind == GateKind::Readiness && gate.is_queue_proxy
}

impl Tracked {
    pub(super) fn gates(&self) -> &[Arc<Gate>] {
        self.plan.as_ref().map_or(&[], |plan| &plan.gates)
    }

    /// The positions of the gates. Liveness checks are the kubelet's business.
    pub(super) fn indices(&self) -> impl Iterator<Item = usize> {
        (0..self.gates().len()).filter(|&index| self.gates()[index].kind != GateKind::Liveness)
    }

    pub(super) fn admits_early(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.admits_early)
    }

    pub(super) fn wants_probes(&self) -> bool {
        self.admits_early() || self.needs_hint()
    }

    pub(super) fn is_probed(&self, gate: &Gate) -> bool {
        gate.action.is_some() && gate.kind != GateKind::Liveness && self.wants_probes()
    }

    pub(super) fn check(&self, index: usize) -> Option<&Check> {
        self.checks.get(index)
    }

    fn running_container(&self, gate: &Gate) -> Option<&Container> {
        Some(&self.pod.containers[self.pod.position(&gate.container)?])
            .filter(|c| c.running.is_some())
    }

    fn kubelet_passes(&self, gate: &Gate) -> bool {
        let container = self.running_container(gate);
        match gate.kind {
            GateKind::PodCondition => !self.pod.unmet_conditions().contains(&gate.condition),
            GateKind::Running => container.is_some(),
            GateKind::Startup => container.is_some_and(|container| container.started),
            // The kubelet does not look at the serving port, so it can only stand in for us.
            GateKind::Connect if self.is_probed(gate) => false,
            // That verdict outlives a restart of the container that it was really about.
            GateKind::Readiness if covers_all_containers(gate) => false,
            GateKind::Readiness | GateKind::Connect => container.is_some_and(|c| c.ready),
            GateKind::Liveness | GateKind::Unspecified => false,
        }
    }

    /// The kubelet's pass counts for any probe. Once our own probes have passed, though, they go
    /// on and decide, as they are the fresher evidence.
    pub(super) fn passes(&self, index: usize) -> bool {
        match self.check(index).filter(|check| check.has_ever_passed) {
            Some(check) => check.passed,
            None => self.kubelet_passes(&self.gates()[index]),
        }
    }

    /// When the tracker first saw the gate's instance running.
    pub(super) fn first_seen(&self, gate: &Gate) -> Option<Time> {
        if covers_all_containers(gate) {
            let later = |latest: Time, seen: &Option<Time>| Some(latest.max((*seen)?));
            return self.seen_running.iter().try_fold(Time::default(), later);
        }
        self.seen_running[self.pod.position(&gate.container)?]
    }

    /// When the gate's instance started, or a little before: the Pod says it in whole seconds.
    pub(super) fn started_at(&self, gate: &Gate) -> Option<Time> {
        Some(self.running_container(gate)?.running?.1.min(self.first_seen(gate)?))
    }

    /// From then on the kubelet may already have given up on a startup probe, and be killing the
    /// container, so a pass of ours would be worthless.
    pub(super) fn earliest_kill(&self, gate: &Gate) -> Option<Time> {
        let started = self.started_at(gate).filter(|_| gate.kind == GateKind::Startup)?;
        // The kubelet carries its count of failures over to a new instance, so the first may be fatal.
        Some(if self.has_restarted(gate) {
            started
        } else {
            started + gate.timing.earliest_failure()
        })
    }

    pub(super) fn has_restarted(&self, gate: &Gate) -> bool {
        self.running_container(gate).is_some_and(|container| container.has_restarted)
    }

    fn is_blocked_by_startup(&self, index: usize) -> bool {
        let Some(plan) = &self.plan else { return false };
        let gate = &plan.gates[index];
        if covers_all_containers(gate) {
            let mut startups = self.indices().filter(|&i| plan.gates[i].kind == GateKind::Startup);
            return startups.any(|startup| !self.passes(startup));
        }
        matches!(gate.kind, GateKind::Readiness | GateKind::Connect)
            && plan.startup_before(index).is_some_and(|startup| !self.passes(startup))
    }

    /// From when this gate is probed, if the Pod is probed at all.
    pub(super) fn probing_starts(&self, index: usize, now: Time) -> Option<Time> {
        let gate = &self.gates()[index];
        let is_rechecked = gate.kind != GateKind::Startup
            && self.check(index).is_some_and(|check| check.has_ever_passed);
        let is_wanted = self.is_probed(gate)
            && (is_rechecked || !self.passes(index))
            && !self.is_blocked_by_startup(index)
            && self.earliest_kill(gate).is_none_or(|kill| now < kill);
        Some(self.first_seen(gate).filter(|_| is_wanted)? + gate.timing.delay)
    }

    pub(super) fn state(&self, index: usize, now: Time) -> GateState {
        let gate = &self.gates()[index];
        // Kubernetes' Ready says nothing about the serving port.
        let is_passed_by_kubernetes =
            self.pod.is_ready() && !(gate.kind == GateKind::Connect && self.is_probed(gate));
        if is_passed_by_kubernetes || self.passes(index) {
            return GateState::Passed;
        }
        let waits_for_container = gate.kind != GateKind::Running
            && !gate.container.is_empty()
            && self.first_seen(gate).is_none();
        match self.probing_starts(index, now) {
            _ if self.stage.failed_gate() == Some(index) => GateState::Failed,
            _ if waits_for_container || self.is_blocked_by_startup(index) => GateState::Blocked,
            Some(_) if !self.may_probe() => GateState::AwaitingReport,
            Some(start) if start > now => GateState::Delayed,
            Some(_) => GateState::Probing,
            None => GateState::AwaitingReport,
        }
    }

    /// What the probes so far say against a Pod that has just turned Ready.
    pub(super) fn probe_warning(&self, now: Time) -> Option<Warning> {
        let mut probed = self.gates().iter().zip(&self.checks).filter(|(_, c)| c.attempts > 0);
        if self.checks.iter().all(|check| check.first_connected.is_none()) {
            let is_conclusive = |(gate, check): &(&Arc<Gate>, &Check)| match check.outcome() {
                Some(outcome) => outcome.is_failure(),
                None => self
                    .first_seen(gate)
                    .is_some_and(|at| at + gate.timing.delay + UNANSWERED <= now),
            };
            let (gate, check) = probed.find(is_conclusive)?;
            return Some(Warning::NeverReached(gate.clone(), check.outcome()));
        }
        let serving_port = self.pod.identity.ports.first()?.number;
        probed
            .filter(|(_, check)| check.outcome() == Some(Outcome::Failed(Failure::Refused)))
            .filter_map(|(gate, _)| Some(gate.action.as_ref()?.port))
            .find(|&port| i32::from(port) == serving_port)
            .map(Warning::ServingPortRefused)
    }
}
