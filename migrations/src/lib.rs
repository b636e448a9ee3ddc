//! The migrations of revision-state's database, embedded so that its binary needs no files.
//!
//! A database records the checksum of each migration, so a released one is never edited: add the
//! next file to the folder and to the list here.
//!
//! This crate serves Readyline's own binaries and makes no promise to other programs.

use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

/// The version, description and text of each file in `sqlite/`.
const SQLITE: &[(i64, &str, &str)] = &[
    (1, "revisions and backends", include_str!("../sqlite/0001_revisions_and_backends.sql")),
    (2, "startups", include_str!("../sqlite/0002_startups.sql")),
];

/// The migrations for SQLite. Each runs in a transaction.
pub fn sqlite() -> Migrator {
    let migrations = SQLITE.iter().map(|&(version, description, sql)| {
        Migration::new(
            version,
            description.into(),
            MigrationType::Simple,
            sql.into_sql_str(),
            false,
        )
    });
    Migrator::with_migrations(migrations.collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_list_is_the_folder() {
        let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/sqlite")).unwrap();
        let mut files: Vec<(String, String)> = folder
            .map(Result::unwrap)
            .map(|file| {
                (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())
            })
            .collect();
        files.sort();
        let listed = SQLITE.iter().map(|(version, description, sql)| {
            (format!("{version:04}_{}.sql", description.replace(' ', "_")), (*sql).to_owned())
        });
        assert_eq!(files, listed.collect::<Vec<_>>());
    }
}
