//! `readyline revisions`: lists and deletes stored revisions.

use std::process::ExitCode;

use readyline_proto::{
    WorkloadName,
    v1::{DeleteRevisionRequest, ListRevisionsRequest, ListRevisionsResponse, Revision},
};

use crate::{
    print::{self, Format, OutputFlag},
    remote::{ServerFlags, each_page},
    target::{self, Known, NamespaceFlag},
};

/// List stored revisions, or delete one
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  readyline revisions\n  readyline revisions default/hello -o json"
)]
pub(crate) struct Revisions {
    #[command(subcommand)]
    action: Option<Action>,

    #[arg(value_name = "WORKLOAD", help = target::HELP)]
    workload: Option<String>,

    #[command(flatten)]
    namespace: NamespaceFlag,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete a revision that no declared backend uses
    #[command(after_help = "Example:\n  readyline revisions delete default/hello hello-3f9a1c07be")]
    Delete {
        /// The workload
        #[arg(value_name = "NS/NAME")]
        workload: WorkloadName,
        /// The revision, as `readyline revisions` shows it
        revision: String,
        /// Also remove the declared backends that use it
        #[arg(long)]
        force: bool,
    },
}

impl Revisions {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut state, remote) = self.server.state().await?;
        if let Some(Action::Delete { workload, revision, force }) = self.action {
            let request = DeleteRevisionRequest { name: workload.revision_name(&revision), force };
            remote.answer(state.delete_revision(request).await)?;
            print::line(format_args!("{workload}: revision {revision} deleted"))?;
            return Ok(ExitCode::SUCCESS);
        }

        let (workload, known) = (self.workload.as_deref(), Known::ToStore(&mut state));
        let (parents, found) = self.namespace.parents(workload, &self.server, known).await?;
        let mut all = ListRevisionsResponse::default();
        for parent in parents {
            each_page(async |page_token| {
                let request = ListRevisionsRequest {
                    parent: parent.clone(),
                    page_size: i32::MAX,
                    page_token,
                };
                let page = remote.answer(state.list_revisions(request).await)?;
                all.revisions.extend(page.revisions);
                Ok(page.next_page_token)
            })
            .await?;
        }
        match self.output.output {
            Format::Json => print::json(&all)?,
            Format::Text if all.revisions.is_empty() => {
                self.namespace.note_nothing("revisions", found.as_ref());
            }
            Format::Text => {
                let header = ["WORKLOAD", "REVISION", "KIND", "PORT", "EARLY ROUTING", "APPLIED"];
                print::table("", header, all.revisions.into_iter().map(row))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(revision: Revision) -> [String; 6] {
    let plan = revision.plan.unwrap_or_default();
    [
        revision.workload,
        revision.revision_id,
        revision.kind,
        if plan.serving_port == 0 { "-".to_owned() } else { plan.serving_port.to_string() },
        print::words(plan.early_routing().as_str_name(), "EARLY_ROUTING_"),
        format!("{} ago", print::age(revision.register_time.as_ref())),
    ]
}
