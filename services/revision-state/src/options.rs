//! The flags that say where the store is, and how large it may grow.

use std::{fmt, path::PathBuf};

use sqlx::sqlite::SqliteConnectOptions;

use crate::{
    budget::Budget,
    store::{Location, OpenError, PostgresUrl},
};

const DATABASE_FILE: &str = "readyline.db";
/// Half-filled pages can double it on disk, which is still half of the shipped volume.
const DEFAULT_CACHE_MIB: u64 = 256;

/// Where revisions and declared backends are kept. With neither flag, they are kept in memory.
#[derive(Clone, clap::Args)]
pub struct StoreOptions {
    /// Keep revisions and declared backends in this folder, which is created if need be
    #[arg(long, env = "READYLINE_DATA", value_name = "DIR", conflicts_with = "database_url")]
    data: Option<PathBuf>,

    /// Keep them in this database instead: postgres://USER@HOST/DATABASE or sqlite:PATH
    #[arg(long, env = "READYLINE_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,

    /// The most that Pods' revisions, their start-ups and the log of changes may take in the
    /// store, 4 at least. Beyond it the oldest are dropped
    #[arg(
        long,
        env = "READYLINE_STORE_CACHE_MIB",
        value_name = "MIB",
        default_value_t = DEFAULT_CACHE_MIB,
        value_parser = clap::value_parser!(u64).range(4..=1 << 20)
    )]
    store_cache_mib: u64,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { data: None, database_url: None, store_cache_mib: DEFAULT_CACHE_MIB }
    }
}

impl StoreOptions {
    pub(crate) fn budget(&self) -> Budget {
        Budget(self.store_cache_mib << 20)
    }

    /// Whether neither flag was given, so that nothing outlives the process.
    pub fn is_unset(&self) -> bool {
        self.data.is_none() && self.database_url.is_none()
    }

    pub(crate) fn location(&self) -> Result<Location, OpenError> {
        // The URL goes first, because `data` may hold a default beside it.
        match (&self.database_url, &self.data) {
            (Some(url), _) => parse_url(url),
            (None, Some(folder)) if folder.to_string_lossy().contains("://") => {
                Err(OpenError::UrlForFolder)
            }
            (None, Some(folder)) => Ok(Location::File(folder.join(DATABASE_FILE))),
            (None, None) => Ok(Location::Memory),
        }
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreOptions")
            .field("data", &self.data)
            .field("database_url", &self.database_url.as_ref().map(|_| "(withheld)"))
            .field("store_cache_mib", &self.store_cache_mib)
            .finish()
    }
}

/// No error holds any part of the URL, which may have a password in it.
fn parse_url(url: &str) -> Result<Location, OpenError> {
    if url.starts_with("postgres:") || url.starts_with("postgresql:") {
        return PostgresUrl::parse(url).map(Location::Postgres).map_err(OpenError::Url);
    }
    // The file is always created if it is missing, which is all that this parameter asks for.
    let url = url.strip_suffix("?mode=rwc").unwrap_or(url);
    let Some(rest) = url.strip_prefix("sqlite:") else {
        return Err(OpenError::Url("expected postgres://USER@HOST/DATABASE or sqlite:PATH"));
    };
    let path = rest.strip_prefix("//").unwrap_or(rest);
    let has_credentials = path.split('/').next().is_some_and(|first| first.contains('@'));
    if path == ":memory:" {
        Ok(Location::Memory)
    } else if path.is_empty() || path.contains('?') || has_credentials {
        Err(OpenError::Url("a sqlite: URL holds a path and nothing else"))
    } else {
        let options: SqliteConnectOptions =
            url.parse().map_err(|_| OpenError::Url("its path is not UTF-8"))?;
        Ok(Location::File(options.get_filename().to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sqlite_url_names_a_file_or_memory() {
        let file = |path: &str| Location::File(path.into());
        assert_eq!(parse_url("sqlite:a.db").unwrap(), file("a.db"));
        assert_eq!(parse_url("sqlite:///x/a%20b.db?mode=rwc").unwrap(), file("/x/a b.db"));
        assert_eq!(parse_url("sqlite::memory:").unwrap(), Location::Memory);
    }

    #[test]
    fn a_url_is_not_taken_for_a_folder() {
        let options = StoreOptions { data: Some("postgres://db/a".into()), ..Default::default() };
        assert!(matches!(options.location(), Err(OpenError::UrlForFolder)));
    }

    #[test]
    fn a_refused_url_is_never_shown() {
        for url in [
            "mysql://app:hunter2@db/readyline",
            "postgres:app:hunter2@db",
            "postgres://app:hunter2/x@db/readyline",
            "postgres://app:12/hunter2@db/readyline",
            "postgres://app:12#hunter2@db/readyline",
            "postgres://app:12?dbname=hunter2@db/readyline",
            "postgres://db/readyline?pasword=hunter2",
            "postgres://db/readyline?password=a&hunter2",
            "postgres://db/readyline?sslmode=hunter2",
            "app:hunter2@db",
            "sqlite://app:hunter2@db/a.db",
            "sqlite:a.db?hunter2=1",
            "sqlite:",
        ] {
            let options = StoreOptions { database_url: Some(url.to_owned()), ..Default::default() };
            let error = options.location().unwrap_err();
            assert!(!format!("{error} {error:?} {options:?}").contains("hunter2"));
        }
    }
}
