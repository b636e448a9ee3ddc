//! The part of a pod spec that the rules read, as written. A zero or an empty string means
//! "not set", as it does in the Kubernetes API. Probes and ports serialize as that API's JSON.

use std::{borrow::Cow, fmt};

use readyline_model::container::ContainerView;
use serde::Serialize;

use crate::findings::quoted;

const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, Default)]
pub(crate) struct PodSpec<'a> {
    /// Where it is in the manifest, such as `spec.template.spec`.
    pub(crate) path: &'a str,
    pub(crate) containers: Vec<Container<'a>>,
    pub(crate) init_containers: Vec<Container<'a>>,
    pub(crate) host_network: bool,
    pub(crate) readiness_gates: Vec<&'a str>,
    pub(crate) termination_grace_period_seconds: Option<i64>,
    pub(crate) restart_policy: &'a str,
}

impl<'a> PodSpec<'a> {
    /// Regular containers, then init containers.
    pub(crate) fn all_containers(&self) -> impl Iterator<Item = &Container<'a>> {
        self.containers.iter().chain(&self.init_containers)
    }

    /// Regular containers, then native sidecars.
    pub(crate) fn running_containers(&self) -> impl Iterator<Item = &Container<'a>> {
        self.all_containers()
            .filter(|container| !container.is_init || container.is_native_sidecar())
    }

    pub(crate) fn grace_seconds(&self) -> i64 {
        self.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Container<'a> {
    /// Where it is in the manifest, such as `spec.containers[0]`.
    pub(crate) path: String,
    pub(crate) is_init: bool,
    pub(crate) name: Cow<'a, str>,
    pub(crate) image: &'a str,
    /// `command`, then `args`.
    pub(crate) command_line: Vec<&'a str>,
    pub(crate) env: Vec<EnvVar<'a>>,
    /// It has variables whose names the manifest does not show.
    pub(crate) has_env_from: bool,
    pub(crate) ports: Vec<ContainerPort<'a>>,
    pub(crate) startup: Option<Probe<'a>>,
    pub(crate) readiness: Option<Probe<'a>>,
    pub(crate) liveness: Option<Probe<'a>>,
    pub(crate) lifecycle: Option<Box<Lifecycle<'a>>>,
    pub(crate) restart_policy: Option<&'a str>,
}

impl ContainerView for Container<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_native_sidecar(&self) -> bool {
        self.is_init && self.restart_policy == Some("Always")
    }

    fn tcp_ports(&self) -> impl Iterator<Item = (&str, i32)> {
        self.ports.iter().filter(|port| port.is_tcp()).map(|port| (port.name, port.container_port))
    }
}

impl<'a> Container<'a> {
    pub(crate) fn probes(&self) -> impl Iterator<Item = (ProbeKind, &Probe<'a>)> {
        let probes = [&self.startup, &self.readiness, &self.liveness];
        ProbeKind::ALL
            .into_iter()
            .zip(probes)
            .filter_map(|(kind, probe)| Some((kind, probe.as_ref()?)))
    }

    /// Each hook, with its path in the container.
    pub(crate) fn hooks(&self) -> impl Iterator<Item = (&'static str, &Handlers<'a>)> {
        let post_start = self.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref());
        [("lifecycle.postStart", post_start), ("lifecycle.preStop", self.pre_stop())]
            .into_iter()
            .filter_map(|(field, hook)| Some((field, hook?)))
    }

    pub(crate) fn pre_stop(&self) -> Option<&Handlers<'a>> {
        self.lifecycle.as_ref()?.pre_stop.as_ref()
    }

    /// The numbers of the ports that its probes connect to.
    pub(crate) fn probed_ports(&self) -> impl Iterator<Item = i32> {
        self.probes().filter_map(|(_, probe)| self.resolve(probe.handlers.target()?.port))
    }

    /// The number of a probe's or a hook's port. The kubelet looks a name up in this container alone.
    pub(crate) fn resolve(&self, port: PortRef<'_>) -> Option<i32> {
        match port {
            PortRef::Number(number) => Some(number),
            PortRef::Name(name) => (self.ports.iter())
                .find(|port| !name.is_empty() && port.name == name)
                .map(|port| port.container_port),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EnvVar<'a> {
    pub(crate) name: &'a str,
    /// `None` if it comes from `valueFrom`.
    pub(crate) value: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ContainerPort<'a> {
    pub(crate) name: &'a str,
    pub(crate) container_port: i32,
    pub(crate) host_port: i32,
    pub(crate) host_ip: &'a str,
    pub(crate) protocol: &'a str,
}

impl ContainerPort<'_> {
    pub(crate) fn protocol(&self) -> &str {
        if self.protocol.is_empty() { "TCP" } else { self.protocol }
    }

    pub(crate) fn is_tcp(&self) -> bool {
        self.protocol() == "TCP"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    Startup,
    Readiness,
    Liveness,
}

impl ProbeKind {
    pub(crate) const ALL: [Self; 3] = [Self::Startup, Self::Readiness, Self::Liveness];

    /// Its key in a container.
    pub(crate) fn field(self) -> &'static str {
        match self {
            Self::Startup => "startupProbe",
            Self::Readiness => "readinessProbe",
            Self::Liveness => "livenessProbe",
        }
    }
}

