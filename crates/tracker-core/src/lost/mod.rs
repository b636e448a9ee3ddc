//! Lost nodes: the one exception to "never later than Kubernetes".
//!
//! Each `node` with a Ready Pod gets heartbeats, which `schedule` keeps within a budget. A node that
//! stays silent is lost, unless a `guard` objects. Its Pods are then withdrawn one `workload` at a
//! time, and perhaps marked. `loss` records what Kubernetes made of each verdict, and `report`
//! tells operators.

mod guard;
mod heartbeat;
mod loss;
mod marks;
mod node;
mod report;
mod schedule;
mod verdicts;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use readyline_proto::WorkloadName;

pub(crate) use self::node::Member;
pub use self::{
    guard::Guard,
    heartbeat::{Heartbeat, Reply},
    loss::{Loss, LossOutcome, NodeEvent},
    marks::{MarkOrder, MarkProgress, MarkResult},
    report::{NodeCounts, NodeReport, NodeState, NodeView, PodOnNode},
};
use self::{
    guard::SelfCheck, heartbeat::Purpose, loss::Losses, node::Node, schedule::Schedule,
    workload::Affected,
};
use crate::{Identity, Time, Uid};

/// Heartbeats go out in batches this far apart, which costs far less than a timer for each.
const TICK: Duration = Duration::from_millis(25);

/// What becomes of the Pods of a lost node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LostNodesMode {
    /// It is reported, and they stay.
    Observe,
    /// Routers that read the tracker are told.
    Withdraw,
    /// Their Ready condition is set to false as well.
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub struct LostNodesSettings {
    pub mode: LostNodesMode,
    /// Counted from the first heartbeat that got no answer.
    pub lost_after: Duration,
    /// The most regular heartbeats a second.
    pub per_second: NonZeroU32,
    /// The most heartbeats in flight, each of which holds a socket.
    pub max_in_flight: usize,
}

/// Why a Pod no longer counts for its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Its Ready is false though its containers are ready, which is the node controller's doing.
    Overruled,
    /// Its kubelet has reported it unready.
    Unready,
    /// It is being deleted, has finished, or is no longer tracked.
    Gone,
}

#[derive(Debug)]
pub(crate) struct LostNodes {
    settings: LostNodesSettings,
    nodes: BTreeMap<Arc<str>, Node>,
    /// The workloads that have a Pod on a lost node.
    affected: BTreeMap<Arc<WorkloadName>, Affected>,
    check: SelfCheck,
    schedule: Schedule,
    losses: Losses,
    /// When to mark which Pod. An entry is void unless the Pod has the same time.
    marks_due: BTreeSet<(Time, Arc<WorkloadName>, Uid)>,
    /// The Pods that routers may have to be told of.
    changed: Vec<Uid>,
    counts: NodeCounts,
}

impl LostNodes {
    pub(crate) fn new(settings: LostNodesSettings) -> Self {
        Self {
            settings,
            nodes: BTreeMap::new(),
            affected: BTreeMap::new(),
            check: SelfCheck::default(),
            schedule: Schedule::new(&settings),
            losses: Losses::default(),
            marks_due: BTreeSet::new(),
            changed: Vec::new(),
            counts: NodeCounts::default(),
        }
    }

    pub(crate) fn next_tick(&self) -> Option<Time> {
        self.check.next_tick
    }

    pub(crate) fn set_stale(&mut self, is_stale: bool) {
        self.check.set_stale(is_stale);
    }

    /// Whether routers must be told that this Ready Pod is not routable.
    pub(crate) fn withdraws(&self, pod: &Identity) -> bool {
        self.settings.mode != LostNodesMode::Observe
            && self.affected.get(&pod.workload).is_some_and(|own| own.withdraws(&pod.uid))
    }

