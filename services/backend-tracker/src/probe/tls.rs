//! TLS as the kubelet speaks it to a probed port: encrypted, with nothing verified.

use std::{net::IpAddr, sync::Arc};

use readyline_tracker_core::Failure;
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

const H2: &[u8] = b"h2";

#[derive(Debug)]
pub(super) struct Connectors {
    https: Arc<ClientConfig>,
    grpc: Arc<ClientConfig>,
}

impl Connectors {
    pub(super) fn new() -> Result<Self, rustls::Error> {
        let provider = aws_lc_rs::default_provider();
        let schemes = provider.signature_verification_algorithms.supported_schemes();
        let mut grpc = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AcceptAny(schemes)))
            .with_no_client_auth();
        // A resumed session would not show that the server can still make a full handshake.
        grpc.resumption = Resumption::disabled();
        grpc.alpn_protocols = vec![H2.to_vec()];
        let mut https = grpc.clone();
        https.alpn_protocols.push(b"http/1.1".to_vec());
        Ok(Self { https: Arc::new(https), grpc: Arc::new(grpc) })
    }

    /// Also returns whether the server chose HTTP/2.
    pub(super) async fn https(
        &self,
        socket: TcpStream,
        ip: IpAddr,
    ) -> Result<(TlsStream<TcpStream>, bool), Failure> {
        let stream = connect(&self.https, socket, ip).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(H2);
        Ok((stream, http2))
    }

    pub(super) async fn grpc(
        &self,
        socket: TcpStream,
        ip: IpAddr,
    ) -> Result<TlsStream<TcpStream>, Failure> {
        connect(&self.grpc, socket, ip).await
    }
}

async fn connect(
    config: &Arc<ClientConfig>,
    socket: TcpStream,
    ip: IpAddr,
) -> Result<TlsStream<TcpStream>, Failure> {
    let connector = TlsConnector::from(config.clone());
    connector.connect(ServerName::from(ip), socket).await.map_err(|_| Failure::Tls)
}

/// Accepts any certificate. The handshake's signature is not checked either: under an unverified
/// key it proves nothing, and checking it would refuse old certificates that the kubelet accepts.
#[derive(Debug)]
struct AcceptAny(Vec<SignatureScheme>);

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
