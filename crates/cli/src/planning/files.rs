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

const STDIN: &str = "-";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Reads each file once: those named, those in or below a named folder, and standard input for `-`.
pub(crate) fn read_files(paths: &[PathBuf]) -> anyhow::Result<Vec<ManifestFile>> {
    let (mut files, mut seen, mut room) = (Vec::new(), HashSet::new(), INPUT_BYTES);
    for named in paths {
        for path in expand(named)?.into_iter().filter(|path| seen.insert(path.clone())) {
            let name = if path == Path::new(STDIN) {
                "<stdin>".to_owned()
            } else {
                path.display().to_string()
            };
            let content =
                read_at_most(&path, room + 1).with_context(|| format!("cannot read {name}"))?;
            room = room
                .checked_sub(content.len())
                .ok_or(Limit::InputBytes)
                .with_context(|| format!("cannot read {name}"))?;
            files.push(ManifestFile { name, source: Some(Source::Content(content)) });
        }
    }
    Ok(files)
}

fn expand(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if path == Path::new(STDIN) || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let path = entry.with_context(|| format!("cannot read {}", path.display()))?.into_path();
        let is_manifest = path.extension().is_some_and(|ending| {
            EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known))
        });
        if is_manifest && path.is_file() {
            found.push(path);
        }
    }
    ensure!(!found.is_empty(), "the folder {} holds no .yaml, .yml or .json file", path.display());
    Ok(found)
}

fn read_at_most(path: &Path, bytes: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new(STDIN) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut content = Vec::new();
    source.take(bytes as u64).read_to_end(&mut content)?;
    Ok(content)
}
