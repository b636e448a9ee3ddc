//! Why the rules refuse a request.

use std::fmt::Display;

/// Why a request is refused. Nothing has been stored.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    /// Each wrong field, and what is wrong with it.
    #[error("the request is not valid")]
    Invalid(Vec<(String, String)>),
    #[error("{0} does not exist")]
    NotFound(String),
    /// The request is well formed, and what is stored forbids it.
    #[error("{0}")]
    Conflict(String),
    #[error(
        "{0} already names other containers, whose digest starts with the same digits; \
         delete that revision, or change any probe setting"
    )]
    Collision(String),
}

impl Refusal {
    pub(crate) fn invalid(field: &str, description: impl Display) -> Self {
        Self::Invalid(vec![(field.to_owned(), description.to_string())])
    }
}
