//! Reduces a pod spec to its probe model: defaults applied, ports resolved, and nothing kept that
//! differs between the Pods of one revision or could be a command or an environment value.

use readyline_model::{
    container::is_port_number,
    queue_proxy::{PROBES_VARIABLE, is_queue_proxy},
};
use readyline_proto::v1::{self, ProbeModel, probe::Handler};

use crate::{
    annotations::Annotations,
    document,
    knative::{KnativePod, LOOPBACK, USER_PORT},
    kubernetes::names::is_http_token,
    limits::LIST_ITEMS,
    manifest::{
        decode_probe,
        spec::{Container, PodSpec, PortRef, Probe, Target},
    },
};

/// The model of a Kubernetes workload or of a live Pod, Knative's included.
pub(crate) fn of_pod(spec: &PodSpec<'_>, annotations: &Annotations) -> ProbeModel {
    let mut model =
        with_ports(spec, annotations, |container, target| container.resolve(target.port));
    let Some((index, queue_proxy)) =
        spec.running_containers().enumerate().find(|(_, container)| is_queue_proxy(*container))
    else {
        return model;
    };
    let queue_probes = queue_probes(queue_proxy).unwrap_or_default();
    // queue-proxy answers at once, whatever delays the user asked for. If those cannot be read,
    // its answer may come too soon.
    if let Some(probe) = &mut model.containers[index].readiness_probe {
        probe.has_unknown_fields |=
            queue_probes.is_empty() || queue_probes.iter().any(|probe| probe.has_unknown_fields);
    }
    let serving = spec.containers.iter().find_map(|container| {
        Some((container.name.to_string(), container.resolve(PortRef::Name(USER_PORT))?))
    });
    let (serving_container, serving_port) = serving.unwrap_or_default();
    model.knative = Some(v1::KnativeModel { serving_container, serving_port, queue_probes });
    model
}

/// The model of a Knative manifest, after its defaults. It describes the containers without
/// queue-proxy, as a declared backend runs them.
pub(crate) fn of_knative_manifest(
    spec: &PodSpec<'_>,
    pod: &KnativePod<'_>,
    annotations: &Annotations,
) -> ProbeModel {
    let serving = &spec.containers[pod.serving];
    let mut model = with_ports(spec, annotations, |container, target| match target.port {
        PortRef::Number(number) if number > 0 || number < 0 && target.field != "grpc" => {
            Some(number)
        }
        _ => std::ptr::eq(container, serving).then_some(pod.serving_port),
    });
    let name = serving.ports.first().map(|port| port.name).unwrap_or_default().to_owned();
    model.containers[pod.serving].ports = vec![v1::Port { name, number: pod.serving_port }];
    for (modelled, written) in model.containers.iter_mut().zip(&spec.containers) {
        if let (Some(probe), Some(written)) = (&mut modelled.readiness_probe, &written.readiness) {
            probe.fast_passes = written.timing.period_seconds == 0;
            // Knative probes the pod itself, whatever the host.
            match &mut probe.handler {
                Some(Handler::HttpGet(get)) => get.host.clear(),
                Some(Handler::TcpSocket(tcp)) => tcp.host.clear(),
                _ => {}
            }
        }
    }
    model.knative = Some(v1::KnativeModel {
        serving_container: serving.name.to_string(),
        serving_port: pod.serving_port,
        queue_probes: Vec::new(),
    });
    model
}

