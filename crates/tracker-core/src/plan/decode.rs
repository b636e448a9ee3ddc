//! Makes the core's plan from the planner's message.

use std::{sync::Arc, time::Duration};

use readyline_model::{gate::describe, queue_proxy};
use readyline_proto::v1::{self, EarlyRouting, GateKind, Judge, probe::Handler};

use super::{Action, Gate, HttpGet, Plan, Protocol, Timing};

impl From<v1::Plan> for Plan {
    fn from(plan: v1::Plan) -> Self {
        let admits_early =
            matches!(plan.early_routing(), EarlyRouting::Full | EarlyRouting::Partial);
        // An older planner does not set the flag. Its plan for a Knative Pod has this port.
        let is_knative = plan.traffic_ports.iter().any(|port| port.name == queue_proxy::PORT_NAME);
        let gates = plan.gates.into_iter().chain(plan.liveness_checks).map(|mut gate| {
            gate.queue_proxy |= is_knative && gate.container == queue_proxy::CONTAINER_NAME;
            Arc::new(Gate::from(gate))
        });
        Self::new(gates.collect(), plan.traffic_ports.into(), admits_early)
    }
}

/// A newer planner may hand over a gate that this tracker does not understand. It gets no action,
/// so it waits for its report and can never pass by mistake.
impl From<v1::Gate> for Gate {
    fn from(gate: v1::Gate) -> Self {
        let (kind, target) = (gate.kind(), describe(&gate));
        let ours = gate.judge() == Judge::Tracker && kind != GateKind::Unspecified;
        let probe = gate.probe.unwrap_or_default();
        Self {
            target,
            is_queue_proxy: gate.queue_proxy,
            timing: Timing::from(&probe),
            is_exec: matches!(probe.handler, Some(Handler::Exec(_))),
            action: probe.handler.filter(|_| ours && !probe.has_unknown_fields).and_then(action),
            id: gate.id,
            container: gate.container,
            condition: gate.condition_type,
            kind,
        }
    }
}

impl From<&v1::Probe> for Timing {
    fn from(probe: &v1::Probe) -> Self {
        let count = |value: i32| value.max(1).unsigned_abs();
        let seconds = |value: u32| Duration::from_secs(value.into());
        Self {
            delay: seconds(probe.initial_delay_seconds.max(0).unsigned_abs()),
            period: seconds(count(probe.period_seconds)),
            timeout: seconds(count(probe.timeout_seconds)),
            success_threshold: count(probe.success_threshold),
            failure_threshold: count(probe.failure_threshold),
            fast_passes: probe.fast_passes,
        }
    }
}

fn action(handler: Handler) -> Option<Action> {
    let (port, protocol) = match handler {
        Handler::TcpSocket(tcp) if tcp.host.is_empty() => (tcp.port, Protocol::Tcp),
        Handler::HttpGet(get) if get.host.is_empty() => {
            let headers = get.headers.into_iter().map(|h| (h.name, h.value)).collect();
            let request = HttpGet { path: get.path, tls: get.tls, http2: get.http2, headers };
            (get.port, Protocol::Http(request))
        }
        Handler::Grpc(grpc) => (grpc.port, Protocol::Grpc { service: grpc.service, tls: grpc.tls }),
        _ => return None,
    };
    let port = u16::try_from(port).ok().filter(|&port| port != 0)?;
    Some(Action { port, protocol })
}
