//! What Readyline's three servers share: listening, TLS, access control, health, reflection,
//! telemetry, draining, and the way they dial each other. Rules about Pods and addresses are in
//! `readyline-model`.
//!
//! This crate serves Readyline's own binaries and makes no promise to other programs.

mod accept;
mod access;
mod admin;
mod cidrs;
mod dial;
mod drain;
mod error;
pub mod escape;
mod flags;
mod health;
mod identity;
mod kubernetes;
mod listen;
mod panics;
mod process;
mod reload;
mod retry;
mod server;
mod status;
mod sync;
pub mod telemetry;
mod tls;

pub use accept::ConnectionHandle;
pub use access::{Caller, Permits, Quota, check_roles};
pub use cidrs::DeclaredCidrs;
pub use dial::{Channel, DialOptions, ServerAddress, ServerAddressError};
pub use drain::Drain;
pub use error::ServeError;
pub use flags::{parse_flags, parse_flags_from};
pub use health::{Health, Pending};
pub use kubernetes::kube_config;
pub use listen::ListenOptions;
pub use panics::catch_panic;
pub use process::{block_on, init_process, run_main};
pub use reload::FileError;
pub use retry::Retry;
pub use server::Server;
pub use status::{error_chain, invalid_argument, invalid_arguments};
pub use sync::lock;
pub use telemetry::TelemetryOptions;
