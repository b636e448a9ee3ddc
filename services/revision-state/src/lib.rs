//! The revision-state service: revisions, their plans and declared backends, and a watch on them.
//!
//! `rules` decides, without I/O. `store` keeps objects and the log of their changes. `revisions`,
//! `backends` and `startups` join the two, one transaction for each operation; `watch` reads
//! the log; `maintain` and `budget` keep the store small; and `grpc` is the edge.
//!
//! This crate serves Readyline's own binaries and makes no promise to other programs.

mod backends;
mod budget;
mod error;
mod grpc;
mod maintain;
mod options;
mod planner;
mod program;
mod revisions;
mod rules;
mod start_times;
mod startups;
mod state;
mod store;
mod trace_parents;
mod watch;

pub use crate::{options::StoreOptions, program::main, state::RevisionState, store::OpenError};
