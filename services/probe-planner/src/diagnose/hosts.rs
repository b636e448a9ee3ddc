//! Probes and hooks whose `host` sends them somewhere other than the pod.

use std::net::IpAddr;

use super::{Site, Subject, arguments::is_loopback};
use crate::{
    Code,
    findings::{Findings, quoted},
};

pub(super) fn check(subject: &Subject<'_>, site: &Site<'_>, findings: &mut Findings) {
    // A variable in the host has a diagnostic of its own.
    let Some(target) = site.target.filter(|target| {
        !site.by_queue_proxy && !target.host.is_empty() && !target.host.contains("$(")
    }) else {
        return;
    };
    let (path, host, host_network) =
        (site.target_path(".host"), quoted(target.host), subject.spec().host_network);
    let address = target.host.parse::<IpAddr>().ok();
    if is_loopback(target.host) || address.is_some_and(|address| address.is_unspecified()) {
        let is_on_node = host_network
            || site.container.ports.iter().any(|port| Some(port.host_port) == site.port);
        // An operator that supplies the image may put the pod on the node's network too.
        let is_unknown = subject.workload.is_embedded() && site.container.image.is_empty();
        if !is_on_node && !is_unknown {
            site.never_passes(findings);
            let message = format_args!(
                "the kubelet connects from the node, so {host} is the node and not this container, and {}",
                site.if_failing()
            );
            findings.add(
                Code::HostIsNode,
                path,
                message,
                "remove host; the default is the pod's IP",
            );
        }
    // A hook may well call another machine, and on the node's network an address may be the node's own.
    } else if site.kind.is_some() && !(host_network && address.is_some()) {
        let fix = match target.field {
            "httpGet" => {
                "remove host; to choose a virtual host, add a Host entry under httpHeaders"
            }
            _ => "remove host; to wait for another service, use an init container",
        };
        let message = format_args!(
            "host changes where the probe connects, so this checks {host} and says nothing about the pod; from Kubernetes 1.34 the baseline pod security level refuses it"
        );
        findings.add(Code::HostIsElsewhere, path, message, fix);
    }
}
