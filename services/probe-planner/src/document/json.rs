//! Builds trees from JSON, several times faster than the YAML parser would.
//!
//! serde_json reports no positions, but it lends out each key and string that has no escapes, and
//! the address of that loan is its position.

use std::{borrow::Cow, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::{
    Notes, ReadError,
    tree::{Entry, Node, Value},
};
use crate::limits::{self, Limit};

/// Reads the values in `text`, which starts at byte `base` of its file, into `documents`.
pub(super) fn read<'t>(
    text: &'t str,
    base: usize,
    documents: &mut Vec<Node<'t>>,
    notes: &mut Notes,
) -> Result<(), ReadError> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let mut builder = Builder { text, base, offset: base, depth: 0, entries: Vec::new(), notes };
    loop {
        match builder.deserialize(&mut parser) {
            Ok(document) => documents.push(document),
            Err(error) if error.is_eof() && builder.depth == 0 => return Ok(()),
            Err(error) => return Err(builder.explain(&error)),
        }
    }
}

struct Builder<'t, 'n> {
    notes: &'n mut Notes,
    text: &'t str,
    base: usize,
    /// The last position known.
    offset: usize,
    depth: usize,
    /// The entries of the mappings that are still open.
    entries: Vec<Entry<'t>>,
}

impl Builder<'_, '_> {
    fn explain(&self, error: &serde_json::Error) -> ReadError {
        let lines_before = self.text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let line_start: usize = lines_before.map(str::len).sum();
        let offset = self.base + line_start + error.column().saturating_sub(1);
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        if self.depth > limits::DEPTH {
            ReadError::Limit(offset, Limit::Depth)
        } else {
            ReadError::Syntax(offset, cause.to_owned())
        }
    }
}

impl<'t> DeserializeSeed<'t> for &mut Builder<'t, '_> {
    type Value = Node<'t>;

    fn deserialize<D: de::Deserializer<'t>>(self, parser: D) -> Result<Node<'t>, D::Error> {
        if self.depth > limits::DEPTH {
            return Err(de::Error::custom(Limit::Depth));
        }
        parser.deserialize_any(self)
    }
}

impl<'t> Visitor<'t> for &mut Builder<'t, '_> {
    type Value = Node<'t>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node<'t>, E> {
        Ok(Node { offset: self.offset, value: Value::Null })
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node<'t>, E> {
        Ok(Node { offset: self.offset, value: Value::Bool(value) })
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node<'t>, E> {
        Ok(Node { offset: self.offset, value: Value::Integer(value) })
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node<'t>, E> {
        let value = i64::try_from(value).map_or(Value::Float(value as f64), Value::Integer);
        Ok(Node { offset: self.offset, value })
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node<'t>, E> {
        Ok(Node { offset: self.offset, value: Value::number(value) })
    }

    fn visit_str<E>(self, value: &str) -> Result<Node<'t>, E> {
        Ok(Node { offset: self.offset, value: Value::String(Cow::Owned(value.to_owned())) })
    }

    fn visit_borrowed_str<E>(self, value: &'t str) -> Result<Node<'t>, E> {
        let opening_quote = value.as_ptr().addr() - self.text.as_ptr().addr() - 1;
        self.offset = self.base + opening_quote;
        Ok(Node { offset: self.offset, value: Value::String(Cow::Borrowed(value)) })
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut list: A) -> Result<Node<'t>, A::Error> {
        let (offset, mut items) = (self.offset, Vec::new());
        self.depth += 1;
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(Node { offset, value: Value::List(items.into()) })
    }

    fn visit_map<A: MapAccess<'t>>(self, mut map: A) -> Result<Node<'t>, A::Error> {
        let start = self.entries.len();
        self.depth += 1;
        while let Some(Node { offset, value: Value::String(key) }) =
            map.next_key_seed(&mut *self)?
        {
            let value = map.next_value_seed(&mut *self)?.value;
            self.entries.push((key, Node { offset, value }));
        }
        self.depth -= 1;
        let offset = self.entries.get(start).map_or(self.offset, |(_, first)| first.offset);
        let repeated = |lost, kept| _ = self.notes.repeated.insert(kept, lost);
        Ok(Node { offset, value: Value::map(&mut self.entries, start, repeated) })
    }
}
