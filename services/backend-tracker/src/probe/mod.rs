//! HTTP, HTTPS, TCP and gRPC probes that give the kubelet's verdict on the same server.
//!
//! A probe dials only the address that it is given, and keeps nothing that the backend sends.
//!
//! HTTP passes on a status from 200 to 399, over a new connection each time. It is HTTP/2 if TLS
//! offers that, or with `protocol: HTTP2`. TCP passes once the connection is accepted, and sends
//! nothing. gRPC passes on `SERVING`, in plaintext or with `mode: TLS`.

mod connection;
mod dialer;
mod grpc;
mod heartbeat;
mod http;
mod paths;
mod request;
#[cfg(test)]
mod tests;
mod tls;

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use readyline_tracker_core::{Action, Failure, Outcome, Protocol};
use tokio::time::{Instant, timeout_at};

use self::dialer::{Dialer, Handshake};
pub(crate) use self::{heartbeat::Heartbeats, paths::PathService};

/// Apps and meshes recognise probes by this prefix, to skip logging or authentication.
const USER_AGENT: &str = "kube-probe/1.34";

#[derive(Debug)]
pub(crate) struct Prober {
    dialer: Dialer,
    tls: tls::Connectors,
}

impl Prober {
    pub(crate) fn new() -> Result<Self, rustls::Error> {
        Ok(Self { dialer: Dialer::new(Handshake::Full), tls: tls::Connectors::new()? })
    }

    /// Makes one attempt. `timeout` covers all of it: connecting, TLS, redirects and the body.
    pub(crate) async fn probe(&self, ip: IpAddr, action: &Action, timeout: Duration) -> Outcome {
        let deadline = Instant::now() + timeout;
        let address = SocketAddr::new(ip, action.port);
        let attempt = async {
            let socket = self.dialer.dial(address, deadline).await?;
            // Boxed, since most attempts end at a refusal and need none of this state.
            match &action.protocol {
                Protocol::Tcp => Ok(Outcome::Passed),
                Protocol::Http(get) => {
                    Box::pin(http::probe(socket, address, get, self, deadline)).await
                }
                Protocol::Grpc { service, tls } => {
                    let tls = tls.then_some(&self.tls);
                    let check = Box::pin(grpc::probe(socket, address, service, tls));
                    Ok(answered_by(deadline, check).await?)
                }
            }
        };
        attempt.await.unwrap_or_else(|outcome: Outcome| outcome)
    }
}

async fn answered_by<T>(
    deadline: Instant,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout_at(deadline, exchange).await.unwrap_or(Err(Failure::AnswerTimeout))
}
