//! Finds the nodes whose kubelets ignore nudges, from the starts on which one should have worked.
//!
//! Such a kubelet's own timer still follows one nudge in five, at the default period. So a miss
//! counts for twice as much as a hit, and it takes a run of either to change the verdict.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::Time;

const MISS: u8 = 2;
/// Three misses in a row mark a node.
const MARKED_AT: u8 = 3 * MISS;
/// Three hits in a row clear it.
const CLEARED_AT: u8 = MARKED_AT - 3;
/// On a marked node one start is nudged all the same, to notice a change. The first comes soon, as
/// the kubelet may only have been busy, and the interval then doubles up to the longest.
const FIRST_TRIAL_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_TRIAL_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// A node that has given no evidence for this long may be gone.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// Holds only the nodes with a miss against them.
#[derive(Debug, Default)]
pub(crate) struct Nodes {
    by_name: BTreeMap<Arc<str>, Node>,
    next_sweep: Option<Time>,
}

#[derive(Debug, Default)]
struct Node {
    score: u8,
    is_marked: bool,
    last_evidence: Time,
    next_trial: Time,
    trial_interval: Duration,
}

impl Nodes {
    /// Whether a start on `node` is to be nudged. On a marked one it must be able to give evidence.
    pub(crate) fn allow(&mut self, node: &str, gives_evidence: bool, now: Time) -> bool {
        let Some(node) = self.by_name.get_mut(node).filter(|node| node.is_marked) else {
            return true;
        };
        let is_trial = gives_evidence && now >= node.next_trial;
        if is_trial {
            node.trial_interval = (2 * node.trial_interval).min(LONGEST_TRIAL_INTERVAL);
            node.next_trial = now + node.trial_interval;
        }
        is_trial
    }

    /// Returns whether that marks or clears the node.
    pub(crate) fn record(&mut self, name: &Arc<str>, is_hit: bool, now: Time) -> bool {
        let node = self.by_name.entry(name.clone()).or_default();
        let was_marked = node.is_marked;
        node.score =
            if is_hit { node.score.saturating_sub(1) } else { (node.score + MISS).min(MARKED_AT) };
        node.is_marked = node.score == MARKED_AT || (was_marked && node.score > CLEARED_AT);
        if !was_marked {
            node.trial_interval = FIRST_TRIAL_INTERVAL;
        }
        // After a hit, the next start shows whether it was chance.
        (node.last_evidence, node.next_trial) =
            (now, if is_hit { now } else { now + node.trial_interval });
        let has_changed = node.is_marked != was_marked;
        if node.score == 0 {
            self.by_name.remove(name);
        } else {
            self.next_sweep.get_or_insert(now + SWEEP_INTERVAL);
        }
        has_changed
    }

    /// The nodes that ignore nudges, in order.
    pub(crate) fn marked(&self) -> Vec<Arc<str>> {
        let marked = self.by_name.iter().filter(|(_, node)| node.is_marked);
        marked.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn next_sweep(&self) -> Option<Time> {
        self.next_sweep
    }

    /// Forgets old evidence, if that is due. Returns whether a marked node was forgotten.
    pub(crate) fn sweep(&mut self, now: Time) -> bool {
        if self.next_sweep.is_none_or(|due| due > now) {
            return false;
        }
        let is_old =
            |_: &Arc<str>, node: &mut Node| now.since(node.last_evidence) >= FORGOTTEN_AFTER;
        let marked = self.by_name.extract_if(.., is_old).filter(|(_, node)| node.is_marked).count();
        self.next_sweep = (!self.by_name.is_empty()).then(|| now + SWEEP_INTERVAL);
        marked > 0
    }
}
