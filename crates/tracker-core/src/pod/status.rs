//! What routers and operators are told of a Pod.

use readyline_proto::v1::{GateKind, GateState, Reason};

use super::{Tracked, stage::Stage};
use crate::{Detail, Gate, GateView, Routability, Status, Time, Warning, check::redirect_warning};

impl Tracked {
    pub(crate) fn status(&self, is_stale: bool, now: Time) -> Status {
        match &self.stage {
            Stage::Finished => Status::not_ready(Reason::Finished),
            Stage::Terminating => {
                let is_serving = self.is_serving_in_kubernetes();
                Status::new(Routability::Terminating { is_serving }, Reason::Terminating)
            }
            _ if self.pod.identity.address().is_none() => {
                Status::not_ready(Reason::AwaitingAddress)
            }
            Stage::Ready(warning) => Status {
                warning: warning.as_deref().cloned().or(self.port_warning()),
                ..Status::new(Routability::Ready, Reason::KubernetesReady)
            },
            _ if self.pod.is_partly_read => awaiting_kubernetes(Some(Detail::PartlyRead)),
            _ if !self.pod.is_running() => {
                let is_stopped =
                    |&i: &usize| self.gates()[i].kind == GateKind::Running && !self.passes(i);
                self.blocked_by(self.indices().find(is_stopped), Reason::ContainerNotRunning)
            }
            Stage::Early(_) if self.settings.observing => {
                awaiting_kubernetes(Some(Detail::Observing))
            }
            Stage::Early(_) => Status {
                warning: redirect_warning(self.gates(), &self.checks).or(self.port_warning()),
                ..Status::new(Routability::Early, Reason::GatesPassed)
            },
            Stage::Withdrawn { reason, failed_gate } => self.blocked_by(*failed_gate, *reason),
            Stage::Starting => self.starting_status(is_stale, now),
        }
    }

    fn port_warning(&self) -> Option<Warning> {
        let unknown = self.pod.has_unknown_port.then_some(Warning::UnknownPort);
        unknown.or(self.pod.identity.ports.is_empty().then_some(Warning::NoPorts))
    }

    fn starting_status(&self, is_stale: bool, now: Time) -> Status {
        let obstacle = match &self.plan {
            None if self.has_too_many_gates => Some(Detail::TooManyGates),
            None => Some(Detail::NoPlan),
            Some(plan) if !plan.admits_early => None,
            _ if !self.pod.dialable => Some(Detail::LinkLocal),
            _ if self.shares_address => Some(Detail::SharedAddress),
            _ => (is_stale && self.has_passed_every_gate()).then_some(Detail::Stale),
        };
        let states = self.indices().map(|index| (index, self.state(index, now)));
        let mut causes =
            states.filter(|(_, s)| !matches!(s, GateState::Passed | GateState::Blocked));
        match causes.next().filter(|_| obstacle.is_none()) {
            Some((index, GateState::Delayed)) => self.blocked_by(Some(index), Reason::InitialDelay),
            Some((index, GateState::Probing)) => self.blocked_by(Some(index), Reason::Probing),
            Some((index, _)) => Status {
                outcome: None,
                detail: self.why_left_to_kubelet(&self.gates()[index]),
                ..self.blocked_by(Some(index), Reason::AwaitingReport)
            },
            None => awaiting_kubernetes(obstacle),
        }
    }

    /// For a gate that waits for the kubelet. `None` if the plan itself says so.
    fn why_left_to_kubelet(&self, gate: &Gate) -> Option<Detail> {
        match gate.kind {
            _ if !self.admits_early() => Some(Detail::NeverEarly),
            _ if !self.is_probed(gate) => None,
            GateKind::Startup if self.has_restarted(gate) => Some(Detail::Restarted),
            GateKind::Startup => Some(Detail::PastEarliestKill),
            _ => None,
        }
    }

    fn blocked_by(&self, index: Option<usize>, reason: Reason) -> Status {
        Status {
            gate: index.map(|index| self.gates()[index].clone()),
            outcome: index.and_then(|index| self.check(index)?.outcome()),
            ..Status::not_ready(reason)
        }
    }

    pub(crate) fn explain(&self, now: Time) -> Vec<GateView> {
        let view = |index: usize| {
            let (gate, check) = (&self.gates()[index], self.check(index));
            let changed = check.filter(|check| check.has_ever_passed).map(|check| check.since);
            let state = self.state(index, now);
            GateView {
                gate: gate.clone(),
                is_probed: self.is_probed(gate)
                    && (state != GateState::Passed || changed.is_some()),
                state,
                since: changed.or(self.first_seen(gate)).unwrap_or(self.since),
                last: check.and_then(|check| check.last),
                attempts: check.map_or(0, |check| check.attempts),
            }
        };
        self.indices().map(view).collect()
    }
}

fn awaiting_kubernetes(detail: Option<Detail>) -> Status {
    Status { detail, ..Status::not_ready(Reason::AwaitingKubernetes) }
}
