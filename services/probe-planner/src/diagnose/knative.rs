//! What Knative admits and deploys, and then does differently from what the manifest says.

use std::collections::HashSet;

use readyline_model::container::is_port_number;

use super::{Site, Subject, arguments};
use crate::{
    Code,
    cluster::KnativeFlag,
    findings::{Findings, quoted},
    knative::{KnativePod, QUEUE_TLS_PORT, RESERVED_PORTS},
    kubernetes::names::is_http_token,
    manifest::spec::{Container, HttpGet, PortRef, Probe, ProbeKind, Target},
};

/// Below this, a delay on a probe that the application itself answers is habit, not warm-up time.
const TELLING_DELAY_SECONDS: i32 = 10;

fn target<'a>(probe: &Option<Probe<'a>>) -> Option<Target<'a>> {
    probe.as_ref()?.handlers.target()
}

pub(super) fn check_probe(pod: &KnativePod<'_>, site: &Site<'_>, findings: &mut Findings) {
    let Some(port) = site.port else { return };
    if (RESERVED_PORTS.contains(&port) || port == QUEUE_TLS_PORT) && port != pod.serving_port {
        let message = format_args!(
            "port {port} is queue-proxy's own, so this probe says nothing about the container"
        );
        findings.add(
            Code::KnativeProbesQueueProxy,
            site.target_path(".port"),
            message,
            "use a port that the container listens on and Knative does not",
        );
    }
    if site.by_queue_proxy {
        check_queued(site, port, findings);
    } else if site.kind == Some(ProbeKind::Liveness)
        && let Some(Target { port: PortRef::Number(written), .. }) =
            target(&site.container.liveness)
        && ![0, port].contains(&written)
    {
        findings.add(
            Code::KnativeLivenessPortRewritten,
            site.target_path(".port"),
            format_args!("Knative overwrites port {written} with the serving port {port}; if the probe fails there, the container restarts in a loop"),
            format_args!("answer it on the serving port, or {}", KnativeFlag::SIDECAR_PROBES.how_to_enable()),
        );
    }
}

/// A readiness probe that only queue-proxy sees, and that nothing has validated.
fn check_queued(site: &Site<'_>, port: i32, findings: &mut Findings) {
    let Some(written) = target(&site.container.readiness) else { return };
    if !written.host.is_empty() && !arguments::is_loopback(written.host) {
        let message = format_args!(
            "Knative discards the host {} and probes the pod itself",
            quoted(written.host)
        );
        findings.add(Code::KnativeHostIgnored, site.target_path(".host"), message, "remove host");
    }
    let mut never_ready = |field: &str, cause: String, fix: &str| {
        findings.mark_never_ready();
        findings.add(
            Code::KnativeNeverReady,
            site.target_path(field),
            format_args!("{cause}, so the pod never becomes ready"),
            fix,
        );
    };
    match written.port {
        _ if is_port_number(port) => {}
        PortRef::Name(_) => never_ready(
            ".port",
            format!("Knative turns the quoted port {} into 0", written.port),
            "remove the quotes",
        ),
        PortRef::Number(_) => never_ready(
            ".port",
            format!("port {port} is out of range"),
            "give a number from 1 to 65535",
        ),
    }
    let Some(get) = &site.handlers.http_get else { return };
    let is_https = get.scheme.eq_ignore_ascii_case("HTTPS");
    if !is_https && !get.scheme.eq_ignore_ascii_case("HTTP") {
        never_ready(
            ".scheme",
            format!("queue-proxy cannot speak {}", quoted(get.scheme)),
            "use HTTP",
        );
    }
    if let Some(index) = get.http_headers.iter().position(|header| !is_http_token(header.name)) {
        never_ready(
            &format!(".httpHeaders[{index}].name"),
            "queue-proxy cannot send a header of this name".to_owned(),
            "use letters, digits and hyphens only",
        );
    }
    if has_bad_escape(get) {
        never_ready(
            ".path",
            "queue-proxy cannot parse this path".to_owned(),
            "write a percent sign as %25",
        );
    }
    if is_https {
        let message = "queue-proxy, unlike the kubelet, verifies the certificate; unless it is trusted and valid for 127.0.0.1, the pod never becomes ready";
        findings.add(
            Code::KnativeVerifiesCertificate,
            site.target_path(".scheme"),
            message,
            "probe a plaintext port, or use tcpSocket",
        );
    }
}

