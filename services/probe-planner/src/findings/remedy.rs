//! The changes to a manifest that put a finding right.

use readyline_proto::v1::{Edit, EditKind};
use serde_json::Value;

use crate::document::steps;

#[derive(Debug)]
pub(crate) enum Remedy {
    /// There is no one right answer.
    Advice,
    Changes(Vec<Change>),
    /// There usually is one, and this says why not here.
    Withheld(&'static str),
}

/// A change to the field at a path, written as in a finding.
#[derive(Debug)]
pub(crate) enum Change {
    Set(String, Value),
    Remove(String),
    Rename { from: String, to: String },
    Copy { from: String, to: String },
}

impl Change {
    /// The field whose text changes, or that is added.
    pub(crate) fn path(&self) -> &str {
        match self {
            Self::Set(path, _)
            | Self::Remove(path)
            | Self::Rename { from: path, .. }
            | Self::Copy { to: path, .. } => path,
        }
    }

    /// The edit, for an object at the pointer `object` in its document.
    pub(crate) fn edit(&self, object: &str) -> Edit {
        let pointer = |path: &str| {
            steps(path).fold(object.to_owned(), |pointer, step| {
                format!("{pointer}/{}", step.replace('~', "~0").replace('/', "~1"))
            })
        };
        let (kind, path, value, source) = match self {
            Self::Set(path, value) => (EditKind::Set, path, Some(value), None),
            Self::Remove(path) => (EditKind::Remove, path, None, None),
            Self::Rename { from, to } => (EditKind::Rename, to, None, Some(from)),
            Self::Copy { from, to } => (EditKind::Copy, to, None, Some(from)),
        };
        Edit {
            kind: kind.into(),
            pointer: pointer(path),
            value_json: value.map(Value::to_string).unwrap_or_default(),
            source_pointer: source.map(|path| pointer(path)).unwrap_or_default(),
        }
    }
}
