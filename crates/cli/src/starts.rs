//! `readyline starts`: where the time of a start goes, and which workloads could save the most.

use std::{io, process::ExitCode, time::Duration};

use readyline_proto::v1::{
    RankStartsRequest, RankStartsResponse, StartPhase, StartSummary, StartWait,
    SummarizeStartsRequest, start_times_client::StartTimesClient,
};

use crate::{
    print::{self, Format, OutputFlag},
    remote::ServerFlags,
    target::{self, Known, NamespaceFlag},
};

const BAR_COLUMNS: f64 = 40.0;
/// Enough to compare a rollout with the one before it.
const WATERFALLS: usize = 2;
const NO_STARTS: &str = "Pods have been seen to turn Ready";
const WHOLE_SECONDS: &str = "* From the Pod's own times, which have whole seconds.";

/// Show where a workload's starts spend their time, or rank workloads by the seconds that they could save
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  readyline starts deploy/web -n shop\n  readyline starts -o json"
)]
pub(crate) struct Starts {
    #[arg(value_name = "WORKLOAD", help = target::HELP)]
    workload: Option<String>,

    #[command(flatten)]
    namespace: NamespaceFlag,

    /// Rank this many workloads
    #[arg(long, value_name = "N", default_value_t = 20, conflicts_with = "workload",
          value_parser = clap::value_parser!(i32).range(1..=1000))]
    limit: i32,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

impl Starts {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut state, remote) = self.server.state().await?;
        let mut times = StartTimesClient::new(remote.channel());
        let Some(name) = &self.workload else {
            let namespace = self.namespace.namespace.clone().unwrap_or_default();
            let request = RankStartsRequest { namespace, limit: self.limit };
            let ranking = remote.answer(times.rank_starts(request).await)?;
            match self.output.output {
                Format::Json => print::json(&ranking)?,
                Format::Text if ranking.workloads.is_empty() => {
                    self.namespace.note_nothing(NO_STARTS, None)
                }
                Format::Text => print_ranking(&ranking)?,
            }
            return Ok(ExitCode::SUCCESS);
        };

        let found = self.namespace.find(name, &self.server, Known::ToStore(&mut state)).await?;
        let workloads = found.workloads.iter().map(ToString::to_string).collect();
        let summary =
            remote.answer(times.summarize_starts(SummarizeStartsRequest { workloads }).await)?;
        match self.output.output {
            Format::Json => print::json(&summary)?,
            Format::Text if summary.revisions.is_empty() => {
                self.namespace.note_nothing(NO_STARTS, Some(&found));
                if found.suggestion.is_none() {
                    print::note("If its Pods do not start, `readyline why` has the cause.");
                }
            }
            Format::Text => print_revisions(&summary.revisions)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_ranking(ranking: &RankStartsResponse) -> io::Result<()> {
    let row = |one: &StartSummary| {
        [
            one.workload.clone(),
            one.starts.to_string(),
            tenths(one.median),
            format!("{}{}", one.largest_saving.as_ref().map_or("", bound), tenths(one.could_save)),
            one.largest_saving.as_ref().map_or("-", |wait| phase_name(wait.phase())).to_owned(),
            slower(one),
        ]
    };
    print::table(
        "",
        ["WORKLOAD", "STARTS", "MEDIAN", "COULD SAVE", "IN PHASE", ""],
        ranking.workloads.iter().map(row),
    )?;
    print::note(format_args!(
        "{} of {} workloads. COULD SAVE is for each start; name a workload to see how.",
        ranking.workloads.len(),
        ranking.workload_count
    ));
    Ok(())
}

/// `revisions` are oldest first, so the latest ends up next to the prompt.
fn print_revisions(revisions: &[StartSummary]) -> io::Result<()> {
    let row = |one: &StartSummary| {
        [
            one.revision_id.clone(),
            if one.template_hash.is_empty() { "-".to_owned() } else { one.template_hash.clone() },
            one.starts.to_string(),
            one.nudged.to_string(),
            tenths(one.median),
            tenths(one.slowest),
            format!("{} ago", print::age(one.latest_start_time.as_ref())),
            slower(one),
        ]
    };
    let header = ["REVISION", "TEMPLATE", "STARTS", "NUDGED", "MEDIAN", "SLOWEST", "LATEST", ""];
    print::table("", header, revisions.iter().map(row))?;

    let drawn = &revisions[revisions.len().saturating_sub(WATERFALLS)..];
    let length = |one: &StartSummary| one.phases.iter().map(|phase| seconds(phase.median)).sum();
    let longest = drawn.iter().map(length).fold(0.001, f64::max);
    for one in drawn {
        print::line("")?;
        print::line(format!("{} {}", one.revision_id, one.template_hash).trim_end())?;
        print::table(
            "  ",
            ["UNTIL", "MEDIAN", "SLOWEST", ""],
            waterfall(one, BAR_COLUMNS / longest),
        )?;
    }
    if drawn.iter().flat_map(|one| &one.phases).any(|phase| has_whole_seconds(phase.phase())) {
        print::line(format_args!("  {WHOLE_SECONDS}"))?;
    }
    let Some(latest) = revisions.last() else { return Ok(()) };
    let largest = latest.largest_wait.as_ref();
    largest.iter().try_for_each(|wait| print_wait("Largest wait", "", wait))?;
    let saving =
        latest.largest_saving.iter().filter(|it| largest.is_none_or(|wait| wait.phase != it.phase));
    saving.into_iter().try_for_each(|wait| print_wait("Could also save", bound(wait), wait))
}

/// Nobody knows how much of an initial delay the app needs.
fn bound(saving: &StartWait) -> &'static str {
    if saving.phase() == StartPhase::InitialDelay { "up to " } else { "" }
}

