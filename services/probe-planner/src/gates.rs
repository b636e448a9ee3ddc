//! Compiles a probe model into a plan. The plan depends on the model alone, and any model has one.

use std::collections::HashSet;

use readyline_model::{
    container::is_port_number,
    mesh::ISTIO_PROXY,
    ports::{is_application, traffic_ports},
    queue_proxy::is_queue_proxy,
};
use readyline_proto::v1::{
    Container, EarlyRouting, Gate, GateKind, Judge, KnativeModel, Plan, Probe, ProbeModel,
    TcpSocketAction, probe::Handler,
};

pub(crate) fn plan(model: &ProbeModel) -> Plan {
    let queue_proxy = model.containers.iter().find(|container| is_queue_proxy(*container));
    let traffic_ports = traffic_ports(model.containers.iter(), model.annotated_ports.clone());
    // Routers dial queue-proxy, which passes requests on to the serving port.
    let serving_port = match model.knative.as_ref().filter(|_| queue_proxy.is_some()) {
        Some(knative) if is_port_number(knative.serving_port) => knative.serving_port,
        Some(_) => 0,
        None => traffic_ports.first().map_or(0, |port| port.number),
    };
    let mut plan = Plan { serving_port, traffic_ports, ..Plan::default() };
    let connecting = serving_container(model, serving_port)
        .filter(|_| serving_port != 0 && !is_covered(model, serving_port))
        .filter(|serving| !is_probed_through_istio(model, serving));

    for container in &model.containers {
        let is =
            |other: Option<&Container>| other.is_some_and(|other| std::ptr::eq(container, other));
        let probed = |kind, probe: &Probe| {
            let (judge, reason) = judge(model, probe);
            gate(container, kind, judge, reason, Some(probe.clone()))
        };
        plan.gates.push(gate(
            container,
            GateKind::Running,
            Judge::Kubelet,
            "Only the kubelet knows that the container is running.",
            None,
        ));
        plan.gates
            .extend(container.startup_probe.as_ref().map(|probe| probed(GateKind::Startup, probe)));
        plan.gates.extend(container.readiness_probe.as_ref().map(|probe| match &model.knative {
            Some(knative) if is(queue_proxy) => {
                let mut gate = probed(GateKind::Readiness, &with_users_timings(probe, knative));
                gate.reason.push_str(" It stands for the probes that queue-proxy runs.");
                gate
            }
            _ => probed(GateKind::Readiness, probe),
        }));
        plan.gates.extend(is(connecting).then(|| connect_gate(model, container, serving_port)));
        plan.liveness_checks.extend(
            container.liveness_probe.as_ref().map(|probe| probed(GateKind::Liveness, probe)),
        );
    }
    let mut seen = HashSet::new();
    plan.gates.extend(
        model
            .readiness_gates
            .iter()
            .filter(|condition| seen.insert(*condition))
            .map(|condition| condition_gate(condition)),
    );
    plan.early_routing = early_routing(model, &plan.gates).into();
    plan
}

fn applications(model: &ProbeModel) -> impl Iterator<Item = &Container> {
    model.containers.iter().filter(|container| is_application(*container))
}

pub(crate) fn serving_container(model: &ProbeModel, port: i32) -> Option<&Container> {
    let declares =
        |container: &&Container| container.ports.iter().any(|declared| declared.number == port);
    let named = |knative: &KnativeModel| {
        model.containers.iter().find(|container| container.name == knative.serving_container)
    };
    (model.knative.as_ref().and_then(named))
        .or_else(|| applications(model).chain(&model.containers).find(declares))
        .or_else(|| applications(model).chain(&model.containers).next())
}

/// The port and the host of a network probe.
pub(crate) fn target(probe: &Probe) -> Option<(i32, &str)> {
    match probe.handler.as_ref()? {
        Handler::HttpGet(get) => Some((get.port, &get.host)),
        Handler::TcpSocket(tcp) => Some((tcp.port, &tcp.host)),
        Handler::Grpc(grpc) => Some((grpc.port, "")),
        Handler::Exec(_) => None,
    }
}

/// Whether some readiness probe already shows that `port` is open.
fn is_covered(model: &ProbeModel, port: i32) -> bool {
    let own = model.containers.iter().filter_map(|container| container.readiness_probe.as_ref());
    let mut probes = own.chain(model.knative.iter().flat_map(|knative| &knative.queue_probes));
    probes.any(|probe| {
        target(probe) == Some((port, ""))
            && (!probe.has_unknown_fields || model.mesh || model.host_network)
    })
}

/// Whether Istio's injector has rewritten the container's readiness probe. The proxy's agent then
/// runs the original from inside the pod, where no mesh makes a closed port look open.
fn is_probed_through_istio(model: &ProbeModel, container: &Container) -> bool {
    let handler = container.readiness_probe.as_ref().and_then(|probe| probe.handler.as_ref());
    let path = format!("/app-health/{}/readyz", container.name);
    matches!(handler, Some(Handler::HttpGet(get)) if get.path == path && get.host.is_empty())
        && model.containers.iter().any(|other| other.name == ISTIO_PROXY)
}

