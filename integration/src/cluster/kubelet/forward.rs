//! The kubelet's side of port forwarding over WebSockets, to which the API server passes such
//! requests. Every frame begins with its channel: 0 for data, and 1 for errors.

use std::{net::SocketAddr, sync::Arc};

use futures_util::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    accept_hdr_async,
    tungstenite::{
        Message,
        handshake::server::{Request, Response},
    },
};

pub(super) async fn serve(address: SocketAddr, client: Client) {
    let key = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![key.cert.der().clone()], key.signing_key.into());
    let tls = TlsAcceptor::from(Arc::new(config.unwrap()));
    let (listener, mut connections) = (TcpListener::bind(address).await.unwrap(), JoinSet::new());
    while let Ok((socket, _)) = listener.accept().await {
        connections.spawn(forward(socket, tls.clone(), client.clone()));
    }
}

async fn forward(socket: TcpStream, tls: TlsAcceptor, client: Client) -> anyhow::Result<()> {
    let mut uri = http::Uri::default();
    #[allow(clippy::result_large_err, reason = "the library names this type")]
    let accept = |request: &Request, mut response: Response| {
        uri = request.uri().clone();
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut frames = accept_hdr_async(tls.accept(socket).await?, accept).await?;
    let ["", "portForward", namespace, pod] = uri.path().split('/').collect::<Vec<_>>()[..] else {
        anyhow::bail!("only ports are forwarded");
    };
    let port: u16 = uri.query().unwrap_or_default().trim_start_matches("port=").parse()?;
    for channel in [0, 1] {
        frames.send(Message::binary([&[channel][..], &port.to_le_bytes()].concat())).await?;
    }
    let pod = Api::<Pod>::namespaced(client, namespace).get(pod).await?;
    let ip = pod.status.and_then(|status| status.pod_ip).unwrap_or_default();
    let (mut server, mut buffer) = (TcpStream::connect((ip, port)).await?, vec![0; 1 << 16]);
    loop {
        tokio::select! {
            frame = frames.next() => match frame {
                Some(Ok(Message::Binary(data))) => server.write_all(&data[1..]).await?,
                _ => return Ok(()),
            },
            read = server.read(&mut buffer[1..]) => match read? {
                0 => return Ok(frames.close(None).await?),
                length => frames.send(Message::binary(buffer[..=length].to_vec())).await?,
            },
        }
    }
}
