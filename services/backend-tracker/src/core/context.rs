//! What the core asks of the world, and the handle through which a backend's rules ask it.

use std::{collections::VecDeque, net::IpAddr, sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::{
    BackendView, Gate, Identity, NudgeEffect, Startup, Time, Uid,
    budget::{Budgets, Claim},
    nudge::{Nodes, Queue, Ticket},
    pace::Lane,
};

/// Names one attempt. It is never reused, so a late result cannot be taken for a newer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ProbeId(u64);

/// Probe `gate` at `address`, and hand the order back with the outcome.
#[derive(Clone, Debug)]
pub(crate) struct ProbeOrder {
    pub(crate) id: ProbeId,
    pub(crate) uid: Uid,
    pub(crate) address: IpAddr,
    pub(crate) gate: Arc<Gate>,
}

#[derive(Debug)]
pub(crate) enum Output {
    Probe(ProbeOrder),
    /// The result would be ignored, so the socket may as well be closed.
    Cancel(ProbeId),
    /// Tell routers of a new or changed backend.
    Updated(Arc<BackendView>),
    /// Tell routers that a backend is gone.
    Removed(Arc<BackendView>),
    /// Give routers no snapshot with this workload in it until it is `Settled`.
    Unsettled(Arc<WorkloadName>),
    Settled(Arc<WorkloadName>),
    /// For the history: a Pod has turned Ready.
    Started(Startup),
    /// The kubelet has passed a Pod that was nudged.
    Nudged(Arc<Identity>, NudgeEffect),
    /// These are now the nodes on which nudges bring nothing.
    IgnoringNudges(Vec<Arc<str>>),
}

/// What all backends share.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) budgets: Budgets,
    pub(super) outputs: VecDeque<Output>,
    pub(super) nudge_queue: Queue,
    pub(super) nodes: Nodes,
    probes_ordered: u64,
}

impl Shared {
    pub(super) fn new(budgets: Budgets) -> Self {
        let (nudge_queue, nodes) = Default::default();
        Self { budgets, outputs: VecDeque::new(), nudge_queue, nodes, probes_ordered: 0 }
    }

    pub(super) fn announce_nodes(&mut self) {
        self.outputs.push_back(Output::IgnoringNudges(self.nodes.marked()));
    }
}

/// The time, and the means to probe one backend.
pub(super) struct Context<'a> {
    pub(super) now: Time,
    identity: &'a Arc<Identity>,
    shared: &'a mut Shared,
}

impl<'a> Context<'a> {
    pub(super) fn new(identity: &'a Arc<Identity>, now: Time, shared: &'a mut Shared) -> Self {
        Self { now, identity, shared }
    }

    /// `None` if the backend has no address.
    pub(super) fn order_probe(&mut self, gate: &Arc<Gate>) -> Option<ProbeId> {
        let address = self.identity.address()?;
        self.shared.probes_ordered += 1;
        let id = ProbeId(self.shared.probes_ordered);
        let order = ProbeOrder { id, uid: self.identity.uid.clone(), address, gate: gate.clone() };
        self.shared.outputs.push_back(Output::Probe(order));
        Some(id)
    }

    pub(super) fn record_startup(&mut self, startup: Startup) {
        self.shared.outputs.push_back(Output::Started(startup));
    }

    pub(super) fn queue_nudge(&mut self) -> Ticket {
        self.shared.nudge_queue.push(self.identity.workload.namespace(), self.identity.uid.clone())
    }

    pub(super) fn unqueue_nudge(&mut self, ticket: Ticket) {
        self.shared.nudge_queue.remove(self.identity.workload.namespace(), ticket);
    }

    /// See [`Nodes::allow`].
    pub(super) fn node_takes_nudge(&mut self, gives_evidence: bool) -> bool {
        self.shared.nodes.allow(&self.identity.node, gives_evidence, self.now)
    }

    pub(super) fn record_node_evidence(&mut self, is_hit: bool) {
        if self.shared.nodes.record(&self.identity.node, is_hit, self.now) {
            self.shared.announce_nodes();
        }
    }

    pub(super) fn record_nudge_effect(&mut self, effect: NudgeEffect) {
        self.shared.outputs.push_back(Output::Nudged(self.identity.clone(), effect));
    }

    pub(super) fn cancel_probe(&mut self, id: ProbeId) {
        self.shared.outputs.push_back(Output::Cancel(id));
    }

    pub(super) fn claim_retries(&mut self, lane: Lane, wanted: Duration) -> (Claim, Duration) {
        self.shared.budgets.claim(lane, self.identity.workload.namespace(), wanted, self.now)
    }

    pub(super) fn release_retries(&mut self, claim: Claim) {
        self.shared.budgets.release(self.identity.workload.namespace(), claim);
    }
}
