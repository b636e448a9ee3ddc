//! What Knative's webhook refuses.

use std::{collections::HashSet, fmt::Arguments};

use readyline_model::queue_proxy;

use super::{RESERVED_PORTS, defaults::is_serving};
use crate::{
    Code,
    cluster::{Cluster, KnativeFlag},
    findings::{Findings, quoted},
    kubernetes::check_handler_count,
    manifest::spec::{Container, PodSpec, PortRef, Probe, ProbeKind, Timing},
};

pub(super) fn validate(spec: &PodSpec<'_>, cluster: &Cluster, findings: &mut Findings) {
    let (path, count) = (format_args!("{}.containers", spec.path), spec.containers.len());
    if count == 0 {
        findings.add(
            Code::NoContainers,
            path,
            "a revision needs at least one container",
            format_args!("list them under {path}"),
        );
    }
    check_port_count(spec, findings);
    check_init_containers(spec, cluster, findings);
    if count > 1 && !cluster.has(KnativeFlag::MULTI_CONTAINER) {
        let message = "Knative refuses several containers while multi-container is disabled";
        return findings.add(
            Code::KnativeFeatureDisabled,
            path,
            message,
            KnativeFlag::MULTI_CONTAINER.how_to_enable(),
        );
    }

    let declared = spec.containers.iter().rev().find_map(|container| container.ports.first());
    let port_name =
        declared.map(|port| port.name).filter(|name| !name.is_empty()).unwrap_or("http");
    let mut names = HashSet::new();
    for container in &spec.containers {
        check_name(container, names.insert(&*container.name), findings);
        check_declared_port(container, findings);
        for (kind, probe) in container.probes() {
            let path = format_args!("{}.{}", container.path, kind.field());
            if is_serving(container, count) {
                check_serving_port(probe, port_name, path, findings);
            } else if cluster.has(KnativeFlag::SIDECAR_PROBES) {
                check_sidecar_port(probe, path, findings);
            } else {
                refuse_sidecar_probe(kind, probe, path, findings);
                continue;
            }
            check_handler_count(&probe.handlers, "grpc", path, findings);
            if kind == ProbeKind::Readiness {
                check_readiness_timing(probe.timing, path, findings);
            }
        }
    }
}

fn check_name(container: &Container<'_>, is_first: bool, findings: &mut Findings) {
    let path = format_args!("{}.name", container.path);
    if container.name == queue_proxy::CONTAINER_NAME {
        findings.add(
            Code::InvalidName,
            path,
            "Knative keeps the name queue-proxy for its own container",
            "rename this one",
        );
    } else if !is_first {
        findings.add(
            Code::InvalidName,
            path,
            format_args!("two containers are named {}", quoted(&container.name)),
            "rename one",
        );
    }
}

fn check_port_count(spec: &PodSpec<'_>, findings: &mut Findings) {
    let mut declared = spec
        .containers
        .iter()
        .flat_map(|container| (0..container.ports.len()).map(move |index| (container, index)));
    if declared.next().is_none() && spec.containers.len() > 1 {
        findings.add(
            Code::KnativeInvalidPort,
            format_args!("{}.containers", spec.path),
            "no container declares a port, so Knative cannot tell which one serves and refuses the manifest",
            "declare the serving container's port under ports",
        );
    }
    for (container, index) in declared {
        findings.add(
            Code::KnativeInvalidPort,
            format_args!("{}.ports[{index}]", container.path),
            "Knative allows one declared port in all, the serving port, and refuses a second",
            "leave it undeclared and probe it by number",
        );
    }
}

fn check_declared_port(container: &Container<'_>, findings: &mut Findings) {
    let Some(port) = container.ports.first() else { return };
    let path = format_args!("{}.ports[0]", container.path);
    check_port_number(port.container_port, path, findings);
    if !port.is_tcp() {
        let message =
            format_args!("Knative serves TCP only, and refuses {}", quoted(port.protocol));
        findings.add(
            Code::KnativeInvalidPort,
            format_args!("{path}.protocol"),
            message,
            "remove protocol",
        );
    }
    if !matches!(port.name, "" | "http1" | "h2c") {
        let message = format_args!(
            "Knative reads a port's name as its protocol, and refuses {}",
            quoted(port.name)
        );
        let fix = "remove the name, or use http1, or h2c for HTTP/2 and gRPC";
        findings.add(Code::KnativeInvalidPort, format_args!("{path}.name"), message, fix);
    }
}

