//! Why a call could not be answered at all.

use crate::{Limit, document::Source};

/// A request that the planner refuses. What is wrong with a manifest is a diagnostic instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A field of the request is not valid.
    #[error("{problem}")]
    Invalid {
        /// The field's path in the request.
        field: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A file passes one of the limits.
    #[error("{file}:{line}: {limit}")]
    Limit {
        /// The file's name.
        file: String,
        /// The line at which the limit was passed.
        line: i32,
        /// The limit.
        limit: Limit,
    },
}

impl Error {
    pub(crate) fn limit(limit: Limit, source: &Source<'_>, offset: usize) -> Self {
        let file = if source.name.is_empty() { "input" } else { source.name };
        Self::Limit { file: file.to_owned(), line: source.position(offset).line, limit }
    }

    /// The field of the request that is at fault.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Invalid { field, .. } => field,
            Self::Limit { .. } => "files",
        }
    }
}
