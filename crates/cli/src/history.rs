//! `readyline history`: how long Pods took to start, and the time saved against Pod Ready.

use std::{process::ExitCode, time::Duration};

use readyline_proto::{
    WorkloadName,
    v1::{ListStartupsRequest, ListStartupsResponse, Startup},
};

use crate::{
    print::{self, Format, OutputFlag},
    remote::{ServerFlags, each_page},
};

const LEGEND: &str = "Means, from when all containers ran. OBSERVED starts were not published \
                      early: their saving is what it would have been.";

/// Show each revision's start-up times, and the time saved against Pod Ready
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  readyline history\n  readyline history default/hello -o json")]
pub(crate) struct History {
    /// Only this workload's
    #[arg(value_name = "NS/NAME")]
    workload: Option<WorkloadName>,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

impl History {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut state, remote) = self.server.state();
        let parent = self.workload.as_ref().map(WorkloadName::resource_name).unwrap_or_default();
        let mut all = ListStartupsResponse::default();
        each_page(async |page_token| {
            let request =
                ListStartupsRequest { parent: parent.clone(), page_size: i32::MAX, page_token };
            let page = remote.answer(state.list_startups(request).await)?;
            all.startups.extend(page.startups);
            Ok(page.next_page_token)
        })
        .await?;
        match self.output.output {
            Format::Json => print::json(&all)?,
            Format::Text if all.startups.is_empty() => {
                print::nothing("Pods have been seen to turn Ready", self.workload);
            }
            Format::Text => {
                // Names sort by revision, so each revision's start-ups are together.
                let is_same = |a: &Startup, b: &Startup| {
                    (&a.workload, &a.revision_id) == (&b.workload, &b.revision_id)
                };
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
                ];
                print::table("", header, all.startups.chunk_by(is_same).map(row))?;
                print::note(LEGEND);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(startups: &[Startup]) -> [String; 9] {
    // Means, so that the saving is the difference of the other two.
    let mean = |of: fn(&Startup) -> Option<Duration>| {
        let total = startups.iter().filter_map(of).fold(Duration::ZERO, Duration::saturating_add);
        print::span(total / u32::try_from(startups.len()).unwrap_or(u32::MAX))
    };
    let count = |is: fn(&&Startup) -> bool| startups.iter().filter(is).count().to_string();
    let latest = startups.iter().filter_map(|one| one.start_time).max_by_key(|time| time.seconds);
    [
        startups[0].workload.clone(),
        startups[0].revision_id.clone(),
        startups.len().to_string(),
        mean(|one| one.routable_after?.try_into().ok()),
        mean(|one| one.ready_after?.try_into().ok()),
        mean(|one| one.saved?.try_into().ok()),
        count(|one| one.withdrawn),
        count(|one| one.observed),
        format!("{} ago", print::age(latest.as_ref())),
    ]
}
