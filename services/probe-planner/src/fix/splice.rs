//! Finds the bytes of one document that an edit replaces. yamlpath gives the spans.

use std::ops::Range;

use readyline_proto::v1::{Edit, EditKind};
use serde_json::{Value, json};
use yamlpath::{Component, Document, Route};

use super::{Replacement, parent_and_key, unescaped, write::Style};
use crate::document::{self, Node};

pub(super) struct Editor<'t> {
    text: &'t str,
    root: Node<'t>,
    spans: Document,
}

/// A value that is present.
struct Field<'e, 't> {
    node: &'e Node<'t>,
    route: Route<'static>,
}

impl<'t> Editor<'t> {
    pub(super) fn open(text: &'t str) -> Option<Self> {
        let [root] = document::read_all(text).try_into().ok()?;
        Some(Self { text, root, spans: Document::new(text).ok()? })
    }

    pub(super) fn splices(&self, edits: &[Edit]) -> Option<Vec<Replacement>> {
        let (mut splices, mut new_values) = (Vec::new(), Vec::<(&str, Value)>::new());
        for edit in edits {
            let (parent, key) = parent_and_key(&edit.pointer)?;
            let value = match edit.kind() {
                EditKind::Set => serde_json::from_str(&edit.value_json).ok()?,
                EditKind::Copy => json!(self.field(&edit.source_pointer)?.node),
                EditKind::Remove => {
                    splices.push(replacement(self.removal(&edit.pointer)?, String::new(), 0));
                    continue;
                }
                EditKind::Rename => {
                    let old = self.key_span(&self.field(&edit.source_pointer)?)?;
                    let text = self.text[old.clone()]
                        .replace(&parent_and_key(&edit.source_pointer)?.1, &key);
                    splices.push(replacement(old, text, 0));
                    continue;
                }
                EditKind::Unspecified => return None,
            };
            match new_values.iter_mut().find(|(pointer, _)| *pointer == parent) {
                Some((_, mapping)) => _ = mapping.as_object_mut()?.insert(key, value),
                None => new_values.push((&edit.pointer, value)),
            }
        }
        for (pointer, value) in new_values {
            let (range, text) = self.setting(pointer, &value)?;
            splices.push(replacement(range, text, pointer.matches('/').count()));
        }
        Some(splices)
    }

    fn field(&self, pointer: &str) -> Option<Field<'_, 't>> {
        let (mut node, mut route) = (&self.root, Vec::<Component<'static>>::new());
        for step in pointer.split('/').skip(1) {
            if node.is_map() {
                let key = unescaped(step);
                node = &node.entries().iter().find(|(known, _)| *known == key)?.1;
                route.push(key.into());
            } else {
                let index: usize = step.parse().ok()?;
                node = node.items().get(index)?;
                route.push(index.into());
            }
        }
        Some(Field { node, route: route.into() })
    }

    /// `None` for a repeated key, of which yamlpath finds the first and kubectl the last.
    fn key_span(&self, field: &Field<'_, '_>) -> Option<Range<usize>> {
        let (start, end) = self.spans.query_key_only(&field.route).ok()?.location.byte_span;
        (start..end).contains(&field.node.offset).then_some(start..end)
    }

    /// `None` if nothing follows the key.
    fn value_span(&self, field: &Field<'_, '_>) -> Option<Range<usize>> {
        let (start, end) = self.spans.query_exact(&field.route).ok()??.location.byte_span;
        Some(start..end)
    }

    fn is_flow(&self, field: &Field<'_, '_>) -> bool {
        self.value_span(field).is_some_and(|span| self.text[span].starts_with(['{', '[']))
    }

    /// What stands before `offset` on its line.
    fn lead(&self, offset: usize) -> &'t str {
        self.text[..offset].rsplit('\n').next().unwrap_or_default()
    }

    fn removal(&self, pointer: &str) -> Option<Range<usize>> {
        let field = self.field(pointer)?;
        let key = self.key_span(&field)?;
        if self.is_flow(&self.field(parent_and_key(pointer)?.0)?) {
            return self.spans.removal_span(&field.route).ok();
        }
        let value_end = self.value_span(&field)?.end;
        self.without_comments(key.start..value_end)?;
        let end = line_end(self.text, value_end);
        Some(match self.text[value_end..end].find('#') {
            // A comment beside it stays, on a line of its own.
            Some(comment) => key.start..value_end + comment,
            None => {
                let before = self.text[..key.start].trim_end_matches(' ').strip_suffix('\n')?;
                before.trim_end_matches('\r').len()..end
            }
        })
    }

