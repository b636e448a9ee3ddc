//! How long clients wait between steps.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn pause(rng: &mut Rng, millis: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(rng.u64(millis))).await;
}
