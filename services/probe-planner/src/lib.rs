//! Compiles container specs into probe plans, and finds probes that cannot work.
//!
//! ```text
//! file -> document -> manifest -> admission -> model -> gates -> plan
//!         (a tree)    (a spec)    (kubernetes,   |
//!                                  knative)      +-> diagnose, timeline
//! ```
//!
//! Only `service` and `program` do I/O. This crate serves Readyline's own binaries and makes no promise to
//! other programs, which should call the `ProbePlanner` gRPC service.

mod admission;
mod annotations;
mod cluster;
mod compile;
mod diagnose;
mod document;
mod error;
mod findings;
mod gates;
mod knative;
mod kubernetes;
mod limits;
mod manifest;
mod model;
mod nudges;
mod program;
mod render;
mod service;
mod timeline;

pub use compile::{compile, render};
pub use document::file_text;
pub use error::Error;
pub use findings::{Code, Level};
pub use limits::{INPUT_BYTES, Limit};
pub use program::main;
pub use service::add_to;
