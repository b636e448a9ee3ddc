//! The clients that work throughout a run. They record what they do and see, and judge nothing.

mod pace;
pub(crate) mod pods;
pub(crate) mod router;
pub(crate) mod watcher;
pub(crate) mod writer;