fn print_wait(title: &str, bound: &str, wait: &StartWait) -> io::Result<()> {
    print::line("")?;
    print::line(format_args!(
        "{title}: {}, {bound}{}",
        phase_name(wait.phase()),
        tenths(wait.median)
    ))?;
    print::paragraph("  ", &wait.remedy)
}

/// Each phase's median as a bar that begins where the last one ended.
fn waterfall(summary: &StartSummary, columns_per_second: f64) -> Vec<[String; 4]> {
    let (mut elapsed, mut rows): (f64, Vec<[String; 4]>) = (0.0, Vec::new());
    for phase in &summary.phases {
        let column = |at: f64| (at * columns_per_second).round() as usize;
        let (from, to) = (column(elapsed), column(elapsed + seconds(phase.median)));
        elapsed += seconds(phase.median);
        let bar = if to > from { "█".repeat(to - from) } else { "▏".to_owned() };
        let star = if has_whole_seconds(phase.phase()) { "*" } else { "" };
        let name = format!("{}{star}", phase_name(phase.phase()));
        rows.push([name, tenths(phase.median), tenths(phase.slowest), " ".repeat(from) + &bar]);
    }
    rows
}

fn has_whole_seconds(phase: StartPhase) -> bool {
    matches!(phase, StartPhase::Scheduled | StartPhase::Initialized | StartPhase::Running)
}

fn phase_name(phase: StartPhase) -> &'static str {
    match phase {
        StartPhase::Scheduled => "scheduled",
        StartPhase::Initialized => "initialised",
        StartPhase::Running => "running",
        StartPhase::InitialDelay => "initial delay",
        StartPhase::PortOpen => "port open",
        StartPhase::Routable => "routable",
        StartPhase::Ready => "Ready",
        StartPhase::Unspecified => "other",
    }
}

fn slower(summary: &StartSummary) -> String {
    summary
        .slower_by
        .map(|by| {
            format!(
                "slower by {}, most in {}",
                tenths(Some(by)),
                phase_name(summary.slower_phase())
            )
        })
        .unwrap_or_default()
}

fn seconds(length: Option<impl TryInto<Duration>>) -> f64 {
    length.and_then(|length| length.try_into().ok()).unwrap_or_default().as_secs_f64()
}

fn tenths(length: Option<impl TryInto<Duration>>) -> String {
    format!("{:.1} s", seconds(length))
}

#[cfg(test)]
mod tests {
    use readyline_proto::v1::PhaseSummary;

    use super::*;

    #[test]
    fn each_bar_begins_where_the_last_ended() {
        let phase = |(phase, millis): (StartPhase, u64)| PhaseSummary {
            phase: phase.into(),
            median: Some(Duration::from_millis(millis).into()),
            slowest: None,
        };
        let phases =
            [(StartPhase::Running, 1000), (StartPhase::Routable, 3), (StartPhase::Ready, 2500)];
        let summary = StartSummary { phases: phases.map(phase).into(), ..Default::default() };
        let rows: Vec<String> = waterfall(&summary, 2.0).iter().map(|row| row.join("|")).collect();
        assert_eq!(
            rows,
            ["running*|1.0 s|0.0 s|██", "routable|0.0 s|0.0 s|  ▏", "Ready|2.5 s|0.0 s|  █████"]
        );
    }
}