    fn setting(&self, pointer: &str, value: &Value) -> Option<(Range<usize>, String)> {
        let (parent, key) = parent_and_key(pointer)?;
        let mapping = self.field(parent)?;
        let Some((last_key, last)) =
            mapping.node.entries().iter().max_by_key(|(_, node)| node.offset)
        else {
            let inside = self.value_span(&mapping)?.start + 1;
            let is_json = self.text[..inside].trim_end_matches(['{', ' ', ':']).ends_with('"');
            return Some((inside..inside, Style::flow(is_json).entry(&key, value)));
        };
        let style = self.style(&mapping, last.offset);
        let Some(old) = self.field(pointer) else {
            let last_field =
                Field { node: last, route: mapping.route.with_key(last_key.to_string()) };
            let end = match style.is_flow {
                true => self.value_span(&last_field)?.end,
                false => block_end(self.text, last.offset),
            };
            return Some((end..end, style.separator() + &style.entry(&key, value)));
        };
        let (key_span, span) = (self.key_span(&old)?, self.value_span(&old));
        if old.node.is_null() {
            let end = span.map_or(key_span.end + 1, |span| span.end);
            return self
                .text
                .is_char_boundary(end)
                .then(|| (key_span.start..end, style.entry(&key, value)));
        }
        let span = span?;
        if old.node.items().is_empty() || self.is_flow(&old) {
            let is_json = style.is_json
                || self.text[span.clone()].trim_start_matches(['[', ' ']).starts_with('"');
            return self
                .without_comments(span)
                .map(|span| (span, Style::flow(is_json).inline(value)));
        }
        let last = Field { node: old.node, route: old.route.with_key(old.node.items().len() - 1) };
        let last = self.value_span(&last)?;
        let end = last.start + self.text[last].trim_end().len();
        let style = Style { indent: self.lead(span.start).to_owned(), ..style };
        self.without_comments(span.start..end)
            .map(|span| (span, style.items(value.as_array().map_or(&[], Vec::as_slice))))
    }

    /// `span`, unless replacing it would lose a comment.
    fn without_comments(&self, span: Range<usize>) -> Option<Range<usize>> {
        let mut marks = self.text[span.clone()].match_indices('#');
        (!marks.any(|(at, _)| self.spans.offset_inside_comment(span.start + at))).then_some(span)
    }

    /// The style of the entry of `mapping` whose key is at `offset`.
    fn style(&self, mapping: &Field<'_, '_>, offset: usize) -> Style {
        let (is_flow, lead) = (self.is_flow(mapping), self.lead(offset));
        let is_json = is_flow && self.text[offset..].starts_with('"');
        let indentation = |lead: &str| lead.len() - lead.trim_start().len();
        if is_flow && indentation(lead) < lead.len() {
            return Style::flow(is_json);
        }
        // How much further than these entries the first nested one is indented.
        let nested = mapping.node.entries().iter().flat_map(|(_, node)| node.entries());
        let step =
            nested.map(|(_, node)| self.lead(node.offset)).find(|inner| inner.trim().is_empty());
        Style {
            is_flow,
            is_json,
            line_break: if self.text[..offset - lead.len()].ends_with("\r\n") {
                "\r\n"
            } else {
                "\n"
            },
            indent: lead.replace(|c| c != '\t', " "),
            step: step
                .and_then(|inner| inner.get(lead.len()..))
                .filter(|step| !step.is_empty())
                .unwrap_or("  ")
                .to_owned(),
        }
    }
}

/// Where the line of `offset` ends, before its line break.
fn line_end(text: &str, offset: usize) -> usize {
    offset + text[offset..].find(['\r', '\n']).unwrap_or(text.len() - offset)
}

/// The end of the last line of what starts at `offset`: a block mapping's entry, or a list's item.
pub(super) fn block_end(text: &str, offset: usize) -> usize {
    let column = offset - text[..offset].rfind('\n').map_or(0, |end| end + 1);
    let (is_key, mut end) = (!text[offset..].starts_with('-'), line_end(text, offset));
    let mut start = end;
    for line in text[end..].split_inclusive('\n') {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        // A list may stand level with its key.
        let is_item = is_key && indent == column && content.split_whitespace().next() == Some("-");
        if !content.is_empty() && (indent > column || is_item) {
            end = line_end(text, start);
        } else if !content.is_empty() && !content.starts_with('#') {
            break;
        }
        start += line.len();
    }
    end
}

fn replacement(range: Range<usize>, text: String, depth: usize) -> Replacement {
    Replacement { range, text, depth }
}
