//! Writes to standard output, so that a manifest's text stays text wherever it is shown.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
};

use anstream::{AutoStream, ColorChoice};
use anyhow::Context;
use serde::Serialize;
use serde_json::Value;

use crate::text::clean;

/// GitHub's runner acts on this anywhere in a line of a job's log.
const WORKFLOW_COMMAND: &str = "##[";
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Colour {
    /// Keep colours on a terminal, unless `NO_COLOR` is set.
    WhereWanted,
    /// The output has none, so it need not be searched for them.
    NoneWritten,
}

/// Runs `write` on buffered standard output.
/// A reader that leaves early is no error, so that the exit status still tells the verdict.
pub(super) fn to_stdout(
    colour: Colour,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    // Stripping colours cuts the text into small writes, so it needs a buffer on both sides.
    let raw: Box<dyn Write> = Box::new(BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()));
    let choice = match colour {
        Colour::WhereWanted => AutoStream::choice(&io::stdout()),
        Colour::NoneWritten => ColorChoice::AlwaysAnsi,
    };
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, AutoStream::new(raw, choice));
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
    write_escaped(out, &serde_json::to_string_pretty(value)?)?;
    writeln!(out)
}

/// JSON escapes only the ASCII control characters by itself. The others can only be in strings.
fn write_escaped(out: &mut dyn Write, json: &str) -> io::Result<()> {
    let mut written = 0;
    for (at, active) in json.match_indices(|c: char| c == '#' || c > '~') {
        if json[at..].starts_with(WORKFLOW_COMMAND) || clean(active) != active {
            out.write_all(&json.as_bytes()[written..at])?;
            active.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + active.len();
        }
    }
    out.write_all(&json.as_bytes()[written..])
}

/// Writes block YAML whose strings are plain words or escaped JSON strings. A YAML library would
/// print a manifest's lines as they are, workflow commands included.
pub(super) fn write_yaml(out: &mut dyn Write, value: &Value, indent: usize) -> io::Result<()> {
    let margin = |index| if index == 0 { 0 } else { indent };
    match value {
        Value::Object(entries) if is_block(value) => {
            entries.iter().enumerate().try_for_each(|(index, (key, value))| {
                write!(out, "{:1$}", "", margin(index))?;
                write_yaml_string(out, key)?;
                if is_block(value) {
                    write!(out, ":\n{:1$}", "", indent + 2)?
                } else {
                    write!(out, ": ")?
                }
                write_yaml(out, value, indent + 2)
            })
        }
        Value::Array(items) if is_block(value) => {
            items.iter().enumerate().try_for_each(|(index, item)| {
                write!(out, "{:1$}- ", "", margin(index))?;
                write_yaml(out, item, indent + 2)
            })
        }
        Value::String(text) => write_yaml_string(out, text).and_then(|()| writeln!(out)),
        other => writeln!(out, "{other}"),
    }
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|entries| !entries.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

fn write_yaml_string(out: &mut dyn Write, text: &str) -> io::Result<()> {
    let keywords = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
        && !keywords.iter().any(|keyword| text.eq_ignore_ascii_case(keyword));
    if is_plain {
        out.write_all(text.as_bytes())
    } else {
        write_escaped(out, &serde_json::to_string(text)?)
    }
}
