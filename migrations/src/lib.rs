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

/// The version, description and text of each file in a folder.
type Files = &'static [(i64, &'static str, &'static str)];

const SQLITE: Files = &[
    (1, "revisions and backends", include_str!("../sqlite/0001_revisions_and_backends.sql")),
    (2, "startups", include_str!("../sqlite/0002_startups.sql")),
    (3, "start samples", include_str!("../sqlite/0003_start_samples.sql")),
];

const POSTGRES: Files = &[
    (
        1,
        "revisions backends and startups",
        include_str!("../postgres/0001_revisions_backends_and_startups.sql"),
    ),
    (2, "start samples", include_str!("../postgres/0002_start_samples.sql")),
];

/// The migrations for SQLite. Each runs in a transaction.
pub fn sqlite() -> Migrator {
    migrator(SQLITE)
}

/// The migrations for PostgreSQL. Each runs in a transaction.
pub fn postgres() -> Migrator {
    migrator(POSTGRES)
}

fn migrator(files: Files) -> Migrator {
    let migrations = files.iter().map(|&(version, description, sql)| {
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
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn each_list_is_its_folder() {
        for (folder, list) in [("sqlite", SQLITE), ("postgres", POSTGRES)] {
            let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
            let mut files: Vec<(String, String)> = folder
                .map(Result::unwrap)
                .map(|file| {
                    let sql = fs::read_to_string(file.path()).unwrap();
                    (file.file_name().into_string().unwrap(), sql)
                })
                .collect();
            files.sort();
            let listed = list.iter().map(|(version, description, sql)| {
                (format!("{version:04}_{}.sql", description.replace(' ', "_")), (*sql).to_owned())
            });
            assert_eq!(files, listed.collect::<Vec<_>>());
        }
    }
}
