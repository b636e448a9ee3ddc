//! Finds probes that a cluster admits and that cannot work, or are likely to hurt.
//! A false alarm costs more than a miss, so a check that guesses also says what keeps it quiet.

mod arguments;
mod commands;
mod coverage;
mod declared;
mod hosts;
mod knative;
mod known;
mod opt_in;
mod ports;
mod protocols;
mod requests;
mod services;
mod settings;
mod shutdown;
mod timing;
mod variables;
mod waste;

use std::fmt::{self, Display};

pub(crate) use opt_in::TrackedNames;
use readyline_proto::v1::{Plan, ProbeModel};
use services::Selected;
pub(crate) use services::Services;

use crate::{
    admission::Admitted,
    cluster::{Cluster, FeatureGate},
    findings::{Findings, shortened},
    knative::KnativePod,
    manifest::{
        Workload,
        spec::{Container, Handlers, PodSpec, ProbeKind, Target},
    },
    shell::Command,
};

/// A deployable workload, and all that is known about it.
pub(crate) struct Subject<'s> {
    pub(crate) workload: &'s Workload<'s>,
    pub(crate) admitted: &'s Admitted<'s>,
    pub(crate) model: &'s ProbeModel,
    pub(crate) plan: &'s Plan,
    pub(crate) cluster: &'s Cluster,
    pub(crate) services: Selected<'s>,
}

impl<'s> Subject<'s> {
    fn spec(&self) -> &'s PodSpec<'s> {
        &self.admitted.spec
    }

    fn knative(&self) -> Option<&'s KnativePod<'s>> {
        self.admitted.knative.as_ref()
    }

    fn runs_to_completion(&self) -> bool {
        matches!(self.workload.kind.name, "Job" | "CronJob")
            || matches!(self.spec().restart_policy, "Never" | "OnFailure")
    }

    fn has_sleep_hook(&self) -> bool {
        self.cluster.kubelet_has(FeatureGate::SLEEP_HOOK)
    }

    /// Whether a timing is known. An operator may fill in one that is not set.
    fn is_final(&self, written: i32) -> bool {
        written != 0 || !self.workload.is_embedded()
    }

    /// A variable's value, or something that follows from one, where it may be shown.
    fn value(&self, value: impl Display) -> impl Display {
        let is_hidden = self.cluster.is_live;
        fmt::from_fn(move |f| if is_hidden { f.write_str("...") } else { value.fmt(f) })
    }

    /// A setting as it is written.
    fn quote(&self, setting: known::Evidence<'_>) -> impl Display {
        let value = self.value(shortened(setting.value.unwrap_or("...")));
        fmt::from_fn(move |f| write!(f, "{}={value}", shortened(setting.name)))
    }
}

/// A probe or a hook, as it will really be run.
struct Site<'s> {
    /// The container as the manifest has it.
    container: &'s Container<'s>,
    /// Its place among the running containers.
    container_index: usize,
    /// `None` for a hook.
    kind: Option<ProbeKind>,
    /// Its path within the container.
    field: &'static str,
    handlers: &'s Handlers<'s>,
    /// Knative's queue-proxy runs it, from inside the pod, and the kubelet does not.
    by_queue_proxy: bool,
    target: Option<Target<'s>>,
    /// The number of the target's port, if it has one.
    port: Option<i32>,
    command: Option<Command>,
}

impl<'s> Site<'s> {
    /// The path of `rest`, which is empty or starts with a dot, within this probe or hook.
    fn path(&self, rest: impl Display) -> impl Display {
        fmt::from_fn(move |f| write!(f, "{}.{}{rest}", self.container.path, self.field))
    }

    /// The path of `rest` within the network handler.
    fn target_path(&self, rest: impl Display) -> impl Display {
        let handler = self.target.map_or("", |target| target.field);
        self.path(fmt::from_fn(move |f| write!(f, ".{handler}{rest}")))
    }

    /// Records that it is certain never to pass.
    fn never_passes(&self, findings: &mut Findings) {
        if matches!(self.kind, Some(ProbeKind::Startup | ProbeKind::Readiness)) {
            findings.mark_never_ready();
        }
    }

    /// What comes of it when every attempt fails.
    fn if_failing(&self) -> &'static str {
        match self.kind {
            Some(ProbeKind::Readiness) => "the pod never becomes ready",
            Some(ProbeKind::Startup | ProbeKind::Liveness) => "the container restarts in a loop",
            None => "the hook fails",
        }
    }
}

pub(crate) fn run(subject: &Subject<'_>, findings: &mut Findings) {
    let declared = declared::Declared::of(subject.spec());
    let sites = sites(subject);
    for site in &sites {
        ports::check(subject, &declared, site, findings);
        hosts::check(subject, site, findings);
        protocols::check(subject, &declared, site, findings);
        requests::check(subject, &declared, site, findings);
        settings::check(subject, &declared, site, findings);
        variables::check(site, findings);
        commands::check(subject, site, findings);
        timing::check_command(subject, site, findings);
        if let Some(pod) = subject.knative() {
            knative::check_probe(pod, site, findings);
        }
    }
    timing::check(subject, findings);
    shutdown::check(subject, &declared, &sites, findings);
    // What is missing from a custom resource, its operator may add.
    if !subject.workload.is_embedded() {
        coverage::check(subject, findings);
        opt_in::check(subject.workload, findings);
    }
    if let Some(pod) = subject.knative() {
        knative::check_revision(subject, pod, findings);
    }
    waste::check(subject, findings);
}

fn sites<'s>(subject: &Subject<'s>) -> Vec<Site<'s>> {
    let pod = subject.knative();
    let mut sites = Vec::new();
    // queue-proxy has the serving container's probe first, then the sidecars' in their order.
    let mut sidecar_probes = pod.into_iter().flat_map(|pod| pod.queue_probes.iter().skip(1));
    let deployed = subject.admitted.kubelet_spec().running_containers();
    for (index, (container, deployed)) in
        subject.spec().running_containers().zip(deployed).enumerate()
    {
        let mut add = |kind, field, handlers: &'s Handlers<'s>, by_queue_proxy| {
            let target = handlers.target();
            let port = target.and_then(|target| deployed.resolve(target.port));
            sites.push(Site {
                container,
                container_index: index,
                kind,
                field,
                handlers,
                by_queue_proxy,
                target,
                port,
                command: handlers.exec.as_ref().map(|exec| Command::read(&exec.command)),
            });
        };
        for (kind, probe) in deployed.probes() {
            add(Some(kind), kind.field(), &probe.handlers, false);
        }
        if let Some(pod) =
            pod.filter(|_| container.readiness.is_some() && deployed.readiness.is_none())
        {
            let moved =
                if index == pod.serving { pod.queue_probes.first() } else { sidecar_probes.next() };
            if let Some(probe) = moved {
                add(
                    Some(ProbeKind::Readiness),
                    ProbeKind::Readiness.field(),
                    &probe.handlers,
                    true,
                );
            }
        }
        for (field, hook) in container.hooks() {
            add(None, field, hook, false);
        }
    }
    sites
}
