//! Decides whether a database is ours to open, before anything is written to it.

use sqlx::migrate::{MigrateError, Migrator};

use super::{error::OpenError, location::Location};

/// Where sqlx records the migrations that it has applied.
pub(super) const MIGRATIONS_TABLE: &str = "_sqlx_migrations";
pub(super) const READ_MIGRATIONS: &str =
    "SELECT version, checksum FROM _sqlx_migrations ORDER BY 1";

/// What a database holds before it is migrated.
pub(super) struct Schema {
    pub(super) tables: Vec<String>,
    /// The version and checksum of each, in order.
    pub(super) migrations: Vec<(i64, Vec<u8>)>,
}

impl Schema {
    pub(super) fn check(&self, ours: &Migrator, location: &Location) -> Result<(), OpenError> {
        // Other programs use sqlx too. The first migration's checksum is what marks ours.
        let is_ours = match self.migrations.first() {
            Some((_, checksum)) => ours.iter().any(|known| *known.checksum == **checksum),
            None => self.tables.iter().all(|table| table == MIGRATIONS_TABLE),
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

/// Brings out the database's own error, if that is why a migration failed.
pub(super) fn cause(error: MigrateError) -> sqlx::Error {
    match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error,
        error => error.into(),
    }
}
