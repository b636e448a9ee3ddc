//! Joins the watch on nodes to the Pods that it follows and withdraws.

use std::{collections::HashMap, ops::Bound, sync::Arc};

use readyline_proto::{WorkloadName, v1::Reason};

use super::{Backend, Tracker, Workload};
use crate::{
    BackendView, Detail, Heartbeat, Identity, LostNodesSettings, MarkOrder, MarkResult, NodeReport,
    Output, Reply, Status, Time, Uid,
    lost::{Exit, LostNodes, Member},
    pod::Tracked,
};

impl Tracker {
    /// With any `--lost-nodes` but `off`. Set it before the first Pod.
    pub fn watching_nodes(mut self, settings: Option<LostNodesSettings>) -> Self {
        self.lost_nodes = settings.map(|settings| Box::new(LostNodes::new(settings)));
        self.update_node_staleness();
        self
    }

    /// What came of a heartbeat. Each must be handed back once.
    pub fn handle_reply(&mut self, heartbeat: &Heartbeat, reply: Reply, now: Time) {
        let Some(lost) = &mut self.lost_nodes else { return };
        let workload = lost.record(heartbeat, reply, now);
        self.publish_node_changes(now);
        workload.iter().for_each(|name| self.decide(name, now));
    }

    /// Whether `poll_mark` may have one, now or later.
    pub fn has_marks_due(&self) -> bool {
        self.lost_nodes.as_ref().is_some_and(|lost| lost.has_marks_due())
    }

    /// The next mark to write. Each must be answered through `handle_marked`.
    pub fn poll_mark(&mut self, now: Time) -> Option<MarkOrder> {
        loop {
            let (workload, uid) = self.lost_nodes.as_mut()?.poll_mark(now)?;
            // Routers that read Kubernetes know nothing of early Pods, so a Ready one must remain.
            let lost = self.lost_nodes.as_deref()?;
            let witness = witness_of(&self.by_workload, &self.by_uid, lost, &workload, "", now);
            match self.tracked(&uid).map(Tracked::pod).filter(|_| witness.is_some()) {
                Some(pod) => {
                    return Some(MarkOrder {
                        identity: pod.identity.clone(),
                        version: pod.version,
                    });
                }
                None => self.lost_nodes.as_mut()?.record_mark(
                    &workload,
                    &uid,
                    MarkResult::Outdated,
                    now,
                ),
            }
        }
    }

    pub fn handle_marked(&mut self, order: &MarkOrder, result: MarkResult, now: Time) {
        if let Some(lost) = &mut self.lost_nodes {
            lost.record_mark(&order.identity.workload, &order.identity.uid, result, now);
        }
    }

    /// `None` unless it watches nodes. `limit` bounds each of the lists.
    pub fn report_nodes(&self, limit: usize, now: Time) -> Option<NodeReport> {
        Some(self.lost_nodes.as_ref()?.report(limit, now))
    }

    pub(super) fn update_node_staleness(&mut self) {
        if let Some(lost) = &mut self.lost_nodes {
            lost.set_stale(self.shared.sources.has_stale_pods());
        }
    }

    pub(super) fn tick_nodes(&mut self, now: Time) {
        let is_due = |lost: &&mut Box<LostNodes>| lost.next_tick().is_some_and(|at| at <= now);
        let Some(lost) = self.lost_nodes.as_mut().filter(is_due) else { return };
        lost.tick(now);
        let witness = |lost: &LostNodes, workload: &WorkloadName, after: &str| {
            witness_of(&self.by_workload, &self.by_uid, lost, workload, after, now)
        };
        let (heartbeats, undecided) = (lost.heartbeats(witness, now), lost.undecided());
        if !heartbeats.is_empty() {
            self.shared.outputs.push_back(Output::Heartbeats(heartbeats));
        }
        self.publish_node_changes(now);
        undecided.iter().for_each(|name| self.decide(name, now));
        self.lost_nodes.iter_mut().for_each(|lost| lost.count(now));
    }

    fn decide(&mut self, name: &Arc<WorkloadName>, now: Time) {
        let (Some(lost), Some(workload)) = (&mut self.lost_nodes, self.by_workload.get(name))
        else {
            return;
        };
        let views = lost
            .pods_on_lost_nodes(name)
            .filter_map(|uid| self.by_uid.get(uid)?.published.as_ref());
        let on_lost_nodes = views.filter(|view| view.status.is_ready()).count();
        lost.decide(name, workload.routable.saturating_sub(on_lost_nodes), now);
        self.publish_node_changes(now);
    }

    pub(super) fn publish_node_changes(&mut self, now: Time) {
        while let Some(uid) = self.lost_nodes.as_mut().and_then(|lost| lost.poll_changed()) {
            self.advance(&uid, now, now);
        }
    }
}

/// Whether a Pod with this view counts for its node.
pub(super) fn is_member(view: &BackendView) -> bool {
    matches!(view.status.reason, Reason::KubernetesReady | Reason::NodeLost)
}

/// Tells `lost` of a Pod's latest state. Takes the status that the Pod's own rules give it, and
/// returns the one for routers.
pub(super) fn overrule(
    lost: &mut LostNodes,
    tracked: &Tracked,
    published: Option<&BackendView>,
    status: Status,
    now: Time,
) -> Status {
    let identity = &tracked.pod().identity;
    let is_marked = tracked.pod().is_marked && status.reason == Reason::KubernetesNotReady;
    let counts =
        !identity.node.is_empty() && (is_marked || status.reason == Reason::KubernetesReady);
    if let Some(known) = published.filter(|view| is_member(view)).map(|view| &view.identity)
        && !(counts && known.node == identity.node)
    {
        let (pod, is_ending) =
            (tracked.pod(), matches!(status.reason, Reason::Terminating | Reason::Finished));
        let exit = match pod.is_overruled() {
            _ if is_ending || pod.is_partly_read => Exit::Gone,
            true => Exit::Overruled,
            false => Exit::Unready,
        };
        lost.remove(known, exit, now);
    }
    if !counts {
        return status;
    }
    let member = Member::new(identity.clone(), is_marked, tracked.speaks_for_its_node());
    lost.update(member, published.is_some_and(|view| !is_member(view)), now);
    match is_marked {
        true => Status { detail: Some(Detail::Marked), ..Status::not_ready(Reason::NodeLost) },
        false if lost.withdraws(identity) => Status::not_ready(Reason::NodeLost),
        false => status,
    }
}

/// The first Pod of `name` that can witness, going round from the one after the UID `after`.
fn witness_of(
    by_workload: &HashMap<Arc<WorkloadName>, Workload>,
    by_uid: &HashMap<Uid, Box<Backend>>,
    lost: &LostNodes,
    name: &WorkloadName,
    after: &str,
    now: Time,
) -> Option<Arc<Identity>> {
    let uids = &by_workload.get(name)?.uids;
    let later = uids.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
    let earlier = uids.range::<str, _>((Bound::Unbounded, Bound::Included(after)));
    let mut pods = later.chain(earlier).filter_map(|uid| Some(by_uid.get(uid)?.rules.identity()));
    pods.find(|pod| lost.can_witness(pod, now)).cloned()
}
