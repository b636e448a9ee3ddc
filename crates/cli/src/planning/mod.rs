//! The verbs that need no server, and the planning that `apply` and `up` do before they call one.

mod baseline;
mod ci;
mod config;
mod explain;
mod files;
mod fixing;
mod flags;
mod input;
mod mask;
mod origins;
mod outline;
mod plan;
mod pods;
mod renderers;
mod report;
mod snippet;
mod summary;
mod timeline;
mod verdict;

use std::{path::PathBuf, process::ExitCode};

use anyhow::bail;
pub(crate) use flags::PlanFlags;
use input::Input;
use plan::PlanFormat;
use readyline_probe_planner::Code;
use readyline_proto::v1::{
    CompileRequest, ManifestFile, RegisterRevisionRequest, RenderRequest, Severity,
};
pub(crate) use renderers::run_kustomize;
use snippet::Snippets;
use verdict::{Verdict, diagnostics};

use crate::output::stdout::{Colour, to_stdout};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show how each workload will be probed, and find probes that cannot work
    #[command(
        after_help = "Exit status: 0 fine; 1 an error (with --strict, a warning too); 2 the input could not be read.\n\n\
        Example:\n  readyline plan -f deployment.yaml\n  readyline plan -f . -o diagnostics\n  readyline plan --chart ./chart --values prod.yaml --strict\n  readyline plan -f manifests --diff"
    )]
    Plan(plan::Plan),
    /// Print each workload's Pod as the kubelet will see it
    #[command(after_help = "Example:\n  readyline render -f knative-service.yaml -o json")]
    Render {
        #[command(flatten)]
        input: Input,
        /// How to print the Pods
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: RenderFormat,
    },
    /// Explain a diagnostic code, or list them all
    #[command(after_help = "Example:\n  readyline explain unknown-port-name")]
    Explain {
        /// The code, as in error[CODE]
        #[arg(value_parser = Code::find)]
        code: Option<Code>,
        /// Print every explanation, as the manual's page
        #[arg(long, conflicts_with = "code")]
        markdown: bool,
    },
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum RenderFormat {
    /// A document for each Pod
    Yaml,
    /// A Pod, or a List of several
    Json,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Plan(plan) => plan.run(),
            Self::Render { input, output } => render(&input, output),
            Self::Explain { code, markdown } => {
                to_stdout(Colour::WhereWanted, |out| match code {
                    Some(code) => explain::write_one(out, code),
                    None if markdown => explain::write_manual(out),
                    None => explain::write_list(out),
                })?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

fn render(input: &Input, format: RenderFormat) -> anyhow::Result<ExitCode> {
    let (CompileRequest { files, options, .. }, strict) = input.load()?.only_manifests()?;
    let request = RenderRequest { files, options };
    let response = readyline_probe_planner::render(&request)?;
    Snippets::new(&request.files).print_to_stderr(&response.diagnostics);
    let verdict = Verdict::of(&response.diagnostics, strict);
    if verdict == Verdict::Fine || !response.pods_json.is_empty() {
        to_stdout(Colour::NoneWritten, |out| match format {
            RenderFormat::Yaml => pods::write_yaml(out, &response.pods_json),
            RenderFormat::Json => pods::write_json(out, &response.pods_json),
        })?;
    }
    Ok(verdict.into())
}

/// Plans the files and folders at `paths` here, and prints their errors and warnings to standard
/// error. Returns the request that registers them, or `None` if they mean exit status 1.
pub(crate) fn checked_request(
    paths: &[PathBuf],
    flags: &PlanFlags,
) -> anyhow::Result<Option<RegisterRevisionRequest>> {
    let (request, strict) = Input::of_files(paths, flags).load()?.only_manifests()?;
    let response = readyline_probe_planner::compile(&request)?;
    Snippets::new(&request.files).print_to_stderr(
        diagnostics(&response).filter(|diagnostic| diagnostic.severity() != Severity::Note),
    );
    match Verdict::of(diagnostics(&response), strict) {
        Verdict::Unreadable => bail!("the input could not be read"),
        Verdict::Failed => Ok(None),
        Verdict::Fine if response.workloads.is_empty() => {
            bail!(
                "the input holds no workload, only {}",
                report::counted(response.skipped_objects as usize, "other object")
            )
        }
        Verdict::Fine => {
            Ok(Some(RegisterRevisionRequest { files: request.files, options: request.options }))
        }
    }
}

/// Prints the plan of each workload in `files`, without diagnostics.
pub(crate) fn print_plans(files: Vec<ManifestFile>) -> anyhow::Result<()> {
    let response =
        readyline_probe_planner::compile(&CompileRequest { files, ..CompileRequest::default() })?;
    to_stdout(Colour::WhereWanted, |out| {
        response.workloads.iter().try_for_each(|workload| {
            report::write_plan(out, workload)?;
            writeln!(out)
        })
    })
}
