//! The model's specs and Pods, as the planner and the source of Pods would give them to the core.

use super::model::{NAMES, PodSpec, PodStatus, ProbeSpec};
use crate::tests::*;

pub(super) fn plan_of(spec: &PodSpec) -> Arc<Plan> {
    let probed = |name: &str, kind: &str, probe: ProbeSpec| {
        let gate = gate(&format!("{name}/{kind}"))
            .delay(probe.delay as i32 / 1000)
            .period(probe.period as i32 / 1000)
            .successes(probe.successes as i32)
            .failures(probe.failures as i32);
        if probe.exec { gate.exec() } else { gate }
    };
    let mut gates = Vec::new();
    for (name, container) in NAMES.iter().zip(&spec.containers) {
        gates.push(gate(&format!("{name}/running")));
        gates.extend(container.startup.map(|probe| probed(name, "startup", probe)));
        gates.extend(container.readiness.map(|probe| probed(name, "readiness", probe)));
    }
    gates.extend(spec.has_connect_gate.then(|| gate("app/connect")));
    let condition = v1::Gate {
        kind: GateKind::PodCondition.into(),
        condition_type: "gate".into(),
        ..Default::default()
    };
    gates.extend(spec.has_readiness_gate.then_some(GateSpec(condition)));
    let gates = plan(gates).gates.clone();
    // As the planner has it: with exec probes alone, the connect gate admits nothing.
    let mut probes =
        gates.iter().filter(|g| matches!(g.kind, GateKind::Startup | GateKind::Readiness));
    let admits_early = probes.clone().next().is_none() || probes.any(|gate| !gate.is_exec);
    Arc::new(Plan::new(gates, Arc::default(), admits_early))
}

pub(super) fn to_pod(uid: usize, version: u64, status: &PodStatus, now: u64) -> Pod {
    let starts = status.containers.iter().filter_map(|container| container.running_since);
    let newest = starts.max().map_or(status.acknowledged, |second| second as i64) + status.skew;
    let acknowledged = status.acknowledged + status.skew;
    let correction =
        node_clock_correction(status.scheduled, acknowledged, newest, now as i64 / 1000);
    let containers = NAMES.iter().zip(&status.containers).map(|(name, container)| Container {
        name: (*name).into(),
        instance: container.id,
        running: container.running_since.map(|second| {
            let by_node = second as i64 + status.skew;
            (by_node, at(((by_node + correction) as u64 * 1000).min(now)))
        }),
        has_restarted: container.has_restarted,
        started: container.started,
        ready: container.ready,
    });
    let mut pod = Pod {
        feed: status.feed,
        version,
        terminating: status.terminating,
        finished: status.finished,
        ready: if status.ready {
            ReadyCondition::True
        } else {
            ReadyCondition::False(Some(status.ready_changed + status.skew))
        },
        containers: containers.collect(),
        obstacles: crate::Obstacles::boxed(
            (!status.gate_met).then(|| "gate".to_owned()).into_iter().collect(),
            None,
        ),
        ..pod(&uid.to_string())
    };
    let identity = Arc::make_mut(&mut pod.identity);
    identity.addresses = status.ip.iter().map(|&ip| [127, 0, 0, ip].into()).collect();
    if status.is_denied {
        identity.workload = Arc::new("denied/web".parse().unwrap());
        let (key, workload) = ((uid as u128).to_be_bytes(), identity.workload.clone());
        pod.spec = Arc::new(Spec { key, workload, json: String::new() });
    }
    let nudge = status.nudge.filter(|(instances, _)| *instances == pod.instances_digest());
    pod.nudge_attempt = nudge.map(|(_, attempt)| attempt);
    pod
}
