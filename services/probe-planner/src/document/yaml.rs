//! Builds trees from YAML, with aliases and merge keys as kubectl reads them.

use std::{borrow::Cow, collections::HashMap, ops::RangeInclusive};

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, StrInput};

use super::{
    Dialect, Notes, ReadError, scalar,
    tree::{Entry, Node, Value},
};
use crate::limits::{self, Budget, Limit};

/// Reads the documents in `text`, which starts at byte `base` of its file.
pub(super) fn read<'t>(
    text: &'t str,
    base: usize,
    dialect: Dialect,
    budget: &mut Budget,
    notes: &mut Notes,
) -> Result<Vec<Node<'t>>, ReadError> {
    let parser = Parser::new_from_str(text);
    let mut builder = Builder {
        parser,
        base,
        dialect,
        budget,
        notes,
        last: base,
        anchors: HashMap::new(),
        entries: Vec::new(),
        bytes: 0,
        deepest: 0,
    };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(documents),
            (event, offset) if event.is_node() => documents.push(builder.node(event, offset, 0)?),
            _ => {}
        }
    }
}

struct Builder<'t, 'b> {
    parser: Parser<'t, StrInput<'t>>,
    base: usize,
    dialect: Dialect,
    budget: &'b mut Budget,
    notes: &'b mut Notes,
    /// The offset of the latest node.
    last: usize,
    anchors: HashMap<usize, Anchored<'t>>,
    /// The entries of the mappings that are still open.
    entries: Vec<Entry<'t>>,
    /// The size of all that has been read, with aliases expanded.
    bytes: usize,
    /// The greatest depth within the node being read, with aliases expanded.
    deepest: usize,
}

struct Anchored<'t> {
    value: Value<'t>,
    bytes: usize,
    height: usize,
    offsets: RangeInclusive<usize>,
}

impl<'t> Builder<'t, '_> {
    // Events are large, and copying them out of a call showed in the profile.
    #[inline(always)]
    fn next(&mut self) -> Result<(Event<'t>, usize), ReadError> {
        let base = self.base;
        let offset = |marker: &Marker| base + marker.byte_offset().unwrap_or_default();
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, offset(&span.start))),
            Some(Err(error)) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) => {
                Err(ReadError::Limit(offset(error.marker()), Limit::Depth))
            }
            Some(Err(error)) => Err(ReadError::Syntax(offset(error.marker()), error.info())),
            None => Err(ReadError::Syntax(base, "the document ends too soon".to_owned())),
        }
    }

    fn node(
        &mut self,
        event: Event<'t>,
        offset: usize,
        depth: usize,
    ) -> Result<Node<'t>, ReadError> {
        if depth > limits::DEPTH {
            return Err(ReadError::Limit(offset, Limit::Depth));
        }
        let anchor = event.anchor_id();
        let (bytes_before, deepest_before) = (self.bytes, self.deepest);
        self.bytes += size_of::<Node<'_>>();
        (self.deepest, self.last) = (depth, offset);
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.bytes += value.len();
                match tag.as_ref().and_then(|tag| tag.core_suffix()) {
                    Some("int" | "float" | "bool" | "null") => scalar::resolve(value, self.dialect),
                    _ if tag.is_none() && matches!(style, ScalarStyle::Plain { .. }) => {
                        scalar::resolve(value, self.dialect)
                    }
                    _ => Value::String(value),
                }
            }
            Event::SequenceStart { .. } => self.list(depth + 1)?,
            Event::MappingStart { .. } => self.map(offset, depth + 1)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, offset, depth)?,
            _ => return Err(ReadError::Syntax(offset, "expected a value".to_owned())),
        };
        if let Some(id) = anchor {
            let (bytes, height) = (self.bytes - bytes_before, self.deepest - depth);
            let offsets = offset..=self.last;
            self.anchors.insert(id, Anchored { value: value.clone(), bytes, height, offsets });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Node { offset, value })
    }

    fn alias(&mut self, id: usize, offset: usize, depth: usize) -> Result<Value<'t>, ReadError> {
        let Some(anchored) = self.anchors.get(&id) else {
            return Err(ReadError::Syntax(offset, "an anchor contains its own alias".to_owned()));
        };
        self.budget
            .spend_aliased(anchored.bytes)
            .map_err(|limit| ReadError::Limit(offset, limit))?;
        self.bytes += anchored.bytes;
        self.deepest = depth + anchored.height;
        if self.deepest > limits::DEPTH {
            return Err(ReadError::Limit(offset, Limit::Depth));
        }
        self.notes.share(anchored.offsets.clone());
        self.notes.share(offset..=offset);
        Ok(anchored.value.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Value<'t>, ReadError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items.into())),
                (event, offset) => items.push(self.node(event, offset, depth)?),
            }
        }
    }

    fn map(&mut self, own_offset: usize, depth: usize) -> Result<Value<'t>, ReadError> {
        let start = self.entries.len();
        loop {
            let (event, offset) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                // A key that `<<` brings from above is there to be overridden.
                let repeated = |lost: usize, kept: usize| {
                    if lost.min(kept) >= own_offset {
                        self.notes.repeated.insert(kept, lost);
                    }
                };
                return Ok(Value::map(&mut self.entries, start, repeated));
            }
            let merges = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = key_text(self.node(event, offset, depth)?)?;
            let (event, _) = self.next()?;
            let value = self.node(event, offset, depth)?;
            if merges {
                merge(&value, &mut self.entries)?;
            } else {
                self.entries.push((key, value));
            }
        }
    }
}

fn key_text(key: Node<'_>) -> Result<Cow<'_, str>, ReadError> {
    match key.value {
        Value::String(text) => Ok(text),
        Value::Bool(value) => Ok(value.to_string().into()),
        Value::Integer(value) => Ok(value.to_string().into()),
        Value::Float(value) => Ok(value.to_string().into()),
        Value::Null | Value::List(_) | Value::Map(_) => {
            Err(ReadError::Syntax(key.offset, "a key must be a string".to_owned()))
        }
    }
}

/// In kubectl a merged value replaces a key written above it, and in a list of mappings the first wins.
fn merge<'t>(value: &Node<'t>, entries: &mut Vec<Entry<'t>>) -> Result<(), ReadError> {
    let sources = match &value.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    for source in sources.iter().rev() {
        let Value::Map(merged) = &source.value else {
            let problem = "`<<` takes a mapping or a list of mappings";
            return Err(ReadError::Syntax(value.offset, problem.to_owned()));
        };
        entries.extend_from_slice(merged);
    }
    Ok(())
}
