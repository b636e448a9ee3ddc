//! The API server's validation of containers, ports, probes and hooks.

use std::{collections::HashSet, fmt::Arguments};

use readyline_model::container::{ContainerView, is_port_number};

use super::names::{is_dns_label, is_header_name, is_label_key, is_port_name};
use crate::{
    Code,
    findings::{Findings, quoted},
    manifest::spec::{Container, Handlers, HttpGet, PodSpec, PortRef, Probe, ProbeKind},
};

const PORT_NAME_FORM: &str =
    "use 1 to 15 lowercase letters, digits or single hyphens, with at least one letter";

/// Reports all that the API server refuses in `spec`, which is a Pod's own if `is_pod` and
/// otherwise a template's.
pub(crate) fn validate(spec: &PodSpec<'_>, is_pod: bool, findings: &mut Findings) {
    if spec.containers.is_empty() {
        let path = format_args!("{}.containers", spec.path);
        findings.add(
            Code::NoContainers,
            path,
            "a pod needs at least one container",
            format_args!("list them under {path}"),
        );
    }
    let mut names = HashSet::new();
    for container in spec.all_containers() {
        check_name(container, names.insert(&*container.name), findings);
        // The API server compares hostPort with containerPort in regular containers only.
        check_ports(container, spec.host_network && !container.is_init, findings);
        if container.is_init && !container.is_native_sidecar() {
            check_plain_init(container, findings);
            continue;
        }
        for (kind, probe) in container.probes() {
            check_probe(kind, probe, format_args!("{}.{}", container.path, kind.field()), findings);
        }
        for (field, hook) in container.hooks() {
            check_hook(
                hook,
                spec.grace_seconds(),
                format_args!("{}.{field}", container.path),
                findings,
            );
        }
    }
    // Init containers run one at a time, so each may use a host port again.
    let copies_ports = is_pod && spec.host_network;
    for together in spec.init_containers.chunks(1).chain([&spec.containers[..]]) {
        check_host_ports(together, copies_ports, findings);
    }
    for (index, condition) in spec.readiness_gates.iter().enumerate() {
        if !is_label_key(condition) {
            findings.add(
                Code::InvalidName,
                format_args!("{}.readinessGates[{index}].conditionType", spec.path),
                format_args!("{} is not a valid condition type", quoted(condition)),
                "use the form of a label's key, such as example.com/ready",
            );
        }
    }
}

fn check_name(container: &Container<'_>, is_first: bool, findings: &mut Findings) {
    let (path, name) = (format_args!("{}.name", container.path), quoted(&container.name));
    let form = "use up to 63 lowercase letters, digits or hyphens, with no hyphen at either end";
    if container.name.is_empty() {
        findings.add(Code::InvalidName, path, "a container needs a name", form);
    } else if !is_dns_label(&container.name) {
        findings.add(
            Code::InvalidName,
            path,
            format_args!("{name} is not a valid container name"),
            form,
        );
    } else if !is_first {
        findings.add(
            Code::InvalidName,
            path,
            format_args!("two containers are named {name}"),
            "rename one",
        );
    }
}

fn check_plain_init(container: &Container<'_>, findings: &mut Findings) {
    let probes = container.probes().map(|(kind, _)| kind.field());
    for field in probes.chain(container.lifecycle.as_ref().map(|_| "lifecycle")) {
        findings.add(
            Code::ProbeOnInitContainer,
            format_args!("{}.{field}", container.path),
            format_args!("an init container that runs to completion cannot have a {field}"),
            "remove it, or make the container a native sidecar with restartPolicy: Always",
        );
    }
}

