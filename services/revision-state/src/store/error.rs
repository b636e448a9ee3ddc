//! Why the store could not be opened, read or written.

use std::{io, path::PathBuf};

use sqlx::{postgres::PgDatabaseError, sqlite::SqliteError};

use super::location::Location;

// SQLite's primary result codes.
const BUSY: i32 = 5;
const LOCKED: i32 = 6;
const READONLY: i32 = 8;
const IOERR: i32 = 10;
const CORRUPT: i32 = 11;
const FULL: i32 = 13;
const CANTOPEN: i32 = 14;
const NOTADB: i32 = 26;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the database is locked by another program")]
    Locked,
    #[error("the database is busy: too many calls are waiting for it")]
    Busy,
    #[error("the database is unavailable ({0})")]
    Unreachable(String),
    #[error("the database or its disk is full")]
    Full,
    #[error("the database is damaged ({0}); restore it from a backup")]
    Damaged(String),
    #[error("the database cannot be read or written ({0})")]
    Io(String),
    #[error(
        "this place in the history has been compacted away, or belongs to another history; \
         watch again without a resume token"
    )]
    HistoryGone,
    #[error("the database failed")]
    Other(#[source] sqlx::Error),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        if let Some(cause) = error.as_database_error().and_then(|cause| cause.try_downcast_ref())
            && let Some(known) = from_postgres(cause)
        {
            return known;
        }
        let message = || error.as_database_error().map_or("", |cause| cause.message()).to_owned();
        match (primary_code(&error), &error) {
            (Some(BUSY | LOCKED), _) => Self::Locked,
            (Some(FULL), _) => Self::Full,
            (Some(CORRUPT | NOTADB), _) => Self::Damaged(message()),
            (Some(IOERR | CANTOPEN | READONLY), _) => Self::Io(message()),
            (_, sqlx::Error::PoolTimedOut) => Self::Busy,
            (_, sqlx::Error::Io(cause)) => Self::Unreachable(cause.to_string()),
            (_, sqlx::Error::Tls(_) | sqlx::Error::Protocol(_)) => {
                Self::Unreachable(error.to_string())
            }
            _ => Self::Other(error),
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Goes by the SQLSTATE, whose first two characters are its class.
fn from_postgres(error: &PgDatabaseError) -> Option<StoreError> {
    let message = error.message().to_owned();
    Some(match (error.code(), error.code().get(..2)?) {
        ("53100", _) => StoreError::Full,
        // The wait for a lock ran out, or was a deadlock.
        ("55P03" | "40P01", _) => StoreError::Locked,
        ("XX001" | "XX002", _) => StoreError::Damaged(message),
        // The database is read-only or not ours to write, or the server's system failed it.
        ("25006" | "42501", _) | (_, "58") => StoreError::Io(message),
        // Idle for too long; the connection, the login, no such database, resources, a shutdown.
        ("25P03", _) | (_, "08" | "28" | "3D" | "53" | "57") => StoreError::Unreachable(message),
        _ => return None,
    })
}

fn primary_code(error: &sqlx::Error) -> Option<i32> {
    // Many of PostgreSQL's codes would pass for numbers too.
    let error = error.as_database_error().filter(|e| e.try_downcast_ref::<SqliteError>().is_some());
    let extended: i32 = error?.code()?.parse().ok()?;
    Some(extended & 0xff)
}

/// Why the store could not be opened. A database that is refused is left as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// `--database-url` cannot be used, for this reason.
    #[error("cannot use --database-url: {0}")]
    Url(&'static str),
    /// `--data` was given a URL.
    #[error("--data takes a folder; give a URL to --database-url")]
    UrlForFolder,
    /// A folder or file could not be made or opened.
    #[error("cannot create or open {}", path.display())]
    File {
        /// The folder or file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Another server has the database open.
    #[error("{} is in use by another Readyline process; stop it, or choose another --data", .0.display())]
    InUse(PathBuf),
    /// The file is not a SQLite database.
    #[error("{0} is not a SQLite database, or its header is damaged")]
    NotADatabase(String),
    /// The database is not Readyline's.
    #[error("{0} is another program's database")]
    Foreign(String),
    /// The database has a migration that this release lacks.
    #[error(
        "{location} was written by a newer release of Readyline (format {found}; this one knows \
         up to {known}); run that release, or restore an older backup"
    )]
    Newer {
        /// Where the database is.
        location: String,
        /// Its latest migration.
        found: i64,
        /// This release's latest migration.
        known: i64,
    },
    /// The database is locked, damaged or otherwise unusable.
    #[error("cannot open {location}")]
    Database {
        /// Where the database is.
        location: String,
        /// What is wrong with it.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl OpenError {
    pub(crate) fn at(location: &Location, error: StoreError) -> Self {
        Self::Database { location: location.to_string(), source: error.into() }
    }

    pub(super) fn from_sqlx(location: &Location, error: sqlx::Error) -> Self {
        match primary_code(&error) {
            Some(NOTADB) => Self::NotADatabase(location.to_string()),
            _ => Self::at(location, error.into()),
        }
    }
}
