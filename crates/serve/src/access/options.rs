//! The flags that protect a server.

use std::{path::PathBuf, time::Duration};

use clap::{ArgGroup, builder::NonEmptyStringValueParser};

const ACCESS: &str = "Access";
const LIMITS: &str = "Limits";

#[derive(Clone, Debug, clap::Args)]
#[command(group(ArgGroup::new("authentication").multiple(true).requires("roles")))]
pub(crate) struct AccessOptions {
    /// Serve TLS with the certificate chain in this PEM file
    #[arg(long, env = "READYLINE_TLS_CERT", value_name = "FILE", help_heading = ACCESS)]
    #[arg(requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,

    /// The key of --tls-cert, in PEM
    #[arg(long, env = "READYLINE_TLS_KEY", value_name = "FILE", help_heading = ACCESS)]
    #[arg(requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,

    /// Know callers by certificates from the CAs in this PEM file
    #[arg(long, env = "READYLINE_CLIENT_CA", value_name = "FILE", help_heading = ACCESS)]
    #[arg(requires = "tls_cert", group = "authentication")]
    pub(crate) client_ca: Option<PathBuf>,

    /// Know callers by tokens for this audience, checked by the cluster that kubectl would use.
    /// Needs create on tokenreviews. A caller with a certificate too is known by its token
    #[arg(long, env = "READYLINE_TOKEN_AUDIENCE", value_name = "NAME", help_heading = ACCESS)]
    #[arg(group = "authentication", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) token_audience: Option<String>,

    /// Allow only what this file's bindings do, even with --insecure. Needs --client-ca or
    /// --token-audience
    #[arg(long, env = "READYLINE_ROLES", value_name = "FILE", help_heading = ACCESS)]
    #[arg(requires = "authentication")]
    pub(crate) roles: Option<PathBuf>,

    /// How often a token in use is checked again. A revoked one works this long, and for the API
    /// server's own 10 s of caching
    #[arg(long, env = "READYLINE_TOKEN_REVIEW_INTERVAL", value_name = "TIME")]
    #[arg(help_heading = ACCESS, default_value = "1m", value_parser = parse_positive_time)]
    pub(crate) token_review_interval: Duration,

    /// How much longer it stays good while the API server gives no answer, unless it expires
    #[arg(long, env = "READYLINE_TOKEN_GRACE", value_name = "TIME", help_heading = ACCESS)]
    #[arg(default_value = "4h", value_parser = parse_time)]
    pub(crate) token_grace: Duration,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct LimitOptions {
    /// The most connections open at once. 0 lifts the limit
    #[arg(long, env = "READYLINE_MAX_CONNECTIONS", value_name = "N", help_heading = LIMITS)]
    #[arg(default_value_t = 60_000)]
    pub(crate) max_connections: u32,

    /// The most streams that one identity may have open. 0 lifts the limit
    #[arg(long, env = "READYLINE_MAX_STREAMS_PER_IDENTITY", value_name = "N")]
    #[arg(help_heading = LIMITS, default_value_t = 20_000)]
    pub(crate) max_streams_per_identity: u32,

    /// The most calls a second by one identity, which may save up ten seconds' worth. 0 lifts the limit
    #[arg(long, env = "READYLINE_MAX_RATE_PER_IDENTITY", value_name = "N")]
    #[arg(help_heading = LIMITS, default_value_t = 2_000)]
    pub(crate) max_rate_per_identity: u32,

    /// The longest that a call may take, or a stream may take to open
    // Above the minute that revision-state gives the planner for the largest request.
    #[arg(long, env = "READYLINE_CALL_TIMEOUT", value_name = "TIME", help_heading = LIMITS)]
    #[arg(default_value = "80s", value_parser = parse_positive_time)]
    pub(crate) call_timeout: Duration,

    /// How long to go on serving after SIGTERM has turned health to not serving
    #[arg(long, env = "READYLINE_SHUTDOWN_DELAY", value_name = "TIME", help_heading = LIMITS)]
    #[arg(default_value = "0s", value_parser = parse_time)]
    pub(crate) shutdown_delay: Duration,
}

/// Bounded, so that adding it to the present cannot overflow.
fn parse_time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time <= Duration::from_secs(365 * 24 * 60 * 60) => Ok(time),
        Ok(_) => Err("expected at most 365 days".to_owned()),
        Err(error) => Err(format!("expected a time such as 30s or 5m ({error})")),
    }
}

fn parse_positive_time(text: &str) -> Result<Duration, String> {
    let time = parse_time(text)?;
    if time.is_zero() { Err("expected more than zero".to_owned()) } else { Ok(time) }
}
