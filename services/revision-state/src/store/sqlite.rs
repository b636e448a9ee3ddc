//! Opens a SQLite database: its files, its lock, the checks before it is touched, and its settings.

use std::{
    fmt,
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection, SqliteConnection, SqlitePool,
    migrate::MigrateError,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::Mutex;

use super::{OpenError, StoreError};

/// Only another program, such as a backup, can hold a lock. Writes queue behind this wait.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than the largest registration holds the writer.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// Each is a thread and a page cache, made when first needed.
const READERS: u32 = 4;

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Memory,
    File(PathBuf),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("the store in memory"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// An open database, with its migrations applied.
#[derive(Debug)]
pub(super) struct Database {
    /// One connection, so that writes queue here in order and not on SQLite's lock.
    pub(super) writer: SqlitePool,
    pub(super) readers: SqlitePool,
    _lock: Option<File>,
    /// A database in memory lasts as long as some connection to it, and a pool may close its own.
    _anchor: Option<Mutex<SqliteConnection>>,
}

impl Database {
    pub(super) async fn open(location: &Location) -> Result<Self, OpenError> {
        let failed = |error| OpenError::from_sqlx(location, error);
        let database = match location {
            Location::Memory => Self::in_memory().await.map_err(failed)?,
            Location::File(path) => Self::in_file(location, path).await?,
        };
        let mut writer = database.writer.acquire().await.map_err(failed)?;
        match readyline_migrations::sqlite().run_direct(None, &mut *writer, false).await {
            Ok(()) => Ok(database),
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                Err(failed(error))
            }
            Err(error) => Err(failed(error.into())),
        }
    }

    async fn in_memory() -> Result<Self, sqlx::Error> {
        // In this VFS, connections share a database whose name starts with a slash.
        let options = options(format!("/{}", uuid::Uuid::new_v4())).vfs("memdb");
        let anchor = options.connect().await?;
        // It has no write-ahead log, so readers could not run beside the writer anyway.
        let writer = pool(1, options);
        Ok(Self { readers: writer.clone(), writer, _lock: None, _anchor: Some(anchor.into()) })
    }

    async fn in_file(location: &Location, path: &Path) -> Result<Self, OpenError> {
        let path = create_private(path)?;
        let lock = lock(&path)?;
        let found = inspect(&path).await.map_err(|error| OpenError::from_sqlx(location, error))?;
        found.check(location)?;
        let writer = options(&path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // Gives back the space that one large transaction made the log take.
            .pragma("journal_size_limit", "16777216");
        Ok(Self {
            writer: pool(1, writer),
            readers: pool(READERS, options(&path).read_only(true)),
            _lock: Some(lock),
            _anchor: None,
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

/// What a database holds before it is migrated.
struct Found {
    /// "ok", or the first damage that SQLite saw.
    integrity: String,
    has_data_tables: bool,
    /// The version and checksum of each, in order.
    migrations: Vec<(i64, Vec<u8>)>,
}

async fn inspect(path: &Path) -> Result<Found, sqlx::Error> {
    // A connection that may write folds the write-ahead log into the file when it closes. Without
    // a log it changes nothing, and it alone can undo a first start that was cut short.
    let has_log = beside(path, "-wal").exists();
    let mut connection = options(path).read_only(has_log).connect().await?;
    let found = Found::read(&mut connection).await;
    connection.close().await?;
    found
}

impl Found {
    async fn read(connection: &mut SqliteConnection) -> Result<Self, sqlx::Error> {
        let integrity =
            sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut *connection).await?;
        let tables: Vec<String> =
            sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'")
                .fetch_all(&mut *connection)
                .await?;
        let is_ledger = |table: &String| table == "_sqlx_migrations";
        let mut migrations = Vec::new();
        if tables.iter().any(is_ledger) {
            migrations =
                sqlx::query_as("SELECT version, checksum FROM _sqlx_migrations ORDER BY 1")
                    .fetch_all(connection)
                    .await?;
        }
        Ok(Self { integrity, has_data_tables: !tables.iter().all(is_ledger), migrations })
    }

    fn check(self, location: &Location) -> Result<(), OpenError> {
        if self.integrity != "ok" {
            let damage = self.integrity.lines().last().unwrap_or_default().to_owned();
            return Err(OpenError::at(location, StoreError::Damaged(damage)));
        }
        let ours = readyline_migrations::sqlite();
        // Other programs use sqlx too. The first migration's checksum is what marks ours.
        let is_ours = match self.migrations.first() {
            Some((_, checksum)) => ours.iter().any(|known| *known.checksum == **checksum),
            None => !self.has_data_tables,
        };
        if !is_ours {
            return Err(OpenError::Foreign(location.to_string()));
        }
        let known = ours.iter().map(|migration| migration.version).max().unwrap_or_default();
        match self.migrations.last() {
            Some(&(found, _)) if found > known => {
                Err(OpenError::Newer { location: location.to_string(), found, known })
            }
            _ => Ok(()),
        }
    }
}
