//! A file's text, and the line and column of each byte in it.

use std::borrow::Cow;

use readyline_proto::v1::{ManifestFile, manifest_file};

/// A position is remembered this often, so that finding one is quick even on a very long line.
const STRIDE_BYTES: usize = 128;

/// The text of `file`, to which diagnostics' lines and columns refer: UTF-8, or UTF-16 if a byte
/// order mark says so.
pub fn file_text(file: &ManifestFile) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(file_bytes(file)).0
}

pub(crate) fn file_bytes(file: &ManifestFile) -> &[u8] {
    match &file.source {
        Some(manifest_file::Source::Text(text)) => text.as_bytes(),
        Some(manifest_file::Source::Content(content)) => content,
        None => &[],
    }
}

pub(crate) struct Source<'f> {
    pub(crate) name: &'f str,
    pub(crate) text: Cow<'f, str>,
    every_stride: Vec<Position>,
}

/// A line and a column in characters, both from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) line: i32,
    pub(crate) column: i32,
}

impl Position {
    /// `bytes` is one stride at most, so a byte holds its count of lines.
    fn after(self, bytes: &[u8]) -> Self {
        let is_newline = |byte: &u8| *byte == b'\n';
        let newlines = i32::from(bytes.iter().map(|byte| u8::from(is_newline(byte))).sum::<u8>());
        let last_line = bytes.rsplit(is_newline).next().unwrap_or_default();
        let characters = last_line.iter().filter(|&&byte| byte & 0xC0 != 0x80).count() as i32;
        let start = if newlines == 0 { self.column } else { 1 };
        Self { line: self.line + newlines, column: start + characters }
    }
}

impl<'f> Source<'f> {
    pub(crate) fn new(file: &'f ManifestFile) -> Self {
        let text = file_text(file);
        let mut position = Position { line: 1, column: 1 };
        let mut every_stride = vec![position];
        for stride in text.as_bytes().chunks_exact(STRIDE_BYTES) {
            position = position.after(stride);
            every_stride.push(position);
        }
        Self { name: &file.name, text, every_stride }
    }

    pub(crate) fn position(&self, offset: usize) -> Position {
        let offset = offset.min(self.text.len());
        let stride = offset / STRIDE_BYTES;
        self.every_stride[stride].after(&self.text.as_bytes()[stride * STRIDE_BYTES..offset])
    }
}
