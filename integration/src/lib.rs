//! What the cross-service tests and the benchmarks share: the product's processes, a scriptable
//! backend, a router that waits for what it expects, and a Kubernetes [`cluster`].
//!
//! Every backend has a loopback address of its own, so all can use the ports in the examples.
//! These helpers panic on anything unexpected, as a test would.

mod app;
pub mod cluster;
mod launcher;
mod postgres;
mod process;
mod readyline;
mod router;
pub mod routers;
mod samples;
mod secrets;
mod wait;

pub use app::{Answer, App, Seen};
pub use launcher::{Launcher, Services};
pub use postgres::Postgres;
pub use process::{
    Finished, Process, binary, example, free_address, pause_child, repository, rerun_test, run,
};
pub use readyline::{Readyline, endpoint, pod};
pub use router::Router;
pub use samples::Terminal;
pub use secrets::{Authority, Issued, Mount};
pub use wait::{WAIT_TIMEOUT, eventually, eventually_within};
