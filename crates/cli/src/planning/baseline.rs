//! The findings that a team has accepted for now, so that only new ones fail a run.
//!
//! A finding is known by its file, workload, container, field and code, and never by its line.

use std::{
    collections::{BTreeMap, HashSet},
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use readyline_proto::v1::{CompileResponse, Diagnostic, ManifestFile};
use serde::{Deserialize, Serialize};

use super::{
    config::{absolute, relative},
    fixing::write_atomically,
    verdict::is_unreadable,
};
use crate::print;

const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    /// One that occurs twice is listed twice.
    findings: Vec<Entry>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// From the baseline's folder. Empty once that file is gone, so that it matches wherever the
    /// workload has moved.
    file: String,
    workload: String,
    container: String,
    field: String,
    code: String,
}

pub(super) struct Baseline {
    path: PathBuf,
    here: PathBuf,
    folder: PathBuf,
    /// The files of this run, named as in an entry. Entries for others are not its business.
    checked: HashSet<String>,
}

/// What a baseline did to a run.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) known: usize,
    pub(super) gone: usize,
}

impl Baseline {
    pub(super) fn at(path: &Path, files: &[ManifestFile]) -> anyhow::Result<Self> {
        let here = env::current_dir()?;
        let folder = absolute(&here, path.parent().unwrap_or(path));
        let mut baseline = Self { path: path.to_owned(), here, folder, checked: HashSet::new() };
        baseline.checked = files.iter().map(|file| baseline.name(&file.name)).collect();
        Ok(baseline)
    }

    fn name(&self, file: &str) -> String {
        relative(&absolute(&self.here, Path::new(file)), &self.folder)
            .display()
            .to_string()
            .replace('\\', "/")
    }

    fn is_for_other_file(&self, entry: &Entry) -> bool {
        !self.checked.contains(&entry.file) && self.folder.join(&entry.file).is_file()
    }

    /// Calls `keep` with each finding that a baseline can hold, and drops it on false. What could
    /// not be read is not among them, since it may hide anything.
    fn retain(&self, response: &mut CompileResponse, mut keep: impl FnMut(Entry) -> bool) {
        let mut sift = |workload: &str, all: &mut Vec<Diagnostic>| {
            all.retain(|found| {
                // Indexes change when a container or a port is added above.
                let field = found
                    .path
                    .split('[')
                    .map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()));
                is_unreadable(found)
                    || keep(Entry {
                        file: self.name(&found.file),
                        workload: workload.to_owned(),
                        container: found.container.clone(),
                        field: field.collect::<Vec<_>>().join("["),
                        code: found.code.clone(),
                    })
            });
        };
        sift("", &mut response.diagnostics);
        for workload in &mut response.workloads {
            sift(
                &format!("{} {}/{}", workload.kind, workload.namespace, workload.name),
                &mut workload.diagnostics,
            );
        }
    }

    /// Moves the findings of `response` into the file, which keeps those of files not in this run.
    pub(super) fn write(&self, response: &mut CompileResponse) -> anyhow::Result<Tally> {
        let mut findings = Vec::new();
        self.retain(response, |entry| {
            findings.push(entry);
            false
        });
        let known = findings.len();
        // An unreadable one may hold the entries of files that this run did not look at.
        let stored = self.path.exists().then(|| self.read()).transpose().with_context(|| {
            format!(
                "cannot read the baseline {}; mend it, or delete it to begin anew",
                self.path.display()
            )
        })?;
        findings.extend(stored.into_iter().flatten().filter(|entry| self.is_for_other_file(entry)));
        findings.sort_unstable();
        let text = serde_json::to_string_pretty(&Stored { version: VERSION, findings })? + "\n";
        write_atomically(&self.path, text.as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        print::note(format_args!("wrote {}", self.path.display()));
        Ok(Tally { known, gone: 0 })
    }

    /// Takes the findings that the file lists out of `response`.
    pub(super) fn subtract(&self, response: &mut CompileResponse) -> anyhow::Result<Tally> {
        let mut stored = self.read().with_context(|| {
            format!("cannot read the baseline {}; --write-baseline makes one", self.path.display())
        })?;
        stored.retain(|entry| !self.is_for_other_file(entry));
        let (total, mut left) = (stored.len(), BTreeMap::<Entry, usize>::new());
        for mut entry in stored {
            if !self.folder.join(&entry.file).exists() {
                entry.file.clear();
            }
            *left.entry(entry).or_default() += 1;
        }
        let mut known = 0;
        self.retain(response, |entry| {
            let moved = Entry { file: String::new(), ..entry.clone() };
            let is_known = [entry, moved].iter().any(|entry| {
                left.get_mut(entry).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
            });
            known += usize::from(is_known);
            !is_known
        });
        Ok(Tally { known, gone: total - known })
    }

    fn read(&self) -> anyhow::Result<Vec<Entry>> {
        let stored: Stored =
            serde_json::from_str(&encoding_rs::UTF_8.decode(&fs::read(&self.path)?).0)?;
        ensure!(
            stored.version <= VERSION,
            "a later Readyline wrote it, in version {} of the format",
            stored.version
        );
        Ok(stored.findings)
    }
}
