//! A plan as the core follows it: checked once, then shared by every backend of a revision.

use std::{fmt, sync::Arc, time::Duration};

use readyline_proto::v1::{self, EarlyRouting, GateKind, Judge, Port, probe::Handler};

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    /// The gates in the planner's order, then the liveness checks.
    pub gates: Vec<Arc<Gate>>,
    pub ports: Arc<[Port]>,
    /// Whether a Pod may be admitted before it is Ready.
    pub admits_early: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Gate {
    pub id: String,
    pub container: String,
    pub kind: GateKind,
    /// The type of the Pod's condition, if that is what it waits for.
    pub condition: String,
    /// How the tracker probes it. `None` if the tracker is not its judge.
    pub action: Option<Action>,
    /// It runs a command in the container.
    pub is_exec: bool,
    pub timing: Timing,
    /// What is checked, for people.
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    /// Knative's period 0: the passes of `success_threshold` need not be a period apart.
    pub fast_passes: bool,
}

/// A probe of one port of the backend's own address. It cannot name another host.
#[derive(Debug, PartialEq, Eq)]
pub struct Action {
    pub port: u16,
    pub protocol: Protocol,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Http(HttpGet),
    Grpc { service: String, tls: bool },
}

#[derive(Default, PartialEq, Eq)]
pub struct HttpGet {
    pub path: String,
    pub tls: bool,
    pub http2: bool,
    pub headers: Vec<(String, String)>,
}

/// Leaves out the headers, whose values may be credentials.
impl fmt::Debug for HttpGet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpGet").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Plan {
    /// The position of the startup gate that must pass before `gate` is probed.
    pub fn startup_before(&self, gate: &Gate) -> Option<usize> {
        if gate.kind == GateKind::Startup {
            return None;
        }
        let is_its_startup = |other: &Arc<Gate>| {
            other.kind == GateKind::Startup && other.container == gate.container
        };
        self.gates.iter().position(is_its_startup)
    }
}

impl From<v1::Plan> for Plan {
    fn from(plan: v1::Plan) -> Self {
        let admits_early =
            matches!(plan.early_routing(), EarlyRouting::Full | EarlyRouting::Partial);
        let gates = plan.gates.into_iter().chain(plan.liveness_checks);
        Self {
            gates: gates.map(|gate| Arc::new(Gate::from(gate))).collect(),
            ports: plan.traffic_ports.into(),
            admits_early,
        }
    }
}

/// A newer planner may hand over a gate that this tracker does not understand. It gets no action,
/// so it waits for its report and can never pass by mistake.
impl From<v1::Gate> for Gate {
    fn from(gate: v1::Gate) -> Self {
        let kind = gate.kind();
        let ours = gate.judge() == Judge::Tracker && kind != GateKind::Unspecified;
        let probe = gate.probe.unwrap_or_default();
        Self {
            target: describe(kind, &gate.condition_type, probe.handler.as_ref()),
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

impl Timing {
    /// The soonest after a start that the kubelet can count `failure_threshold` failures.
    pub fn earliest_failure(&self) -> Duration {
        self.delay.saturating_add(self.period.saturating_mul(self.failure_threshold - 1))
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

fn describe(kind: GateKind, condition: &str, handler: Option<&Handler>) -> String {
    match (kind, handler) {
        (GateKind::Running, _) => "container running".to_owned(),
        (GateKind::PodCondition, _) => format!("condition {condition}"),
        (_, Some(Handler::Exec(_))) => "exec".to_owned(),
        (_, Some(Handler::TcpSocket(tcp))) => format!("TCP {}:{}", tcp.host, tcp.port),
        (_, Some(Handler::HttpGet(get))) => {
            let scheme = if get.tls { "HTTPS" } else { "HTTP" };
            let slash = if get.path.starts_with('/') { "" } else { "/" };
            format!("{scheme} {}:{}{slash}{}", get.host, get.port, get.path)
        }
        (_, Some(Handler::Grpc(grpc))) => {
            let tls = if grpc.tls { "+TLS" } else { "" };
            format!("gRPC{tls} :{} {}", grpc.port, grpc.service).trim_end().to_owned()
        }
        (_, None) => "unknown handler".to_owned(),
    }
}
