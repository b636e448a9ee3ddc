//! Cuts the items out of a List. A query takes time in proportion to the list that it passes
//! through, so a List of thousands is edited an item at a time.

use readyline_proto::v1::Edit;
use serde_json::value::RawValue;

use super::splice::block_end;
use crate::document;

/// Text that can be parsed by itself.
#[derive(Clone, Copy)]
pub(super) struct Unit<'t> {
    /// Its offset in the file.
    pub(super) start: usize,
    pub(super) text: &'t str,
    /// For an item, what stands for `/items/N` in a pointer.
    root: Option<&'static str>,
}

pub(super) fn index_of(edit: &Edit) -> Option<usize> {
    edit.pointer.strip_prefix("/items/")?.split_once('/')?.0.parse().ok()
}

impl<'t> Unit<'t> {
    pub(super) fn document(start: usize, text: &'t str) -> Self {
        Self { start, text, root: None }
    }

    pub(super) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.text, other.text)
    }

    /// `edit`, with its pointers counted from this text.
    pub(super) fn own(self, edit: &Edit) -> Edit {
        let moved = |pointer: &String| match (self.root, pointer.splitn(4, '/').nth(3)) {
            (Some(root), Some(rest)) => format!("{root}/{rest}"),
            _ => pointer.clone(),
        };
        Edit {
            pointer: moved(&edit.pointer),
            source_pointer: moved(&edit.source_pointer),
            ..edit.clone()
        }
    }

    /// Each of its items that can stand alone.
    pub(super) fn items(self) -> Vec<Option<Self>> {
        let Ok([list]) = <[_; 1]>::try_from(document::read_all(self.text)) else {
            return Vec::new();
        };
        list.get("items").items().iter().map(|item| self.item_at(item.offset)).collect()
    }

    fn item_at(self, offset: usize) -> Option<Self> {
        let before = self.text.get(..offset)?.trim_end();
        let (range, root) = if let Some(lead) =
            before.strip_suffix('-').filter(|lead| lead.trim_end_matches(' ').ends_with('\n'))
        {
            // With its line break, which a block scalar at its end includes.
            let end = block_end(self.text, lead.len());
            let end = self.text[end..].find('\n').map_or(end, |line_break| end + line_break + 1);
            (lead.trim_end_matches(' ').len()..end, "/0")
        } else {
            let start = before.strip_suffix('{').map_or(offset, str::len);
            let json = serde_json::Deserializer::from_str(&self.text[start..])
                .into_iter::<&RawValue>()
                .next()?
                .ok()?;
            (start..start + json.get().len(), "")
        };
        let text = &self.text[range.clone()];
        (document::read_all(text).len() == 1).then_some(Self {
            start: self.start + range.start,
            text,
            root: Some(root),
        })
    }
}
