//! What routers and operators are told of a Pod.

use readyline_proto::v1::{GateKind, GateState, Reason};

use super::{Stage, Surroundings, Tracked};
use crate::{Detail, GateView, Status, Time, Warning, check::redirect_warning};

impl Tracked {
    pub(crate) fn status(&self, now: Time) -> Status {
        let with = |reason: Reason, detail: Option<Detail>| Status { detail, ..Status::of(reason) };
        let about_ports = (self.pod.has_unknown_port.then_some(Warning::UnknownPort)).or(self
            .pod
            .identity
            .ports
            .is_empty()
            .then_some(Warning::NoPorts));
        if self.pod.finished {
            Status::of(Reason::Finished)
        } else if self.pod.terminating {
            with(
                Reason::Terminating,
                self.never_later_than_kubernetes().then_some(Detail::Draining),
            )
        } else if self.never_later_than_kubernetes() {
            Status {
                warning: self.doubt.clone().or(about_ports),
                ..Status::of(Reason::KubernetesReady)
            }
        } else if self.pod.identity.address().is_none() {
            Status::of(Reason::AwaitingAddress)
        } else if !self.pod.is_running() {
            let is_stopped =
                |&i: &usize| self.gates()[i].kind == GateKind::Running && !self.passes(i);
            self.blaming(self.indices().find(is_stopped), Reason::ContainerNotRunning)
        } else {
            match self.stage {
                Stage::OnLoan(_) if self.surroundings.observing => {
                    with(Reason::AwaitingKubernetes, Some(Detail::Observing))
                }
                Stage::OnLoan(_) => {
                    let warning = redirect_warning(self.gates(), &self.checks).or(about_ports);
                    Status { warning, ..Status::of(Reason::GatesPassed) }
                }
                Stage::Withdrawn { reason, culprit } => self.blaming(culprit, reason),
                Stage::Waiting => self.waiting(now),
            }
        }
    }

    fn waiting(&self, now: Time) -> Status {
        let obstacle = match self.surroundings {
            _ if self.plan.is_none() => Some(Detail::NoPlan),
            _ if !self.admits_early() => None,
            _ if !self.pod.dialable => Some(Detail::LinkLocal),
            Surroundings { shared_address: true, .. } => Some(Detail::SharedAddress),
            Surroundings { stale: true, .. } if self.never_too_soon() => Some(Detail::Stale),
            _ => None,
        };
        let states = self.indices().map(|index| (index, self.state(index, now)));
        let mut causes =
            states.filter(|(_, s)| !matches!(s, GateState::Passed | GateState::Blocked));
        match causes.next().filter(|_| obstacle.is_none()) {
            Some((index, GateState::Delayed)) => self.blaming(Some(index), Reason::InitialDelay),
            Some((index, GateState::Probing)) => self.blaming(Some(index), Reason::Probing),
            Some((index, _)) => Status {
                outcome: None,
                detail: (!self.admits_early()).then_some(Detail::NeverEarly),
                ..self.blaming(Some(index), Reason::AwaitingReport)
            },
            None => Status { detail: obstacle, ..Status::of(Reason::AwaitingKubernetes) },
        }
    }

    fn blaming(&self, index: Option<usize>, reason: Reason) -> Status {
        Status {
            gate: index.map(|index| self.gates()[index].clone()),
            outcome: index.and_then(|index| self.check(index)?.outcome()),
            ..Status::of(reason)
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
