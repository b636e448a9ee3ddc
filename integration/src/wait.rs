//! Waiting on a condition.

use std::time::Duration;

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
