//! Probes and ports that are missing.

use readyline_model::{container::ContainerView, mesh};

use super::Subject;
use crate::{
    Code,
    findings::{Findings, listed, quoted},
};

pub(super) fn check(subject: &Subject<'_>, findings: &mut Findings) {
    let spec = subject.spec();
    for sidecar in spec.init_containers.iter().filter(|container| container.is_native_sidecar()) {
        let holds_back = sidecar.startup.is_some()
            || sidecar.hooks().any(|(field, _)| field.ends_with("postStart"));
        if sidecar.readiness.is_some() && !holds_back {
            findings.add(
                Code::SidecarWithoutStartupProbe,
                format_args!("{}.startupProbe", sidecar.path),
                "this sidecar's readiness probe counts towards the pod's, but the containers after it start without waiting for it",
                "if they need it from their first moment, add a startupProbe",
            );
        }
    }
    if subject.runs_to_completion() {
        return;
    }
    check_target_names(subject, findings);
    // Knative gives the serving container a probe, and in its pods queue-proxy runs them all.
    if subject.model.knative.is_none() {
        check_readiness(subject, findings);
    }
    for container in spec.containers.iter().filter(|container| container.liveness.is_none()) {
        let (path, message) = (
            format_args!("{}.livenessProbe", container.path),
            "without a liveness probe, this container is never restarted when it hangs",
        );
        findings.add(
            Code::NoLivenessProbe,
            path,
            message,
            "add one that checks the process alone, and none of its dependencies",
        );
    }
    if subject.plan.traffic_ports.is_empty() {
        findings.add(
            Code::NoTrafficPort,
            format_args!("{}.containers[0].ports", spec.path),
            "no TCP port is declared, so Readyline lists these backends without a port",
            "declare the port that takes traffic, or name it in the pod annotation readyline.dev/port",
        );
    }
}

fn check_target_names(subject: &Subject<'_>, findings: &mut Findings) {
    let spec = subject.spec();
    let own = || {
        spec.running_containers()
            .flat_map(|container| &container.ports)
            .map(|port| port.name)
            .filter(|name| !name.is_empty())
    };
    for (service, name) in subject
        .services
        .ports
        .iter()
        .filter_map(|port| Some((port.service, port.undeclared_name()?)))
    {
        findings.add(
            Code::ServiceTargetNameUndeclared,
            format_args!("{}.containers[0].ports", spec.path),
            format_args!("the Service {} forwards to a port named {}, which none of its pods declares, so that port has no endpoints however ready they are", quoted(service), quoted(name)),
            match own().next() {
                Some(_) => format!("give a port that name, or set targetPort to one of {}", listed(own().map(quoted))),
                None => "give the container's port that name, or set targetPort to its number".to_owned(),
            },
        );
    }
}

fn check_readiness(subject: &Subject<'_>, findings: &mut Findings) {
    let spec = subject.spec();
    let applications =
        || spec.containers.iter().filter(|container| !mesh::is_proxy(&container.name));
    // A startup probe holds traffic back as well, if only at first.
    // Istio's injection completes a gateway, whose image is `auto`, with a readiness probe.
    let is_gated = !spec.readiness_gates.is_empty()
        || spec.containers.iter().any(|container| container.image == "auto")
        || spec.running_containers().any(|container| {
            !mesh::is_proxy(&container.name)
                && (container.readiness.is_some() || container.startup.is_some())
        });
    let mut exposed_by = subject
        .services
        .ports
        .iter()
        .find(|port| !is_gated && port.carries_requests() && !port.ignores_readiness);
    for container in applications().filter(|container| container.readiness.is_none()) {
        let (path, fix) = (
            format_args!("{}.readinessProbe", container.path),
            "add a readinessProbe that passes once it can serve",
        );
        if let Some(port) = exposed_by.take() {
            let message = format_args!(
                "the Service {} sends traffic to these pods as soon as they run, because no container has a readiness probe",
                quoted(port.service)
            );
            findings.add(Code::ServiceWithoutReadiness, path, message, fix);
        } else {
            findings.add(Code::NoReadinessProbe, path, "without a readiness probe, this container counts as ready from the moment it has started", fix);
        }
    }
}
