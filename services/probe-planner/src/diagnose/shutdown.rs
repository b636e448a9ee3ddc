//! Requests that are lost when a pod stops.

use super::{Subject, commands};
use crate::{
    Code,
    findings::{Findings, quoted},
    manifest::spec::Container,
};

pub(super) fn check(subject: &Subject<'_>, findings: &mut Findings) {
    let spec = subject.spec();
    for container in spec.running_containers() {
        check_grace(container, spec.grace_seconds(), findings);
    }
    if subject.runs_to_completion() || subject.model.knative.is_some() {
        return;
    }
    let Some(service) = subject.services.ports.iter().find(|port| port.carries_requests()) else {
        return;
    };
    let serves = |container: &&Container<'_>| {
        container
            .resolve(service.target)
            .is_some_and(|number| container.ports.iter().any(|port| port.container_port == number))
    };
    let serving = spec.containers.iter().find(serves).or(spec.containers.first());
    if let Some(container) = serving.filter(|container| container.pre_stop().is_none()) {
        findings.add(
            Code::NoDrainDelay,
            format_args!("{}.lifecycle.preStop", container.path),
            format_args!("the Service {} sends traffic here and nothing delays the stop signal, so requests can arrive after the process has stopped listening", quoted(service.service)),
            "add preStop: {sleep: {seconds: 5}} under lifecycle, unless the program serves on for a while after the signal",
        );
    }
}

fn check_grace(container: &Container<'_>, grace: i64, findings: &mut Findings) {
    let Some(hook) = container.pre_stop() else { return };
    let (asleep, field) = match (&hook.exec, hook.sleep) {
        (Some(exec), _) => (commands::time_asleep(&exec.command), "exec.command"),
        (None, seconds) => (seconds.unwrap_or_default() as f64, "sleep"),
    };
    if asleep > 0.0 && asleep >= grace as f64 {
        findings.add(
            Code::PreStopOutlastsGrace,
            format_args!("{}.lifecycle.preStop.{field}", container.path),
            format_args!("the hook sleeps for {asleep} s, but the grace period of {grace} s includes the hook, so the program gets almost no time to finish its requests"),
            format_args!("set the pod's terminationGracePeriodSeconds above {asleep}"),
        );
    }
}
