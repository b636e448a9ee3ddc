//! Compiles container specs into probe plans, and finds probes that cannot work.
//!
//! ```text
//! file -> document -> manifest -> admission -> model -> gates -> plan
//!         (a tree)    (a spec)    (kubernetes,   |
//!                                  knative)      +-> diagnose, timeline
//!                                                    (shell)  +-> edits -> fix
//! ```
//!
//! Only `service`, `webhook` and `program` do I/O, and they need the feature `server`. This crate serves
//! Readyline's own binaries and makes no promise to other programs, which should call the
//! `ProbePlanner` gRPC service.

mod admission;
mod annotations;
mod cluster;
mod compile;
mod diagnose;
mod document;
mod error;
mod findings;
mod fix;
mod gates;
mod knative;
mod kubernetes;
mod limits;
mod manifest;
mod model;
mod nudges;
#[cfg(feature = "server")]
mod program;
mod render;
#[cfg(feature = "server")]
mod service;
mod shell;
mod timeline;
mod version;
#[cfg(feature = "server")]
mod webhook;

pub use compile::{check, compile, compile_pod, recompile, render};
pub use document::file_text;
pub use error::Error;
pub use findings::{Code, Level};
pub use fix::{Fixer, Replacement};
pub use limits::{INPUT_BYTES, Limit};
#[cfg(feature = "server")]
pub use program::main;
#[cfg(feature = "server")]
pub use service::add_to;
pub use version::PLANNER_VERSION;
