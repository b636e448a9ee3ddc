//! Opens a PostgreSQL database, which any number of replicas may share.
//!
//! Every write locks one row, so more replicas add availability and watchers, and not writes a
//! second. Behind a pooler, only the pooler can notice a replica that vanishes in mid-statement.

mod listen;
mod pool;

use std::{env, fs, os::unix::fs::PermissionsExt, time::Duration};

use sqlx::{Connection, Executor, PgConnection};

pub(super) use self::pool::PooledConnection;
use self::pool::{ConnectionPool, connect, within};
use super::{
    error::{OpenError, StoreError},
    format::{self, MIGRATIONS_TABLE, READ_MIGRATIONS, Schema},
    location::Location,
    postgres_url::PostgresUrl,
};

/// Each is a process of the server's, made when first needed.
const READERS: usize = 4;
/// For the wait behind another replica's migrations, and our own.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(300);
/// The lock's key is "readylin" in ASCII. Only this wait is long: a migration that waited for a
/// table would hold up every running replica behind it.
const LOCK_FOR_MIGRATION: &str = "
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '300s';
    SET LOCAL lock_timeout = 0;
    SELECT pg_advisory_xact_lock(8243101755144563054);
    SET LOCAL lock_timeout = '5s'";

#[derive(Debug)]
pub(super) struct Database {
    url: PostgresUrl,
    /// One connection, so that this replica's writes queue here in order, and take turns with
    /// other replicas' at the lock.
    writer: ConnectionPool,
    readers: ConnectionPool,
}

impl Database {
    pub(super) async fn open(location: &Location, url: &PostgresUrl) -> Result<Self, OpenError> {
        if url.is_exposed() {
            tracing::warn!(
                "{url} is not verified, and may not be encrypted; set sslmode=verify-full"
            );
        }
        // sqlx ignores it without a word, as in a Secret that is mounted with the default mode.
        let password_file = env::var_os("PGPASSFILE").and_then(|path| fs::metadata(path).ok());
        if password_file.is_some_and(|file| file.permissions().mode() & 0o77 != 0) {
            tracing::warn!("PGPASSFILE is ignored unless its mode is 0600; or use PGPASSWORD");
        }
        let failed = |error| OpenError::at(location, error);
        let mut connection = connect(url).await.map_err(failed)?;
        let migrated = within(MIGRATION_TIMEOUT, migrate(location, &mut connection)).await;
        migrated.map_err(failed)??;
        Ok(Self {
            url: url.clone(),
            writer: ConnectionPool::new(url, 1, Some(connection)),
            readers: ConnectionPool::new(url, READERS, None),
        })
    }

    pub(super) async fn reader(&self) -> Result<PooledConnection, StoreError> {
        self.readers.acquire().await
    }

    pub(super) async fn begin(&self) -> Result<PooledConnection, StoreError> {
        self.writer.acquire().await?.begin().await
    }

    /// Calls `wake` when some replica may have committed. Notifications can be lost. Never returns.
    pub(super) async fn listen(&self, wake: impl Fn()) {
        listen::keep_listening(&self.url, wake).await;
    }
}

/// Checks and migrates in one transaction. sqlx would lock for the session instead, and a replica
/// that was paused between two of its statements would keep that lock without limit.
async fn migrate(
    location: &Location,
    connection: &mut PgConnection,
) -> sqlx::Result<Result<(), OpenError>> {
    let mut transaction = connection.begin().await?;
    (&mut *transaction).execute(LOCK_FOR_MIGRATION).await?;
    let tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()";
    let tables: Vec<String> = sqlx::query_scalar(tables).fetch_all(&mut *transaction).await?;
    let mut migrations = Vec::new();
    if tables.iter().any(|table| table == MIGRATIONS_TABLE) {
        migrations = sqlx::query_as(READ_MIGRATIONS).fetch_all(&mut *transaction).await?;
    }
    let mut ours = readyline_migrations::postgres();
    if let Err(refusal) = (Schema { tables, migrations }).check(&ours, location) {
        transaction.rollback().await?;
        return Ok(Err(refusal));
    }
    ours.set_locking(false);
    ours.run_direct(None, &mut *transaction, false).await.map_err(format::cause)?;
    transaction.commit().await.map(Ok)
}
