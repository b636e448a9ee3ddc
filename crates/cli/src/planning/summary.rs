//! The lines that end a report: what was found, and what was not looked at.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use readyline_proto::v1::{CompileResponse, Severity, SkipReason};
use readyline_serve::escape;

use super::{baseline::Tally, files::STDIN_NAME, report::counted, verdict::diagnostics};

const MOST_KINDS: usize = 6;
const MOST_FOLDERS: usize = 3;

pub(super) fn write(
    out: &mut dyn Write,
    response: &CompileResponse,
    baseline: Tally,
) -> io::Result<()> {
    let count = |severity, noun| {
        counted(diagnostics(response).filter(|found| found.severity() == severity).count(), noun)
    };
    write!(
        out,
        "{}: {}, {}, {}.",
        counted(response.workloads.len(), "workload"),
        count(Severity::Error, "error"),
        count(Severity::Warning, "warning"),
        count(Severity::Note, "note"),
    )?;
    if response.skipped_objects > 0 {
        let mut kinds: Vec<(&String, &i32)> = response.skipped_kinds.iter().collect();
        kinds.sort_by_key(|(_, count)| -**count);
        let kinds: Vec<String> =
            kinds.iter().map(|(kind, count)| format!("{count} {}", escape::text(kind))).collect();
        write!(
            out,
            " Skipped {}: {}.",
            counted(response.skipped_objects as usize, "other object"),
            some_of(&kinds, MOST_KINDS, "kind")
        )?;
    }
    writeln!(out)?;
    write_skipped_files(out, response)?;

    let losses = || {
        response
            .workloads
            .iter()
            .map(|workload| i64::from(workload.lost_seconds))
            .filter(|lost| *lost > 0)
    };
    if let Some(worst) = losses().max() {
        let (total, workloads) = (losses().sum::<i64>(), counted(losses().count(), "workload"));
        writeln!(
            out,
            "Long delays and slow startup probes add up to {worst} s to a start, and {total} s in all over {workloads}."
        )?;
    }
    if let fixable @ 1.. = diagnostics(response)
        .filter(|found| !found.edits.is_empty() && found.file != STDIN_NAME)
        .count()
    {
        writeln!(out, "--fix can fix {}; --diff shows how.", counted(fixable, "finding"))?;
    }
    if baseline.known > 0 {
        writeln!(out, "The baseline holds back {}.", counted(baseline.known, "known finding"))?;
    }
    let held_back = response
        .workloads
        .iter()
        .filter(|workload| !workload.deployable() && workload.diagnostics.is_empty());
    if let unchecked @ 1.. = held_back.count() {
        writeln!(
            out,
            "Those make {} not deployable, in which nothing else is checked.",
            counted(unchecked, "workload")
        )?;
    }
    if baseline.gone > 0 {
        writeln!(
            out,
            "It lists {} that no longer occurred; --write-baseline renews it.",
            counted(baseline.gone, "finding")
        )?;
    }
    Ok(())
}

fn write_skipped_files(out: &mut dyn Write, response: &CompileResponse) -> io::Result<()> {
    let mut counts: BTreeMap<SkipReason, usize> = BTreeMap::new();
    response
        .skipped_files
        .iter()
        .for_each(|skipped| *counts.entry(skipped.reason()).or_default() += 1);
    let name = |(&reason, &count): (&SkipReason, &usize)| match reason {
        SkipReason::HelmTemplate => counted(count, "Helm template"),
        SkipReason::HelmValues => format!("{count} of Helm values and settings"),
        SkipReason::KustomizePatch => {
            format!("{count} Kustomize patch{}", if count == 1 { "" } else { "es" })
        }
        SkipReason::KustomizeSettings => format!("{count} of Kustomize settings"),
        SkipReason::Template => counted(count, "other template"),
        SkipReason::Empty => format!("{count} empty or of comments"),
        SkipReason::Other | SkipReason::Unspecified => {
            format!("{count} of other configuration or data")
        }
    };
    if !counts.is_empty() {
        let names: Vec<String> = counts.iter().map(name).collect();
        writeln!(
            out,
            "Skipped {}: {}.",
            counted(response.skipped_files.len(), "file"),
            names.join(", ")
        )?;
    }
    for (folders, noun, flag) in
        [(&response.charts, "chart", "--chart"), (&response.overlays, "overlay", "-k")]
    {
        let command = |folder: &String| {
            format!(
                "readyline plan {flag} {}",
                escape::text(&shlex::try_quote(folder).unwrap_or_default())
            )
        };
        if !folders.is_empty() {
            writeln!(
                out,
                "{} not rendered. To check what {} to:",
                counted(folders.len(), noun),
                if folders.len() == 1 { "it renders" } else { "they render" }
            )?;
            folders
                .iter()
                .take(MOST_FOLDERS)
                .try_for_each(|folder| writeln!(out, "  {}", command(folder)))?;
        }
        if let more @ 1.. = folders.len().saturating_sub(MOST_FOLDERS) {
            writeln!(out, "  and {more} more, which -o json lists")?;
        }
    }
    Ok(())
}

fn some_of(items: &[String], most: usize, noun: &str) -> String {
    match items.split_at_checked(most) {
        Some((shown, rest @ [_, ..])) => {
            format!("{} and {}", shown.join(", "), counted(rest.len(), &format!("more {noun}")))
        }
        _ => items.join(", "),
    }
}