fn with_ports(
    spec: &PodSpec<'_>,
    annotations: &Annotations,
    resolve: impl Fn(&Container<'_>, Target<'_>) -> Option<i32>,
) -> ProbeModel {
    let container = |container: &Container<'_>| {
        let model = |written: &Option<Probe<'_>>| {
            written.as_ref().map(|written| probe(written, |target| resolve(container, target)))
        };
        v1::Container {
            name: container.name.to_string(),
            native_sidecar: container.is_init,
            ports: (container.ports.iter())
                .filter(|port| port.is_tcp() && is_port_number(port.container_port))
                .map(|port| v1::Port { name: port.name.to_owned(), number: port.container_port })
                .collect(),
            startup_probe: model(&container.startup),
            readiness_probe: model(&container.readiness),
            liveness_probe: model(&container.liveness),
        }
    };
    ProbeModel {
        containers: spec.running_containers().map(container).collect(),
        readiness_gates: spec
            .readiness_gates
            .iter()
            .map(|&condition| condition.to_owned())
            .collect(),
        host_network: spec.host_network,
        mesh: annotations.mesh,
        early_routing_off: annotations.early_routing_off,
        annotated_ports: annotations.ports.clone(),
        knative: None,
    }
}

fn probe(written: &Probe<'_>, resolve: impl Fn(Target<'_>) -> Option<i32>) -> v1::Probe {
    let handlers = &written.handlers;
    let port =
        handlers.target().and_then(resolve).filter(|number| is_port_number(*number)).unwrap_or(0);
    let host = handlers.target().map(|target| target.host.to_owned()).unwrap_or_default();
    let mut is_known = !written.has_unknown_fields && handlers.present().count() <= 1;
    let handler = if handlers.exec.is_some() {
        Some(Handler::Exec(v1::ExecAction {}))
    } else if let Some(get) = &handlers.http_get {
        // queue-proxy, unlike the API server, takes a scheme in any case.
        let tls = get.scheme().eq_ignore_ascii_case("HTTPS");
        is_known &= (tls || get.scheme().eq_ignore_ascii_case("HTTP"))
            && matches!(get.protocol, None | Some("HTTP1" | "HTTP2"))
            && get.http_headers.iter().all(|header| is_http_token(header.name));
        Some(Handler::HttpGet(v1::HttpGetAction {
            port,
            path: get.path().to_owned(),
            tls,
            headers: (get.http_headers.iter())
                .map(|header| v1::HttpHeader {
                    name: header.name.to_owned(),
                    value: header.value.to_owned(),
                    redacted: false,
                })
                .collect(),
            host,
            http2: get.protocol == Some("HTTP2"),
        }))
    } else if handlers.tcp_socket.is_some() {
        Some(Handler::TcpSocket(v1::TcpSocketAction { port, host }))
    } else {
        handlers.grpc.map(|grpc| {
            is_known &= matches!(grpc.mode, None | Some("Plaintext" | "TLS"));
            Handler::Grpc(v1::GrpcAction {
                port,
                service: grpc.service.to_owned(),
                tls: grpc.mode == Some("TLS"),
            })
        })
    };
    let timing = written.timing.defaulted();
    v1::Probe {
        handler,
        initial_delay_seconds: timing.initial_delay_seconds,
        period_seconds: timing.period_seconds,
        timeout_seconds: timing.timeout_seconds,
        success_threshold: timing.success_threshold,
        failure_threshold: timing.failure_threshold,
        fast_passes: false,
        has_unknown_fields: !is_known,
    }
}

/// The probes in queue-proxy's environment: one JSON object, or a list of them.
fn queue_probes(queue_proxy: &Container<'_>) -> Option<Vec<v1::Probe>> {
    let json = queue_proxy.env.iter().rfind(|variable| variable.name == PROBES_VARIABLE)?.value?;
    let root = document::read_json(json).ok()?;
    let nodes = if root.entries().is_empty() { root.items() } else { std::slice::from_ref(&root) };
    let model = |node| {
        let mut written = decode_probe(node);
        let http = written.handlers.http_get.as_mut().map(|get| &mut get.host);
        if let Some(host) = http
            .or(written.handlers.tcp_socket.as_mut().map(|tcp| &mut tcp.host))
            .filter(|host| **host == LOOPBACK)
        {
            *host = "";
        }
        let fast_passes = written.timing.period_seconds == 0;
        v1::Probe { fast_passes, ..probe(&written, |target| queue_proxy.resolve(target.port)) }
    };
    (nodes.len() <= LIST_ITEMS).then(|| nodes.iter().map(model).collect())
}
