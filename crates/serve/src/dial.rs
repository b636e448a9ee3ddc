//! How a Readyline process reaches one of the services.

use std::{
    fmt,
    path::PathBuf,
    str::FromStr,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response, Uri, uri::Scheme};
use readyline_client::{Connection, Credentials, CredentialsError};
use tonic::{
    body::Body,
    transport::{self, Endpoint},
};
use tower::{BoxError, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Pings find a peer that vanished without closing its connection.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(30);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// Where a service listens: `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerAddress(Uri);

/// The text is not `HOST:PORT`.
#[derive(Debug, thiserror::Error)]
#[error("expected HOST:PORT, as in 127.0.0.1:7470 or [::1]:7470")]
pub struct ServerAddressError;

/// How a client proves itself to a server, and checks the server.
#[derive(Clone, Default, clap::Args)]
pub struct DialOptions {
    /// Dial with TLS, and trust the system's roots. The next three flags imply TLS
    #[arg(long, global = true, env = "READYLINE_TLS")]
    pub tls: bool,

    /// Trust only the certificates in this PEM file when dialling
    #[arg(long, global = true, env = "READYLINE_SERVER_CA", value_name = "FILE")]
    pub server_ca: Option<PathBuf>,

    /// Expect this name in the dialled server's certificate [default: its host]
    #[arg(long, global = true, env = "READYLINE_SERVER_NAME", value_name = "NAME")]
    pub server_name: Option<String>,

    /// Present the certificate chain in this PEM file when dialling
    #[arg(
        long,
        global = true,
        env = "READYLINE_CLIENT_CERT",
        value_name = "FILE",
        requires = "client_key"
    )]
    pub client_cert: Option<PathBuf>,

    /// The key of --client-cert, in PEM
    #[arg(
        long,
        global = true,
        env = "READYLINE_CLIENT_KEY",
        value_name = "FILE",
        requires = "client_cert"
    )]
    pub client_key: Option<PathBuf>,

    /// Send the bearer token in this file with each call
    #[arg(long, global = true, env = "READYLINE_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Send this token instead. Prefer the variable: other users can read a command line
    #[arg(
        long,
        global = true,
        env = "READYLINE_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        conflicts_with = "token_file"
    )]
    pub token: Option<String>,
}

/// What every Readyline client calls a service through.
#[derive(Clone, Debug)]
pub struct Channel(Connection);

impl ServerAddress {
    /// The endpoint, with the timeouts that every Readyline client uses.
    pub fn endpoint(&self, credentials: &Credentials) -> Endpoint {
        let mut uri = self.0.clone().into_parts();
        uri.scheme = Some(if credentials.uses_tls() { Scheme::HTTPS } else { Scheme::HTTP });
        Endpoint::from(Uri::from_parts(uri).expect("only the scheme has changed"))
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
    }

    /// A channel without TLS or a token.
    pub fn channel(&self) -> Channel {
        let none = Credentials::default();
        Channel::new(self.endpoint(&none), none)
    }
}

impl DialOptions {
    /// The credentials that the flags name.
    pub fn credentials(&self) -> Credentials {
        let mut credentials = Credentials::default();
        if self.tls {
            credentials = credentials.tls();
        }
        if let Some(path) = &self.server_ca {
            credentials = credentials.server_ca(path);
        }
        if let Some(name) = &self.server_name {
            credentials = credentials.server_name(name);
        }
        if let (Some(chain), Some(key)) = (&self.client_cert, &self.client_key) {
            credentials = credentials.client_certificate(chain, key);
        }
        match (&self.token, &self.token_file) {
            (Some(token), _) => credentials.token(token),
            (None, Some(path)) => credentials.token_file(path),
            (None, None) => credentials,
        }
    }

    /// A channel to `address`, unless the credentials are unreadable or unfit for it.
    pub fn channel(&self, address: &ServerAddress) -> Result<Channel, CredentialsError> {
        let credentials = self.credentials();
        let endpoint = address.endpoint(&credentials);
        credentials.check(&endpoint)?;
        Ok(Channel::new(endpoint, credentials))
    }
}

impl fmt::Debug for DialOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.credentials().fmt(f)
    }
}

impl Channel {
    /// It connects on first use, and again whenever it has lost its connection.
    pub fn new(endpoint: Endpoint, credentials: Credentials) -> Self {
        Self(Connection::new(endpoint, credentials))
    }

    /// A new connection, which may reach another replica behind the same address.
    pub fn new_connection(&self) -> Self {
        Self(self.0.new_connection())
    }
}

impl From<transport::Channel> for Channel {
    fn from(channel: transport::Channel) -> Self {
        Self(channel.into())
    }
}

impl From<Channel> for Connection {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = <Connection as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        crate::telemetry::inject(request.headers_mut());
        self.0.call(request)
    }
}

impl FromStr for ServerAddress {
    type Err = ServerAddressError;

    fn from_str(text: &str) -> Result<Self, ServerAddressError> {
        let authority = text.strip_prefix("http://").unwrap_or(text);
        let uri: Uri = format!("http://{authority}").parse().map_err(|_| ServerAddressError)?;
        let has_host = uri.host().is_some_and(|host| !host.is_empty());
        let is_bare = uri.path_and_query().is_none_or(|path| path == "/") && !text.contains('@');
        if has_host && is_bare && uri.port_u16().is_some() {
            Ok(Self(uri))
        } else {
            Err(ServerAddressError)
        }
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.authority().map_or(Ok(()), |authority| authority.fmt(f))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_and_a_port_are_accepted() {
        for good in ["127.0.0.1:7470", "[::1]:7470", "state.readyline.svc:7472"] {
            assert_eq!(good.parse::<ServerAddress>().unwrap().to_string(), good);
        }
        for bad in ["", "localhost", ":7470", "a:99999", "a:1/x", "https://a:1", "u@a:1", "a b:1"] {
            assert!(bad.parse::<ServerAddress>().is_err(), "{bad}");
        }
    }
}
