//! The server's side of TLS: its certificate, and whether a client's is valid and until when.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use rustls::{
    CertificateError, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio_rustls::TlsAcceptor;
use tonic::Status;

use crate::{
    identity::{Identity, Subject},
    reload::{File, FileError, Reloaded},
    sync::lock,
};

/// One version of the certificate, the key and the client CA.
pub(crate) struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    pub(crate) fn load(
        chain: PathBuf,
        key: PathBuf,
        client_ca: Option<PathBuf>,
    ) -> Result<Reloaded<Self>, FileError> {
        let paths = [chain, key].into_iter().chain(client_ca).collect();
        Reloaded::load(paths, |files| {
            // gRPC's own clients refuse a server that does not choose HTTP/2.
            Self::parse(&files[0], &files[1], files.get(2), &[b"h2"])
        })
    }

    /// For a webhook, which the API server mostly calls over HTTP/1.1.
    pub(crate) fn load_for_https(
        chain: PathBuf,
        key: PathBuf,
    ) -> Result<Reloaded<Self>, FileError> {
        Reloaded::load(vec![chain, key], |files| {
            Self::parse(&files[0], &files[1], None, &[b"http/1.1", b"h2"])
        })
    }

    fn parse(
        chain: &File,
        key: &File,
        client_ca: Option<&File>,
        protocols: &[&[u8]],
    ) -> Result<Self, FileError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let clients = match client_ca {
            Some(file) => verifier(file, provider.clone())?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let certificates = certificates(chain)?;
        // The parser's own errors may quote the file.
        let private_key = PrivateKeyDer::from_pem_slice(&key.bytes)
            .map_err(|_| key.error("expected a private key in PEM"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                let builder = builder.with_client_cert_verifier(clients.clone());
                builder.with_single_cert(certificates, private_key)
            })
            .map_err(|error| chain.error(format_args!("cannot be used with its key: {error}")))?;
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(Self { acceptor: Arc::new(config).into(), clients })
    }

    /// The last second at which `chain` is valid, if it is valid `now`.
    ///
    /// The verifier shows a certificate's dates only in an error. So this asks it about the end of
    /// time, and then about each expiry that it names, until all of the chain is in date.
    fn valid_until(&self, chain: &[CertificateDer<'_>], now: UnixTime) -> Option<UnixTime> {
        let (own, intermediates) = chain.split_first()?;
        let verify = |time| self.clients.verify_client_cert(own, intermediates, time);
        verify(now).ok()?;
        let mut last = UnixTime::since_unix_epoch(Duration::MAX);
        while let Err(error) = verify(last) {
            match error {
                rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
                    not_after,
                    ..
                }) if now < not_after && not_after < last => last = not_after,
                _ => return Some(now),
            }
        }
        Some(last)
    }
}

fn certificates(file: &File) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&file.bytes).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| file.error("expected certificates in PEM"))
}

fn verifier(
    file: &File,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, FileError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| file.error(error))?;
    }
    // A client without a certificate may have a token, or be asking about health.
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    builder.allow_unauthenticated().build().map_err(|error| file.error(error))
}

/// The certificate of a connection, which may outlive the certificate or the trust in its CA.
pub(crate) struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    identity: Option<Arc<Identity>>,
    /// The last answer of [`Tls::valid_until`], and the version that gave it.
    verified: Mutex<(Weak<Tls>, Option<UnixTime>)>,
}

impl ClientCertificate {
    /// `chain` must be one whose key the client has proved to hold.
    pub(crate) fn new(chain: &[CertificateDer<'static>]) -> Self {
        let identity = chain.first().and_then(|own| {
            let own = webpki::EndEntityCert::try_from(own).ok()?;
            let uris = own.valid_uri_names().map(|uri| Subject::Uri(uri.to_owned()));
            let hosts = own.valid_dns_names().map(|host| Subject::Dns(host.to_ascii_lowercase()));
            Identity::new(uris.chain(hosts).collect())
        });
        Self { chain: chain.to_vec(), identity: identity.map(Arc::new), verified: Mutex::default() }
    }

    pub(crate) fn identity(&self, tls: &Arc<Tls>, now: UnixTime) -> Result<Arc<Identity>, Status> {
        let (version, until) = &mut *lock(&self.verified);
        if version.as_ptr() != Arc::as_ptr(tls) || until.is_some_and(|until| until < now) {
            (*version, *until) = (Arc::downgrade(tls), tls.valid_until(&self.chain, now));
        }
        let refused = |why| Status::unauthenticated(format!("the client certificate {why}"));
        until.ok_or_else(|| refused("has expired, or its CA is no longer trusted"))?;
        self.identity.clone().ok_or_else(|| refused("has no URI or DNS name to know it by"))
    }
}
