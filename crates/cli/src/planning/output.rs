//! Writes to standard output, so that a manifest's text stays text wherever it is shown.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
};

use anyhow::Context;
use serde::Serialize;

use crate::text::clean;

/// GitHub's runner acts on this anywhere in a line of a job's log.
const WORKFLOW_COMMAND: &str = "##[";
const BUFFER_BYTES: usize = 64 << 10;

/// Runs `write` on buffered standard output, which keeps colours only where they are wanted.
/// A reader that leaves early is no error, so that the exit status still tells the verdict.
pub(super) fn to_stdout(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, anstream::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// `text` without anything that a terminal or a CI log would act on.
pub(super) fn inert(text: &str) -> Cow<'_, str> {
    match clean(text) {
        text if text.contains(WORKFLOW_COMMAND) => text.replace(WORKFLOW_COMMAND, "##\\[").into(),
        text => text,
    }
}

pub(super) fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string_pretty(value)?;
    // JSON escapes only the ASCII control characters by itself. The rest can only be in strings.
    let mut written = 0;
    for (at, active) in json.match_indices(|c: char| c == '#' || c > '~') {
        if json[at..].starts_with(WORKFLOW_COMMAND) || clean(active) != active {
            out.write_all(&json.as_bytes()[written..at])?;
            active.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + active.len();
        }
    }
    writeln!(out, "{}", &json[written..])
}

pub(super) fn write_yaml(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    out.write_all(serde_saphyr::to_string(value).map_err(io::Error::other)?.as_bytes())
}
