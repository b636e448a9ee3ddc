//! What Readyline's three servers share: listening, health, reflection, logs and draining, the
//! way they dial each other, the rule for declared addresses, and the names in a Pod.
//!
//! This crate serves Readyline's own binaries and makes no promise to other programs.

mod admin;
mod cidrs;
mod dial;
mod health;
mod listen;
pub mod pod_names;
mod process;
mod server;
mod status;

pub use cidrs::{AddressError, DeclaredCidrs, is_dialable};
pub use dial::{ServerAddress, ServerAddressError};
pub use health::{Health, Pending};
pub use listen::ListenOptions;
pub use process::{Drain, block_on, init_process, run_main};
pub use server::{ServeError, Server};
pub use status::{error_chain, invalid_argument, invalid_arguments};
