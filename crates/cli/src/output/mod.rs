//! The writers that every command prints with. Each escapes the text that it is given.

pub(crate) mod json;
pub(crate) mod stdout;
pub(crate) mod style;
pub(crate) mod table;
pub(crate) mod yaml;