impl fmt::Display for ProbeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field().trim_end_matches("Probe"))
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Probe<'a> {
    #[serde(flatten)]
    pub(crate) handlers: Handlers<'a>,
    #[serde(flatten)]
    pub(crate) timing: Timing,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) termination_grace_period_seconds: Option<i64>,
    /// Something in it could not be read.
    #[serde(skip)]
    pub(crate) has_unknown_fields: bool,
    /// It is Knative's default, and not in the manifest.
    #[serde(skip)]
    pub(crate) is_implied: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timing {
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) initial_delay_seconds: i32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) timeout_seconds: i32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) period_seconds: i32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) success_threshold: i32,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) failure_threshold: i32,
}

impl Timing {
    /// With Kubernetes' defaults for what is not set.
    pub(crate) fn defaulted(self) -> Self {
        let or = |value: i32, default| if value > 0 { value } else { default };
        Self {
            initial_delay_seconds: or(self.initial_delay_seconds, 0),
            timeout_seconds: or(self.timeout_seconds, 1),
            period_seconds: or(self.period_seconds, 10),
            success_threshold: or(self.success_threshold, 1),
            failure_threshold: or(self.failure_threshold, 3),
        }
    }

    /// The seconds from the start of the first attempt to the verdict, if every attempt times out.
    pub(crate) fn shortest_fatal_hang(self) -> i64 {
        let spacing = self.period_seconds.max(self.timeout_seconds);
        i64::from(self.failure_threshold - 1) * i64::from(spacing) + i64::from(self.timeout_seconds)
    }

    pub(crate) fn fields(self) -> [(&'static str, i32); 5] {
        [
            ("initialDelaySeconds", self.initial_delay_seconds),
            ("timeoutSeconds", self.timeout_seconds),
            ("periodSeconds", self.period_seconds),
            ("successThreshold", self.success_threshold),
            ("failureThreshold", self.failure_threshold),
        ]
    }
}

/// What a probe or a hook does. A valid one has exactly one of these.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Handlers<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exec: Option<Exec<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) http_get: Option<HttpGet<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tcp_socket: Option<TcpSocket<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) grpc: Option<Grpc<'a>>,
    /// Seconds. Only hooks have it, and they are never serialized.
    #[serde(skip)]
    pub(crate) sleep: Option<i64>,
}

/// Where a network handler connects.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target<'a> {
    /// The handler's key, such as `httpGet`.
    pub(crate) field: &'static str,
    pub(crate) host: &'a str,
    pub(crate) port: PortRef<'a>,
}

impl<'a> Handlers<'a> {
    /// The keys of those that are present, in the order in which Kubernetes checks them.
    pub(crate) fn present(&self) -> impl Iterator<Item = &'static str> + use<> {
        [
            ("exec", self.exec.is_some()),
            ("httpGet", self.http_get.is_some()),
            ("tcpSocket", self.tcp_socket.is_some()),
            ("grpc", self.grpc.is_some()),
            ("sleep", self.sleep.is_some()),
        ]
        .into_iter()
        .filter_map(|(field, is_present)| is_present.then_some(field))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.present().next().is_none()
    }

    pub(crate) fn target(&self) -> Option<Target<'a>> {
        let (field, host, port) = match self {
            Self { http_get: Some(get), .. } => ("httpGet", get.host, get.port),
            Self { tcp_socket: Some(tcp), .. } => ("tcpSocket", tcp.host, tcp.port),
            Self { grpc: Some(grpc), .. } => ("grpc", "", PortRef::Number(grpc.port)),
            _ => return None,
        };
        Some(Target { field, host, port })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Exec<'a> {
    pub(crate) command: Vec<&'a str>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HttpGet<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) path: &'a str,
    pub(crate) port: PortRef<'a>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) host: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) scheme: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) http_headers: Vec<Header<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) protocol: Option<&'a str>,
}

impl<'a> HttpGet<'a> {
    pub(crate) fn path(&self) -> &'a str {
        if self.path.is_empty() { "/" } else { self.path }
    }

    pub(crate) fn scheme(&self) -> &'a str {
        if self.scheme.is_empty() { "HTTP" } else { self.scheme }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Header<'a> {
    pub(crate) name: &'a str,
    pub(crate) value: &'a str,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct TcpSocket<'a> {
    pub(crate) port: PortRef<'a>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) host: &'a str,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Grpc<'a> {
    pub(crate) port: i32,
    pub(crate) service: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum PortRef<'a> {
    Number(i32),
    Name(&'a str),
}

impl PortRef<'_> {
    pub(crate) fn is_unset(self) -> bool {
        matches!(self, Self::Number(0) | Self::Name(""))
    }
}

impl Default for PortRef<'_> {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl fmt::Display for PortRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => quoted(name).fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Lifecycle<'a> {
    pub(crate) post_start: Option<Handlers<'a>>,
    pub(crate) pre_stop: Option<Handlers<'a>>,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}
