//! A channel that presents credentials, and takes up new ones when their files are rotated.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, Uri, header::AUTHORIZATION};
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{BoxError, Service, ServiceExt};

use crate::credentials::{Credentials, CredentialsError, TlsFiles};

/// The files are small and local, and are read by the first call after this long.
const REREAD_AFTER: Duration = Duration::from_secs(1);

/// What a generated gRPC client needs to call one server. It connects on first use, and again
/// when it has lost its connection or has a new certificate. Clones share the connection.
#[derive(Clone)]
pub struct Connection(Kind);

#[derive(Clone)]
enum Kind {
    Given(Channel),
    Dialled(Arc<Dialler>),
}

struct Dialler {
    endpoint: Endpoint,
    credentials: Credentials,
    last_good: Mutex<Option<Loaded>>,
}

#[derive(Clone)]
struct Loaded {
    channel: Channel,
    files: TlsFiles,
    authorization: Option<HeaderValue>,
    read_at: Instant,
    is_outdated: bool,
}

impl Connection {
    /// Nothing is read or dialled until the first call.
    pub fn new(endpoint: Endpoint, credentials: Credentials) -> Self {
        Self(Kind::Dialled(Arc::new(Dialler {
            endpoint,
            credentials,
            last_good: Mutex::default(),
        })))
    }

    /// A new connection, which may reach another replica behind the same address.
    pub fn new_connection(&self) -> Self {
        match &self.0 {
            Kind::Given(_) => self.clone(),
            Kind::Dialled(old) => Self(Kind::Dialled(Arc::new(old.new_connection()))),
        }
    }

    /// The former name of [`Self::new_connection`].
    #[deprecated(note = "renamed to `new_connection`")]
    #[doc(hidden)]
    pub fn afresh(&self) -> Self {
        self.new_connection()
    }

    /// `None` for a connection that was made from a `Channel`.
    pub(crate) fn uri(&self) -> Option<&Uri> {
        match &self.0 {
            Kind::Given(_) => None,
            Kind::Dialled(dialler) => Some(dialler.endpoint.uri()),
        }
    }
}

/// Calls go over the channel as they are.
impl From<Channel> for Connection {
    fn from(channel: Channel) -> Self {
        Self(Kind::Given(channel))
    }
}

impl Dialler {
    /// Keeps the last good credentials, in case their files are being replaced just now.
    fn new_connection(&self) -> Self {
        let last_good = self.last_good.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let redialled = last_good.and_then(|old| {
            let channel = self.credentials.secure(&self.endpoint, &old.files).ok()?.connect_lazy();
            Some(Loaded { channel, ..old })
        });
        let (endpoint, credentials) = (self.endpoint.clone(), self.credentials.clone());
        Self { endpoint, credentials, last_good: Mutex::new(redialled) }
    }

    fn current(&self) -> Result<(Channel, Option<HeaderValue>), CredentialsError> {
        let mut last_good = self.last_good.lock().unwrap_or_else(PoisonError::into_inner);
        let loaded = match &mut *last_good {
            Some(loaded) => loaded,
            none => none.insert(self.load(None)?),
        };
        if loaded.read_at.elapsed() >= REREAD_AFTER {
            match self.load(Some(loaded)) {
                Ok(new) => *loaded = new,
                Err(error) => {
                    if !loaded.is_outdated {
                        tracing::warn!("keeping the last good credentials: {error}");
                    }
                    (loaded.read_at, loaded.is_outdated) = (Instant::now(), true);
                }
            }
        }
        Ok((loaded.channel.clone(), loaded.authorization.clone()))
    }

    fn load(&self, last: Option<&Loaded>) -> Result<Loaded, CredentialsError> {
        let authorization = self.credentials.authorization(self.endpoint.uri())?;
        let files = self.credentials.read_tls()?;
        let channel = match last {
            Some(last) if last.files == files => last.channel.clone(),
            // Calls in flight keep the old connection until they end.
            _ => self.credentials.secure(&self.endpoint, &files)?.connect_lazy(),
        };
        Ok(Loaded { channel, files, authorization, read_at: Instant::now(), is_outdated: false })
    }
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    /// Which channel a call takes is not known before the call, so it is the call that waits.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let current = match &self.0 {
            Kind::Given(channel) => Ok((channel.clone(), None)),
            Kind::Dialled(dialler) => dialler.current().map_err(status),
        };
        let call = async move {
            let (channel, authorization) = current?;
            request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
            Ok(channel.oneshot(request).await?)
        };
        call.boxed()
    }
}

/// A file may yet appear or be mended; a wrong endpoint stays wrong.
fn status(error: CredentialsError) -> Status {
    match error {
        CredentialsError::Plaintext(_) | CredentialsError::NotHttps(_) => {
            Status::failed_precondition(error.to_string())
        }
        _ => Status::unavailable(error.to_string()),
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Given(channel) => channel.fmt(f),
            Kind::Dialled(dialler) => {
                f.debug_tuple("Connection").field(dialler.endpoint.uri()).finish()
            }
        }
    }
}
