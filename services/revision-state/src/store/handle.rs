//! The handle to an open store, through which every write goes.

use std::{panic, sync::Arc};

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, Semaphore, watch};

use super::{
    database::{Connection, Database},
    error::{OpenError, StoreError},
    location::Location,
    write::Write,
};

/// Writes outlive their callers, so callers alone would not bound them.
const MAX_QUEUED_WRITES: usize = 4096;

/// A handle to the store.
#[derive(Clone, Debug)]
pub(crate) struct Store(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) database: Database,
    write_slots: Arc<Semaphore>,
    /// The latest sequence that this process knows to be committed.
    pub(super) committed: watch::Sender<i64>,
    pub(super) expiry_set: Notify,
    pub(super) is_reachable: watch::Sender<bool>,
    unmeasured_bytes: watch::Sender<u64>,
}

impl Store {
    pub(crate) async fn open(location: &Location) -> Result<Self, OpenError> {
        Ok(Self(Arc::new(Shared {
            database: Database::open(location).await?,
            write_slots: Arc::new(Semaphore::new(MAX_QUEUED_WRITES)),
            committed: watch::Sender::new(0),
            expiry_set: Notify::new(),
            is_reachable: watch::Sender::new(true),
            unmeasured_bytes: watch::Sender::new(0),
        })))
    }

    /// Waits for the writes under way, and leaves a SQLite file complete without its write-ahead
    /// log. Later calls may fail.
    pub(crate) async fn close(&self) -> Result<(), StoreError> {
        match &self.0.database {
            Database::Sqlite(database) => database.close().await,
            Database::Postgres(_) => Ok(()),
        }
    }

    pub(super) async fn reader(&self) -> Result<Connection, StoreError> {
        self.0.database.reader().await
    }

    /// Runs `change` in a transaction, which is on disk when this returns `Ok`.
    ///
    /// It runs in a task of its own, so that a caller who goes away cannot come between a commit
    /// and the waking of watchers.
    pub(crate) async fn write<T, E, F>(&self, change: F) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: for<'a> FnOnce(&'a mut Write) -> BoxFuture<'a, Result<T, E>> + Send + 'static,
    {
        let shared = Arc::clone(&self.0);
        let slot = Arc::clone(&shared.write_slots).try_acquire_owned();
        let slot = slot.map_err(|_| StoreError::Busy)?;
        let task = tokio::spawn(async move {
            let _slot = slot;
            let mut write = Write::begin(&shared.database).await?;
            let outcome = change(&mut write).await;
            if outcome.is_err() || !write.is_dirty() {
                write.roll_back().await;
                return outcome;
            }
            let (sets_expiry, added_bytes) = (write.sets_expiry(), write.added_bytes());
            let head = write.commit().await?;
            shared.committed.send_if_modified(|latest| {
                let is_later = head > *latest;
                *latest = head.max(*latest);
                is_later
            });
            shared.unmeasured_bytes.send_modify(|bytes| *bytes += added_bytes);
            if sets_expiry {
                shared.expiry_set.notify_one();
            }
            outcome
        });
        task.await.unwrap_or_else(|stopped| match stopped.try_into_panic() {
            Ok(payload) => panic::resume_unwind(payload),
            Err(_) => Err(StoreError::Other(sqlx::Error::PoolClosed).into()),
        })
    }

    /// Changes after each commit that adds to the log, to the sequence that it reached.
    pub(crate) fn commits(&self) -> watch::Receiver<i64> {
        self.0.committed.subscribe()
    }

    /// The bytes of Pods' revisions, start-ups and changes that this process has written, less
    /// those that were [marked](Self::mark_measured).
    pub(crate) fn unmeasured_bytes(&self) -> watch::Receiver<u64> {
        self.0.unmeasured_bytes.subscribe()
    }

    pub(crate) fn mark_measured(&self, measured: u64) {
        self.0.unmeasured_bytes.send_modify(|bytes| *bytes = bytes.saturating_sub(measured));
    }

    /// Resolves once an expiry has been set since this last resolved. For one waiter.
    pub(crate) async fn expiry_set(&self) {
        self.0.expiry_set.notified().await;
    }
}
