//! Keeps what the store may drop within a budget of bytes.
//!
//! That is Pods' revisions, which trackers register again, their start-ups, and the log of changes,
//! without which a watcher lists again. What a user applied or declared is neither counted nor
//! dropped.
//!
//! Measuring reads every row, so it is done only when a sixteenth of the budget has been written.
//! It leaves two sixteenths free, and the writes that can fill those wait until it has caught up.
//! Of 256 MiB, that leaves 168 to Pods' data and 56 to the log. Each further replica can add an
//! eighth until it next trims. A SQLite file reuses freed pages and does not shrink, and PostgreSQL
//! reuses them after its autovacuum.

use std::time::Duration;

use tokio::time::timeout;

use crate::store::{Store, StoreError};

/// As long as a write waits for a connection.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(30);

/// The most bytes that Pods' revisions, start-ups and the log may take together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(pub(crate) u64);

impl Budget {
    fn step(self) -> u64 {
        self.0 / 16
    }

    /// What the log, and Pods' data, are trimmed to.
    fn shares(self) -> (u64, u64) {
        let trimmed = self.0 - 2 * self.step();
        (trimmed / 4, trimmed - trimmed / 4)
    }

    /// Resolves once enough has been written to trim again.
    pub(crate) async fn trim_is_due(self, store: &Store) {
        _ = store.unmeasured_bytes().wait_for(|bytes| *bytes >= self.step()).await;
    }

    /// Holds a write back while trimming is behind. A declared backend's writes do not call this:
    /// they are small, and a renewal that waited could come too late.
    pub(crate) async fn wait_for_room(self, store: &Store) -> Result<(), StoreError> {
        let mut unmeasured = store.unmeasured_bytes();
        let room = timeout(WAIT_FOR_ROOM, unmeasured.wait_for(|bytes| *bytes < 2 * self.step()));
        room.await.map(drop).map_err(|_| StoreError::Busy)
    }

    /// Drops the least recently registered of Pods' revisions, and the oldest changes, until each
    /// kind is within its share.
    pub(crate) async fn trim(self, store: &Store) -> Result<(), StoreError> {
        let measured = *store.unmeasured_bytes().borrow();
        let (log_share, pod_share) = self.shares();
        let (mut excess, mut count) = (store.pod_data_bytes().await?.saturating_sub(pod_share), 0);
        while excess > 0 {
            let sizes =
                store.write(move |write| Box::pin(write.evict_pod_revisions(excess))).await?;
            if sizes.is_empty() {
                break;
            }
            count += sizes.len();
            excess = excess.saturating_sub(sizes.iter().sum());
        }
        if count > 0 {
            tracing::warn!(
                "dropped the {count} least recently registered of Pods' revisions and their \
                 start-ups, to stay within --store-cache-mib {}",
                self.0 >> 20
            );
        }
        // Second, because each revision that was dropped has added a change.
        if let Some(sequence) = store.latest_change_beyond(log_share).await? {
            // The latest change stays whatever its size: it is every watcher's place in the log.
            while store
                .write(move |write| {
                    Box::pin(write.drop_changes_before(write.head().min(sequence + 1)))
                })
                .await?
            {}
        }
        store.mark_measured(measured);
        Ok(())
    }
}
