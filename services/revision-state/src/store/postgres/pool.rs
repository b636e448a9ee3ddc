//! Connections to PostgreSQL, on which every wait has an end, at both sides.
//!
//! sqlx's pool takes a connection back by waiting for its answer without limit, so a server that
//! has gone silent uses the pool up. It also reports a refused connection as a timeout, and keeps
//! the certificates that it first read. Here, a connection that fails or is abandoned is dropped.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use readyline_serve::lock;
use sqlx::{
    ConnectOptions, Connection, Executor, FromRow, PgConnection, SqlSafeStr,
    postgres::{PgArguments, PgRow},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::store::{error::StoreError, limits::QUEUE_TIMEOUT, postgres_url::PostgresUrl};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than `statement_timeout`, so that a server that can answer says why it gave up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const CHANNEL: &str = "readyline";
/// PostgreSQL delivers a notification only once its transaction has committed.
const NOTIFY_AND_COMMIT: &str = "NOTIFY readyline; COMMIT";

const SETTINGS: &str = "
    -- A replica that is paused or cut off loses the write lock before another's `lock_timeout`.
    SET idle_in_transaction_session_timeout = '3s';
    SET lock_timeout = '5s';
    SET statement_timeout = '8s';
    -- That holds between statements. These end a replica that vanishes in the middle of one.
    SET tcp_keepalives_idle = 2;
    SET tcp_keepalives_interval = 1;
    SET tcp_keepalives_count = 2;
    SET tcp_user_timeout = '4s';
    -- Every statement has an index that gives its rows in order. Plans are cached, and one that
    -- was made while a table was small must not scan it once it is large.
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_sort = off;
    SET jit = off;
    SET client_min_messages = warning;
    -- An acknowledged write is on disk. Any other setting of the server's is kept, and set all the
    -- same, since a reload of its configuration could otherwise turn it off.
    SELECT set_config(
        'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false
    )";

#[derive(Debug, Default)]
struct Idle(Mutex<Vec<PgConnection>>);

impl Idle {
    fn lock(&self) -> MutexGuard<'_, Vec<PgConnection>> {
        lock(&self.0)
    }
}

#[derive(Debug)]
pub(super) struct ConnectionPool {
    url: PostgresUrl,
    slots: Arc<Semaphore>,
    idle: Arc<Idle>,
}

impl ConnectionPool {
    pub(super) fn new(url: &PostgresUrl, size: usize, first: Option<PgConnection>) -> Self {
        let idle = Arc::new(Idle(Mutex::new(Vec::from_iter(first))));
        Self { url: url.clone(), slots: Arc::new(Semaphore::new(size)), idle }
    }

    pub(super) async fn acquire(&self) -> Result<PooledConnection, StoreError> {
        let slot = timeout(QUEUE_TIMEOUT, Arc::clone(&self.slots).acquire_owned()).await;
        let Ok(Ok(slot)) = slot else { return Err(StoreError::Busy) };
        let connection = match self.idle_connection_that_answers().await {
            Some(connection) => connection,
            None => connect(&self.url).await?,
        };
        Ok(PooledConnection {
            connection: Some(connection),
            in_transaction: false,
            idle: Arc::clone(&self.idle),
            _slot: slot,
        })
    }

    async fn idle_connection_that_answers(&self) -> Option<PgConnection> {
        let mut connection = self.idle.lock().pop()?;
        if within(PING_TIMEOUT, connection.ping()).await.is_ok() {
            return Some(connection);
        }
        // Whatever ended this one has most likely ended them all.
        self.idle.lock().clear();
        None
    }
}

/// A connection that is out of the pool, and goes back on drop.
pub(in crate::store) struct PooledConnection {
    /// Taken for each statement, and put back only if it succeeds. That also keeps a failed
    /// transaction from a COMMIT, which PostgreSQL would answer by rolling back without an error.
    connection: Option<PgConnection>,
    in_transaction: bool,
    idle: Arc<Idle>,
    _slot: OwnedSemaphorePermit,
}

impl PooledConnection {
    pub(in crate::store) async fn execute(
        &mut self,
        sql: &'static str,
        arguments: PgArguments,
    ) -> Result<u64, StoreError> {
        let mut connection = self.take()?;
        let query = sqlx::query_with(sql, arguments);
        let done = within(ANSWER_TIMEOUT, query.execute(&mut connection)).await?;
        self.connection = Some(connection);
        Ok(done.rows_affected())
    }

    pub(in crate::store) async fn fetch<R: for<'r> FromRow<'r, PgRow> + Send + Unpin>(
        &mut self,
        sql: impl SqlSafeStr,
        arguments: PgArguments,
    ) -> Result<Vec<R>, StoreError> {
        let mut connection = self.take()?;
        let query = sqlx::query_as_with(sql, arguments);
        let rows = within(ANSWER_TIMEOUT, query.fetch_all(&mut connection)).await?;
        self.connection = Some(connection);
        Ok(rows)
    }

    pub(super) async fn begin(mut self) -> Result<Self, StoreError> {
        self.in_transaction = true;
        // Whatever the server's default: after the wait for the lock, each statement must see what
        // its last holder wrote.
        self.command("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        Ok(self)
    }

    pub(in crate::store) async fn commit(mut self) -> Result<(), StoreError> {
        self.in_transaction = false;
        self.command(NOTIFY_AND_COMMIT).await
    }

    pub(in crate::store) async fn roll_back(mut self) -> Result<(), StoreError> {
        self.in_transaction = false;
        self.command("ROLLBACK").await
    }

    async fn command(&mut self, sql: &'static str) -> Result<(), StoreError> {
        let mut connection = self.take()?;
        within(ANSWER_TIMEOUT, connection.execute(sql)).await?;
        self.connection = Some(connection);
        Ok(())
    }

    fn take(&mut self) -> Result<PgConnection, StoreError> {
        let lost = || StoreError::Unreachable("the connection was lost".to_owned());
        self.connection.take().ok_or_else(lost)
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if !self.in_transaction {
            self.idle.lock().extend(self.connection.take());
        }
    }
}

pub(super) async fn connect(url: &PostgresUrl) -> Result<PgConnection, StoreError> {
    let (connection, is_standby) = within(CONNECT_TIMEOUT, async {
        let mut connection = url.options()?.connect().await.map_err(|error| url.explain(error))?;
        connection.execute(SETTINGS).await?;
        let query = sqlx::query_scalar("SELECT pg_is_in_recovery()");
        let is_standby: bool = query.fetch_one(&mut connection).await?;
        Ok((connection, is_standby))
    })
    .await?;
    // A standby lags, so it would take watchers back in time.
    if is_standby {
        return Err(StoreError::Unreachable("it is a standby, not the primary".to_owned()));
    }
    Ok(connection)
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, StoreError> {
    let silent = |_| StoreError::Unreachable(format!("no answer in {} s", limit.as_secs()));
    Ok(timeout(limit, work).await.map_err(silent)??)
}
