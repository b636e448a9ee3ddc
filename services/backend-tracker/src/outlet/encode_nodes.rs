//! Turns what the core says of lost nodes into the API's messages.

use readyline_proto::v1::{self, NodeGuard, NodeLossOutcome};
use readyline_tracker_core::{
    Guard, Loss, LossOutcome, LostNodesMode, NodeReport, NodeState, NodeView, PodOnNode,
};

use super::encode::timestamp;
use crate::clock::Clock;

pub(super) fn lost_nodes(report: &NodeReport, clock: Clock) -> v1::LostNodes {
    let NodeReport { mode, counts, nodes, losses, totals } = report;
    let mode = match mode {
        LostNodesMode::Observe => v1::LostNodesMode::Observe,
        LostNodesMode::Withdraw => v1::LostNodesMode::Withdraw,
        LostNodesMode::Mark => v1::LostNodesMode::Mark,
    };
    let total = |(own, total): (LossOutcome, &u64)| v1::NodeLossCount {
        outcome: outcome(own).into(),
        count: Some(total.cast_signed()),
    };
    let in_state = |state: NodeState| count(counts.nodes[state as usize]);
    v1::LostNodes {
        mode: mode.into(),
        answering: in_state(NodeState::Answering),
        silent: in_state(NodeState::Silent),
        lost: in_state(NodeState::Lost),
        never_heard: in_state(NodeState::NeverHeard),
        guard: guard(counts.guard).into(),
        guard_message: sentence(counts.guard),
        nodes: nodes.iter().map(|view| node(view, clock)).collect(),
        losses: losses.iter().map(|own| loss(own, clock)).collect(),
        loss_counts: LossOutcome::ALL.into_iter().zip(totals).map(total).collect(),
    }
}

pub(super) fn pod_node(pod: &PodOnNode, clock: Clock) -> v1::PodNodeStatus {
    v1::PodNodeStatus {
        node: pod.node.to_string(),
        state: state(pod.state).into(),
        silence_time: timestamp(pod.silent_since, clock),
        guard: guard(pod.guard).into(),
        message: pod.to_string(),
    }
}

fn node(view: &NodeView, clock: Clock) -> v1::UnansweringNode {
    v1::UnansweringNode {
        node: view.name.to_string(),
        state: state(view.state).into(),
        silence_time: timestamp(view.silent_since, clock),
        pods: count(view.pods),
        withdrawn: count(view.withdrawn),
        marked: count(view.marked),
        guard: guard(view.guard).into(),
        guard_message: sentence(view.guard),
    }
}

fn loss(loss: &Loss, clock: Clock) -> v1::NodeLoss {
    let (known, at) = loss.outcome.unzip();
    v1::NodeLoss {
        node: loss.node.to_string(),
        silence_time: timestamp(loss.silent_since, clock),
        loss_time: timestamp(loss.lost_at, clock),
        pods: count(loss.pods),
        outcome: known.map_or(NodeLossOutcome::Unspecified, outcome).into(),
        outcome_time: at.and_then(|at| timestamp(at, clock)),
        message: sentence(known),
    }
}

fn state(state: NodeState) -> v1::NodeState {
    match state {
        NodeState::Lost => v1::NodeState::Lost,
        NodeState::Silent => v1::NodeState::Silent,
        NodeState::NeverHeard => v1::NodeState::NeverHeard,
        NodeState::Answering => v1::NodeState::Unspecified,
    }
}

fn guard(guard: Option<Guard>) -> NodeGuard {
    guard.map_or(NodeGuard::Unspecified, |guard| match guard {
        Guard::NeverHeard => NodeGuard::NeverHeard,
        Guard::TooSoon => NodeGuard::TooSoon,
        Guard::LateTimers => NodeGuard::LateTimers,
        Guard::NoSockets => NodeGuard::NoSockets,
        Guard::StaleWatch => NodeGuard::StaleWatch,
        Guard::MostNodesSilent => NodeGuard::MostNodesSilent,
        Guard::LastBackend => NodeGuard::LastBackend,
        Guard::NoWitness => NodeGuard::NoWitness,
        Guard::SharedAddress => NodeGuard::SharedAddress,
    })
}

fn outcome(outcome: LossOutcome) -> NodeLossOutcome {
    match outcome {
        LossOutcome::Confirmed => NodeLossOutcome::Confirmed,
        LossOutcome::Answered => NodeLossOutcome::Answered,
        LossOutcome::Disputed => NodeLossOutcome::Disputed,
        LossOutcome::Lifted => NodeLossOutcome::Lifted,
        LossOutcome::Unopposed => NodeLossOutcome::Unopposed,
        LossOutcome::PodsGone => NodeLossOutcome::PodsGone,
    }
}

fn sentence(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn count(count: usize) -> Option<i32> {
    Some(i32::try_from(count).unwrap_or(i32::MAX))
}
