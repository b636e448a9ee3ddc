//! `readyline why`: the gate that holds each backend back, and its last result.

use std::process::ExitCode;

use readyline_proto::v1::{
    BackendExplanation, BackendSource, ExplainWorkloadRequest, ExplainWorkloadResponse, GateKind,
    GateState, GateStatus, Judge, Reason,
};

use crate::{
    causes::{add_warnings, print_cause},
    changes::name_and_address,
    nodes::state_in_words,
    print::{self, Format, OutputFlag},
    remote::{ServerFlags, each_page},
    target::{self, Found, Known, NamespaceFlag},
    watch::STALE,
};

const NOT_TRACKED: &str = "It is scaled to zero, or not tracked; `readyline status` lists what is. \
    A Pod is tracked for its label readyline.dev/workload, for its Namespace's label \
    readyline.dev/track=true (with --pods namespaces), or with --pods all. A Job's Pods are left \
    out. Other backends need `readyline apply` and `readyline backend add`.";

/// Show why each backend of a workload is, or is not, routable
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  readyline why default/hello\n  readyline why deploy/web -n shop --kube"
)]
pub(crate) struct Why {
    #[arg(value_name = "WORKLOAD", help = target::HELP)]
    workload: String,

    #[command(flatten)]
    namespace: NamespaceFlag,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

impl Why {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let remote = self.server.tracker().await?;
        let mut tracker = remote.tracker_client();
        let found = self
            .namespace
            .find(&self.workload, &self.server, Known::ToTracker(&mut tracker))
            .await?;
        let mut all = ExplainWorkloadResponse::default();
        for workload in &found.workloads {
            each_page(async |page_token| {
                let request = ExplainWorkloadRequest {
                    workload: workload.to_string(),
                    page_size: 0,
                    page_token,
                };
                let page = remote.answer(tracker.explain_workload(request).await)?;
                all.backends.extend(page.backends);
                (all.stale, all.stale_reason) = (page.stale, page.stale_reason);
                Ok(page.next_page_token)
            })
            .await?;
        }
        let cluster = self.server.cluster().await?;
        if let Some(cluster) = cluster {
            add_warnings(cluster, &found.pattern.namespace, &mut all.backends).await;
        }
        match self.output.output {
            Format::Json => print::json(&all)?,
            Format::Text => {
                print_workloads(&found, all, cluster.map_or("kubectl", |it| &it.kubectl))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_workloads(
    found: &Found,
    mut all: ExplainWorkloadResponse,
    kubectl: &str,
) -> anyhow::Result<()> {
    if all.stale {
        print::line(format_args!("warning: {STALE}; {}", all.stale_reason))?;
    }
    let is_ready = |one: &BackendExplanation| one.backend.as_ref().is_some_and(|b| b.ready());
    all.backends
        .sort_by_cached_key(|one| (is_ready(one), one.backend.as_ref().map(|b| b.name.clone())));
    for (index, workload) in found.workloads.iter().map(ToString::to_string).enumerate() {
        let is_own = |one: &mut BackendExplanation| {
            one.backend.as_ref().is_some_and(|b| b.workload == workload)
        };
        let own: Vec<BackendExplanation> = all.backends.extract_if(.., is_own).collect();
        if index > 0 {
            print::line("")?;
        }
        if own.is_empty() {
            print::line(format_args!("{workload} has no backends."))?;
            print::paragraph("", found.suggestion.as_deref().unwrap_or(NOT_TRACKED))?;
        } else {
            let routable = own.iter().filter(|one| is_ready(one)).count();
            print::line(format_args!("{workload}: {routable} of {} routable", own.len()))?;
        }
        own.into_iter().try_for_each(|one| print_backend(one, kubectl))?;
    }
    Ok(())
}

fn print_backend(explanation: BackendExplanation, kubectl: &str) -> anyhow::Result<()> {
    let BackendExplanation { backend, gates, blocking_gate, instance, nudge, node, cause } =
        explanation;
    let backend = backend.unwrap_or_default();
    let is_declared = backend.source() == BackendSource::Declared;
    let state = if backend.ready() { "routable" } else { "not routable" };
    print::line("")?;
    print::line(format_args!("{} is {state}: {}", name_and_address(&backend), backend.message))?;
    if let Some(cause) = &cause {
        print_cause(&backend, cause, kubectl)?;
        // Nothing is probed until its containers run, so its gates would say nothing more.
        if matches!(backend.reason(), Reason::AwaitingAddress | Reason::ContainerNotRunning) {
            return Ok(());
        }
    }
    for warning in &backend.warnings {
        print::line(format_args!("  warning: {warning}"))?;
    }
    if let Some(node) = node {
        let (state, age) = (state_in_words(node.state()), print::age(node.silence_time.as_ref()));
        print::line(format_args!("  node: {} ({state}) has not answered for {age}", node.node))?;
        print::line(format_args!("  {}", node.message))?;
    }
    if let Some(nudge) = nudge {
        print::line(format_args!("  nudge: {}", nudge.message))?;
    }

    if gates.is_empty() {
        return Ok(());
    }
    // A declared backend always counts as running, so that gate would say nothing.
    let shown = gates.iter().filter(|gate| !is_declared || gate.kind() != GateKind::Running);
    let row = |gate: &GateStatus| {
        let mark = if gate.gate == blocking_gate { ">" } else { " " };
        let judge = match gate.judge() {
            Judge::Tracker => "tracker",
            _ if is_declared => "owner",
            _ => "kubelet",
        };
        let last = gate.last_result.as_ref().map(|result| {
            let ago = print::age(result.finish_time.as_ref());
            format!("{} ({ago} ago, attempt {})", result.message, gate.attempts)
        });
        [
            format!("{mark} {}", gate.gate),
            gate.target.clone(),
            judge.to_owned(),
            print::words(gate.state().as_str_name(), "GATE_STATE_"),
            print::age(gate.since_time.as_ref()),
            last.unwrap_or_else(|| "-".to_owned()),
        ]
    };
    print::table("", ["  GATE", "CHECK", "JUDGE", "STATE", "FOR", "LAST RESULT"], shown.map(row))?;

    let awaited = gates.iter().find(|gate| gate.state() == GateState::AwaitingReport);
    if let Some(GateStatus { gate, .. }) = awaited.filter(|_| is_declared) {
        let (workload, name) = (&backend.workload, &backend.name);
        let instance = shlex::try_quote(&instance).ok().filter(|_| !instance.is_empty());
        let instance = instance.map(|quoted| format!(" --instance={quoted}")).unwrap_or_default();
        print::line(format_args!(
            "  Once it passes: readyline backend report {workload} {name} {gate} passed{instance}"
        ))?;
    }
    Ok(())
}
