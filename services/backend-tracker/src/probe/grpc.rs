//! The gRPC probe: one standard health check on a connection of its own.

use std::{error::Error, net::SocketAddr};

use hyper::{
    Request, Uri,
    header::{
        HeaderValue, {self},
    },
};
use readyline_tracker_core::{Failure, Outcome};
use tokio::net::TcpStream;
use tonic::{Code, body::Body};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{USER_AGENT, connection::Connection, tls::Connectors};

/// A real answer is two bytes.
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Asks about `service` over `socket`, which is connected to `address`.
pub(super) async fn probe(
    socket: TcpStream,
    address: SocketAddr,
    service: &str,
    tls: Option<&Connectors>,
) -> Result<Outcome, Failure> {
    _ = socket.set_nodelay(true);
    let (opened, scheme, no_answer) = match tls {
        Some(tls) => {
            let stream = tls.grpc(socket, address.ip()).await?;
            (Connection::open(stream, true).await, "https", Failure::NoHttpAnswer)
        }
        None => (Connection::open(socket, true).await, "http", Failure::NoPlaintextHttp2),
    };
    let mut connection = opened.map_err(|_| no_answer)?;
    let origin: Uri = format!("{scheme}://{address}").parse().map_err(|_| Failure::Unsendable)?;
    let transport = tower::service_fn(|mut request: Request<Body>| {
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        connection.send(request)
    });

    let answer = HealthClient::with_origin(transport, origin)
        .max_decoding_message_size(MAX_ANSWER_BYTES)
        .check(HealthCheckRequest { service: service.to_owned() })
        .await;
    match answer.map(|response| response.into_inner().status()) {
        Ok(ServingStatus::Serving) => Ok(Outcome::Passed),
        Ok(ServingStatus::NotServing) => Err(Failure::NotServing),
        Ok(ServingStatus::ServiceUnknown) => Err(Failure::UnknownService),
        Ok(ServingStatus::Unknown) => Err(Failure::HealthUnknown),
        // A status that the server sent has no source; one made from a transport error has.
        Err(status) if status.source().is_some() => Err(no_answer),
        Err(status) => Err(match status.code() {
            Code::Unimplemented => Failure::NoHealthService,
            Code::NotFound => Failure::UnknownService,
            code => Failure::Rpc(code.into()),
        }),
    }
}
