//! Marks: setting a withdrawn Pod's Ready condition to false, as the node controller would later.
//!
//! Any replica may mark, without the Lease, whose holder may be on the dead node. None ever writes
//! true, so no guard can undo a mark: only the kubelet does, within 10 s of its return.
//!
//! Kubernetes treats a marked Pod as any unready one. With three replicas and `minAvailable: 2`,
//! one mark blocks the eviction of the other two. An ordered StatefulSet waits for the Pod, and
//! `minReadySeconds` starts again. It is evicted only after its own toleration, 300 s by default.

use std::{sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::LostNodes;
use crate::{Identity, Time, Uid};

/// Time for the watch to bring the Pod's latest version, or for a witness to turn Ready.
const SHORT_PAUSE: Duration = Duration::from_millis(250);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// Set the Pod's Ready to false, unless the Pod has changed since `version`. So of several
/// replicas one writes, and none undoes what a kubelet has just written.
#[derive(Clone, Debug)]
pub struct MarkOrder {
    pub identity: Arc<Identity>,
    /// 0 if unknown.
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MarkResult {
    Stored,
    /// The Pod has changed or gone.
    Outdated,
    Failed(Arc<str>),
}

/// Where the mark of a withdrawn Pod stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MarkProgress {
    /// With the cause of the last failure, if there was one.
    Pending(Option<Arc<str>>),
    Stored,
    /// The node's kubelet is alive, and none is written until the node has answered.
    KubeletAlive,
}

#[derive(Debug, Default)]
pub(super) struct Mark {
    stage: Stage,
    failure: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    Due(Time),
    InFlight,
    /// By this tracker or another. A Pod is marked once in a loss.
    Stored,
}

impl Mark {
    /// Returns false if it is under way or done.
    pub(super) fn begin(&mut self, now: Time) -> bool {
        let is_idle = self.stage == Stage::Idle;
        if is_idle {
            self.stage = Stage::Due(now);
        }
        is_idle
    }

    pub(super) fn record_seen(&mut self) {
        self.stage = Stage::Stored;
    }

    pub(super) fn progress(&self) -> MarkProgress {
        match self.stage {
            Stage::Stored => MarkProgress::Stored,
            _ => MarkProgress::Pending(self.failure.clone()),
        }
    }
}

impl LostNodes {
    pub(crate) fn has_marks_due(&self) -> bool {
        !self.marks_due.is_empty()
    }

    /// The next Pod to mark. Each must be answered through `record_mark`.
    pub(crate) fn poll_mark(&mut self, now: Time) -> Option<(Arc<WorkloadName>, Uid)> {
        while self.marks_due.first()?.0 <= now && self.check.guard(now).is_none() {
            let (due, workload, uid) = self.marks_due.pop_first()?;
            let pod = self.affected.get_mut(&workload).and_then(|own| own.pods.get_mut(&uid));
            let Some(pod) = pod.filter(|pod| pod.mark.stage == Stage::Due(due)) else { continue };
            let has_live_kubelet = self.nodes.get(&pod.node).is_none_or(|n| n.has_live_kubelet);
            if pod.guard.is_some() || has_live_kubelet {
                pod.mark.stage = Stage::Idle;
            } else {
                pod.mark.stage = Stage::InFlight;
                return Some((workload, uid));
            }
        }
        None
    }

    pub(crate) fn record_mark(
        &mut self,
        workload: &Arc<WorkloadName>,
        uid: &Uid,
        result: MarkResult,
        now: Time,
    ) {
        let pod = self.affected.get_mut(workload).and_then(|own| own.pods.get_mut(uid));
        let Some(mark) = pod.map(|pod| &mut pod.mark).filter(|own| own.stage == Stage::InFlight)
        else {
            return;
        };
        let pause = match result {
            MarkResult::Stored => return mark.record_seen(),
            MarkResult::Outdated => SHORT_PAUSE,
            MarkResult::Failed(cause) => {
                mark.failure = Some(cause);
                FAILURE_PAUSE
            }
        };
        mark.stage = Stage::Due(now + pause);
        self.marks_due.insert((now + pause, workload.clone(), uid.clone()));
    }
}
