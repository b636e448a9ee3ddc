//! `readyline plan`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use readyline_proto::v1::{CompileResponse, ManifestFile};

use super::{
    Input,
    baseline::{Baseline, Tally},
    ci,
    fixing::Fixes,
    origins, report,
    snippet::Snippets,
    summary,
    verdict::{Verdict, diagnostics, is_unreadable},
};
use crate::output::{
    json::{self, Layout},
    stdout::{Colour, to_stdout},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    input: Input,

    /// How to print the plans [default: text]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<PlanFormat>,

    /// Change the files to fix each finding that has one right answer
    #[arg(long)]
    fix: bool,

    /// Print what --fix would change, and change nothing. Exits with 1 if there is a change
    #[arg(long, conflicts_with_all = ["output", "write_baseline"])]
    diff: bool,

    /// Leave out the findings that this file lists, so that only new ones fail
    #[arg(long, env = "READYLINE_BASELINE", value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// List today's findings in this file [default: that of --baseline]
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<Option<PathBuf>>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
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

impl Plan {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let mut input = self.input.load()?;
        let format = self.output.or(input.config.output).unwrap_or(PlanFormat::Text);
        let mut response = input.check()?;
        if self.fix || self.diff {
            let fixes = Fixes::make(&mut input, &mut response)?;
            let files = &input.request.files;
            if self.diff {
                let unreadable = response.diagnostics.iter().filter(|found| is_unreadable(found));
                Snippets::new(files).print_to_stderr(unreadable.clone());
                to_stdout(Colour::NoneWritten, |out| {
                    fixes.write_diff(out, files, io::stdout().is_terminal())
                })?;
                fixes.report(false);
                let changes = if fixes.is_empty() { Verdict::Fine } else { Verdict::Failed };
                return Ok(Verdict::of(unreadable, false).max(changes).into());
            }
            fixes.write_files(files)?;
            fixes.report(true);
        }

        let is_for_ci = matches!(format, PlanFormat::Sarif | PlanFormat::Github);
        let mut files = input.request.files;
        let sources = origins::trace(&mut response, &input.renderings);
        files.extend(sources);
        let baseline = self.baseline.or(input.config.baseline);
        let tally = match (self.write_baseline, baseline) {
            (Some(path), baseline) => {
                let path =
                    path.or(baseline).context("--write-baseline needs the name of a file")?;
                Baseline::at(&path, &files)?.write(&mut response)?
            }
            (None, Some(path)) => Baseline::at(&path, &files)?.subtract(&mut response)?,
            (None, None) => Tally::default(),
        };
        if is_for_ci {
            origins::to_main_files(&mut response, &input.renderings);
        }
        print(&response, &files, format, tally)?;
        Ok(Verdict::of(diagnostics(&response), input.strict).into())
    }
}

fn print(
    response: &CompileResponse,
    files: &[ManifestFile],
    format: PlanFormat,
    tally: Tally,
) -> anyhow::Result<()> {
    // What could not be read goes to standard error in every format, since it is why the command fails.
    let mut snippets = Snippets::new(files);
    snippets.print_to_stderr(response.diagnostics.iter().filter(|found| is_unreadable(found)));
    let is_for_people = matches!(format, PlanFormat::Text | PlanFormat::Diagnostics);
    let colour = if is_for_people { Colour::WhereWanted } else { Colour::NoneWritten };
    to_stdout(colour, |out| {
        match format {
            PlanFormat::Json => return json::write(out, response, Layout::Indented),
            PlanFormat::Sarif => {
                return json::write(out, &ci::sarif(response, files), Layout::Indented);
            }
            PlanFormat::Github => {
                diagnostics(response).try_for_each(|found| ci::write_annotation(out, found))?
            }
            PlanFormat::Text => report::write_report(out, response, &mut snippets)?,
            PlanFormat::Diagnostics => {
                let mut found =
                    response.workloads.iter().flat_map(|workload| &workload.diagnostics);
                found.try_for_each(|found| snippets.write(out, found))?;
            }
        }
        let mut of_services =
            response.diagnostics.iter().filter(|found| is_for_people && !is_unreadable(found));
        of_services.try_for_each(|found| snippets.write(out, found))?;
        summary::write(out, response, tally)
    })
}
