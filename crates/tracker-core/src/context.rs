//! What the core asks of the world, and the handle through which a backend's rules ask it.

use std::{collections::VecDeque, net::IpAddr, sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::{
    BackendView, FeedId, Freshness, Gate, Heartbeat, Identity, NodeEvent, NudgeEffect, Source,
    Sources, Startup, Time, Uid,
    budget::{Budgets, Claim},
    forecast::{Forecasts, Window},
    nudge::{Nodes, Queue, Ticket},
    pace::RetryKind,
};

/// Names one attempt. It is never reused, so a late result cannot be taken for a newer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProbeId(u64);

/// Probe `gate` at `address`, and hand the order back with the outcome.
#[derive(Clone, Debug)]
pub struct ProbeOrder {
    pub id: ProbeId,
    pub uid: Uid,
    pub address: IpAddr,
    pub gate: Arc<Gate>,
}

#[derive(Debug)]
pub enum Output {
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
    /// Send these, and hand each back with its reply.
    Heartbeats(Vec<Heartbeat>),
    Node(NodeEvent),
    /// The freshness of a source has changed. It follows the changes that made the source current.
    Sources(Arc<Sources>),
    /// The process runs again `after` a pause. Each source must show that it has caught up.
    Resumed {
        at: Time,
        after: Duration,
    },
}

/// What all backends share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) sources: Arc<Sources>,
    pub(crate) budgets: Budgets,
    forecasts: Forecasts,
    pub(crate) outputs: VecDeque<Output>,
    pub(crate) nudge_queue: Queue,
    pub(crate) nodes: Nodes,
    probes_ordered: u64,
}

impl Shared {
    pub(crate) fn new(sources: Sources, budgets: Budgets) -> Self {
        let (nudge_queue, nodes) = Default::default();
        Self {
            sources: Arc::new(sources),
            budgets,
            forecasts: Forecasts::default(),
            outputs: VecDeque::new(),
            nudge_queue,
            nodes,
            probes_ordered: 0,
        }
    }

    /// Whether the Pods of `feed` may have changed without the tracker knowing.
    pub(crate) fn is_stale(&self, feed: FeedId) -> bool {
        !self.sources.get(Source::Pods(feed)).is_some_and(Freshness::is_current)
    }

    pub(crate) fn announce_nodes(&mut self) {
        self.outputs.push_back(Output::IgnoringNudges(self.nodes.marked()));
    }
}

/// The time, and the means to probe one backend.
pub(crate) struct Context<'a> {
    pub(crate) now: Time,
    identity: &'a Arc<Identity>,
    shared: &'a mut Shared,
}

impl<'a> Context<'a> {
    pub(crate) fn new(identity: &'a Arc<Identity>, now: Time, shared: &'a mut Shared) -> Self {
        Self { now, identity, shared }
    }

    pub(crate) fn is_stale(&self, feed: FeedId) -> bool {
        self.shared.is_stale(feed)
    }

    /// Whether changes to declared backends are known to be on their way.
    pub(crate) fn is_store_catching_up(&self) -> bool {
        self.shared.sources.is_catching_up(Source::Store)
    }

    /// `None` if the backend has no address.
    pub(crate) fn order_probe(&mut self, gate: &Arc<Gate>) -> Option<ProbeId> {
        let address = self.identity.address()?;
        self.shared.probes_ordered += 1;
        let id = ProbeId(self.shared.probes_ordered);
        let order = ProbeOrder { id, uid: self.identity.uid.clone(), address, gate: gate.clone() };
        self.shared.outputs.push_back(Output::Probe(order));
        Some(id)
    }

    pub(crate) fn record_startup(&mut self, startup: Startup) {
        self.shared.outputs.push_back(Output::Started(startup));
    }

    pub(crate) fn queue_nudge(&mut self) -> Ticket {
        self.shared.nudge_queue.push(self.identity.workload.namespace(), self.identity.uid.clone())
    }

    pub(crate) fn unqueue_nudge(&mut self, ticket: Ticket) {
        self.shared.nudge_queue.remove(self.identity.workload.namespace(), ticket);
    }

    /// See [`Nodes::allow`].
    pub(crate) fn node_takes_nudge(&mut self, gives_evidence: bool) -> bool {
        self.shared.nodes.allow(&self.identity.node, gives_evidence, self.now)
    }

    pub(crate) fn record_node_evidence(&mut self, is_hit: bool) {
        if self.shared.nodes.record(&self.identity.node, is_hit, self.now) {
            self.shared.announce_nodes();
        }
    }

    pub(crate) fn record_nudge_effect(&mut self, effect: NudgeEffect) {
        self.shared.outputs.push_back(Output::Nudged(self.identity.clone(), effect));
    }

    pub(crate) fn cancel_probe(&mut self, id: ProbeId) {
        self.shared.outputs.push_back(Output::Cancel(id));
    }

    pub(crate) fn claim_retries(&mut self, kind: RetryKind, wanted: Duration) -> (Claim, Duration) {
        self.shared.budgets.claim(kind, self.identity.workload.namespace(), wanted, self.now)
    }

    /// Whether a request every `interval` would stretch nobody's.
    pub(crate) fn has_spare_requests(&self, interval: Duration) -> bool {
        self.shared.budgets.has_spare_requests(interval)
    }

    /// When `gate` has passed in this revision's earlier starts, if those were slow.
    pub(crate) fn usual_pass(&self, gate: &Gate) -> Option<Window> {
        self.shared.forecasts.window(self.identity, gate)
    }

    /// See [`Forecasts::record`].
    pub(crate) fn record_first_pass(&mut self, gate: &Gate, age: Duration, failed_requests: bool) {
        self.shared.forecasts.record(self.identity, gate, age, failed_requests, self.now);
    }

    pub(crate) fn release_retries(&mut self, claim: Claim) {
        self.shared.budgets.release(self.identity.workload.namespace(), claim);
    }
}
