//! `readyline status`: how each workload's backends stand.

use std::process::ExitCode;

use readyline_proto::v1::{
    ListWorkloadsRequest, ListWorkloadsResponse, NudgeCounts, Problem, WorkloadStatus,
};

use crate::{
    nodes::print_nodes,
    print::{self, Format, OutputFlag},
    remote::{Remote, ServerFlags, each_page},
    target::NamespaceFlag,
    watch::STALE,
};

/// List workloads, with how many of their backends are routable (of which early) or waiting, the objects that the tracker cannot read or serve, and the nodes that do not answer
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline status -n shop")]
pub(crate) struct Status {
    #[command(flatten)]
    namespace: NamespaceFlag,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

impl Status {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let namespace = self.namespace.namespace.unwrap_or_default();
        let all = list_workloads(&self.server.tracker().await?, &namespace).await?;
        if all.stale {
            print::note(format_args!("warning: {STALE}; {}", all.stale_reason));
        }
        if !all.nodes_ignoring_nudges.is_empty() {
            let nodes = all.nodes_ignoring_nudges.join(", ");
            print::note(format_args!("warning: nudges bring nothing on these nodes: {nodes}"));
        }
        match self.output.output {
            Format::Json => print::json(&all)?,
            Format::Text if all.workloads.is_empty() => {
                let asked = (!namespace.is_empty()).then_some(&namespace);
                print::nothing("workloads with a backend", asked);
            }
            Format::Text => {
                let nudges = if all.nudging { "NUDGES" } else { "" };
                let header =
                    ["WORKLOAD", "ROUTABLE", "EARLY", "WAITING", "ENDING", "STALE", nudges];
                print::table("", header, all.workloads.iter().map(|one| row(one, all.nudging)))?;
            }
        }
        if matches!(self.output.output, Format::Text) && !all.problems.is_empty() {
            print_problems(&all)?;
        }
        if let (Format::Text, Some(nodes)) = (self.output.output, &all.lost_nodes) {
            print::line("")?;
            print_nodes(nodes)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Every page, as one. An empty `namespace` means all.
pub(crate) async fn list_workloads(
    remote: &Remote,
    namespace: &str,
) -> anyhow::Result<ListWorkloadsResponse> {
    let (mut tracker, mut all) = (remote.tracker_client(), ListWorkloadsResponse::default());
    each_page(async |page_token| {
        let request = ListWorkloadsRequest {
            namespace: namespace.to_owned(),
            page_size: i32::MAX,
            page_token,
        };
        let page = remote.answer(tracker.list_workloads(request).await)?;
        all.workloads.extend(page.workloads);
        (all.stale, all.stale_reason) = (page.stale, page.stale_reason);
        (all.nudging, all.nodes_ignoring_nudges) = (page.nudging, page.nodes_ignoring_nudges);
        (all.problems, all.problem_count) = (page.problems, page.problem_count);
        all.lost_nodes = all.lost_nodes.take().or(page.lost_nodes);
        Ok(page.next_page_token)
    })
    .await?;
    Ok(all)
}

fn print_problems(all: &ListWorkloadsResponse) -> anyhow::Result<()> {
    let row = |problem: &Problem| {
        let Problem { kind, namespace, name, message, .. } = problem;
        let slash = if namespace.is_empty() { "" } else { "/" };
        let reason = print::words(problem.reason().as_str_name(), "PROBLEM_REASON_");
        [kind.clone(), format!("{namespace}{slash}{name}"), reason, message.clone()]
    };
    if !all.workloads.is_empty() {
        print::line("")?;
    }
    print::table("", ["KIND", "OBJECT", "PROBLEM", "MESSAGE"], all.problems.iter().map(row))?;
    let (shown, count) = (all.problems.len(), all.problem_count);
    if usize::try_from(count).is_ok_and(|count| count > shown) {
        print::note(format_args!(
            "{shown} of {count} problems are shown; -n lists one namespace's"
        ));
    }
    Ok(())
}

fn row(status: &WorkloadStatus, is_nudging: bool) -> [String; 7] {
    [
        status.workload.clone(),
        status.routable().to_string(),
        status.early().to_string(),
        status.waiting().to_string(),
        status.ending().to_string(),
        if status.stale() { "yes" } else { "no" }.to_owned(),
        if is_nudging { nudges(status.nudges.unwrap_or_default()) } else { String::new() },
    ]
}

fn nudges(counts: NudgeCounts) -> String {
    let NudgeCounts { starts, followed, failed } = counts;
    let followed = format!("Ready followed {followed} of {starts}");
    match (starts, failed) {
        (0, 0) => "-".to_owned(),
        (0, _) => format!("{failed} failed"),
        (_, 0) => followed,
        _ => format!("{followed}; {failed} failed"),
    }
}
