//! Whether nudging the kubelet can make a workload's Pods Ready sooner.

use readyline_proto::v1::{Container, Gate, GateKind, Judge, probe::Handler};

use crate::{
    cluster::{FeatureGate, Version},
    diagnose::Subject,
};

/// The first kubelet that reliably runs pending readiness probes when a Pod changes.
const FIRST_KUBELET: Version = Version(22);

/// Why it cannot, in a few words.
pub(crate) fn obstacle(subject: &Subject<'_>) -> Option<String> {
    let Subject { model, plan, cluster, .. } = *subject;
    let mut readiness = plan.gates.iter().filter(|gate| gate.kind() == GateKind::Readiness);
    // Knative adds queue-proxy, which always has a readiness probe.
    let is_knative = model.knative.is_some();
    let mut probed = model.containers.iter().filter(|c| c.readiness_probe.is_some()).peekable();
    let reason = if cluster.kubelet < FIRST_KUBELET {
        return Some(format!("a kubelet before {FIRST_KUBELET} ignores nudges"));
    } else if cluster.kubelet_has(FeatureGate::SCOPED_PROBES) {
        return Some(format!("a kubelet with {} ignores nudges", FeatureGate::SCOPED_PROBES.name));
    } else if model.early_routing_off {
        "early routing is off"
    } else if !is_knative && probed.peek().is_none() {
        "it has no readiness probe"
    } else if !is_knative && probed.all(is_probed_on_starting) {
        "no nudge hurries a startup probe"
    } else if model.host_network {
        "it shares its node's network"
    } else {
        return readiness.find_map(could_fail);
    };
    Some(reason.to_owned())
}

/// When its startup probe passes, the kubelet runs a container's readiness probe by itself.
fn is_probed_on_starting(container: &Container) -> bool {
    container.startup_probe.as_ref().zip(container.readiness_probe.as_ref()).is_some_and(
        |(startup, readiness)| {
            readiness.initial_delay_seconds <= startup.initial_delay_seconds
                && readiness.success_threshold == 1
        },
    )
}

/// The tracker sends no nudge while a probe is pending that the nudge could set back.
fn could_fail(gate: &Gate) -> Option<String> {
    let probe = gate.probe.as_ref().filter(|_| gate.judge() == Judge::Kubelet)?;
    match probe.handler {
        Some(Handler::Exec(_)) if probe.success_threshold == 1 => None,
        Some(Handler::Exec(_)) => Some(format!("{} needs several passes of a command", gate.id)),
        _ => Some(format!("the tracker cannot send {}", gate.id)),
    }
}
