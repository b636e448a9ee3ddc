//! `plan --fix` and `plan --diff`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use readyline_probe_planner::{Fixer, file_text};
use readyline_proto::v1::{CompileResponse, Diagnostic, ManifestFile, manifest_file::Source};
use readyline_serve::escape;
use similar::TextDiff;

use super::{
    config::{absolute, relative},
    files::STDIN_NAME,
    input::Loaded,
    report::counted,
    verdict::diagnostics,
};

/// A corrected field can uncover the next finding, and edits that collide wait for a later round.
const MOST_ROUNDS: usize = 10;

/// What fixing comes to, before anything is written.
#[derive(Default)]
pub(super) struct Fixes {
    /// The bytes of each changed file as it was read, by its place among the files.
    originals: BTreeMap<usize, Vec<u8>>,
    /// A line for each finding that was fixed.
    made: Vec<String>,
    /// A line for each that was left alone.
    left: Vec<String>,
}

fn content(file: &ManifestFile) -> &[u8] {
    match &file.source {
        Some(Source::Content(content)) => content,
        _ => &[],
    }
}

/// `text` in the encoding of `original`, with its byte order mark.
fn encoded_like(original: &[u8], text: &str) -> Vec<u8> {
    let (encoding, mark) = Encoding::for_bom(original).unwrap_or((UTF_8, 0));
    let body: Vec<u8> = match encoding {
        _ if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into(),
    };
    [&original[..mark], &body].concat()
}

fn place(found: &Diagnostic) -> String {
    format!("{}:{}: {}", found.file, found.line, found.code)
}

impl Fixes {
    /// Edits the files of `input` in memory until `response` has no edit left that can be made.
    pub(super) fn make(input: &mut Loaded, response: &mut CompileResponse) -> anyhow::Result<Self> {
        let mut fixes = Self::default();
        for _ in 0..MOST_ROUNDS {
            if !fixes.round(&mut input.request.files, response) {
                break;
            }
            *response = input.check()?;
        }
        Ok(fixes)
    }

    /// Returns whether anything has changed.
    fn round(&mut self, files: &mut [ManifestFile], response: &CompileResponse) -> bool {
        let mut by_file: HashMap<&str, Vec<&Diagnostic>> = HashMap::new();
        self.left.clear();
        let mut leave = |found: &Diagnostic, why: &str| {
            self.left.push(format!("{} is left alone: {why}", place(found)))
        };
        for found in diagnostics(response) {
            if !found.edits.is_empty() {
                by_file.entry(&found.file).or_default().push(found);
            } else if !found.no_edit_reason.is_empty() {
                leave(found, &found.no_edit_reason);
            }
        }
        let (mut has_changed, mut seen) = (false, HashSet::new());
        for (index, file) in files.iter_mut().enumerate() {
            let Some(found) = by_file.remove(file.name.as_str()) else { continue };
            let text = file_text(file);
            let obstacle = match fs::canonicalize(&file.name).ok().filter(|path| path.is_file()) {
                _ if file.name == STDIN_NAME => {
                    Some("it came from standard input; name the file instead")
                }
                None => Some("it is not an ordinary file"),
                // Two names lead to one file, which is edited once.
                Some(real) if !seen.insert(real.clone()) => continue,
                Some(real) if fs::File::options().write(true).open(&real).is_err() => {
                    Some("the file is read-only")
                }
                _ if encoded_like(content(file), &text) != content(file) => {
                    Some("the file is not valid UTF-8, so writing it would lose bytes")
                }
                _ => None,
            };
            let (fixed, outcomes) = match obstacle {
                Some(why) => (text.to_string(), vec![Err(why); found.len()]),
                None => Fixer::new(&text).apply(&found),
            };
            for (found, outcome) in found.into_iter().zip(outcomes) {
                match outcome {
                    Ok(is_made) => self.made.extend(is_made.then(|| place(found))),
                    Err(why) => leave(found, why),
                }
            }
            if fixed != text {
                let bytes = encoded_like(content(file), &fixed);
                self.originals.entry(index).or_insert_with(|| content(file).to_vec());
                (file.source, has_changed) = (Some(Source::Content(bytes)), true);
            }
        }
        has_changed
    }

    pub(super) fn is_empty(&self) -> bool {
        self.originals.is_empty()
    }

    /// A unified diff, as `git apply` reads it. For a terminal, control characters are escaped.
    pub(super) fn write_diff(
        &self,
        out: &mut dyn Write,
        files: &[ManifestFile],
        is_terminal: bool,
    ) -> io::Result<()> {
        let here = std::env::current_dir()?;
        for (&index, original) in &self.originals {
            let name = relative(&absolute(&here, Path::new(&files[index].name)), &here)
                .display()
                .to_string();
            let name = escape::text(&name);
            // The byte order mark is part of the first line for `git apply`.
            let text = |bytes| match Encoding::for_bom(bytes) {
                Some((encoding, _)) if encoding != UTF_8 => UTF_8.decode(bytes).0,
                _ => String::from_utf8_lossy(bytes),
            };
            let (old, new) = (text(original), text(content(&files[index])));
            let diff = TextDiff::from_lines(&old, &new)
                .unified_diff()
                .header(&format!("a/{name}"), &format!("b/{name}"))
                .to_string();
            for line in diff.split_inclusive('\n') {
                let shown = line.trim_end_matches(['\r', '\n']);
                // A tab and the line's end stay. Anything that a terminal or a CI runner acts on does not.
                let (sign, text) = shown.split_at_checked(1).unwrap_or(("", shown));
                let text = text.strip_prefix('\u{feff}').unwrap_or(text);
                let safe = text.split('\t').map(escape::text).collect::<Vec<_>>().join("\t");
                match safe == text && !is_terminal {
                    true => out.write_all(line.as_bytes())?,
                    false => writeln!(out, "{sign}{safe}")?,
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_files(&self, files: &[ManifestFile]) -> anyhow::Result<()> {
        for (&index, original) in &self.originals {
            let (file, path) = (&files[index], Path::new(&files[index].name));
            let write = || {
                ensure!(fs::read(path)? == *original, "it has changed since it was read");
                write_atomically(path, content(file))
            };
            write().with_context(|| format!("cannot write {}", file.name))?;
        }
        Ok(())
    }

    /// Says on standard error what was fixed, or would be, and what was left alone.
    pub(super) fn report(&self, is_written: bool) {
        let fixed =
            self.made.iter().filter(|_| is_written).map(|place| format!("{place} is fixed"));
        let (findings, files) =
            (counted(self.made.len(), "finding"), counted(self.originals.len(), "file"));
        let total = format!(
            "{} {findings} in {files}.",
            if is_written { "Fixed" } else { "--fix would fix" }
        );
        let mut out = io::stderr().lock();
        // There is nowhere to report that standard error is closed.
        _ = fixed
            .chain(self.left.iter().cloned())
            .chain([total])
            .try_for_each(|line| writeln!(out, "{}", escape::text(&line)));
    }
}

/// A reader sees the old file or the new one, never a part. A link is followed, and the file keeps
/// its permissions.
pub(super) fn write_atomically(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut new = builder.tempfile_in(path.parent().context("it is not a file")?)?;
    if let Ok(old) = fs::metadata(&path) {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, and for anyone else it is theirs already.
            _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(content)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
