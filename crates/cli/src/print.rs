//! How the verbs that talk to a server print. Everything is escaped.

use std::{
    fmt::Display,
    io::{self, Write},
    time::{Duration, SystemTime},
};

use readyline_proto::time::{Timestamp, from_timestamp};
use readyline_serve::escape;
use serde::Serialize;

use crate::output::{
    json::{self, Layout},
    table::{self, Cell},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    #[default]
    Text,
    /// For programs
    Json,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct OutputFlag {
    /// What to print
    #[arg(
        short,
        long,
        env = "READYLINE_OUTPUT",
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    pub(crate) output: Format,
}

/// A line on standard output.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape::text(&text.to_string()))
}

/// Text on standard output, folded to fit a narrow terminal.
pub(crate) fn paragraph(indent: &str, text: &str) -> io::Result<()> {
    let options = textwrap::Options::new(80).initial_indent(indent).subsequent_indent(indent);
    textwrap::wrap(text, options).into_iter().try_for_each(line)
}

/// A line on standard error, which is not worth failing for.
pub(crate) fn note(text: impl Display) {
    if readyline_serve::telemetry::logs_are_json() {
        tracing::info!("{text}");
    } else {
        _ = writeln!(io::stderr(), "{}", escape::text(&text.to_string()));
    }
}

/// Says that a list is empty, and what it was narrowed to, which may have been mistyped.
pub(crate) fn nothing(what: &str, within: Option<impl Display>) {
    note(within.map_or_else(|| format!("no {what}"), |within| format!("no {what} in {within}")));
}

pub(crate) fn json(message: &impl Serialize) -> anyhow::Result<()> {
    Ok(json::write(&mut io::stdout(), message, Layout::Indented)?)
}

/// Aligned columns under a header, with `indent` before each line.
pub(crate) fn table<const N: usize>(
    indent: &str,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| Cell::plain(&cell)));
    let mut out = io::BufWriter::new(io::stdout().lock());
    table::write(&mut out, indent, [header.map(Cell::plain)].into_iter().chain(rows))?;
    out.flush()
}

/// A length of time at a glance: "40 ms", "2.5 s", "3 h".
pub(crate) fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

/// How long ago `time` was, or "-" if it is not set.
pub(crate) fn age(time: Option<&Timestamp>) -> String {
    let since = |time: SystemTime| span(time.elapsed().unwrap_or_default());
    time.and_then(from_timestamp).map_or_else(|| "-".to_owned(), since)
}

/// An enum value of the API as words: `GATE_STATE_AWAITING_REPORT` gives "awaiting report".
pub(crate) fn words(value: &str, prefix: &str) -> String {
    value.trim_start_matches(prefix).replace('_', " ").to_lowercase()
}
