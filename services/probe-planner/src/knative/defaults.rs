//! The defaults that Knative's webhook applies before it validates.

use std::collections::HashSet;

use crate::manifest::spec::{Container, PodSpec, Probe, TcpSocket};

/// A lone container serves. Among several, the one that declares a port does.
pub(super) fn is_serving(container: &Container<'_>, container_count: usize) -> bool {
    container_count == 1 || !container.ports.is_empty()
}

pub(super) fn apply(spec: &mut PodSpec<'_>) {
    if spec.all_containers().any(|container| container.name.is_empty()) {
        let written = spec.all_containers().map(|container| container.name.to_string()).collect();
        name_unnamed(&mut spec.containers, "user-container", &written);
        name_unnamed(&mut spec.init_containers, "init-container", &written);
    }
    let count = spec.containers.len();
    for container in &mut spec.containers {
        if is_serving(container, count) {
            let implied = Probe { is_implied: true, ..Probe::default() };
            let handlers = &mut container.readiness.get_or_insert(implied).handlers;
            if handlers.is_empty() {
                handlers.tcp_socket = Some(TcpSocket::default());
            }
        }
        if let Some(probe) = &mut container.readiness {
            let set_if_zero =
                |value: &mut i32, default| *value = if *value == 0 { default } else { *value };
            set_if_zero(&mut probe.timing.success_threshold, 1);
            if probe.timing.period_seconds != 0 {
                set_if_zero(&mut probe.timing.failure_threshold, 3);
                set_if_zero(&mut probe.timing.timeout_seconds, 1);
            }
        }
    }
}

fn name_unnamed(containers: &mut [Container<'_>], stem: &str, written: &HashSet<String>) {
    let alone = (containers.len() == 1).then(|| stem.to_owned());
    let numbered = (0_usize..).map(|number| format!("{stem}-{number}"));
    let free = alone.into_iter().chain(numbered).filter(|name| !written.contains(name));
    for (container, name) in
        containers.iter_mut().filter(|container| container.name.is_empty()).zip(free)
    {
        container.name = name.into();
    }
}
