//! What Kubernetes last said of a Pod, and what follows from that alone.

use std::sync::Arc;

use super::{Cause, Obstacles, Origin};
use crate::{FeedId, Identity, Spec, Time};

/// A Ready that turned false this long after the newest container started was once true. Times in
/// a Pod are whole seconds, so a gap of one could be rounding.
const ONCE_READY_SECONDS: i64 = 2;

#[derive(Clone, Debug)]
pub struct Pod {
    pub identity: Arc<Identity>,
    pub feed: FeedId,
    /// Its resource version, which orders the states that different feeds give. 0 if unknown.
    pub version: u64,
    pub spec: Arc<Spec>,
    /// It is tracked for a label of its own, and not just for the namespace that it is in.
    pub opted_in: bool,
    /// Its annotation switches early routing off, and nudges with it.
    pub opted_out: bool,
    /// The nudge that its annotation shows, if that was for its current instances.
    pub nudge_attempt: Option<u8>,
    /// Whether its primary address is one that the tracker may dial.
    pub dialable: bool,
    /// Its annotation names a traffic port that it does not have.
    pub has_unknown_port: bool,
    /// Some of it could not be read. Its addresses, ports and Ready could, and nothing else counts.
    pub is_partly_read: bool,
    /// It has its node's address, as other Pods of that node may.
    pub host_network: bool,
    /// Its Ready is false with the reason that a tracker gives the Pods of a lost node.
    pub is_marked: bool,
    pub terminating: bool,
    /// Its phase is Succeeded or Failed.
    pub finished: bool,
    pub ready: ReadyCondition,
    /// Its regular containers and native sidecars.
    pub containers: Box<[Container]>,
    pub obstacles: Option<Box<Obstacles>>,
    pub origin: Option<Box<Origin>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadyCondition {
    Absent,
    True,
    /// Since this second of the cluster's clock, if the Pod says.
    False(Option<i64>),
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub name: Arc<str>,
    /// A digest of its container ID. 0 while it has none.
    pub instance: u64,
    /// If it is running: since which second of its node's clock, and the same on ours, after
    /// any [`node_clock_correction`].
    pub running: Option<(i64, Time)>,
    /// An earlier instance has run in this Pod.
    pub has_restarted: bool,
    pub started: bool,
    pub ready: bool,
}

/// The seconds to add to a node's times where a Pod shows that the node's clock is wrong, or else 0.
///
/// The control plane wrote `scheduled`; the node wrote `acknowledged` and `newest`. A kubelet
/// cannot see a Pod before it is scheduled, nor write a time after `now`. If it seems to have, it is
/// taken to have seen the Pod at once, which errs towards an earlier start and so an earlier kill.
pub fn node_clock_correction(scheduled: i64, acknowledged: i64, newest: i64, now: i64) -> i64 {
    // All are whole seconds, so a gap of one could be rounding.
    let correction = scheduled.saturating_sub(acknowledged).saturating_sub(1);
    let is_future = |second: i64| second.saturating_sub(now) > 1;
    // A correction that leads into the future is for a clock that has since been set right.
    let is_behind = correction > 0 && !is_future(newest.saturating_add(correction));
    if is_behind || (correction < 0 && is_future(newest)) { correction } else { 0 }
}

impl Pod {
    /// Points at the copy of its spec and workload name that all Pods of `spec` share.
    pub(crate) fn with_shared_spec(mut self, spec: Arc<Spec>) -> Self {
        Arc::make_mut(&mut self.identity).workload = spec.workload.clone();
        Self { spec, ..self }
    }

    pub(super) fn unmet_conditions(&self) -> &[String] {
        self.obstacles.as_ref().map_or(&[], |obstacles| &obstacles.unmet_conditions)
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.obstacles.as_ref()?.cause.as_ref()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready == ReadyCondition::True
    }

    pub(super) fn is_running(&self) -> bool {
        self.identity.address().is_some() && self.containers.iter().all(|c| c.running.is_some())
    }

    pub(super) fn has_restarted_container(&self) -> bool {
        self.containers.iter().any(|container| container.has_restarted)
    }

    pub(super) fn position(&self, container: &str) -> Option<usize> {
        self.containers.iter().position(|candidate| *candidate.name == *container)
    }

    /// Whether results for `earlier` still say anything about this.
    pub(super) fn has_instances_of(&self, earlier: &Self) -> bool {
        self.identity.address() == earlier.identity.address()
            && self.instances().eq(earlier.instances())
    }

    fn instances(&self) -> impl Iterator<Item = u64> {
        self.containers.iter().map(|container| container.instance)
    }

    /// Tells this start from the same Pod's others, alike on every replica.
    pub fn instances_digest(&self) -> u64 {
        self.instances().fold(0, |all, one| all.rotate_left(7) ^ one)
    }

    /// For a Pod that is not Ready. Its kubelet would call it so, and someone else has overruled
    /// that: its node is lost.
    pub(crate) fn is_overruled(&self) -> bool {
        self.containers.iter().all(|c| c.ready) && self.unmet_conditions().is_empty()
    }

    /// Whether the Pod itself shows that Kubernetes has taken its readiness away. A tracker that
    /// has only just started must see that as clearly as one that watched it happen.
    pub(super) fn shows_withdrawal(&self) -> bool {
        let ReadyCondition::False(since) = self.ready else { return false };
        let newest_start = self.containers.iter().filter_map(|c| Some(c.running?.0)).max();
        let was_ready = since
            .zip(newest_start)
            .is_some_and(|(since, start)| since.saturating_sub(start) >= ONCE_READY_SECONDS);
        self.is_running() && (self.is_overruled() || was_ready)
    }
}
