//! Opens a SQLite database: its files, its lock, the checks before it is touched, and its settings.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection, SqliteConnection, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::{sync::Mutex, time::timeout};

use super::{
    error::{OpenError, StoreError},
    format::{self, MIGRATIONS_TABLE, READ_MIGRATIONS, Schema},
    limits::QUEUE_TIMEOUT,
    location::Location,
};

/// Only another program, such as a backup, can hold a lock. Writes queue behind this wait.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// Each is a thread and a page cache, made when first needed.
const READERS: u32 = 4;

/// An open database, with its migrations applied.
#[derive(Debug)]
pub(super) struct Database {
    /// One connection, so that writes queue here in order and not on SQLite's lock.
    pub(super) writer: SqlitePool,
    pub(super) readers: SqlitePool,
    lock: Option<File>,
    /// A database in memory lasts as long as some connection to it, and a pool may close its own.
    _keep_alive: Option<Mutex<SqliteConnection>>,
}

impl Database {
    /// Without a `path`, it is in memory.
    pub(super) async fn open(location: &Location, path: Option<&Path>) -> Result<Self, OpenError> {
        let failed = |error| OpenError::from_sqlx(location, error);
        let database = match path {
            None => Self::in_memory().await.map_err(failed)?,
            Some(path) => Self::in_file(location, path).await?,
        };
        let mut writer = database.writer.acquire().await.map_err(failed)?;
        let migrated = readyline_migrations::sqlite().run_direct(None, &mut *writer, false).await;
        migrated.map_err(format::cause).map_err(failed)?;
        Ok(database)
    }

    /// Moves the write-ahead log into the file, which fails while another program reads it.
    pub(super) async fn close(&self) -> Result<(), StoreError> {
        if self.lock.is_none() {
            // It is in memory.
            return Ok(());
        }
        // Taken out of the pool and never put back, so that no write follows the checkpoint.
        let mut writer = self.writer.acquire().await?;
        // Whatever still holds a reader has lost its client, and may never give it back.
        _ = timeout(LOCK_TIMEOUT, self.readers.close()).await;
        let closed = self.writer.close();
        let checkpoint = sqlx::query_as("PRAGMA wal_checkpoint(TRUNCATE)");
        let checkpoint: sqlx::Result<(bool, i64, i64)> = checkpoint.fetch_one(&mut *writer).await;
        // The last connection to close removes the empty log.
        writer.close().await?;
        closed.await;
        match checkpoint? {
            (true, logged, moved) if moved < logged => Err(StoreError::Locked),
            _ => Ok(()),
        }
    }

    async fn in_memory() -> Result<Self, sqlx::Error> {
        // In this VFS, connections share a database whose name starts with a slash.
        // SQLite limits such a database to 1 GiB.
        let options = options(format!("/{}", uuid::Uuid::new_v4())).vfs("memdb");
        let keep_alive = options.connect().await?;
        // It has no write-ahead log, so readers could not run beside the writer anyway.
        let writer = pool(1, options);
        Ok(Self {
            readers: writer.clone(),
            writer,
            lock: None,
            _keep_alive: Some(keep_alive.into()),
        })
    }

    async fn in_file(location: &Location, path: &Path) -> Result<Self, OpenError> {
        let path = create_private(path)?;
        let lock = lock(&path)?;
        let inspected = inspect(&path).await;
        let (integrity, schema) =
            inspected.map_err(|error| OpenError::from_sqlx(location, error))?;
        if integrity != "ok" {
            let damage = integrity.lines().last().unwrap_or_default().to_owned();
            return Err(OpenError::at(location, StoreError::Damaged(damage)));
        }
        schema.check(&readyline_migrations::sqlite(), location)?;
        let writer = options(&path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // Gives back the space that one large transaction made the log take.
            .pragma("journal_size_limit", "16777216");
        Ok(Self {
            writer: pool(1, writer),
            readers: pool(READERS, options(&path).read_only(true)),
            lock: Some(lock),
            _keep_alive: None,
        })
    }
}

fn options(path: impl AsRef<Path>) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .busy_timeout(LOCK_TIMEOUT)
        .disable_statement_logging()
}

fn pool(connections: u32, options: SqliteConnectOptions) -> SqlitePool {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(QUEUE_TIMEOUT)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy_with(options)
}

/// Creates what is missing of `path`, for its owner alone, as header values will be stored there.
/// SQLite gives its other files the same mode. Returns the path without links.
fn create_private(path: &Path) -> Result<PathBuf, OpenError> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(file_error(folder))?;
    }
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => path.canonicalize(),
    }
    .map_err(file_error(path))
}

/// Keeps a second server out: watchers would not be woken by its writes.
fn lock(database: &Path) -> Result<File, OpenError> {
    let path = beside(database, ".lock");
    let file = File::options().append(true).create(true).mode(0o600).open(&path);
    let file = file.map_err(file_error(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(database.to_owned())),
        Err(TryLockError::Error(error)) => Err(file_error(&path)(error)),
    }
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn file_error(path: &Path) -> impl FnOnce(io::Error) -> OpenError {
    move |source| OpenError::File { path: path.to_owned(), source }
}

/// Returns "ok" or the first damage that SQLite sees, and what the database holds.
async fn inspect(path: &Path) -> Result<(String, Schema), sqlx::Error> {
    // A connection that may write folds the write-ahead log into the file when it closes. Without
    // a log it changes nothing, and it alone can undo a first start that was cut short.
    let has_log = beside(path, "-wal").exists();
    let mut connection = options(path).read_only(has_log).connect().await?;
    let found = read(&mut connection).await;
    connection.close().await?;
    found
}

async fn read(connection: &mut SqliteConnection) -> Result<(String, Schema), sqlx::Error> {
    let integrity = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut *connection).await?;
    let tables = sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'");
    let tables: Vec<String> = tables.fetch_all(&mut *connection).await?;
    let mut migrations = Vec::new();
    if tables.iter().any(|table| table == MIGRATIONS_TABLE) {
        migrations = sqlx::query_as(READ_MIGRATIONS).fetch_all(connection).await?;
    }
    Ok((integrity, Schema { tables, migrations }))
}
