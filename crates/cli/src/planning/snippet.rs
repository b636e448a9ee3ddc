//! Shows a diagnostic with its source line, as rustc does.

use std::{
    borrow::Cow,
    collections::HashMap,
    io::{self, Write},
};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Padding, Renderer, Snippet};
use readyline_probe_planner::file_text;
use readyline_proto::v1::{Diagnostic, ManifestFile, Severity};
use readyline_serve::escape;

use super::mask::masked;

/// How much of a line is shown on each side of the place. A whole file of JSON can be one line.
const CONTEXT_BYTES: usize = 120;

pub(super) struct Snippets<'f> {
    files_by_name: HashMap<&'f str, &'f ManifestFile>,
    lines_by_name: HashMap<&'f str, Lines<'f>>,
}

impl<'f> Snippets<'f> {
    pub(super) fn new(files: &'f [ManifestFile]) -> Self {
        Self {
            files_by_name: files.iter().map(|file| (&*file.name, file)).collect(),
            lines_by_name: HashMap::new(),
        }
    }

    /// There is nowhere to report that standard error is closed, so that only ends the printing.
    pub(super) fn print_to_stderr<'d>(
        &mut self,
        diagnostics: impl IntoIterator<Item = &'d Diagnostic>,
    ) {
        if readyline_serve::telemetry::logs_are_json() {
            // A log is kept and shared, so it gets the place and none of the manifest's text.
            for Diagnostic { code, file, line, .. } in diagnostics {
                tracing::warn!(code, file, line, "a manifest has a problem; see `readyline plan`");
            }
            return;
        }
        let mut out = anstream::stderr().lock();
        _ = diagnostics.into_iter().try_for_each(|diagnostic| self.write(&mut out, diagnostic));
    }

    pub(super) fn write(&mut self, out: &mut dyn Write, diagnostic: &Diagnostic) -> io::Result<()> {
        let level = match diagnostic.severity() {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            _ => Level::NOTE,
        };
        let (line, column) = (diagnostic.line as usize, diagnostic.column as usize);
        let origin = Origin::path(escape::text(&diagnostic.file)).line(line).char_column(column);
        let mut group = Group::with_title(
            level.primary_title(escape::text(&diagnostic.message)).id(&diagnostic.code),
        );
        group = match self.lines(&diagnostic.file).and_then(|lines| lines.around(line, column)) {
            Some((before, after)) => {
                let start = escape::text(before).len();
                let source = escape::text(&[before, after].concat()).into_owned();
                let start = source.floor_char_boundary(start);
                let word =
                    source[start..].split([' ', ':', ',', '}', ']']).next().unwrap_or_default();
                let mark = AnnotationKind::Primary.span(start..start + word.len());
                let snippet = Snippet::source(source).line_start(line).annotation(mark);
                // The renderer would count its column from the start of a cut line.
                if before.chars().count() + 1 == column {
                    group.element(snippet.path(escape::text(&diagnostic.file)))
                } else {
                    group.element(origin).element(snippet)
                }
            }
            None => group.element(origin).element(Padding),
        };
        if !diagnostic.path.is_empty() {
            group =
                group.element(Level::NOTE.with_name("at").message(escape::text(&diagnostic.path)));
        }
        group = group.element(Level::HELP.with_name("fix").message(escape::text(&diagnostic.fix)));
        writeln!(out, "{}\n", Renderer::styled().render(&[group]))
    }

    fn lines(&mut self, name: &str) -> Option<&mut Lines<'f>> {
        let (name, file) = self.files_by_name.get_key_value(name)?;
        Some(self.lines_by_name.entry(name).or_insert_with(|| Lines::new(file_text(file))))
    }
}

struct Lines<'f> {
    text: Cow<'f, str>,
    starts: Vec<usize>,
    /// Whole lines, because the part that is shown may begin within a secret.
    masked_by_line: HashMap<usize, String>,
    /// The line, column and offset of the last place. Diagnostics come in the order of the file,
    /// so a long line is walked once.
    last: (usize, usize, usize),
}

impl<'f> Lines<'f> {
    fn new(text: Cow<'f, str>) -> Self {
        let starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { text, starts, masked_by_line: HashMap::new(), last: (0, 0, 0) }
    }

    /// The text of a line before and after a column, unless the line is blank.
    fn around(&mut self, line: usize, column: usize) -> Option<(&str, &str)> {
        let start = *self.starts.get(line.checked_sub(1)?)?;
        let end = self.starts.get(line).copied().unwrap_or(self.text.len());
        let text = (self.masked_by_line.entry(line))
            .or_insert_with(|| masked(self.text[start..end].trim_end_matches(['\r', '\n'])));
        let (from_column, from) = match self.last {
            (last_line, last_column, offset) if last_line == line && last_column <= column => {
                (last_column, offset)
            }
            _ => (1, 0),
        };
        let ahead = text[from..].char_indices().nth(column.saturating_sub(from_column));
        let at = ahead.map_or(text.len(), |(offset, _)| from + offset);
        self.last = (line, column, at);
        let first = text.floor_char_boundary(at.saturating_sub(CONTEXT_BYTES));
        let last = text.floor_char_boundary(at + CONTEXT_BYTES);
        (!text.is_empty()).then(|| (&text[first..at], &text[at..last]))
    }
}
