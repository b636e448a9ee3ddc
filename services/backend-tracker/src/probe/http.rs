//! The HTTP probe: a GET, the redirects that stay on the backend, and the kubelet's verdict.

use std::{error::Error, io, net::SocketAddr};

use http_body_util::BodyExt;
use hyper::{Response, Version, body::Incoming, header};
use readyline_tracker_core::{Failure, HttpGet, Outcome, Redirect};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};

use super::{Prober, answered_by, connection::Connection, request::Hop, tls::Connectors};

/// The kubelet's limits.
const MAX_REQUESTS: usize = 10;
const MAX_BODY_BYTES: usize = 10 << 10;
const FOLLOWED: [u16; 5] = [301, 302, 303, 307, 308];

/// Probes over `socket`, which is connected to `address`. `Err` is an outcome reached early.
pub(super) async fn probe(
    socket: TcpStream,
    address: SocketAddr,
    get: &HttpGet,
    Prober { dialer, tls }: &Prober,
    deadline: Instant,
) -> Result<Outcome, Outcome> {
    let mut hop = Hop::first(address, get);
    let mut first_socket = Some(socket);
    let mut redirect: Option<Redirect> = None;
    for _ in 0..MAX_REQUESTS {
        // This also keeps a refusal after a redirect from being retried as a cheap one.
        let after_redirect = move |outcome: Outcome| match (redirect, outcome) {
            (Some(redirect), Outcome::Failed(failure)) => Outcome::FailedAfter(redirect, failure),
            _ => outcome,
        };
        let socket = match first_socket.take() {
            Some(socket) => socket,
            None => dialer.dial(hop.address, deadline).await.map_err(after_redirect)?,
        };
        let (_connection, response) = answered_by(deadline, exchange(socket, &hop, get, tls))
            .await
            .map_err(|failure| after_redirect(failure.into()))?;
        let status = response.status().as_u16();
        let location = response.headers().get(header::LOCATION);
        let location = location.filter(|value| FOLLOWED.contains(&status) && !value.is_empty());
        let other_host = match location.map(|location| hop.follow(location)).transpose()? {
            Some(Some(next)) => {
                redirect = Some(Redirect { status, tls: next.tls, port: next.address.port() });
                hop = next;
                continue;
            }
            elsewhere => elsewhere.is_some(),
        };
        // The body is read before the status is judged, so a broken one voids even a 500.
        if timeout_at(deadline, has_sound_body(response)).await != Ok(true) {
            return Ok(Outcome::BrokenBody);
        }
        return Ok(match status {
            200..300 => Outcome::Passed,
            300..400 => Outcome::Redirected { status, other_host },
            _ => after_redirect(Failure::Status(status).into()),
        });
    }
    Err(Failure::TooManyRedirects.into())
}

async fn exchange(
    socket: TcpStream,
    hop: &Hop,
    get: &HttpGet,
    tls: &Connectors,
) -> Result<(Connection, Response<Incoming>), Failure> {
    _ = socket.set_nodelay(true);
    let opened = if hop.tls {
        let (stream, http2) = tls.https(socket, hop.address.ip()).await?;
        Connection::open(stream, http2).await
    } else {
        Connection::open(socket, get.http2).await
    };
    let no_answer =
        if get.http2 && !hop.tls { Failure::NoPlaintextHttp2 } else { Failure::NoHttpAnswer };
    let mut connection = opened.map_err(|_| no_answer)?;
    let request = hop.request(get, connection.is_http2()).ok_or(Failure::Unsendable)?;
    let response = connection.send(request).await.map_err(|_| no_answer)?;
    Ok((connection, response))
}

/// Reads and drops the start of the body, and says whether that went without an error.
async fn has_sound_body(response: Response<Incoming>) -> bool {
    let is_framed = response.version() == Version::HTTP_2
        || response.headers().contains_key(header::CONTENT_LENGTH)
        || response.headers().contains_key(header::TRANSFER_ENCODING);
    let mut body = response.into_body();
    let mut bytes: usize = 0;
    while bytes < MAX_BODY_BYTES {
        match body.frame().await {
            None => break,
            Some(Ok(frame)) => bytes += frame.data_ref().map_or(0, |data| data.len()),
            Some(Err(error)) => return !is_framed && is_close_without_notify(&error),
        }
    }
    true
}

/// Many servers end an unframed body by closing TCP without TLS's goodbye, and Go accepts that.
fn is_close_without_notify(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}
