//! The pod that Knative generates for an admitted revision. Readiness probes move from the
//! kubelet to queue-proxy, and the kubelet probes queue-proxy instead.

use readyline_model::queue_proxy;

use super::{QUEUE_TLS_PORT, USER_PORT, defaults::is_serving};
use crate::{
    Code,
    cluster::{Cluster, KnativeFlag},
    findings::Findings,
    kubernetes,
    manifest::spec::{
        Container, ContainerPort, Handlers, Header, HttpGet, PodSpec, PortRef, Probe, TcpSocket,
        Timing,
    },
};

const DEFAULT_SERVING_PORT: i32 = 8080;
/// Where queue-proxy sends every HTTP and TCP probe.
pub(crate) const LOOPBACK: &str = "127.0.0.1";

#[derive(Debug)]
pub(crate) struct KnativePod<'a> {
    /// The user's containers after rewriting, then queue-proxy.
    pub(crate) spec: PodSpec<'a>,
    /// The index of the serving container.
    pub(crate) serving: usize,
    pub(crate) serving_port: i32,
    /// The port on which queue-proxy takes requests.
    pub(crate) queue_port: i32,
    /// What queue-proxy runs: the serving container's readiness probe, then the sidecars'.
    pub(crate) queue_probes: Vec<Probe<'a>>,
}

impl<'a> KnativePod<'a> {
    /// Builds the pod of `manifest`, and reports what keeps Knative from deploying it.
    pub(super) fn generate(
        manifest: &PodSpec<'a>,
        cluster: &Cluster,
        findings: &mut Findings,
    ) -> Option<Self> {
        let mut spec = manifest.clone();
        let count = spec.containers.len();
        let serving = spec.containers.iter().position(|container| is_serving(container, count))?;
        let app = &mut spec.containers[serving];
        let declared = app.ports.first().copied().unwrap_or_default();
        let serving_port = if declared.container_port == 0 {
            DEFAULT_SERVING_PORT
        } else {
            declared.container_port
        };
        let queue_port = if declared.name == "h2c" { 8013 } else { 8012 };
        app.ports = vec![port(USER_PORT, serving_port)];
        if let Some(liveness) = &mut app.liveness {
            rewrite_liveness(
                &mut liveness.handlers,
                serving_port,
                cluster.has(KnativeFlag::SIDECAR_PROBES),
            );
        }
        let readiness = app.readiness.clone()?;
        let queue_proxy = queue_proxy(&app.path, queue_port, readiness.timing);

        let mut failures = Findings::default();
        let mut queue_probes = vec![for_queue_proxy(readiness, serving_port)];
        for (index, container) in spec.containers.iter_mut().enumerate() {
            let moved = container.readiness.take_if(|probe| probe.handlers.exec.is_none());
            if let Some(probe) = moved.filter(|_| index != serving) {
                check_sidecar_port(&probe, &container.path, &mut failures);
                queue_probes.push(for_queue_proxy(probe, 0));
            }
        }
        spec.containers.push(queue_proxy);

        kubernetes::validate(&spec, false, &mut failures);
        for failure in failures.into_shown(|_| false) {
            let message = format_args!(
                "Knative admits this, but then cannot create the Deployment: {}",
                failure.message
            );
            findings.add(Code::KnativeCannotDeploy, failure.path, message, failure.fix);
        }
        Some(Self { spec, serving, serving_port, queue_port, queue_probes })
    }
}

fn port(name: &str, number: i32) -> ContainerPort<'_> {
    ContainerPort { name, container_port: number, ..ContainerPort::default() }
}

fn number_or(port: PortRef<'_>, fallback: i32) -> PortRef<'static> {
    match port {
        PortRef::Number(number) if number != 0 => PortRef::Number(number),
        _ => PortRef::Number(fallback),
    }
}

fn rewrite_liveness(handlers: &mut Handlers<'_>, serving_port: i32, keeps_number: bool) {
    let http = handlers.http_get.as_mut().map(|get| &mut get.port);
    if let Some(port) = http.or(handlers.tcp_socket.as_mut().map(|tcp| &mut tcp.port)) {
        *port = if keeps_number {
            number_or(*port, serving_port)
        } else {
            PortRef::Number(serving_port)
        };
    }
}

/// queue-proxy cannot run a command, so it connects to the serving port in place of one.
fn for_queue_proxy(mut probe: Probe<'_>, fallback_port: i32) -> Probe<'_> {
    let handlers = &mut probe.handlers;
    if handlers.exec.take().is_some() {
        handlers.tcp_socket = Some(TcpSocket::default());
    }
    if let Some(get) = &mut handlers.http_get {
        (get.host, get.port, get.scheme) =
            (LOOPBACK, number_or(get.port, fallback_port), get.scheme());
    }
    if let Some(tcp) = &mut handlers.tcp_socket {
        (tcp.host, tcp.port) = (LOOPBACK, number_or(tcp.port, fallback_port));
    }
    if let Some(grpc) = handlers.grpc.as_mut().filter(|grpc| grpc.port <= 0) {
        grpc.port = fallback_port;
    }
    probe
}

/// A number in quotes gets through, and then becomes port 0.
fn check_sidecar_port(probe: &Probe<'_>, container_path: &str, failures: &mut Findings) {
    let Some(target) = probe.handlers.target() else { return };
    let is_usable = match target.port {
        PortRef::Number(number) => number > 0 || target.field != "grpc",
        PortRef::Name(name) => name.parse::<i64>().is_ok_and(|number| number != 0),
    };
    if !is_usable {
        failures.add(
            Code::InvalidPort,
            format_args!("{container_path}.readinessProbe.{}.port", target.field),
            format_args!("a sidecar's readiness probe needs a port number, not {}", target.port),
            "give the number of the port that the sidecar listens on",
        );
    }
}

fn queue_proxy(serving_path: &str, queue_port: i32, timing: Timing) -> Container<'static> {
    let http_get = HttpGet {
        port: PortRef::Number(queue_port),
        http_headers: vec![Header { name: "K-Network-Probe", value: "queue" }],
        ..HttpGet::default()
    };
    let handlers = Handlers { http_get: Some(http_get), ..Handlers::default() };
    Container {
        path: serving_path.to_owned(),
        name: queue_proxy::CONTAINER_NAME.into(),
        ports: vec![
            port("http-autometric", 9090),
            port("http-usermetric", 9091),
            port(queue_proxy::PORT_NAME, queue_port),
            port("https-port", QUEUE_TLS_PORT),
        ],
        readiness: Some(Probe { handlers, timing, ..Probe::default() }),
        ..Container::default()
    }
}