fn check_ports(container: &Container<'_>, host_network: bool, findings: &mut Findings) {
    let mut names = HashSet::new();
    for (index, port) in container.ports.iter().enumerate() {
        let mut refuse = |code, field: &str, message: Arguments<'_>, fix: &str| {
            findings.add(
                code,
                format_args!("{}.ports[{index}].{field}", container.path),
                message,
                fix,
            );
        };
        let (name, number, host_port) = (quoted(port.name), port.container_port, port.host_port);
        if !port.name.is_empty() && !is_port_name(port.name) {
            refuse(
                Code::InvalidName,
                "name",
                format_args!("{name} is not a valid port name"),
                PORT_NAME_FORM,
            );
        } else if !port.name.is_empty() && !names.insert(port.name) {
            refuse(
                Code::InvalidName,
                "name",
                format_args!("two ports of this container are named {name}"),
                "rename one",
            );
        }
        if !is_port_number(number) {
            refuse(
                Code::InvalidPort,
                "containerPort",
                format_args!("containerPort is missing or out of range"),
                "give a number from 1 to 65535",
            );
        }
        if host_port != 0 && !is_port_number(host_port) {
            refuse(
                Code::InvalidPort,
                "hostPort",
                format_args!("hostPort {host_port} is out of range"),
                "give a number from 1 to 65535",
            );
        } else if host_port != 0 && host_network && host_port != number {
            refuse(
                Code::InvalidPort,
                "hostPort",
                format_args!("with hostNetwork, hostPort must equal containerPort ({number})"),
                "remove hostPort",
            );
        }
        if !matches!(port.protocol(), "TCP" | "UDP" | "SCTP") {
            refuse(
                Code::InvalidPort,
                "protocol",
                format_args!("{} is not a port's protocol", quoted(port.protocol)),
                "use TCP, UDP or SCTP, in capitals",
            );
        }
    }
}

/// A Pod on the host's network, unlike a template, has each unset `hostPort` filled in first.
fn check_host_ports(containers: &[Container<'_>], copies_ports: bool, findings: &mut Findings) {
    let mut taken = HashSet::new();
    for container in containers {
        for (index, port) in container.ports.iter().enumerate() {
            let number = if port.host_port == 0 && copies_ports {
                port.container_port
            } else {
                port.host_port
            };
            if number != 0 && !taken.insert((number, port.protocol(), port.host_ip)) {
                findings.add(
                    Code::InvalidPort,
                    format_args!("{}.ports[{index}].hostPort", container.path),
                    format_args!("the host's port {number} is taken twice"),
                    "give each a port of its own",
                );
            }
        }
    }
}

fn check_probe(kind: ProbeKind, probe: &Probe<'_>, path: Arguments<'_>, findings: &mut Findings) {
    check_handlers(&probe.handlers, "grpc", path, findings);
    let mut refuse = |field: &str, message: Arguments<'_>, fix: &str| {
        findings.add(Code::InvalidTiming, format_args!("{path}.{field}"), message, fix);
    };
    for (field, _) in probe.timing.fields().into_iter().filter(|(_, value)| *value < 0) {
        refuse(
            field,
            format_args!("{field} cannot be negative"),
            "give a positive number, or remove it for the default",
        );
    }
    if kind != ProbeKind::Readiness && probe.timing.success_threshold > 1 {
        refuse(
            "successThreshold",
            format_args!("a {kind} probe's successThreshold must be 1"),
            "remove it",
        );
    }
    let field = "terminationGracePeriodSeconds";
    match probe.termination_grace_period_seconds {
        Some(_) if kind == ProbeKind::Readiness => {
            refuse(
                field,
                format_args!("a readiness probe kills nothing, so it cannot have {field}"),
                "remove it",
            );
        }
        Some(..=0) => {
            refuse(field, format_args!("{field} must be positive"), "give 1 or more, or remove it")
        }
        _ => {}
    }
}

fn check_hook(
    hook: &Handlers<'_>,
    grace_seconds: i64,
    path: Arguments<'_>,
    findings: &mut Findings,
) {
    check_handlers(hook, "sleep", path, findings);
    if let Some(seconds) = hook.sleep.filter(|seconds| !(0..=grace_seconds).contains(seconds)) {
        findings.add(
            Code::InvalidTiming,
            format_args!("{path}.sleep"),
            format_args!("a sleep of {seconds} s is not between 0 and the pod's grace period of {grace_seconds} s"),
            "change it, or raise terminationGracePeriodSeconds",
        );
    }
}

