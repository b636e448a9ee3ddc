//! Learns what other replicas have committed.

use std::time::Duration;

use readyline_serve::error_chain;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::{database::Database, handle::Store};

/// The longest that a lost notification delays a watcher.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Store {
    /// Whether other processes may be using the database too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.0.database, Database::Postgres(_))
    }

    /// Whether a shared database answered the last poll.
    pub(crate) fn reachability(&self) -> watch::Receiver<bool> {
        self.0.is_reachable.subscribe()
    }

    /// Makes `commits` and `expiry_set` tell of other replicas' writes too. Never returns if the
    /// store is shared.
    pub(crate) async fn follow_replicas(&self) {
        let Database::Postgres(database) = &self.0.database else { return };
        let notifications = Notify::new();
        tokio::join!(
            database.listen(|| notifications.notify_one()),
            self.follow_head(&notifications)
        );
    }

    /// A notification only brings the next poll forward, so nothing depends on its arriving.
    async fn follow_head(&self, notifications: &Notify) {
        let mut last = Ok(None);
        loop {
            let head = self.head().await.map(Some).map_err(|error| error_chain(&error));
            match (&last, &head) {
                (Ok(_), Err(cause)) => tracing::warn!("{cause}; will keep trying"),
                (Err(_), Ok(_)) => tracing::info!("the database answers again"),
                _ => {}
            }
            if head != last {
                self.0.is_reachable.send_replace(head.is_ok());
                // Watchers wake after a failure too, and end if they cannot read either. After a
                // restore or a failover the head can be lower than it was.
                self.0.committed.send_modify(|sequence| {
                    if let Ok(Some(head)) = &head {
                        *sequence = head.sequence;
                    }
                });
                // The replica that set an expiry may not live to see it.
                self.0.expiry_set.notify_one();
                last = head;
            }
            _ = timeout(POLL_INTERVAL, notifications.notified()).await;
        }
    }
}
