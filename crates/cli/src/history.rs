//! `readyline history`: how long Pods took to start, and what early routing and nudges brought.

use std::{process::ExitCode, time::Duration};

use readyline_proto::v1::{ListStartupsRequest, ListStartupsResponse, Startup};

use crate::{
    print::{self, Format, OutputFlag},
    remote::{ServerFlags, each_page},
    target::{self, Known, NamespaceFlag},
};

const LEGEND: &str = "Means, from when all containers ran. OBSERVED starts were not published \
                      early: their saving is what it would have been.";
const NUDGE_LEGEND: &str = "SAVED leaves out nudged starts. NUDGE TO READY is measured. EST. GAIN is \
                            an estimate: half a readiness period, less the wait that was left.";

/// Show each revision's start-up times, and what early routing and nudges brought
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  readyline history\n  readyline history default/hello -o json")]
pub(crate) struct History {
    #[arg(value_name = "WORKLOAD", help = target::HELP)]
    workload: Option<String>,

    #[command(flatten)]
    namespace: NamespaceFlag,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

impl History {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut state, remote) = self.server.state().await?;
        let (workload, known) = (self.workload.as_deref(), Known::ToStore(&mut state));
        let (parents, found) = self.namespace.parents(workload, &self.server, known).await?;
        let mut all = ListStartupsResponse::default();
        for parent in parents {
            each_page(async |page_token| {
                let request =
                    ListStartupsRequest { parent: parent.clone(), page_size: i32::MAX, page_token };
                let page = remote.answer(state.list_startups(request).await)?;
                all.startups.extend(page.startups);
                Ok(page.next_page_token)
            })
            .await?;
        }
        match self.output.output {
            Format::Json => print::json(&all)?,
            Format::Text if all.startups.is_empty() => {
                self.namespace.note_nothing("Pods have been seen to turn Ready", found.as_ref());
            }
            Format::Text => {
                // Names sort by revision, so each revision's start-ups are together.
                let is_same = |a: &Startup, b: &Startup| {
                    (&a.workload, &a.revision_id) == (&b.workload, &b.revision_id)
                };
                let has_nudges = all.startups.iter().any(|one| one.nudges > 0);
                let [nudged, to_ready, gain] =
                    if has_nudges { ["NUDGED", "NUDGE TO READY", "EST. GAIN"] } else { [""; 3] };
                let header = [
                    "WORKLOAD",
                    "REVISION",
                    "STARTS",
                    "ROUTABLE",
                    "READY",
                    "SAVED",
                    "WITHDRAWN",
                    "OBSERVED",
                    "LATEST",
                    nudged,
                    to_ready,
                    gain,
                ];
                let rows = all.startups.chunk_by(is_same).map(|some| row(some, has_nudges));
                print::table("", header, rows)?;
                print::note(LEGEND);
                if has_nudges {
                    print::note(NUDGE_LEGEND);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(startups: &[Startup], has_nudges: bool) -> [String; 12] {
    // Means, so that the saving is the difference of the other two.
    let mean = |of: fn(&Startup) -> Option<Duration>| {
        let total = startups.iter().filter_map(of).fold(Duration::ZERO, Duration::saturating_add);
        let count = u32::try_from(startups.iter().filter_map(of).count()).unwrap_or(u32::MAX);
        total.checked_div(count).map_or_else(|| "-".to_owned(), print::span)
    };
    let count = |is: fn(&&Startup) -> bool| startups.iter().filter(is).count().to_string();
    let of_nudges = |cell: String| if has_nudges { cell } else { String::new() };
    let latest = startups.iter().filter_map(|one| one.start_time).max_by_key(|time| time.seconds);
    [
        startups[0].workload.clone(),
        startups[0].revision_id.clone(),
        startups.len().to_string(),
        mean(|one| one.routable_after?.try_into().ok()),
        mean(|one| one.ready_after?.try_into().ok()),
        mean(|one| one.saved.filter(|_| one.nudges == 0)?.try_into().ok()),
        count(|one| one.withdrawn),
        count(|one| one.observed),
        format!("{} ago", print::age(latest.as_ref())),
        of_nudges(count(|one| one.nudges > 0)),
        of_nudges(mean(|one| one.nudge_to_ready?.try_into().ok())),
        of_nudges(estimated_gain(startups)),
    ]
}

/// Chance makes a single estimate too high or too low, so only the mean is kept above zero.
fn estimated_gain(startups: &[Startup]) -> String {
    let gains: Vec<f64> =
        startups.iter().filter_map(|one| one.estimated_nudge_gain_seconds).collect();
    let mean = (!gains.is_empty()).then(|| gains.iter().sum::<f64>() / gains.len() as f64);
    let mean = mean.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    mean.map_or_else(|| "-".to_owned(), print::span)
}
