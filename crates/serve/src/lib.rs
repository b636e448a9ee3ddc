//! What Readyline's three servers share: listening, health, reflection, telemetry, draining, the
//! way they dial each other, the rule for declared addresses, and the names in a Pod.
//!
//! This crate serves Readyline's own binaries and makes no promise to other programs.

mod accept;
mod access;
mod admin;
mod cidrs;
mod dial;
mod health;
mod listen;
pub mod pod_names;
mod process;
mod reload;
mod retry;
mod server;
mod status;
pub mod telemetry;
mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use access::{Caller, Places, Pool};
pub use cidrs::DeclaredCidrs;
pub use dial::{Channel, DialOptions, ServerAddress, ServerAddressError};
pub use health::{Health, Pending};
pub use listen::ListenOptions;
pub use process::{Drain, block_on, init_process, parse_flags, run_main};
pub use readyline_model::address::is_dialable;
pub use reload::FileError;
pub use retry::Retry;
pub use server::{ServeError, Server};
pub use status::{error_chain, invalid_argument, invalid_arguments};
pub use telemetry::TelemetryOptions;

/// The cluster that kubectl would use, or else the one that the process runs in. Its client does
/// not retry by itself: each caller must know of a failure at once, and has its own pace.
pub async fn kube_config() -> kube::Result<kube::Config> {
    let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
    config.default_retry = false;
    Ok(config)
}

/// For state that a panic cannot leave half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
