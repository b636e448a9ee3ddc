//! Keeps revisions, their plans and declared backends.
