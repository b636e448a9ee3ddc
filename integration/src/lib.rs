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
mod secrets;

use std::time::Duration;

pub use app::{Answer, App, Seen};
pub use launcher::{Launcher, Services};
pub use postgres::Postgres;
pub use process::{Finished, Process, binary, example, free_address, repository, rerun_test, run};
pub use readyline::{Readyline, endpoint, pod};
pub use router::Router;
pub use secrets::{Authority, Issued, Mount};

/// How long to wait for something that should happen, before calling it a hang. No test passes
/// or fails on speed.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `condition` holds.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(WAIT_TIMEOUT, what, condition).await;
}

/// The same for what may take longer, and so is polled less often.
pub async fn eventually_within(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(limit / 6000).await;
        }
    };
    assert!(tokio::time::timeout(limit, poll).await.is_ok(), "gave up waiting until {what}");
}
