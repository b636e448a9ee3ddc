//! A YAML or JSON document as a tree that remembers where each value was written.

use std::{borrow::Cow, fmt::Write, rc::Rc};

use serde::{Serialize, Serializer};

/// One value. Collections are shared, so an alias costs no copy.
#[derive(Clone, Debug)]
pub(crate) struct Node<'t> {
    /// The byte offset in the file: of the key, for a value in a mapping.
    pub(crate) offset: usize,
    pub(crate) value: Value<'t>,
}

#[derive(Clone, Debug)]
pub(crate) enum Value<'t> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    String(Cow<'t, str>),
    List(Rc<[Node<'t>]>),
    /// Sorted by key, without duplicates.
    Map(Rc<[Entry<'t>]>),
}

pub(crate) type Entry<'t> = (Cow<'t, str>, Node<'t>);

/// Stands for whatever is absent.
const ABSENT: &Node<'static> = &Node { offset: 0, value: Value::Null };

impl<'t> Value<'t> {
    /// A mapping of the entries on `stack` from `start`, which it takes. The parsers share one
    /// stack among all mappings to save an allocation for each. Of a repeated key the last value
    /// stays, as in kubectl, and `repeated` is given the offsets of each lost one and of that last.
    pub(super) fn map(
        stack: &mut Vec<Entry<'t>>,
        start: usize,
        mut repeated: impl FnMut(usize, usize),
    ) -> Self {
        let entries = &mut stack[start..];
        let is_tidy = |entries: &[Entry<'_>]| entries.is_sorted_by(|a, b| a.0 < b.0);
        if !is_tidy(entries) {
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            if !is_tidy(entries) {
                let mut entries = stack.split_off(start);
                entries.reverse();
                entries.dedup_by(|lost, kept| {
                    (lost.0 == kept.0).then(|| repeated(lost.1.offset, kept.1.offset)).is_some()
                });
                return Self::Map(entries.into_iter().rev().collect());
            }
        }
        Self::Map(stack.drain(start..).collect())
    }

    /// kubectl sends a whole number as an integer, however it was written.
    pub(super) fn number(number: f64) -> Self {
        if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
            Self::Integer(number as i64)
        } else {
            Self::Float(number)
        }
    }
}

impl<'t> Node<'t> {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub(crate) fn is_true(&self) -> bool {
        matches!(self.value, Value::Bool(true))
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn as_integer(&self) -> Option<i64> {
        match self.value {
            Value::Integer(number) => Some(number),
            _ => None,
        }
    }

    /// The items of a list, and nothing for any other value.
    pub(crate) fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// The entries of a mapping, and nothing for any other value.
    pub(crate) fn entries(&self) -> &[Entry<'t>] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// How many values it holds, itself included, with aliases expanded.
    pub(crate) fn count(&self) -> usize {
        let children = self.items().iter().chain(self.entries().iter().map(|(_, value)| value));
        1 + children.map(Self::count).sum::<usize>()
    }

    fn find(&self, key: &str) -> Option<&Self> {
        let entries = self.entries();
        entries.binary_search_by(|entry| (*entry.0).cmp(key)).ok().map(|index| &entries[index].1)
    }

    /// The value of `key`, which is null if there is none.
    pub(crate) fn get(&self, key: &str) -> &Self {
        self.find(key).unwrap_or(ABSENT)
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    fn child(&self, step: &str) -> Option<&Self> {
        self.find(step).or_else(|| self.items().get(step.parse::<usize>().ok()?))
    }

    /// The nodes on the way to `path`, as far as they are present.
    pub(crate) fn along(&self, path: &str) -> impl Iterator<Item = &Self> {
        steps(path).scan(self, |node, step| {
            *node = node.child(step)?;
            Some(*node)
        })
    }

    /// The value at `path`, which is null if there is none.
    pub(crate) fn at(&self, path: &str) -> &Self {
        steps(path).try_fold(self, Self::child).unwrap_or(ABSENT)
    }

    /// The offset of `path`, or of its nearest ancestor that is present.
    pub(crate) fn locate(&self, path: &str) -> usize {
        self.along(path).last().unwrap_or(self).offset
    }

    /// Calls `visit` with each value in it and that value's path, and goes below those for which
    /// it returns true.
    pub(crate) fn walk(&self, path: &mut String, visit: &mut impl FnMut(&str, &Self) -> bool) {
        if !visit(path, self) {
            return;
        }
        let length = path.len();
        for (index, item) in self.items().iter().enumerate() {
            _ = write!(path, "[{index}]");
            item.walk(path, visit);
            path.truncate(length);
        }
        for (key, value) in self.entries() {
            _ = match length {
                _ if key.contains(['.', '[']) => write!(path, "[{key}]"),
                0 => path.write_str(key),
                _ => write!(path, ".{key}"),
            };
            value.walk(path, visit);
            path.truncate(length);
        }
    }
}

/// The keys and indexes of a path such as `spec.containers[0]` or `metadata.labels[example.com/a]`.
pub(crate) fn steps(mut path: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (step, after) = match path.strip_prefix('[') {
            _ if path.is_empty() => return None,
            Some(inside) => inside.split_once(']').unwrap_or((inside, "")),
            None => path.split_at(
                path.bytes().position(|byte| matches!(byte, b'.' | b'[')).unwrap_or(path.len()),
            ),
        };
        path = after.strip_prefix('.').unwrap_or(after);
        Some(step)
    })
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(value) => serializer.serialize_bool(*value),
            Value::Integer(value) => serializer.serialize_i64(*value),
            Value::Float(value) => serializer.serialize_f64(*value),
            Value::String(value) => serializer.serialize_str(value),
            Value::List(items) => serializer.collect_seq(items.iter()),
            Value::Map(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
            }
        }
    }
}
