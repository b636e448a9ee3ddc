//! Keeps revisions and declared backends, and a log of their changes, in SQLite or PostgreSQL.
//!
//! An object and the record of its change are written in one transaction. Each read is a single
//! statement of bounded size, so no reader holds the database while it waits for a client.

mod database;
mod error;
mod format;
mod handle;
mod limits;
mod location;
mod object;
#[cfg(test)]
mod plans;
mod postgres;
mod postgres_url;
mod read;
mod replicas;
mod size;
mod sqlite;
mod statement;
#[cfg(test)]
mod tests;
mod time;
mod write;

pub use self::error::OpenError;
pub(crate) use self::{
    error::StoreError,
    handle::Store,
    location::Location,
    object::{Object, Watched},
    postgres_url::PostgresUrl,
    read::Page,
    write::Write,
};
