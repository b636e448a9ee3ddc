//! The record of each verdict, and of what Kubernetes later made of it.

use std::{collections::VecDeque, fmt, sync::Arc};

use super::NodeCounts;
use crate::Time;

/// The metrics and the log have the older ones.
const KEPT: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub node: Arc<str>,
    pub silent_since: Time,
    pub lost_at: Time,
    /// How many Pods were withdrawn, or would have been if not only observing.
    pub pods: usize,
    /// The first thing that showed the verdict right or wrong, and when it did.
    pub outcome: Option<(LossOutcome, Time)>,
}

/// `Display` gives it in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossOutcome {
    /// The node controller made a Pod of the node unready too.
    Confirmed,
    /// A false alarm, or an outage that was too short for Kubernetes to notice.
    Answered,
    /// The kubelet is alive. A false alarm, or a broken Pod network, which Kubernetes never notices.
    Disputed,
    /// By [`super::Guard::MostNodesSilent`].
    Lifted,
    /// No Ready or marked Pod was left on the node.
    PodsGone,
    /// No kubelet undid a mark. Kubernetes cannot agree, as it leaves an unready Pod alone.
    Unopposed,
}

impl LossOutcome {
    pub const ALL: [Self; 6] = [
        Self::Confirmed,
        Self::Answered,
        Self::Disputed,
        Self::Lifted,
        Self::PodsGone,
        Self::Unopposed,
    ];
}

impl fmt::Display for LossOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Confirmed => "Kubernetes agreed",
            Self::Answered => "it answered again before Kubernetes agreed",
            Self::Disputed => "Kubernetes disagreed: its kubelet is alive",
            Self::Lifted => "more than half of the nodes fell silent, which lifted the verdict",
            Self::Unopposed => "no kubelet had undone its marks",
            Self::PodsGone => "its Pods went before Kubernetes agreed",
        })
    }
}

/// For the log and the metrics.
#[derive(Clone, Debug)]
pub enum NodeEvent {
    Lost(Loss),
    /// The loss has got its outcome. The node may still be lost.
    Concluded(Loss),
    /// A lost node has answered.
    Returned(Arc<str>),
    Counted(NodeCounts),
}

#[derive(Debug, Default)]
pub(super) struct Losses {
    /// Those that have an outcome, the latest first.
    pub(super) recent: VecDeque<Loss>,
    /// All that withdrew a Pod, in the order of [`LossOutcome::ALL`].
    pub(super) totals: [u64; LossOutcome::ALL.len()],
    pub(super) events: VecDeque<NodeEvent>,
}

impl Losses {
    /// Does nothing for a loss that has its outcome already.
    pub(super) fn conclude(
        &mut self,
        loss: Option<&mut Box<Loss>>,
        outcome: LossOutcome,
        now: Time,
    ) {
        let Some(loss) = loss.filter(|loss| loss.outcome.is_none()) else { return };
        loss.outcome = Some((outcome, now));
        self.totals[outcome as usize] += u64::from(loss.pods > 0);
        self.recent.truncate(KEPT - 1);
        self.recent.push_front(Loss::clone(loss));
        self.events.push_back(NodeEvent::Concluded(Loss::clone(loss)));
    }
}
