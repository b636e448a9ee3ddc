//! The verbs that need no server, and the planning that `apply` and `up` do before they call one.

mod ci;
mod explain;
mod files;
mod flags;
mod mask;
mod pods;
mod report;
mod snippet;
mod timeline;
mod verdict;

use std::{path::PathBuf, process::ExitCode};

use anyhow::bail;
pub(crate) use files::read_files;
pub(crate) use flags::PlanFlags;
use readyline_probe_planner::Code;
use readyline_proto::v1::{
    CompileRequest, CompileResponse, ManifestFile, RegisterRevisionRequest, RenderRequest, Severity,
};
use snippet::Snippets;
use verdict::{Verdict, diagnostics};

use crate::output::{
    json::{self, Layout},
    stdout::{Colour, to_stdout},
};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show how each workload will be probed, and find probes that cannot work
    #[command(
        after_help = "Exit status: 0 fine; 1 an error (with --strict, a warning too); 2 the input could not be read.\n\n\
        Example:\n  readyline plan -f deployment.yaml\n  helm template ./chart | readyline plan -f - --strict"
    )]
    Plan {
        #[command(flatten)]
        input: Input,
        /// How to print the plans
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: PlanFormat,
    },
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

#[derive(Debug, clap::Args)]
pub(crate) struct Input {
    /// Manifests in YAML or JSON: files, folders, or - for standard input
    #[arg(short = 'f', long = "file", value_name = "FILE", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    flags: PlanFlags,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum PlanFormat {
    /// A table for each workload, and its diagnostics
    Text,
    /// The planner's response, as proto3 JSON
    Json,
    /// The diagnostics alone, as rustc shows them
    Diagnostics,
    /// The diagnostics as SARIF 2.1.0, for code scanning
    Sarif,
    /// The diagnostics as GitHub Actions annotations
    Github,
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
            Self::Plan { input, output } => plan(&input, output),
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

fn plan(input: &Input, format: PlanFormat) -> anyhow::Result<ExitCode> {
    let (files, response) = compile(read_files(&input.paths)?, &input.flags)?;
    let verdict = Verdict::of(diagnostics(&response), input.flags.strict);
    // What could not be read goes to standard error in every format, since it is why the command fails.
    let mut snippets = Snippets::new(&files);
    snippets.print_to_stderr(&response.diagnostics);
    let is_for_people = matches!(format, PlanFormat::Text | PlanFormat::Diagnostics);
    let colour = if is_for_people { Colour::WhereWanted } else { Colour::NoneWritten };
    to_stdout(colour, |out| match format {
        PlanFormat::Text => report::write_report(out, &response, &mut snippets),
        PlanFormat::Json => json::write(out, &response, Layout::Indented),
        PlanFormat::Diagnostics => {
            let mut found = response.workloads.iter().flat_map(|workload| &workload.diagnostics);
            found.try_for_each(|diagnostic| snippets.write(out, diagnostic))?;
            report::write_summary(out, &response)
        }
        PlanFormat::Sarif => json::write(out, &ci::sarif(&response), Layout::Indented),
        PlanFormat::Github => {
            diagnostics(&response)
                .try_for_each(|diagnostic| ci::write_annotation(out, diagnostic))?;
            report::write_summary(out, &response)
        }
    })?;
    Ok(verdict.into())
}

fn render(input: &Input, format: RenderFormat) -> anyhow::Result<ExitCode> {
    let request =
        RenderRequest { files: read_files(&input.paths)?, options: Some(input.flags.options()) };
    let response = readyline_probe_planner::render(&request)?;
    Snippets::new(&request.files).print_to_stderr(&response.diagnostics);
    let verdict = Verdict::of(&response.diagnostics, input.flags.strict);
    if verdict == Verdict::Fine || !response.pods_json.is_empty() {
        to_stdout(Colour::NoneWritten, |out| match format {
            RenderFormat::Yaml => pods::write_yaml(out, &response.pods_json),
            RenderFormat::Json => pods::write_json(out, &response.pods_json),
        })?;
    }
    Ok(verdict.into())
}

/// Plans `files` here, and prints their errors and warnings to standard error. Returns the request
/// that registers them, or `None` if they mean exit status 1.
pub(crate) fn checked_request(
    files: Vec<ManifestFile>,
    flags: &PlanFlags,
) -> anyhow::Result<Option<RegisterRevisionRequest>> {
    let (files, response) = compile(files, flags)?;
    Snippets::new(&files).print_to_stderr(
        diagnostics(&response).filter(|diagnostic| diagnostic.severity() != Severity::Note),
    );
    match Verdict::of(diagnostics(&response), flags.strict) {
        Verdict::Unreadable => bail!("the input could not be read"),
        Verdict::Failed => Ok(None),
        Verdict::Fine if response.workloads.is_empty() => {
            bail!(
                "the input holds no workload, only {}",
                report::counted(response.skipped_objects as usize, "other object")
            )
        }
        Verdict::Fine => {
            Ok(Some(RegisterRevisionRequest { files, options: Some(flags.options()) }))
        }
    }
}

/// Prints the plan of each workload in `files`, without diagnostics.
pub(crate) fn print_plans(files: Vec<ManifestFile>) -> anyhow::Result<()> {
    let (_, response) = compile(files, &PlanFlags::default())?;
    to_stdout(Colour::WhereWanted, |out| {
        response.workloads.iter().try_for_each(|workload| {
            report::write_plan(out, workload)?;
            writeln!(out)
        })
    })
}

fn compile(
    files: Vec<ManifestFile>,
    flags: &PlanFlags,
) -> anyhow::Result<(Vec<ManifestFile>, CompileResponse)> {
    let request = CompileRequest { files, options: Some(flags.options()), include_models: false };
    let response = readyline_probe_planner::compile(&request)?;
    Ok((request.files, response))
}
