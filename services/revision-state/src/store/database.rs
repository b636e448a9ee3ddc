//! The two engines behind one kind of connection.

use sqlx::{Sqlite, SqliteConnection, Transaction, pool::PoolConnection};

use super::{
    error::{OpenError, StoreError},
    location::Location,
    postgres, sqlite,
};

/// An open database, with its migrations applied.
#[derive(Debug)]
pub(super) enum Database {
    Sqlite(sqlite::Database),
    Postgres(Box<postgres::Database>),
}

impl Database {
    pub(super) async fn open(location: &Location) -> Result<Self, OpenError> {
        Ok(match location {
            Location::Memory => Self::Sqlite(sqlite::Database::open(location, None).await?),
            Location::File(path) => {
                Self::Sqlite(sqlite::Database::open(location, Some(path)).await?)
            }
            Location::Postgres(url) => {
                Self::Postgres(Box::new(postgres::Database::open(location, url).await?))
            }
        })
    }

    pub(super) async fn reader(&self) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(database) => Connection::SqliteReader(database.readers.acquire().await?),
            Self::Postgres(database) => Connection::Postgres(database.reader().await?),
        })
    }

    /// This process's one writing connection, in a new transaction.
    pub(super) async fn begin(&self) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(database) => {
                Connection::SqliteWriter(database.writer.begin_with("BEGIN IMMEDIATE").await?)
            }
            Self::Postgres(database) => Connection::Postgres(database.begin().await?),
        })
    }
}

pub(super) enum Connection {
    SqliteReader(PoolConnection<Sqlite>),
    SqliteWriter(Transaction<'static, Sqlite>),
    Postgres(postgres::PooledConnection),
}

pub(super) enum Engine<'a> {
    Sqlite(&'a mut SqliteConnection),
    Postgres(&'a mut postgres::PooledConnection),
}

impl Connection {
    pub(super) async fn commit(self) -> Result<(), StoreError> {
        match self {
            Self::SqliteReader(_) => Ok(()),
            Self::SqliteWriter(transaction) => Ok(transaction.commit().await?),
            Self::Postgres(connection) => connection.commit().await,
        }
    }

    pub(super) async fn roll_back(self) {
        // Nothing is committed either way, and the caller has its own outcome to report.
        match self {
            Self::SqliteReader(_) => {}
            Self::SqliteWriter(transaction) => _ = transaction.rollback().await,
            Self::Postgres(connection) => _ = connection.roll_back().await,
        }
    }

    pub(super) fn engine(&mut self) -> Engine<'_> {
        match self {
            Self::SqliteReader(connection) => Engine::Sqlite(connection),
            Self::SqliteWriter(transaction) => Engine::Sqlite(transaction),
            Self::Postgres(connection) => Engine::Postgres(connection),
        }
    }
}
