//! Turns a file's text into trees. It knows YAML and JSON as kubectl reads them, and no Kubernetes.

mod json;
mod notes;
mod scalar;
mod source;
mod tree;
mod yaml;

pub(crate) use notes::Notes;
pub(crate) use scalar::{Dialect, is_plain_string};
pub use source::file_text;
pub(crate) use source::{Source, file_bytes};
pub(crate) use tree::{Node, Value, steps};

use crate::limits::{Budget, Limit};

/// Why a document could not be read, and the byte offset at which that showed.
#[derive(Debug)]
pub(crate) enum ReadError {
    Syntax(usize, String),
    /// It has `{{ }}` actions that Helm or another tool should have replaced.
    Template(usize),
    Limit(usize, Limit),
}

/// Cuts `text` before each `---` line, so that one broken document does not hide those after it.
/// Yields each part with its offset.
pub(crate) fn parts(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let cuts = text.match_indices("\n---").map(|(newline, _)| newline + 1).filter(|&cut| {
        text.as_bytes().get(cut + 3).is_none_or(|byte| byte.is_ascii_whitespace() || *byte == b'#')
    });
    let mut start = 0;
    cuts.chain([text.len()])
        .map(move |end| (std::mem::replace(&mut start, end), end))
        .map(|(start, end)| (start, &text[start..end]))
}

/// Reads one part into `documents`. A part holds several when it is a stream of JSON values.
pub(crate) fn read<'t>(
    (offset, part): (usize, &'t str),
    dialect: Dialect,
    budget: &mut Budget,
    documents: &mut Vec<Node<'t>>,
    notes: &mut Notes,
) -> Result<(), ReadError> {
    let marked = part.strip_prefix("---").filter(|rest| !rest.starts_with('-'));
    let text = marked.unwrap_or(part);
    let base = offset + part.len() - text.len();
    // A directive belongs to the document after the cut, and changes nothing for kubectl.
    if text.split(['\n', '\r']).all(|line| line.starts_with(['%', '#']) || line.trim().is_empty()) {
        return Ok(());
    }
    let mut json_error = None;
    if text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        let before = documents.len();
        match json::read(text, base, documents, notes) {
            // YAML's flow style looks the same, and also allows comments and trailing commas.
            Err(error @ ReadError::Syntax(..)) if documents.len() <= before + 1 => {
                json_error = Some((error, documents.split_off(before)));
            }
            outcome => return outcome,
        }
    }
    let read = yaml::read(text, base, dialect, budget, notes);
    notes.finish();
    match (read, json_error) {
        (Ok(read), _) => {
            documents.extend(read);
            Ok(())
        }
        (Err(ReadError::Syntax(..)), Some((error, read))) => {
            documents.extend(read);
            Err(error)
        }
        (Err(error @ ReadError::Syntax(at, _)), None) => {
            Err(template_action(text, at - base).map_or(error, |at| ReadError::Template(base + at)))
        }
        (Err(error), _) => Err(error),
    }
}

/// The documents of `text` that can be read.
pub(crate) fn read_all(text: &str) -> Vec<Node<'_>> {
    let (mut budget, mut documents) = (Budget::default(), Vec::new());
    if budget.spend_marks(text).is_ok() {
        for part in parts(text) {
            _ = read(part, Dialect::Kubectl, &mut budget, &mut documents, &mut Notes::default());
        }
    }
    documents
}

/// The `{{` that explains a syntax error at `error`: one on the same line, or one that opens an
/// earlier line. Others are likely to be data, such as an alert's text in a ConfigMap.
fn template_action(text: &str, error: usize) -> Option<usize> {
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        let start = end;
        end += line.len();
        let action = line.find("{{");
        if end > error || action.is_some_and(|at| line[..at].trim().is_empty()) {
            return action.map(|at| start + at);
        }
    }
    None
}

/// Advice on the syntax error at `offset`. What comes along when text is pasted from a web page or
/// a chat is hard to see, and the parser stumbles only a line or so after it.
pub(crate) fn syntax_advice(text: &str, offset: usize) -> &'static str {
    const NEARBY_BYTES: usize = 160;
    let (start, end) = (offset.saturating_sub(NEARBY_BYTES), offset + NEARBY_BYTES / 2);
    let nearby = &text[text.floor_char_boundary(start)..text.floor_char_boundary(end)];
    let opens_line =
        |mark| nearby.lines().any(|line| line.trim_start_matches(' ').starts_with(mark));
    if nearby.contains('\u{a0}') {
        "replace the no-break space (U+00A0) near here with an ordinary one"
    } else if opens_line("```") {
        "remove the Markdown fence (```)"
    } else if opens_line("//") {
        "remove the // comment, which neither YAML nor JSON has"
    } else if opens_line("\t") && !nearby.contains("\":") {
        "indent with spaces, not tabs"
    } else {
        "check the indentation, quotes and brackets here and just above"
    }
}

/// Reads `text` as exactly one JSON value.
pub(crate) fn read_json(text: &str) -> Result<Node<'_>, ReadError> {
    Budget::default().spend_marks(text).map_err(|limit| ReadError::Limit(0, limit))?;
    let mut documents = Vec::new();
    json::read(text, 0, &mut documents, &mut Notes::default())?;
    let only = documents.pop().filter(|_| documents.is_empty());
    only.ok_or_else(|| ReadError::Syntax(0, "expected exactly one value".to_owned()))
}
