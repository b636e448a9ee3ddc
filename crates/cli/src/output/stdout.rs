//! Buffered standard output, with colours only where they are wanted.

use std::io::{self, BufWriter, Write};

use anstream::{AutoStream, ColorChoice};
use anyhow::Context;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Colour {
    /// Keep colours on a terminal, unless `NO_COLOR` is set.
    WhereWanted,
    /// The output has none, so it need not be searched for them.
    NoneWritten,
}

/// Runs `write` on buffered standard output.
/// A reader that leaves early is no error, so that the exit status still tells the verdict.
pub(crate) fn to_stdout(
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
