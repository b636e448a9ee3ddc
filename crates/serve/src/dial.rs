//! How a Readyline process reaches one of the services.

use std::{fmt, str::FromStr, time::Duration};

use tonic::transport::{Channel, Endpoint, Uri};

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

impl ServerAddress {
    /// The endpoint, with the timeouts that every Readyline client uses.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::from(self.0.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
    }

    /// A channel that connects on first use, and again whenever it has lost its connection.
    pub fn channel(&self) -> Channel {
        self.endpoint().connect_lazy()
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
