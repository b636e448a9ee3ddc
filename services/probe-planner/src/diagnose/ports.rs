//! Probes and hooks that go to a port where nothing will answer.

use super::{Site, Subject, arguments, declared::Declared, known};
use crate::{
    Code,
    findings::{Findings, did_you_mean, listed, quoted},
    manifest::spec::{PortRef, ProbeKind},
};

pub(super) fn check<'s>(
    subject: &Subject<'_>,
    declared: &Declared<'s>,
    site: &Site<'s>,
    findings: &mut Findings,
) {
    let Some(target) = site.target.filter(|_| !site.by_queue_proxy) else { return };
    match (target.port, site.port) {
        (PortRef::Name(_), None)
            if subject.workload.is_embedded() && may_gain_ports(subject, site) => {}
        (PortRef::Name(name), None) => unknown_name(subject, declared, site, name, findings),
        (_, Some(port)) if target.host.is_empty() => {
            let is_own =
                site.container.ports.iter().any(|own| own.container_port == port && own.is_tcp());
            // Knative forbids declaring a second port, and a mesh points probes at its own proxy.
            if !is_own
                && subject.model.knative.is_none()
                && !subject.model.mesh
                && !subject.workload.is_embedded()
            {
                undeclared(subject, declared, site, port, findings);
            }
            loopback(declared, site, port, findings);
        }
        _ => {}
    }
}

/// An operator is taken to add ports only to a container that is not written out in full, unless
/// it is known to do more.
fn may_gain_ports(subject: &Subject<'_>, site: &Site<'_>) -> bool {
    let api_version = subject.workload.root.get("apiVersion").as_str().unwrap_or_default();
    site.container.image.is_empty()
        || site.container.ports.is_empty()
        || known::ADD_PORTS.iter().any(|group| api_version.contains(group))
}

fn unknown_name(
    subject: &Subject<'_>,
    declared: &Declared<'_>,
    site: &Site<'_>,
    name: &str,
    findings: &mut Findings,
) {
    let own = || site.container.ports.iter().map(|port| port.name).filter(|name| !name.is_empty());
    let (cause, fix) = match (subject.knative(), declared.by_name.get(name)) {
        (Some(pod), _) if pod.spec.containers[pod.serving].name == site.container.name => (
            "Knative renames the serving port to \"user-port\"".to_owned(),
            format!("use the number {}", pod.serving_port),
        ),
        (Some(_), _) => {
            ("a Knative sidecar declares no ports".to_owned(), "use the port's number".to_owned())
        }
        (None, Some((owner, number))) => (
            format!(
                "it belongs to the container {}, and names are looked up only in this one",
                quoted(&owner.name)
            ),
            format!("use the number {number}, or a port of this container"),
        ),
        (None, None) if own().next().is_none() => (
            "this container names no port".to_owned(),
            "use the port's number, or give it this name under ports".to_owned(),
        ),
        (None, None) => (
            format!("this container has only {}", listed(own().map(quoted))),
            did_you_mean(name, own())
                .map_or("use one of those, or the port's number".to_owned(), |meant| {
                    format!("did you mean \"{meant}\"?")
                }),
        ),
    };
    // The kubelet counts this as an error and not as a failure, so nothing is ever restarted.
    let effect = match site.kind {
        Some(ProbeKind::Liveness) => "the probe never runs, so a hang is never noticed",
        Some(_) => "the probe never runs, so the pod never becomes ready",
        None => "the hook fails",
    };
    let message = format_args!("the port {} does not resolve: {cause}; {effect}", quoted(name));
    site.never_passes(findings);
    findings.add(Code::UnknownPortName, site.target_path(".port"), message, fix);
}

fn undeclared(
    subject: &Subject<'_>,
    declared: &Declared<'_>,
    site: &Site<'_>,
    port: i32,
    findings: &mut Findings,
) {
    let (path, effect) = (site.target_path(".port"), site.if_failing());
    let owner = declared.owner(port);
    if let Some(other) =
        site.container.ports.iter().find(|own| own.container_port == port && owner.is_none())
    {
        let message = format_args!(
            "port {port} is declared for {} only, and this connects over TCP; unless that is served too, {effect}",
            other.protocol()
        );
        return findings.add(
            Code::PortNotTcp,
            path,
            message,
            "use a TCP port, or declare this one for TCP as well",
        );
    }
    if arguments::mentions_port(site.container, port) {
        return;
    }
    let targets = || {
        subject
            .services
            .ports
            .iter()
            .filter_map(|service| Some((service, declared.number(service.target)?)))
    };
    if owner.is_none() && targets().any(|(_, target)| target == port) {
        return;
    }
    if let Some((service, target)) =
        targets().find(|(service, _)| service.port == port && owner.is_none())
    {
        let message = format_args!(
            "{port} is the port of the Service {}, which forwards to {target}; this goes straight to the pod, so {effect}",
            quoted(service.service)
        );
        findings.add(Code::ProbeUsesServicePort, path, message, format_args!("use {target}"));
    } else if let (Some(owner), Some(kind)) = (owner, site.kind) {
        let message = format_args!(
            "port {port} belongs to the container {}, so this {kind} probe may say nothing about its own",
            quoted(&owner.name)
        );
        findings.add(
            Code::UndeclaredPort,
            path,
            message,
            "use a port of this container, unless the other answers for it",
        );
    } else if site.kind.is_some() {
        let message = format_args!(
            "port {port} is not declared; that is allowed, but if nothing listens there, {effect}"
        );
        findings.add(
            Code::UndeclaredPort,
            path,
            message,
            "check the number, and declare it under ports",
        );
    }
}

fn loopback<'s>(declared: &Declared<'s>, site: &Site<'s>, port: i32, findings: &mut Findings) {
    let (listener, _) = declared.listener(site, port);
    if let Some(setting) = listener.binds_to_loopback(port) {
        findings.add(
            Code::ListensOnLoopback,
            site.target_path(".port"),
            format_args!(
                "the setting {} seems to bind port {port} to the loopback address, but the kubelet connects to the pod's IP, so {}",
                quoted(setting),
                site.if_failing()
            ),
            format_args!("listen on all addresses (:{port}), or use exec"),
        );
    }
}
