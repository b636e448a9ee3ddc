//! `readyline apply`: stores a revision of each workload in some manifests.

use std::{path::PathBuf, process::ExitCode};

use readyline_proto::v1::Registration;

use crate::{
    planning::{self, PlanFlags},
    print::{self, Format, OutputFlag},
    remote::ServerFlags,
};

/// Store a revision of each workload in some manifests. With any error, none is stored
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline apply -f app.yaml")]
pub(crate) struct Apply {
    /// Files or folders of manifests, or - for standard input
    #[arg(short = 'f', long = "file", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    plan: PlanFlags,

    #[command(flatten)]
    server: ServerFlags,
}

impl Apply {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let Some(request) = planning::checked_request(&self.files, &self.plan)? else {
            print::note("nothing was applied");
            return Ok(ExitCode::FAILURE);
        };
        let (mut state, remote) = self.server.state().await?;
        let response = remote.answer(state.register_revision(request).await)?;
        match self.output.output {
            Format::Json => print::json(&response)?,
            Format::Text => response.registrations.iter().map(summary).try_for_each(print::line)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(crate) fn summary(registration: &Registration) -> String {
    let outcome = if registration.created { "created" } else { "already stored" };
    let revision = registration.revision.as_ref();
    let (workload, id) = revision.map_or(("", ""), |r| (&r.workload, &r.revision_id));
    format!("{workload}: revision {id} {outcome}")
}
