//! Makes a diagnostic's edits in a file's text, and leaves every other byte as it is.
//!
//! Each edited document is parsed again, and kept only if it holds exactly the old values with the
//! edits. An edit that would lose a comment is not made.

mod items;
mod splice;
mod write;

use std::{collections::HashSet, ops::Range};

use items::Unit;
use readyline_proto::v1::{Diagnostic, Edit, EditKind};
use serde_json::{Value, json};
use splice::Editor;

use crate::document;

const NOT_EXACT: &str = "the text here is laid out in a way that cannot be edited exactly";
/// In a larger document only all edits together are checked, so that the work stays linear.
const CHECKED_SINGLY_BYTES: usize = 16 << 10;

/// Text to put in place of some bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// The bytes, in the text that the [`Fixer`] was given.
    pub range: Range<usize>,
    /// What stands there afterwards.
    pub text: String,
    /// Of two fields that are added at one place, the one that is nested deeper comes first.
    depth: usize,
}

/// Edits one file. Give it diagnostics in the order of the file, and each document is parsed once.
pub struct Fixer<'t> {
    text: &'t str,
    /// Each document's first line, offset and text.
    parts: Vec<(i32, usize, &'t str)>,
    /// The items of the latest document that is a List.
    items: Option<(usize, Vec<Option<Unit<'t>>>)>,
    open: Option<(Unit<'t>, Option<Editor<'t>>)>,
}

impl<'t> Fixer<'t> {
    /// `text` is the file's as [`crate::file_text`] gives it.
    pub fn new(text: &'t str) -> Self {
        let parts = document::parts(text).scan(1, |line, (start, part)| {
            let first = std::mem::replace(line, *line + part.matches('\n').count() as i32);
            Some((first, start, part))
        });
        Self { text, parts: parts.collect(), items: None, open: None }
    }

    /// What the edits of `diagnostic` come to, in order and apart, or why they cannot be made.
    pub fn replacements(
        &mut self,
        diagnostic: &Diagnostic,
    ) -> Result<Vec<Replacement>, &'static str> {
        let mut all = self.splices(diagnostic)?;
        all.dedup_by(|next, previous| {
            let touches = previous.range.end == next.range.start;
            if touches {
                previous.range.end = next.range.end;
                previous.text.push_str(&next.text);
            }
            touches
        });
        Ok(all)
    }

    /// The text with the edits of `diagnostics`, and for each whether its edits were made or why
    /// they cannot be. Edits that collide with earlier ones are not made: plan the text again.
    pub fn apply(
        &mut self,
        diagnostics: &[&Diagnostic],
    ) -> (String, Vec<Result<bool, &'static str>>) {
        let (mut outcomes, mut accepted) = (Vec::new(), Vec::new());
        let by_unit: Vec<(Unit<'t>, &Diagnostic)> =
            diagnostics.iter().map(|found| (self.unit_of(found), *found)).collect();
        for together in by_unit.chunk_by(|a, b| a.0.is(b.0)) {
            let (mut splices, mut edits) = (Vec::<Replacement>::new(), Vec::<&Edit>::new());
            let (mut pointers, first) = (HashSet::<&str>::new(), outcomes.len());
            for (_, diagnostic) in together {
                let own = || diagnostic.edits.iter().map(|edit| edit.pointer.as_str());
                outcomes.push(self.splices(diagnostic).map(|new| {
                    // Diagnostics come in order, so only the latest can be in the way.
                    let recent = &splices[splices.len().saturating_sub(64)..];
                    let is_free = own().all(|pointer| !pointers.contains(pointer))
                        && !new.iter().any(|a| recent.iter().any(|b| overlap(&a.range, &b.range)));
                    if is_free {
                        pointers.extend(own());
                        edits.extend(&diagnostic.edits);
                        splices.extend(new);
                    }
                    is_free
                }));
            }
            if is_exact(together[0].0, &mut splices, edits) {
                accepted.extend(splices);
            } else {
                outcomes[first..].fill(Err(NOT_EXACT));
            }
        }
        accepted.sort_by_key(|splice| splice.range.start);
        (spliced(self.text, 0, &accepted).unwrap_or_else(|| self.text.to_owned()), outcomes)
    }

    /// The document of `diagnostic` or, in a List, its item.
    fn unit_of(&mut self, diagnostic: &Diagnostic) -> Unit<'t> {
        let index =
            self.parts.partition_point(|(line, ..)| *line <= diagnostic.line).saturating_sub(1);
        let (_, start, text) = self.parts[index];
        let whole = Unit::document(start, text);
        let Some(item) = diagnostic.edits.first().and_then(items::index_of) else { return whole };
        self.items.take_if(|(open, _)| *open != index);
        let (_, items) = self.items.get_or_insert_with(|| (index, whole.items()));
        items.get(item).copied().flatten().unwrap_or(whole)
    }

    fn splices(&mut self, diagnostic: &Diagnostic) -> Result<Vec<Replacement>, &'static str> {
        let unit = self.unit_of(diagnostic);
        self.open.take_if(|(open, _)| !open.is(unit));
        let (_, editor) = self.open.get_or_insert_with(|| (unit, Editor::open(unit.text)));
        let edits: Vec<Edit> = diagnostic.edits.iter().map(|edit| unit.own(edit)).collect();
        let mut splices =
            editor.as_ref().and_then(|editor| editor.splices(&edits)).ok_or(NOT_EXACT)?;
        for Replacement { range, .. } in &mut splices {
            *range = unit.start + range.start..unit.start + range.end;
        }
        put_in_order(&mut splices);
        let is_sound = unit.text.len() > CHECKED_SINGLY_BYTES
            || is_exact(unit, &mut splices, &diagnostic.edits);
        is_sound.then_some(splices).ok_or(NOT_EXACT)
    }
}