/// Reports a probe or a hook that has no handler, or several. `fourth` is `grpc` or `sleep`.
pub(crate) fn check_handler_count(
    handlers: &Handlers<'_>,
    fourth: &str,
    path: Arguments<'_>,
    findings: &mut Findings,
) {
    let mut present = handlers.present();
    let Some(first) = present.next() else {
        let fix =
            format_args!("add one of exec, httpGet, tcpSocket and {fourth}, indented under it");
        return findings.add(
            Code::InvalidHandler,
            path,
            "there is no handler to say what to do",
            fix,
        );
    };
    for extra in present {
        let message =
            format_args!("there can be only one handler, and this has both {first} and {extra}");
        findings.add(Code::InvalidHandler, format_args!("{path}.{extra}"), message, "remove one");
    }
}

fn check_handlers(
    handlers: &Handlers<'_>,
    fourth: &str,
    path: Arguments<'_>,
    findings: &mut Findings,
) {
    check_handler_count(handlers, fourth, path, findings);
    if handlers.exec.as_ref().is_some_and(|exec| exec.command.is_empty()) {
        let fix = "give the program and its arguments as a list";
        findings.add(
            Code::InvalidHandler,
            format_args!("{path}.exec.command"),
            "exec has no command",
            fix,
        );
    }
    if let Some(target) = handlers.target() {
        check_target_port(target.port, format_args!("{path}.{}.port", target.field), findings);
    }
    if let Some(get) = &handlers.http_get {
        check_http_get(get, format_args!("{path}.httpGet"), findings);
    }
    if let Some(mode) = handlers
        .grpc
        .and_then(|grpc| grpc.mode)
        .filter(|mode| !matches!(*mode, "TLS" | "Plaintext"))
    {
        let message = format_args!("{} is not a gRPC probe's mode", quoted(mode));
        findings.add(
            Code::InvalidHandler,
            format_args!("{path}.grpc.mode"),
            message,
            "use TLS or Plaintext",
        );
    }
}

fn check_target_port(port: PortRef<'_>, path: Arguments<'_>, findings: &mut Findings) {
    let (message, fix) = match port {
        _ if port.is_unset() => {
            ("the port is missing".to_owned(), "give the number of the port to connect to")
        }
        PortRef::Number(number) if !is_port_number(number) => {
            (format!("port {port} is out of range"), "give a number from 1 to 65535")
        }
        PortRef::Name(name) if name.parse::<i32>().is_ok() => (
            format!("{port} is in quotes, so it is read as a port's name, and is not a valid one"),
            "remove the quotes",
        ),
        PortRef::Name(name) if name.contains('$') => (
            format!("{port} is not a valid port name, and variables are not expanded here"),
            "write the number itself",
        ),
        PortRef::Name(name) if !is_port_name(name) => {
            (format!("{port} is not a valid port name"), PORT_NAME_FORM)
        }
        _ => return,
    };
    findings.add(Code::InvalidPort, path, message, fix);
}

fn check_http_get(get: &HttpGet<'_>, path: Arguments<'_>, findings: &mut Findings) {
    let mut refuse = |field: Arguments<'_>, message: Arguments<'_>, fix: &str| {
        findings.add(Code::InvalidHandler, format_args!("{path}.{field}"), message, fix);
    };
    if !matches!(get.scheme(), "HTTP" | "HTTPS") {
        refuse(
            format_args!("scheme"),
            format_args!("{} is not a scheme", quoted(get.scheme)),
            "use HTTP or HTTPS, in capitals",
        );
    }
    for (index, _) in
        get.http_headers.iter().enumerate().filter(|(_, header)| !is_header_name(header.name))
    {
        // The name is not repeated, since the usual mistake is to write the value into it.
        refuse(
            format_args!("httpHeaders[{index}].name"),
            format_args!("this is not a valid header name"),
            "use letters, digits and hyphens only",
        );
    }
    match get.protocol {
        Some("HTTP2") if get.scheme() != "HTTP" || !get.host.is_empty() => {
            refuse(
                format_args!("protocol"),
                format_args!("HTTP2 means cleartext HTTP/2 to the pod itself"),
                "use scheme HTTP and no host, or remove protocol",
            );
        }
        None | Some("HTTP1" | "HTTP2") => {}
        Some(other) => refuse(
            format_args!("protocol"),
            format_args!("{} is not an HTTP probe's protocol", quoted(other)),
            "use HTTP1 or HTTP2",
        ),
    }
}
