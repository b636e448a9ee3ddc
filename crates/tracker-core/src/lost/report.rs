//! What operators are told of nodes, and of the Pods on them.

use std::{cmp::Reverse, fmt, sync::Arc};

use super::{
    Guard, Loss, LossOutcome, LostNodes, LostNodesMode, MarkProgress, Member, NodeEvent, node::Node,
};
use crate::{Identity, Time};

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeState {
    Lost,
    Silent,
    NeverHeard,
    Answering,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    /// In the order of [`NodeState`].
    pub nodes: [usize; 4],
    /// Of the Pods on lost nodes. Under `Observe`, those that would be withdrawn count as such.
    pub withdrawn: usize,
    pub kept: usize,
    /// What keeps the tracker from giving any verdict.
    pub guard: Option<Guard>,
}

/// A node that does not answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeView {
    pub name: Arc<str>,
    pub state: NodeState,
    pub silent_since: Time,
    /// Its Pods that are Ready or marked, how many of them are withdrawn, and how many of those marked.
    pub pods: usize,
    pub withdrawn: usize,
    pub marked: usize,
    /// What keeps the first of the others in.
    pub guard: Option<Guard>,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub mode: LostNodesMode,
    pub counts: NodeCounts,
    pub nodes: Vec<NodeView>,
    /// The latest first.
    pub losses: Vec<Loss>,
    /// The losses that withdrew a Pod, in the order of [`LossOutcome::ALL`].
    pub totals: [u64; LossOutcome::ALL.len()],
}

/// A Pod on a node that does not answer. `Display` says what follows for it, in a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodOnNode {
    pub node: Arc<str>,
    pub state: NodeState,
    pub silent_since: Time,
    /// `None` if it is withdrawn, or would be.
    pub guard: Option<Guard>,
    pub mode: LostNodesMode,
    pub mark: Option<MarkProgress>,
}

impl fmt::Display for PodOnNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.guard, &self.mark) {
            (_, Some(MarkProgress::Stored)) => {
                f.write_str("marked: its Ready is false until its kubelet restores it")
            }
            (Some(guard), _) => write!(f, "kept: {guard}"),
            _ if self.mode == LostNodesMode::Observe => {
                f.write_str("would be withdrawn, but --lost-nodes is observe")
            }
            (None, None) => f.write_str("withdrawn until the node answers"),
            (None, Some(MarkProgress::Pending(None))) => {
                f.write_str("withdrawn, and about to be marked")
            }
            (None, Some(MarkProgress::Pending(Some(cause)))) => {
                write!(f, "withdrawn, but marking it failed: {cause}")
            }
            (None, Some(MarkProgress::KubeletAlive)) => f.write_str(
                "withdrawn; its kubelet is alive, so it is not marked until the node has answered",
            ),
        }
    }
}

fn state_of(node: &Node, now: Time) -> NodeState {
    match node.is_silent(now) {
        _ if node.loss.is_some() => NodeState::Lost,
        true if node.is_heard() => NodeState::Silent,
        false if node.is_heard() => NodeState::Answering,
        _ => NodeState::NeverHeard,
    }
}

impl LostNodes {
    /// Announces the counts, if they have changed.
    pub(crate) fn count(&mut self, now: Time) {
        let mut counts = NodeCounts { guard: self.check.guard(now), ..NodeCounts::default() };
        self.nodes.values().for_each(|node| counts.nodes[state_of(node, now) as usize] += 1);
        for affected in self.affected.values() {
            counts.withdrawn += affected.withdrawn;
            counts.kept += affected.pods.len().saturating_sub(affected.withdrawn);
        }
        // With no node, nothing would tell when a guard ends.
        counts.guard.take_if(|_| self.nodes.is_empty());
        if std::mem::replace(&mut self.counts, counts) != counts {
            self.losses.events.push_back(NodeEvent::Counted(counts));
        }
    }

    /// With `limit` nodes and as many losses at most.
    pub(crate) fn report(&self, limit: usize, now: Time) -> NodeReport {
        let states = self.nodes.iter().map(|(name, node)| (state_of(node, now), name, node));
        let mut listed: Vec<(NodeState, &Arc<str>, &Node)> =
            states.filter(|(state, ..)| *state != NodeState::Answering).collect();
        listed.sort_by_key(|(state, ..)| *state);
        let view = |(state, name, node): (NodeState, &Arc<str>, &Node)| {
            let guards = node.members.iter().map(|member| self.guard_of(node, member, now));
            NodeView {
                name: name.clone(),
                state,
                silent_since: node.silence.as_ref().map_or(now, |silence| silence.since),
                pods: node.members.len(),
                withdrawn: guards.clone().filter(Option::is_none).count(),
                marked: node.members.iter().filter(|member| member.is_marked).count(),
                guard: guards.flatten().next(),
            }
        };
        let open = self.nodes.values().filter_map(|node| node.loss.as_deref());
        let mut losses: Vec<&Loss> =
            open.filter(|loss| loss.outcome.is_none()).chain(&self.losses.recent).collect();
        losses.sort_by_key(|loss| Reverse(loss.lost_at));
        NodeReport {
            mode: self.settings.mode,
            counts: self.counts,
            nodes: listed.into_iter().take(limit).map(view).collect(),
            losses: losses.into_iter().take(limit).cloned().collect(),
            totals: self.losses.totals,
        }
    }

    /// `None` unless the Pod is Ready or marked, and its node does not answer.
    pub(crate) fn explain(&self, pod: &Identity, now: Time) -> Option<PodOnNode> {
        let node = self.nodes.get(&pod.node)?;
        let (member, silence) = (node.member(&pod.uid)?, node.silence.as_ref()?);
        let state = Some(state_of(node, now)).filter(|state| *state != NodeState::Answering)?;
        let lost = self.affected.get(&pod.workload).and_then(|own| own.pods.get(&pod.uid));
        let mark = match lost {
            _ if member.is_marked => Some(MarkProgress::Stored),
            _ if self.settings.mode != LostNodesMode::Mark => None,
            _ if node.has_live_kubelet => Some(MarkProgress::KubeletAlive),
            lost => lost.map(|lost| lost.mark.progress()),
        };
        Some(PodOnNode {
            node: pod.node.clone(),
            state,
            silent_since: silence.since,
            guard: self.guard_of(node, member, now),
            mode: self.settings.mode,
            mark,
        })
    }

    /// For a Pod on a node that does not answer.
    fn guard_of(&self, node: &Node, member: &Member, now: Time) -> Option<Guard> {
        match self.affected.get(&member.pod.workload).and_then(|own| own.pods.get(&member.pod.uid))
        {
            _ if member.is_marked => None,
            Some(lost) if now < lost.lost_at => Some(Guard::TooSoon),
            Some(lost) => lost.guard,
            None if !node.is_heard() => Some(Guard::NeverHeard),
            None => self.check.guard(now).or(Some(Guard::TooSoon)),
        }
    }
}
