//! What the core says about a backend: to routers, and to an operator who asks why.

use std::{net::IpAddr, sync::Arc};

use readyline_proto::{
    WorkloadName,
    v1::{BackendSource, GateState, Port, Reason},
};

use super::{Cause, Gate, NudgeView, Outcome, PodOnNode, Time};

/// A Pod's UID, or a declared backend's. Six indexes hold it, so it is one pointer wide.
pub type Uid = arcstr::ArcStr;
pub type RevisionId = arcstr::ArcStr;

/// A backend as routers see it. Immutable, and shared by all subscribers. `Display` gives the
/// reason for its state in a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackendView {
    pub identity: Arc<Identity>,
    pub status: Status,
    /// When the tracker learned what caused `status`.
    pub updated: Time,
}

/// What a backend is and where, which seldom changes. Eight bytes more would take 32 in the allocator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub uid: Uid,
    pub name: Box<str>,
    pub workload: Arc<WorkloadName>,
    pub source: BackendSource,
    pub revision_id: RevisionId,
    pub node: Arc<str>,
    /// The primary address comes first.
    pub addresses: Box<[IpAddr]>,
    pub ports: Arc<[Port]>,
    /// Every port of a Pod that a Service can name as its target, in the order of look-up.
    pub named_ports: Arc<Vec<NamedPort>>,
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

/// Whether routers may send a backend traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routability {
    NotReady,
    /// A Pod that has passed the tracker's probes, on which Kubernetes does not agree yet.
    Early,
    Ready,
    /// It gets no new traffic. While it is serving, it can finish requests.
    Terminating {
        is_serving: bool,
    },
}

/// A backend's verdict and its cause. Comparing two costs no allocation, since the core does it
/// after every probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub routability: Routability,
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
    NoPlan,
    NeverEarly,
    Observing,
    Stale,
    SharedAddress,
    LinkLocal,
    PartlyRead,
    TooManyGates,
    /// A startup probe is left to the kubelet, for either of these causes.
    Restarted,
    PastEarliestKill,
    /// A tracker has set its Ready to false.
    Marked,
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
    pub node: Option<PodOnNode>,
    pub cause: Option<Cause>,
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
}

impl Status {
    pub fn new(routability: Routability, reason: Reason) -> Self {
        Self { routability, reason, gate: None, outcome: None, detail: None, warning: None }
    }

    pub(crate) fn not_ready(reason: Reason) -> Self {
        Self::new(Routability::NotReady, reason)
    }

    /// These three are the conditions of an EndpointSlice's endpoint.
    pub fn is_ready(&self) -> bool {
        matches!(self.routability, Routability::Early | Routability::Ready)
    }

    pub fn is_serving(&self) -> bool {
        self.is_ready() || self.routability == Routability::Terminating { is_serving: true }
    }

    pub fn is_terminating(&self) -> bool {
        matches!(self.routability, Routability::Terminating { .. })
    }
}

impl BackendView {
    pub fn is_pod(&self) -> bool {
        self.identity.source == BackendSource::Pod
    }

    pub fn is_early(&self) -> bool {
        self.status.routability == Routability::Early
    }

    /// No probe vouches for a second address, so routers get it only on Kubernetes' word.
    pub fn addresses(&self) -> &[IpAddr] {
        let all = &self.identity.addresses;
        if self.status.is_serving() && !self.is_early() { all } else { &all[..all.len().min(1)] }
    }
}
