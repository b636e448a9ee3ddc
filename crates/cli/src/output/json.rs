//! Writes JSON, with `\uXXXX` for what a terminal would act on.

use std::io::{self, Write};

use readyline_serve::escape;
use serde::Serialize;

#[derive(Clone, Copy)]
pub(crate) enum Layout {
    Indented,
    OneLine,
}

/// Writes `value` and a line break.
pub(crate) fn write(out: &mut dyn Write, value: &impl Serialize, layout: Layout) -> io::Result<()> {
    let json = match layout {
        Layout::Indented => serde_json::to_string_pretty(value)?,
        Layout::OneLine => serde_json::to_string(value)?,
    };
    writeln!(out, "{}", escape::json(&json))
}
