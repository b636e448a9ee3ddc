//! `readyline why`: the gate that holds each backend back, and its last result.

use std::process::ExitCode;

use readyline_proto::{
    WorkloadName,
    v1::{
        BackendExplanation, BackendSource, ExplainWorkloadRequest, ExplainWorkloadResponse,
        GateKind, GateState, GateStatus, Judge,
    },
};

use crate::{
    changes::name_and_address,
    nodes::state_in_words,
    print::{self, Format, OutputFlag},
    remote::{ServerFlags, each_page},
    watch::STALE,
};

/// Show why each backend of a workload is, or is not, routable
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline why default/hello")]
pub(crate) struct Why {
    /// The workload
    #[arg(value_name = "NS/NAME")]
    workload: WorkloadName,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

impl Why {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut tracker, remote) = self.server.tracker();
        let workload = self.workload.to_string();
        let mut all = ExplainWorkloadResponse::default();
        each_page(async |page_token| {
            let request =
                ExplainWorkloadRequest { workload: workload.clone(), page_size: 0, page_token };
            let page = remote.answer(tracker.explain_workload(request).await)?;
            all.backends.extend(page.backends);
            (all.stale, all.stale_reason) = (page.stale, page.stale_reason);
            Ok(page.next_page_token)
        })
        .await?;
        match self.output.output {
            Format::Json => print::json(&all)?,
            Format::Text => print_workload(&self.workload, all)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_workload(workload: &WorkloadName, mut all: ExplainWorkloadResponse) -> anyhow::Result<()> {
    let is_ready = |one: &BackendExplanation| one.backend.as_ref().is_some_and(|b| b.ready());
    let (routable, total) =
        (all.backends.iter().filter(|b| is_ready(b)).count(), all.backends.len());
    if total == 0 {
        print::line(format_args!(
            "{workload} has no backends. `readyline status` lists the workloads that have. Pods \
             need a tracker with --kubernetes, and the label readyline.dev/workload. With --pods \
             namespaces their Namespace's label readyline.dev/track=true will do, and with --pods \
             all they need none; they are then named as in deployment.web, and a Job's are left \
             out. Other backends need `readyline apply` and `readyline backend add`."
        ))?;
    } else {
        print::line(format_args!("{workload}: {routable} of {total} routable"))?;
    }
    if all.stale {
        print::line(format_args!("warning: {STALE}; {}", all.stale_reason))?;
    }
    all.backends
        .sort_by_cached_key(|one| (is_ready(one), one.backend.as_ref().map(|b| b.name.clone())));
    all.backends.into_iter().try_for_each(print_backend)
}

fn print_backend(explanation: BackendExplanation) -> anyhow::Result<()> {
    let BackendExplanation { backend, gates, blocking_gate, instance, nudge, node } = explanation;
    let backend = backend.unwrap_or_default();
    let is_declared = backend.source() == BackendSource::Declared;
    let state = if backend.ready() { "routable" } else { "not routable" };
    print::line("")?;
    print::line(format_args!("{} is {state}: {}", name_and_address(&backend), backend.message))?;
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
