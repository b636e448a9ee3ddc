//! A PostgreSQL URL, whose password is never shown.
//!
//! It has one host. A line of a password file matches a database only if the URL names it, and the
//! server's certificate must be X.509 v3.

use std::{env, fmt, fs::File, io, net::IpAddr};

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use tracing::{Dispatch, dispatcher};
use url::Url;

/// sqlx would ignore any other parameter, and log it with its value.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct PostgresUrl {
    url: Url,
    /// The server and the database, and nothing else.
    shown: String,
    is_exposed: bool,
}

impl PostgresUrl {
    /// No error holds any part of `text`.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "it is malformed; percent-encode any @ : / ? # or & in a value";
        let url = Url::parse(text).map_err(|_| MALFORMED)?;
        // An unescaped password can end the host early, and pass for a part that is shown.
        let has_stray_at = url.path().contains('@') || url.query().is_some_and(|q| q.contains('@'));
        if has_stray_at || url.fragment().is_some() || !url.has_authority() {
            return Err(MALFORMED);
        }
        if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) {
            return Err("it has a parameter other than sslmode, sslrootcert, sslcert, sslkey, \
                        host, hostaddr, port, dbname, user, password, application_name and options");
        }
        // sqlx would take a mistyped mode for `prefer`, which verifies nothing.
        if env::var("PGSSLMODE").is_ok_and(|mode| mode.parse::<PgSslMode>().is_err()) {
            return Err("PGSSLMODE is not a mode such as verify-full");
        }
        let options = options(&url).map_err(|_| "its sslmode, port or hostaddr is not valid")?;
        let socket = options.get_socket().map(|folder| folder.display().to_string());
        let host = socket.as_deref().unwrap_or(options.get_host());
        if matches!(options.get_ssl_mode(), PgSslMode::Allow) {
            // sqlx would never try TLS.
            return Err("the sslmode allow is not supported; use verify-full, or disable");
        }
        let hostaddr = url.query_pairs().filter(|(name, _)| name == "hostaddr").last();
        let hostaddr = hostaddr.map(|(_, ip)| ip.into_owned()).or(env::var("PGHOSTADDR").ok());
        if hostaddr.is_some() && host.starts_with('/') {
            // sqlx would dial the local socket, and so another server.
            return Err("hostaddr needs a host name beside it");
        }
        let dialled = hostaddr.as_deref().unwrap_or(host);
        let is_local = dialled.starts_with('/')
            || dialled == "localhost"
            || dialled.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let database = options.get_database().unwrap_or(options.get_username());
        Ok(Self {
            shown: format!("postgres://{host}:{}/{database}", options.get_port()),
            is_exposed: !is_local && !matches!(options.get_ssl_mode(), PgSslMode::VerifyFull),
            url,
        })
    }

    /// Whether the server is across a network, and another could pose as it.
    pub(super) fn is_exposed(&self) -> bool {
        self.is_exposed
    }

    /// Made anew for each connection, so that renewed certificates and password files are read.
    pub(super) fn options(&self) -> sqlx::Result<PgConnectOptions> {
        options(&self.url)
    }

    /// Says which file could not be opened, which sqlx leaves out.
    pub(super) fn explain(&self, error: sqlx::Error) -> sqlx::Error {
        let sqlx::Error::Io(cause) = &error else { return error };
        let pairs = self.url.query_pairs();
        let files =
            pairs.filter(|(name, _)| ["sslcert", "sslkey", "sslrootcert"].contains(&&**name));
        for (name, path) in files {
            if File::open(&*path).is_err_and(|failure| failure.kind() == cause.kind()) {
                // Not the path, in case a key itself was given in its place.
                return io::Error::other(format!("cannot read the file in {name}: {cause}")).into();
            }
        }
        error
    }
}

fn options(url: &Url) -> sqlx::Result<PgConnectOptions> {
    // sqlx logs a malformed line of a password file whole.
    let options = dispatcher::with_default(&Dispatch::none(), || PgConnectOptions::from_url(url));
    // PgBouncer refuses a start-up parameter that it does not know, and no float is ever read.
    let mut options = options?.disable_statement_logging().extra_float_digits(None);
    if options.get_application_name().is_none() {
        options = options.application_name("readyline");
    }
    // As in libpq, naming a CA makes `require` check against it. sqlx would check nothing.
    let names_ca = url.query_pairs().any(|(name, _)| name == "sslrootcert")
        || env::var_os("PGSSLROOTCERT").is_some();
    if names_ca && matches!(options.get_ssl_mode(), PgSslMode::Require) {
        options = options.ssl_mode(PgSslMode::VerifyCa);
    }
    Ok(options)
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_server_and_the_database_are_shown() {
        for text in [
            "postgres://app:hunter2@db:5432/shop",
            "postgresql://app:hun@ter2@db:5432/shop",
            "postgres://db:5432?dbname=shop&password=hunter2",
        ] {
            let url = PostgresUrl::parse(text).unwrap();
            assert_eq!(format!("{url} {url:?}"), ["postgres://db:5432/shop"; 2].join(" "));
        }
    }

    #[test]
    fn a_remote_server_is_exposed_unless_it_is_verified() {
        let is_exposed = |text| PostgresUrl::parse(text).unwrap().is_exposed();
        assert!(is_exposed("postgres://db/a?sslmode=require"));
        assert!(!is_exposed("postgres://db/a?sslmode=verify-full"));
        assert!(!is_exposed("postgres://[::1]/a") && !is_exposed("postgres:///a?host=/run/db"));
        assert!(is_exposed("postgres://localhost/a?hostaddr=192.0.2.1"));
        assert!(!is_exposed("postgres://db/a?hostaddr=127.0.0.1"));
    }

    #[test]
    fn what_sqlx_would_quietly_do_otherwise_is_refused() {
        let refusal = |text| PostgresUrl::parse(text).unwrap_err();
        assert!(refusal("postgres:///a?host=/run/db&hostaddr=192.0.2.1").contains("host name"));
        assert!(refusal("postgres://db/a?sslmode=allow").contains("not supported"));
    }
}