fn check_port_number(number: i32, port_path: Arguments<'_>, findings: &mut Findings) {
    let path = format_args!("{port_path}.containerPort");
    if !(0..=65535).contains(&number) {
        findings.add(
            Code::KnativeInvalidPort,
            path,
            format_args!("port {number} is out of range"),
            "give a number from 1 to 65535",
        );
    } else if RESERVED_PORTS.contains(&number) {
        let message =
            format_args!("Knative keeps port {number} for queue-proxy, and refuses the manifest");
        findings.add(
            Code::KnativeInvalidPort,
            path,
            message,
            "listen on another port, such as 8080",
        );
    }
}

fn check_serving_port(
    probe: &Probe<'_>,
    declared_name: &str,
    path: Arguments<'_>,
    findings: &mut Findings,
) {
    let Some(target) = probe.handlers.target() else { return };
    if matches!(target.port, PortRef::Name(name) if !name.is_empty() && name != declared_name) {
        findings.add(
            Code::KnativeInvalidPort,
            format_args!("{path}.{}.port", target.field),
            format_args!(
                "Knative refuses the port name {}: the serving port is called {}",
                target.port,
                quoted(declared_name)
            ),
            "give the port's number, without quotes",
        );
    }
}

fn lacks_port(probe: &Probe<'_>) -> bool {
    probe.handlers.target().is_some_and(|target| target.port.is_unset())
}

/// Knative overlooks a gRPC probe here, and fails on it later.
fn check_sidecar_port(probe: &Probe<'_>, path: Arguments<'_>, findings: &mut Findings) {
    if let Some(target) =
        probe.handlers.target().filter(|target| target.field != "grpc" && target.port.is_unset())
    {
        findings.add(
            Code::KnativeInvalidPort,
            format_args!("{path}.{}.port", target.field),
            "Knative refuses a sidecar's probe without a port: only the serving container may leave it out",
            "give the number of the port that the sidecar listens on",
        );
    }
}

/// Knative overlooks a probe with nothing in it, and fails on it later.
fn refuse_sidecar_probe(
    kind: ProbeKind,
    probe: &Probe<'_>,
    path: Arguments<'_>,
    findings: &mut Findings,
) {
    if !probe.handlers.is_empty() || probe.timing.fields().iter().any(|(_, value)| *value != 0) {
        let also = if lacks_port(probe) { "; the probe then needs a port too" } else { "" };
        findings.add(
            Code::KnativeFeatureDisabled,
            path,
            format_args!("Knative refuses a {kind} probe on a sidecar while multi-container-probing is disabled"),
            format_args!("{}{also}", KnativeFlag::SIDECAR_PROBES.how_to_enable()),
        );
    }
}

fn check_readiness_timing(timing: Timing, path: Arguments<'_>, findings: &mut Findings) {
    for (field, value) in timing.fields() {
        let path = format_args!("{path}.{field}");
        let needs_period = matches!(field, "failureThreshold" | "timeoutSeconds");
        if needs_period && value != 0 && timing.period_seconds == 0 {
            let message = format_args!(
                "without periodSeconds Knative probes at its own fast pace, and refuses {field}"
            );
            findings.add(
                Code::KnativeInvalidTiming,
                path,
                message,
                "set periodSeconds, or remove failureThreshold and timeoutSeconds",
            );
        } else if value < 0 {
            let fix = "give a positive number, or remove it for the default";
            findings.add(
                Code::InvalidTiming,
                path,
                format_args!("{field} cannot be negative"),
                fix,
            );
        }
    }
}

fn check_init_containers(spec: &PodSpec<'_>, cluster: &Cluster, findings: &mut Findings) {
    if spec.init_containers.is_empty() {
        return;
    }
    let flag = KnativeFlag::INIT_CONTAINERS;
    if !cluster.has(flag) {
        let message =
            format_args!("Knative refuses init containers while {} is disabled", flag.name);
        return findings.add(
            Code::KnativeFeatureDisabled,
            format_args!("{}.initContainers", spec.path),
            message,
            flag.how_to_enable(),
        );
    }
    let regular: HashSet<&str> = spec.containers.iter().map(|container| &*container.name).collect();
    for container in &spec.init_containers {
        check_name(container, !regular.contains(&*container.name), findings);
        let refused = (container.probes().map(|(kind, _)| kind.field()))
            .chain(container.lifecycle.as_ref().map(|_| "lifecycle"))
            .chain(container.restart_policy.map(|_| "restartPolicy"));
        for field in refused {
            findings.add(
                Code::KnativeUnsupportedField,
                format_args!("{}.{field}", container.path),
                format_args!(
                    "Knative does not allow {field} on an init container, and refuses the manifest"
                ),
                "remove it; a sidecar goes under containers",
            );
        }
        for (index, port) in container.ports.iter().enumerate() {
            check_port_number(
                port.container_port,
                format_args!("{}.ports[{index}]", container.path),
                findings,
            );
        }
    }
}