    /// Takes the latest state of a Pod that is Ready or marked. It `was_unready` if the tracker has
    /// seen it so, and is not just new to the tracker.
    pub(crate) fn update(&mut self, member: Member, was_unready: bool, now: Time) {
        self.check.next_tick.get_or_insert(now + TICK);
        let (pod, is_marked) = (member.pod.clone(), member.is_marked);
        let node = self.nodes.entry(pod.node.clone()).or_insert_with(|| Node::new(now));
        let was_marked = node.update(member, now);
        // Only a kubelet makes a Pod Ready. Before a verdict that shows nothing, unless it undoes a
        // mark: what a kubelet wrote just before its node died may arrive just after.
        if !is_marked && (was_marked || (was_unready && node.loss.is_some())) {
            node.record_live_kubelet(&mut self.losses, now);
        }
        if let Some(member) = node.member(&pod.uid).filter(|_| node.loss.is_some()) {
            // A Pod that is new to a lost node has as long to answer as the others had.
            let affected = self.affected.entry(pod.workload.clone()).or_default();
            affected.update(member, now + self.settings.lost_after);
        }
    }

    pub(crate) fn remove(&mut self, pod: &Identity, exit: Exit, now: Time) {
        let Some(node) = self.nodes.get_mut(&pod.node) else { return };
        let Some(member) = node.remove(&pod.uid, now) else { return };
        match exit {
            Exit::Overruled => {
                self.losses.conclude(node.loss.as_mut(), LossOutcome::Confirmed, now)
            }
            Exit::Unready if member.is_marked || node.loss.is_some() => {
                node.record_live_kubelet(&mut self.losses, now);
            }
            Exit::Unready | Exit::Gone => {}
        }
        self.forget_verdict(pod);
    }

    fn forget_verdict(&mut self, pod: &Identity) {
        if self.affected.get_mut(&pod.workload).is_some_and(|own| own.remove(&pod.uid)) {
            self.affected.remove(&pod.workload);
        }
    }

    /// The number of the workload's routable backends has changed.
    pub(crate) fn record_routable(&mut self, workload: &WorkloadName, routable: usize) {
        if let Some(affected) = self.affected.get_mut(workload) {
            affected.is_undecided = true;
            if routable == 0 {
                self.changed.extend(affected.keep_all(Guard::LastBackend));
            }
        }
    }

    /// Takes what came of a heartbeat. Returns a workload whose Pods can now be decided.
    pub(crate) fn record(
        &mut self,
        heartbeat: &Heartbeat,
        reply: Reply,
        now: Time,
    ) -> Option<Arc<WorkloadName>> {
        self.schedule.finish();
        self.check.record_time(heartbeat.sent + heartbeat.timeout, now);
        // The address may have passed to a Pod on another node.
        let node =
            self.nodes.get_mut(&heartbeat.pod.node).filter(|own| own.is_target(heartbeat))?;
        match reply {
            // A node that has never answered may have an address that no socket here can reach.
            Reply::NoSocket if node.is_heard() => self.check.record_no_socket(now),
            Reply::NoSocket => {}
            Reply::Silence => node.record_miss(heartbeat, self.settings.lost_after),
            Reply::Answer => {
                node.record_answer(heartbeat, now);
                self.lift(&heartbeat.pod.node, LossOutcome::Answered, now);
            }
        }
        let counts = heartbeat.purpose == Purpose::Witness && self.check.guard(now).is_none();
        let affected = self.affected.get_mut(&heartbeat.pod.workload).filter(|_| counts)?;
        affected.record_witness(heartbeat.sent, reply == Reply::Answer);
        affected.is_undecided.then(|| heartbeat.pod.workload.clone())
    }

    pub(crate) fn poll_changed(&mut self) -> Option<Uid> {
        self.changed.pop()
    }

    pub(crate) fn poll_event(&mut self) -> Option<NodeEvent> {
        self.losses.events.pop_front()
    }

    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.affected.is_empty() && self.marks_due.is_empty()
    }
}
