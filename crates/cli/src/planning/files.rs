//! Reads what `-f` names.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use readyline_probe_planner::{INPUT_BYTES, Limit};
use readyline_proto::v1::{ManifestFile, manifest_file::Source};
use walkdir::{DirEntry, WalkDir};

use super::config::Excludes;
use crate::print;

const STDIN: &str = "-";
pub(super) const STDIN_NAME: &str = "<stdin>";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// All that is found in folders. A repository with the CRDs of each past release has about 150 MiB.
const FOLDER_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Files {
    pub(super) files: Vec<ManifestFile>,
    /// The names of those that were found in a folder, and not named.
    pub(super) found: HashSet<String>,
}

impl Files {
    /// Reads each file once: those named, those in or below a named folder, and standard input for `-`.
    pub(super) fn read(paths: &[PathBuf], excludes: &Excludes) -> anyhow::Result<Self> {
        let is_folder = |path: &Path| path != Path::new(STDIN) && path.is_dir();
        let named: HashSet<&Path> =
            paths.iter().filter(|path| !is_folder(path)).map(|path| undotted(path)).collect();
        let (mut all, mut seen) = (Self::default(), HashSet::<PathBuf>::new());
        let (mut named_room, mut folder_room) = (INPUT_BYTES, FOLDER_BYTES);
        for given in paths {
            let expanded = match is_folder(given) {
                true => in_folder(given, excludes)?,
                // A pre-commit hook names every changed file, so these are excluded too.
                false if excludes.has(given, false) => {
                    print::note(format_args!("{} is excluded", given.display()));
                    Vec::new()
                }
                false => vec![given.clone()],
            };
            for path in expanded.into_iter().filter(|path| seen.insert(undotted(path).to_owned())) {
                let is_named = named.contains(undotted(&path));
                let name = if path == Path::new(STDIN) {
                    STDIN_NAME.to_owned()
                } else {
                    path.display().to_string()
                };
                let cannot_read = || format!("cannot read {name}");
                let most = if is_named { named_room } else { INPUT_BYTES };
                let content = read_at_most(&path, most + 1).with_context(cannot_read)?;
                if is_named {
                    named_room = named_room
                        .checked_sub(content.len())
                        .ok_or(Limit::InputBytes)
                        .with_context(cannot_read)?;
                } else {
                    folder_room = folder_room.checked_sub(content.len()).with_context(|| {
                        format!(
                            "{} holds more than the limit of {} MiB; exclude some of it",
                            given.display(),
                            FOLDER_BYTES >> 20
                        )
                    })?;
                    all.found.insert(name.clone());
                }
                all.files.push(manifest_file(name, content));
            }
        }
        Ok(all)
    }
}

pub(super) fn manifest_file(name: String, content: Vec<u8>) -> ManifestFile {
    ManifestFile { name, source: Some(Source::Content(content)) }
}

fn undotted(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}

fn in_folder(folder: &Path, excludes: &Excludes) -> anyhow::Result<Vec<PathBuf>> {
    let mut has_excluded = false;
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name();
        let is_hidden = name.as_encoded_bytes().starts_with(b".") || name == "node_modules";
        let is_excluded = !is_hidden && excludes.has(entry.path(), entry.file_type().is_dir());
        has_excluded |= is_excluded;
        entry.depth() == 0 || !is_hidden && !is_excluded
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(folder)
        .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
        .into_iter()
        .filter_entry(is_wanted)
    {
        let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
        let is_manifest = entry.file_name() == "Kustomization"
            || entry.path().extension().is_some_and(|ending| {
                EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known))
            });
        // The type is known without a system call, unless it is a link.
        if is_manifest && (entry.file_type().is_file() || entry.path().is_file()) {
            found.push(entry.into_path());
        }
    }
    ensure!(
        !found.is_empty() || has_excluded,
        "the folder {} holds no .yaml, .yml or .json file",
        folder.display()
    );
    Ok(found)
}

pub(super) fn read_at_most(path: &Path, bytes: usize) -> io::Result<Vec<u8>> {
    let (source, size): (Box<dyn Read>, u64) = if path == Path::new(STDIN) {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    // With a byte to spare, a small file takes one read and one more to find its end.
    let mut content = Vec::with_capacity(size.min(bytes as u64) as usize + 1);
    source.take(bytes as u64).read_to_end(&mut content)?;
    Ok(content)
}
