//! What may be stored, and what each request does to it. Nothing here does I/O or reads a clock.

pub(crate) mod backend;
pub(crate) mod names;
mod refusal;
pub(crate) mod revision;
pub(crate) mod samples;
pub(crate) mod summary;
pub(crate) mod tokens;

pub(crate) use self::refusal::Refusal;
