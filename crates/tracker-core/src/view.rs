//! What the core says about a backend: to routers, and to an operator who asks why.

use std::{fmt, net::IpAddr, sync::Arc};

use readyline_proto::{
    WorkloadName,
    v1::{BackendSource, GateState, Port, Reason},
};

use super::{Gate, NudgeView, Outcome, Time};

/// A Pod's UID, or a declared backend's.
pub type Uid = Arc<str>;

/// A backend as routers see it. Immutable, and shared by all subscribers. `Display` gives the
/// reason for its state in a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackendView {
    pub identity: Arc<Identity>,
    pub status: Status,
    /// When the tracker learned what caused `status`.
    pub updated: Time,
}

/// What a backend is and where, which seldom changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub uid: Uid,
    pub name: Box<str>,
    pub workload: Arc<WorkloadName>,
    pub source: BackendSource,
    pub revision_id: Arc<str>,
    pub node: Arc<str>,
    /// The primary address comes first.
    pub addresses: Box<[IpAddr]>,
    pub ports: Arc<[Port]>,
    /// Every port of a Pod that a Service can name as its target, in the order of look-up.
    pub named_ports: Arc<[NamedPort]>,
    pub hostname: Option<Box<Hostname>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedPort {
    pub name: Box<str>,
    pub protocol: Box<str>,
    pub number: i32,
}

/// The DNS name that a Pod has under the Service that is called `subdomain`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hostname {
    pub host: Box<str>,
    pub subdomain: Box<str>,
}

/// A backend's verdict and its cause. Comparing two costs no allocation, since the core does it
/// after every probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub reason: Reason,
    /// The gate that holds the backend back.
    pub gate: Option<Arc<Gate>>,
    /// That gate's last result.
    pub outcome: Option<Outcome>,
    pub detail: Option<Detail>,
    pub warning: Option<Warning>,
}

/// What the reason alone does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Nothing is probed until the owner declares a new instance.
    Held,
    /// A terminating Pod that is still Ready.
    Draining,
    NoPlan,
    NeverEarly,
    Observing,
    Stale,
    SharedAddress,
    LinkLocal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    /// A gate passed on a redirect, which says little about the backend.
    Redirected(Arc<Gate>, Outcome),
    /// The Pod turned Ready, and no probe had ever connected to it.
    NeverReached(Arc<Gate>, Option<Outcome>),
    /// The Pod turned Ready while its serving port was refusing connections.
    ServingPortRefused(u16),
    NoPorts,
    UnknownPort,
}

/// A backend and the state of each of its gates.
#[derive(Debug)]
pub struct Explanation {
    pub view: Arc<BackendView>,
    pub gates: Vec<GateView>,
    /// A declared backend's, if it has one.
    pub instance: String,
    pub nudge: Option<NudgeView>,
}

#[derive(Debug)]
pub struct GateView {
    pub gate: Arc<Gate>,
    /// The tracker is its judge.
    pub is_probed: bool,
    pub state: GateState,
    pub since: Time,
    pub last: Option<(Outcome, Time)>,
    pub attempts: u64,
}

impl Identity {
    /// The one address that is probed.
    pub fn address(&self) -> Option<IpAddr> {
        self.addresses.first().copied()
    }

    /// A declared backend has only its traffic ports, which are all TCP.
    pub fn port_named(&self, name: &str, protocol: &str) -> Option<i32> {
        let named = self.named_ports.iter().find(|p| *p.name == *name && *p.protocol == *protocol);
        let traffic = || self.ports.iter().find(|port| port.name == name && protocol == "TCP");
        named.map(|port| port.number).or_else(|| traffic().map(|port| port.number))
    }
}

impl Status {
    pub fn of(reason: Reason) -> Self {
        Self { reason, gate: None, outcome: None, detail: None, warning: None }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.reason, Reason::GatesPassed | Reason::KubernetesReady)
    }

    pub fn is_serving(&self) -> bool {
        self.is_ready() || self.detail == Some(Detail::Draining)
    }
}

impl BackendView {
    pub fn is_pod(&self) -> bool {
        self.identity.source == BackendSource::Pod
    }