/// Whether `unit` with `splices` reads back as its values do with `edits`.
fn is_exact<'e>(
    unit: Unit<'_>,
    splices: &mut [Replacement],
    edits: impl IntoIterator<Item = &'e Edit>,
) -> bool {
    let values = |text: &str| {
        json!(
            document::read_all(text).into_iter().filter(|root| !root.is_null()).collect::<Vec<_>>()
        )
    };
    let mut expected = values(unit.text);
    put_in_order(splices);
    edits
        .into_iter()
        .all(|edit| expected.get_mut(0).and_then(|root| make(&unit.own(edit), root)).is_some())
        && spliced(unit.text, unit.start, splices).is_some_and(|text| values(&text) == expected)
}

fn put_in_order(splices: &mut [Replacement]) {
    splices.sort_by_key(|splice| (splice.range.start, splice.range.end, usize::MAX - splice.depth));
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// `text`, which starts at byte `start` of its file, with `splices`. `None` if they overlap.
fn spliced(text: &str, start: usize, splices: &[Replacement]) -> Option<String> {
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    for splice in splices {
        result.extend([text.get(done..splice.range.start - start)?, &splice.text]);
        done = splice.range.end - start;
    }
    Some(result + text.get(done..)?)
}

/// The pointer of the mapping that holds `pointer`, and the key there.
fn parent_and_key(pointer: &str) -> Option<(&str, String)> {
    pointer.rsplit_once('/').map(|(parent, key)| (parent, unescaped(key)))
}

/// The key that one step of a JSON pointer names.
fn unescaped(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

fn make(edit: &Edit, root: &mut Value) -> Option<()> {
    let take = |root: &mut Value, pointer: &str| {
        let (parent, key) = parent_and_key(pointer)?;
        root.pointer_mut(parent)?.as_object_mut()?.remove(&key)
    };
    let value = match edit.kind() {
        EditKind::Set => serde_json::from_str(&edit.value_json).ok()?,
        EditKind::Copy => root.pointer(&edit.source_pointer)?.clone(),
        EditKind::Rename => take(root, &edit.source_pointer)?,
        EditKind::Remove => return take(root, &edit.pointer).map(drop),
        EditKind::Unspecified => return None,
    };
    let (parent, key) = parent_and_key(&edit.pointer)?;
    root.pointer_mut(parent)?.as_object_mut()?.insert(key, value);
    Some(())
}
