//! A plan as the core follows it: checked once, then shared by every backend of a revision.

mod decode;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use readyline_proto::v1::{GateKind, Port};

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    /// The gates in the planner's order, then the liveness checks.
    pub gates: Vec<Arc<Gate>>,
    pub ports: Arc<[Port]>,
    /// Whether a Pod may be admitted before it is Ready.
    pub admits_early: bool,
    /// For each gate, the position of its container's startup gate.
    startups: Box<[Option<usize>]>,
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
    /// Its container is Knative's queue-proxy.
    pub is_queue_proxy: bool,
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
    pub fn new(gates: Vec<Arc<Gate>>, ports: Arc<[Port]>, admits_early: bool) -> Self {
        let startups = gates.iter().enumerate().filter(|(_, gate)| gate.kind == GateKind::Startup);
        let by_container: HashMap<&str, usize> =
            startups.map(|(index, gate)| (gate.container.as_str(), index)).collect();
        let startup_of = |gate: &Arc<Gate>| {
            by_container.get(&*gate.container).copied().filter(|_| gate.kind != GateKind::Startup)
        };
        let startups = gates.iter().map(startup_of).collect();
        Self { gates, ports, admits_early, startups }
    }

    /// The position of the startup gate that must pass before the gate at `index` is probed.
    pub(crate) fn startup_before(&self, index: usize) -> Option<usize> {
        self.startups[index]
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        let of_gate = |gate: &Arc<Gate>| {
            let headers: usize = match gate.action.as_ref().map(|action| &action.protocol) {
                Some(Protocol::Http(get)) => (get.headers.iter())
                    .map(|(name, value)| size_of::<(String, String)>() + name.len() + value.len())
                    .sum(),
                _ => 0,
            };
            // The target repeats a path or a service name, and the ID a container or a condition.
            size_of::<Gate>() + 2 * (gate.id.len() + gate.target.len()) + headers
        };
        size_of_val(&*self.ports) + self.gates.iter().map(of_gate).sum::<usize>()
    }
}

impl Timing {
    /// The soonest after a start that the kubelet can count `failure_threshold` failures.
    pub fn earliest_failure(&self) -> Duration {
        self.delay.saturating_add(self.period.saturating_mul(self.failure_threshold - 1))
    }
}