    pub fn is_early(&self) -> bool {
        self.is_pod() && self.status.reason == Reason::GatesPassed
    }

    /// No probe vouches for a second address, so routers get it only on Kubernetes' word.
    pub fn addresses(&self) -> &[IpAddr] {
        let all = &self.identity.addresses;
        if self.status.is_serving() && !self.is_early() { all } else { &all[..all.len().min(1)] }
    }
}

impl fmt::Display for BackendView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { reason, gate, outcome, detail, .. } = &self.status;
        if let Some(gate) = gate {
            write!(f, "{} ({}) ", gate.id, gate.target)?;
        }
        let is_reported = gate.as_ref().is_some_and(|gate| gate.action.is_none());
        let delay;
        f.write_str(match reason {
            Reason::GatesPassed if self.is_pod() => {
                "every gate has passed on direct probes, ahead of Kubernetes"
            }
            Reason::GatesPassed => "every gate has passed",
            Reason::KubernetesReady => "Kubernetes says that it is Ready",
            Reason::InitialDelay => {
                let seconds = gate.as_ref().map_or(0, |gate| gate.timing.delay.as_secs());
                delay = format!("waits out its initial delay of {seconds} s");
                &delay
            }
            Reason::Probing | Reason::ReadinessFailed if outcome.is_some_and(Outcome::is_pass) => {
                return f.write_str("has passed, but not yet successThreshold times in a row");
            }
            Reason::Probing => "has not passed yet",
            Reason::AwaitingReport if self.is_pod() => "waits for the kubelet",
            Reason::AwaitingReport => "waits for the backend's owner to report it",
            Reason::StartupFailed if !is_reported => "did not pass within its allowance",
            Reason::ReadinessFailed | Reason::LivenessFailed | Reason::StartupFailed => {
                if is_reported {
                    "was reported failed"
                } else {
                    "failed"
                }
            }
            Reason::AddressNotAllowed => "its address is outside the tracker's --declared-cidrs",
            Reason::WorkloadHasPods => "its workload has Pods, so no declared address may join it",
            Reason::AwaitingAddress => "waits for an IP address",
            Reason::ContainerNotRunning if gate.is_some() => "waits for the container to run",
            Reason::ContainerNotRunning => "waits for its containers to run",
            Reason::AwaitingKubernetes => "waits for Kubernetes to say that it is Ready",
            Reason::KubernetesNotReady => "Kubernetes has withdrawn it",
            Reason::KubeletSilent => "it was admitted early, but the kubelet did not agree in time",
            Reason::Terminating => "it is being deleted",
            Reason::Finished => "it has finished",
            Reason::Removed => "removed",
            Reason::Unspecified => "",
        })?;
        outcome.iter().try_for_each(|outcome| write!(f, ": {outcome}"))?;
        detail.iter().try_for_each(|detail| write!(f, "; {detail}"))
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Held => "probing has stopped until a new instance is declared",
            Self::Draining => "it can still finish requests",
            Self::NoPlan => "revision-state has given no plan for it yet",
            Self::NeverEarly => {
                "the tracker judges none of its probes, or readyline.dev/early-routing is off"
            }
            Self::Observing => "every gate has passed, but --early-routing is observe",
            Self::Stale => "every gate has passed, but the watch on Pods is lost",
            Self::SharedAddress => "another Pod has the same address, so a probe proves nothing",
            Self::LinkLocal => "its address is one that the tracker never dials",
        })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redirected(gate, outcome) => write!(f, "{} {outcome}", gate.id),
            Self::NeverReached(gate, outcome) => {
                write!(f, "direct probes never got through before it was Ready ({}", gate.target)?;
                outcome.iter().try_for_each(|outcome| write!(f, ": {outcome}"))?;
                f.write_str("); the port was closed, or a network policy keeps the tracker out")
            }
            Self::ServingPortRefused(port) => {
                write!(f, "its serving port {port} refused connections when it turned Ready")
            }
            Self::UnknownPort => f.write_str("its annotation readyline.dev/port has an item that is neither a number nor a declared port's name"),
            Self::NoPorts => f.write_str(
                "it has no traffic port; declare one, or name it in the annotation readyline.dev/port",
            ),
        }
    }
}
