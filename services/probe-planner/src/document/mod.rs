//! Turns a file's text into trees. It knows YAML and JSON as kubectl reads them, and no Kubernetes.

mod json;
mod scalar;
mod source;
mod tree;
mod yaml;

pub use source::file_text;
pub(crate) use source::{Source, file_bytes};
pub(crate) use tree::{Node, Value};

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
    budget: &mut Budget,
    documents: &mut Vec<Node<'t>>,
) -> Result<(), ReadError> {
    let marked = part.strip_prefix("---").filter(|rest| !rest.starts_with('-'));
    let text = marked.unwrap_or(part);
    let base = offset + part.len() - text.len();
    // A directive belongs to the document after the cut, and changes nothing for kubectl.
    if text.lines().all(|line| line.starts_with(['%', '#']) || line.trim().is_empty()) {
        return Ok(());
    }
    let mut json_error = None;
    if text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        let before = documents.len();
        match json::read(text, base, budget, documents) {
            // YAML's flow style looks the same, and also allows comments and trailing commas.
            Err(error @ ReadError::Syntax(..)) if documents.len() <= before + 1 => {
                json_error = Some((error, documents.split_off(before)));
            }
            outcome => return outcome,
        }
    }
    match (yaml::read(text, base, budget), json_error) {
        (Ok(read), _) => {
            documents.extend(read);
            Ok(())
        }
        (Err(ReadError::Syntax(..)), Some((error, read))) => {
            documents.extend(read);
            Err(error)
        }
        (Err(error @ ReadError::Syntax(..)), None) => {
            Err(template_action(text).map_or(error, |at| ReadError::Template(base + at)))
        }
        (Err(error), _) => Err(error),
    }
}

/// The first `{{` that stands where YAML expects a key or a value, and so is not inside a string.
fn template_action(text: &str) -> Option<usize> {
    let mut start = 0;
    text.split_inclusive('\n').find_map(|line| {
        let line_start = start;
        start += line.len();
        let (before, _) = line.split_once("{{")?;
        let is_bare = !before.contains(['"', '\'', '#']);
        is_bare.then_some(line_start + before.len())
    })
}

/// Reads `text` as exactly one JSON value.
pub(crate) fn read_json<'t>(text: &'t str, budget: &mut Budget) -> Result<Node<'t>, ReadError> {
    let mut documents = Vec::new();
    json::read(text, 0, budget, &mut documents)?;
    let only = documents.pop().filter(|_| documents.is_empty());
    only.ok_or_else(|| ReadError::Syntax(0, "expected exactly one value".to_owned()))
}
