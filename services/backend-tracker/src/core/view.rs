//! What the core says about a backend: to routers, and to an operator who asks why.

use std::{fmt, net::IpAddr, sync::Arc};

use readyline_proto::{
    WorkloadName,
    v1::{BackendSource, GateState, Port, Reason},
};

use super::{Gate, Outcome, Time};

/// A Pod's UID, or a declared backend's.
pub(crate) type Uid = Arc<str>;

/// A backend as routers see it. Immutable, and shared by all subscribers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BackendView {
    pub(crate) identity: Arc<Identity>,
    pub(crate) status: Status,
    /// When the tracker learned what caused `status`.
    pub(crate) updated: Time,
}

/// What a backend is and where, which seldom changes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) uid: Uid,
    pub(crate) name: Box<str>,
    pub(crate) workload: Arc<WorkloadName>,
    pub(crate) source: BackendSource,
    pub(crate) revision_id: Arc<str>,
    pub(crate) address: IpAddr,
    pub(crate) ports: Arc<[Port]>,
}

/// A backend's verdict and its cause. Comparing two costs no allocation, since the core does it
/// after every probe; `Display` makes the sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) reason: Reason,
    /// The gate that holds the backend back.
    pub(crate) gate: Option<Arc<Gate>>,
    /// That gate's last result.
    pub(crate) outcome: Option<Outcome>,
    /// Nothing is probed until the owner declares a new instance.
    pub(crate) held: bool,
    pub(crate) warning: Option<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Warning {
    /// A gate passed on a redirect, which says little about the backend.
    Redirected(Arc<Gate>, Outcome),
}

/// A backend and the state of each of its gates.
#[derive(Debug)]
pub(crate) struct Explanation {
    pub(crate) view: Arc<BackendView>,
    pub(crate) gates: Vec<GateView>,
}

#[derive(Debug)]
pub(crate) struct GateView {
    pub(crate) gate: Arc<Gate>,
    pub(crate) state: GateState,
    pub(crate) since: Time,
    pub(crate) last: Option<(Outcome, Time)>,
    pub(crate) attempts: u64,
}

impl Status {
    pub(crate) fn of(reason: Reason) -> Self {
        Self { reason, gate: None, outcome: None, held: false, warning: None }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.reason == Reason::GatesPassed
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(gate) = &self.gate {
            write!(f, "{} ({}) ", gate.id, gate.target)?;
        }
        let delay = self.gate.as_ref().map_or(0, |gate| gate.timing.delay.as_secs());
        let needs_more_passes = self.outcome.is_some_and(Outcome::is_pass);
        match self.reason {
            Reason::GatesPassed => f.write_str("every gate has passed")?,
            Reason::KubernetesReady => f.write_str("Kubernetes says that it is ready")?,
            Reason::InitialDelay => write!(f, "waits out its initial delay of {delay} s")?,
            Reason::Probing | Reason::ReadinessFailed if needs_more_passes => {
                return f.write_str("has passed, but not yet successThreshold times in a row");
            }
            Reason::Probing => f.write_str("has not passed yet")?,
            Reason::AwaitingReport => f.write_str("waits for the backend's owner to report it")?,
            Reason::StartupFailed if self.outcome.is_some() => {
                f.write_str("did not pass within its allowance")?;
            }
            Reason::ReadinessFailed | Reason::LivenessFailed | Reason::StartupFailed => {
                let reported = self.gate.as_ref().is_some_and(|gate| gate.action.is_none());
                f.write_str(if reported { "was reported failed" } else { "failed" })?;
            }
            Reason::AddressNotAllowed => {
                f.write_str("its address is outside the tracker's --declared-cidrs")?;
            }
            Reason::Removed => f.write_str("removed")?,
            Reason::Unspecified => {}
        }
        if let Some(outcome) = self.outcome {
            write!(f, ": {outcome}")?;
        }
        if self.held {
            f.write_str("; probing has stopped until a new instance is declared")?;
        }
        Ok(())
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redirected(gate, outcome) => write!(f, "{} {outcome}", gate.id),
        }
    }
}
