//! HTTP/1.1 requests, each on a connection of its own.

use std::net::SocketAddr;

use anyhow::ensure;
use bytes::Bytes;
use http::{Request, Response, StatusCode, header::HOST};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};
use tonic::body::Body;

use crate::wait::WAIT_TIMEOUT;

/// Sends `request` to `address`.
pub async fn send(
    address: SocketAddr,
    request: Request<Body>,
) -> anyhow::Result<Response<Incoming>> {
    let socket = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = http1::handshake(socket).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

/// The body of a successful answer to a GET of `path`.
pub async fn get(address: SocketAddr, path: &str) -> anyhow::Result<String> {
    let request = Request::get(path).header(HOST, address.to_string()).body(Body::empty())?;
    let response = timeout(WAIT_TIMEOUT, send(address, request)).await??;
    ensure!(response.status().is_success(), "{address} answered {}", response.status());
    let body = timeout(WAIT_TIMEOUT, response.into_body().collect()).await??;
    Ok(String::from_utf8(body.to_bytes().into())?)
}

/// The status and the whole body of the answer to a GET of `/` with this host name.
pub(crate) async fn ask(router: SocketAddr, host: &str) -> anyhow::Result<(StatusCode, Bytes)> {
    let request = Request::get("/").header(HOST, host).body(Body::empty())?;
    let (head, body) = timeout(WAIT_TIMEOUT, send(router, request)).await??.into_parts();
    Ok((head.status, timeout(WAIT_TIMEOUT, body.collect()).await??.to_bytes()))
}
