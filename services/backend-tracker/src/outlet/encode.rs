//! Turns the core's views into the API's messages.

use readyline_proto::{
    time::{Timestamp, to_timestamp},
    v1::{
        Backend, BackendExplanation, GateStatus, Judge, NudgeState, NudgeStatus, PodCause,
        ProbeOutcome, ProbeResult,
    },
};
use readyline_tracker_core::{
    BackendView, Cause, Explanation, GateView, NudgeProgress, NudgeResponse, NudgeView, Outcome,
    Time,
};

use super::encode_nodes::pod_node;
use crate::clock::Clock;

pub(super) fn backend(view: &BackendView, clock: Clock) -> Backend {
    let BackendView { identity, status, updated } = view;
    Backend {
        uid: identity.uid.to_string(),
        name: identity.name.to_string(),
        workload: identity.workload.to_string(),
        revision_id: identity.revision_id.to_string(),
        node: identity.node.to_string(),
        addresses: view.addresses().iter().map(ToString::to_string).collect(),
        ports: identity.ports.to_vec(),
        ready: Some(status.is_ready()),
        serving: Some(status.is_serving()),
        terminating: Some(status.is_terminating()),
        early: view.is_early(),
        reason: status.reason.into(),
        message: view.to_string(),
        update_time: timestamp(*updated, clock),
        source: identity.source.into(),
        warnings: status.warning.iter().map(ToString::to_string).collect(),
    }
}

pub(super) fn explanation(explanation: &Explanation, clock: Clock) -> BackendExplanation {
    let Explanation { view, gates, instance, nudge, node, cause } = explanation;
    BackendExplanation {
        backend: Some(backend(view, clock)),
        gates: gates.iter().map(|gate| gate_status(gate, clock)).collect(),
        instance: instance.clone(),
        blocking_gate: view.status.gate.as_ref().map(|gate| gate.id.clone()).unwrap_or_default(),
        nudge: nudge.as_ref().map(nudge_status),
        node: node.as_ref().map(|node| pod_node(node, clock)),
        cause: cause.as_ref().map(pod_cause),
    }
}

fn pod_cause(cause: &Cause) -> PodCause {
    let exit = cause.last_exit.as_ref();
    PodCause {
        kind: cause.kind.into(),
        message: cause.to_string(),
        container: cause.container.to_string(),
        init_container: cause.is_init_container,
        reason: cause.reason.to_string(),
        restart_count: cause.restarts,
        last_exit_code: exit.map(|exit| exit.code),
        last_exit_reason: exit.map(|exit| exit.reason.to_string()).unwrap_or_default(),
    }
}

fn nudge_status(view: &NudgeView) -> NudgeStatus {
    use NudgeProgress as Progress;
    let state = match view.progress {
        Progress::OptedOut | Progress::Unsafe(_) | Progress::Skipped => NudgeState::Withheld,
        Progress::Stale
        | Progress::AwaitingStart
        | Progress::AwaitingGate(_)
        | Progress::AwaitingDelay(_) => NudgeState::Waiting,
        Progress::Queued => NudgeState::Queued,
        Progress::InFlight => NudgeState::Sending,
        Progress::Attempted if view.failure.is_some() => NudgeState::Failed,
        Progress::Attempted => NudgeState::Stored,
        Progress::Ended(effect) => match effect.response {
            NudgeResponse::Followed => NudgeState::Followed,
            NudgeResponse::NotFollowed => NudgeState::NotFollowed,
            NudgeResponse::Unclear => NudgeState::Unclear,
        },
    };
    NudgeStatus {
        state: state.into(),
        message: view.to_string(),
        attempts: view.attempts.into(),
        ready_after: match view.progress {
            Progress::Ended(effect) => Some(effect.ready_after.into()),
            _ => None,
        },
    }
}

fn gate_status(view: &GateView, clock: Clock) -> GateStatus {
    let judge = if view.is_probed { Judge::Tracker } else { Judge::Kubelet };
    GateStatus {
        gate: view.gate.id.clone(),
        kind: view.gate.kind.into(),
        judge: judge.into(),
        state: view.state.into(),
        since_time: timestamp(view.since, clock),
        last_result: view.last.map(|(outcome, finished)| ProbeResult {
            outcome: counts_as(outcome).into(),
            message: outcome.to_string(),
            finish_time: timestamp(finished, clock),
        }),
        attempts: view.attempts.cast_signed(),
        target: view.gate.target.clone(),
    }
}

fn counts_as(outcome: Outcome) -> ProbeOutcome {
    match outcome {
        Outcome::Passed => ProbeOutcome::Passed,
        Outcome::Redirected { .. } => ProbeOutcome::Warning,
        Outcome::Failed(_) | Outcome::FailedAfter(..) => ProbeOutcome::Failed,
        Outcome::BrokenBody => ProbeOutcome::Discarded,
        Outcome::NoSocket => ProbeOutcome::TrackerFault,
    }
}

pub(super) fn timestamp(time: Time, clock: Clock) -> Option<Timestamp> {
    Some(to_timestamp(clock.wall_time_of(time)))
}