/// Go's URL parser checks escapes in the path, and not in the query.
fn has_bad_escape(get: &HttpGet<'_>) -> bool {
    let path = get.path.split('?').next().unwrap_or_default();
    let is_escape = |rest: &str| {
        rest.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    !path.split('%').skip(1).all(is_escape) || get.path.contains(|c: char| c.is_ascii_control())
}

pub(super) fn check_revision(subject: &Subject<'_>, pod: &KnativePod<'_>, findings: &mut Findings) {
    let containers = &subject.spec().containers;
    let serving = &containers[pod.serving];
    let startup_ports = containers.iter().filter_map(|container| target(&container.startup));
    let probed: HashSet<i32> =
        (pod.queue_probes.iter().filter_map(|probe| probe.handlers.target()).chain(startup_ports))
            .filter_map(|target| serving.resolve(target.port))
            .collect();

    let (port, ports_path) =
        (pod.serving_port, format_args!("{}.ports[0].containerPort", serving.path));
    if port == QUEUE_TLS_PORT {
        let message = format_args!(
            "queue-proxy listens on {port} when Knative's internal TLS is on, and then one of the two cannot start"
        );
        findings.add(
            Code::KnativePortClash,
            ports_path,
            message,
            "listen on another port, such as 8080",
        );
    }
    if !probed.contains(&port) {
        let message = format_args!(
            "Knative checks only the probed port, so it can send traffic before port {port} is open; Readyline checks both"
        );
        findings.add(
            Code::KnativeServingPortUnchecked,
            ports_path,
            message,
            format_args!("report ready only once port {port} is open"),
        );
    }
    check_sidecars(subject, serving, pod, &probed, findings);

    // Knative's own condition for routing early, which overlooks a sidecar's exec probe.
    let is_exec = |container: &Container<'_>| {
        container.readiness.as_ref().is_some_and(|probe| probe.handlers.exec.is_some())
    };
    if !is_exec(serving) && containers.iter().all(|container| container.startup.is_none()) {
        containers.iter().for_each(|container| check_early_routing(container, findings));
    }
}

fn check_early_routing(container: &Container<'_>, findings: &mut Findings) {
    let Some(probe) = &container.readiness else { return };
    let (path, delay) =
        (format_args!("{}.readinessProbe", container.path), probe.timing.initial_delay_seconds);
    if probe.handlers.exec.is_some() {
        let message = "queue-proxy cannot see an exec probe, so Knative's activator can send traffic before this sidecar is ready; Readyline waits for it";
        findings.add(
            Code::KnativeExecSidecarBypassed,
            path,
            message,
            "use a network probe, or add a startupProbe, which makes the activator wait",
        );
    } else if delay >= TELLING_DELAY_SECONDS || delay > 0 && probe.handlers.tcp_socket.is_some() {
        findings.add(
            Code::KnativeDelayIgnored,
            format_args!("{path}.initialDelaySeconds"),
            format_args!("Knative's activator sends traffic as soon as this probe would pass, without waiting the {delay} s"),
            "probe a path that fails until warm-up ends and remove the delay, or move the delay to a startupProbe",
        );
    }
}

fn check_sidecars(
    subject: &Subject<'_>,
    serving: &Container<'_>,
    pod: &KnativePod<'_>,
    probed: &HashSet<i32>,
    findings: &mut Findings,
) {
    let containers = &subject.spec().containers;
    let unprobed = || {
        containers
            .iter()
            .filter(|container| container.readiness.is_none() && container.startup.is_none())
    };
    if unprobed().next().is_none() {
        return;
    }
    let called = arguments::called_on_loopback(serving)
        .into_iter()
        .find(|port| *port != pod.serving_port && !probed.contains(port));
    let backend = called.and_then(|port| {
        let sidecars = || containers.iter().filter(|container| container.name != serving.name);
        let only = sidecars().next().filter(|_| sidecars().count() == 1);
        Some((
            only.or_else(|| sidecars().find(|sidecar| arguments::mentions_port(sidecar, port)))?,
            port,
        ))
    });
    for container in unprobed() {
        let (path, flag) =
            (format_args!("{}.readinessProbe", container.path), KnativeFlag::SIDECAR_PROBES.name);
        match backend.filter(|(backend, _)| backend.name == container.name) {
            Some((_, port)) => findings.add(
                Code::KnativeBackendUnprobed,
                path,
                format_args!("{} forwards to port {} in the pod and this container has no readiness probe, so traffic starts as soon as the front is up", quoted(&serving.name), subject.value(port)),
                format_args!("add a readinessProbe with port: {port}, which needs the Knative feature {flag}"),
            ),
            None => findings.add(
                Code::NoReadinessProbe,
                path,
                "without a readiness probe, this container counts as ready from the moment it has started",
                format_args!("if requests depend on it, add a readinessProbe with a port, which needs the Knative feature {flag}"),
            ),
        }
    }
}