fn judge(model: &ProbeModel, probe: &Probe) -> (Judge, &'static str) {
    let reason = match (&probe.handler, target(probe)) {
        (Some(Handler::Exec(_)), _) => "Only the kubelet can run a command in the container.",
        (_, None) => "Readyline does not know this probe's handler.",
        _ if probe.has_unknown_fields => {
            "The probe has a field or value that Readyline does not know."
        }
        (_, Some((_, host))) if !host.is_empty() => {
            "The probe names a host, and the tracker dials only the backend's own address."
        }
        (_, Some((port, _))) if !is_port_number(port) => {
            "The probe's port does not resolve to a number."
        }
        _ if model.host_network => HOST_NETWORK,
        (Some(Handler::TcpSocket(_)), _) if model.mesh => MESH,
        _ => return (Judge::Tracker, "The tracker can send this probe itself."),
    };
    (Judge::Kubelet, reason)
}

const HOST_NETWORK: &str = "The pod shares its node's network, where another process could answer.";
const MESH: &str = "Behind a mesh every port looks open, so a bare connect proves nothing.";

/// queue-proxy's own probe, with the longest delay and the highest threshold of the user's probes
/// behind it. queue-proxy itself ignores their delays, and most of their thresholds.
fn with_users_timings(own: &Probe, knative: &KnativeModel) -> Probe {
    let mut probe = own.clone();
    probe.fast_passes = knative.queue_probes.first().is_some_and(|serving| serving.fast_passes);
    for queued in &knative.queue_probes {
        probe.initial_delay_seconds = probe.initial_delay_seconds.max(queued.initial_delay_seconds);
        probe.success_threshold = probe.success_threshold.max(queued.success_threshold);
        if queued.success_threshold > 1 && !queued.fast_passes {
            probe.period_seconds = probe.period_seconds.max(queued.period_seconds);
            probe.fast_passes = false;
        }
    }
    probe
}

fn connect_gate(model: &ProbeModel, container: &Container, port: i32) -> Gate {
    let probe = Probe {
        handler: Some(Handler::TcpSocket(TcpSocketAction { port, host: String::new() })),
        period_seconds: 1,
        timeout_seconds: 1,
        success_threshold: 1,
        failure_threshold: 3,
        ..Probe::default()
    };
    let (judge, reason) = match judge(model, &probe) {
        (Judge::Tracker, _) => (
            Judge::Tracker,
            "No readiness probe covers the serving port, so the tracker checks that it is open.",
        ),
        kubelet => kubelet,
    };
    gate(container, GateKind::Connect, judge, reason, Some(probe))
}

fn gate(
    container: &Container,
    kind: GateKind,
    judge: Judge,
    reason: &str,
    probe: Option<Probe>,
) -> Gate {
    let suffix = match kind {
        GateKind::Startup => "/startup",
        GateKind::Readiness => "/readiness",
        GateKind::Connect => "/connect",
        GateKind::Liveness => "/liveness",
        _ => "/running",
    };
    Gate {
        id: [&container.name, suffix].concat(),
        container: container.name.clone(),
        kind: kind.into(),
        judge: judge.into(),
        reason: reason.to_owned(),
        probe,
        condition_type: String::new(),
        queue_proxy: is_queue_proxy(container),
    }
}

fn condition_gate(condition: &str) -> Gate {
    Gate {
        id: format!("condition:{condition}"),
        kind: GateKind::PodCondition.into(),
        judge: Judge::Kubelet.into(),
        reason: "A controller sets this condition on the Pod.".to_owned(),
        condition_type: condition.to_owned(),
        ..Gate::default()
    }
}

/// The connect gate counts as a probe where it is all there is, and for Knative, where it stands
/// for queue-proxy's own check. One that waits for the kubelet always counts.
fn early_routing(model: &ProbeModel, gates: &[Gate]) -> EarlyRouting {
    let is_probe = |gate: &Gate| matches!(gate.kind(), GateKind::Startup | GateKind::Readiness);
    let counts_connect = model.knative.is_some() || !gates.iter().any(is_probe);
    let counted = gates.iter().filter(|gate| {
        is_probe(gate)
            || gate.kind() == GateKind::Connect
                && (counts_connect || gate.judge() == Judge::Kubelet)
    });
    let has = |judge| counted.clone().any(|gate| gate.judge() == judge);
    if model.early_routing_off || !has(Judge::Tracker) {
        EarlyRouting::None
    } else if has(Judge::Kubelet) {
        EarlyRouting::Partial
    } else {
        EarlyRouting::Full
    }
}

/// Whether Knative's activator may safely route before the Pod is Ready: queue-proxy sees neither
/// exec probes nor startup probes.
pub(crate) fn allows_probe_optimization(model: &ProbeModel) -> bool {
    !model.containers.iter().any(|container| {
        let readiness = container.readiness_probe.as_ref().and_then(|probe| probe.handler.as_ref());
        container.startup_probe.is_some() || matches!(readiness, Some(Handler::Exec(_)))
    })
}
