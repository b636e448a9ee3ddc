//! What becomes of one request: it is held if need be, then sent to the next backend in turn.
//! If none of it could be sent, it goes to another.
//!
//! That holds for any method. A failure after a byte was written, or on the last attempt, is a 502.

use std::{error::Error, io, net::SocketAddr, time::Duration};

use http_body_util::Either;
use hyper::{
    HeaderMap, Request, Response, StatusCode, Uri, Version, body::Incoming, header::CONNECTION,
};
use hyper_util::{
    client::legacy::{
        self, Client,
        connect::{CaptureConnection, HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use readyline_client::{Attempt, LiveView, Refused, Resendable};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

/// A lost node drops packets, so only this ends a connection attempt. It allows for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that is given up after this long counts as timed out.
const SLOW_CONNECT: Duration = Duration::from_millis(250);
/// Headers about one connection, which a proxy does not pass on (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// A backend's answer, or the proxy's own.
type Body = Either<Incoming, String>;
type Failure = (StatusCode, String);

pub(crate) struct Proxy {
    view: LiveView,
    client: Client<HttpConnector, Resendable<Incoming>>,
    places: Semaphore,
    hold_time: Duration,
}

impl Proxy {
    pub(crate) fn new(view: LiveView, hold_requests: u16, hold_time: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let mut client = Client::builder(TokioExecutor::new());
        let client = client.pool_timer(TokioTimer::new()).build(connector);
        let places = Semaphore::new(hold_requests.into());
        Self { view, client, places, hold_time }
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        self.forward(request).await.unwrap_or_else(|(status, cause)| {
            let mut response = Response::new(Either::Right(cause + "\n"));
            *response.status_mut() = status;
            response
        })
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let (mut head, mut body) = request.into_parts();
        head.version = Version::HTTP_11;
        drop_hop_by_hop(&mut head.headers);

        for attempt in self.hold().await? {
            let backend = attempt.address();
            let shared = Resendable::new(body);
            let mut request = Request::from_parts(head.clone(), shared.clone());
            *request.uri_mut() = uri_at(backend, &head.uri)?;
            let mut sending = Sending::new(attempt, &mut request);
            let result = self.client.request(request).await;
            let Some(attempt) = sending.attempt.take() else { break };
            let error = match result {
                Ok(mut response) => {
                    attempt.succeeded();
                    drop_hop_by_hop(response.headers_mut());
                    return Ok(response.map(Either::Left));
                }
                Err(error) => error,
            };
            if error.is_connect() {
                attempt.failed_to_connect(&error);
            }
            let is_unsent = is_unsent(&error);
            tracing::warn!("{backend} did not answer: {:#}", anyhow::Error::new(error));
            match shared.into_unread() {
                Some(unread) if is_unsent => body = unread,
                _ => break,
            }
        }
        Err((StatusCode::BAD_GATEWAY, "the backend did not answer".to_owned()))
    }

    /// Waits until there is a backend, and returns those to try.
    async fn hold(&self) -> Result<impl Iterator<Item = Attempt>, Failure> {
        let mut attempts = self.view.attempts();
        let mut first = attempts.next();
        if first.is_none() {
            let unavailable = |cause: &str| (StatusCode::SERVICE_UNAVAILABLE, cause.to_owned());
            let _place =
                self.places.try_acquire().map_err(|_| unavailable("too many requests are held"))?;
            let wait = async {
                while first.is_none() {
                    self.view.wait().await?;
                    first = attempts.next();
                }
                Ok::<_, Refused>(())
            };
            timeout(self.hold_time, wait)
                .await
                .map_err(|_| (StatusCode::GATEWAY_TIMEOUT, "no backend turned ready".to_owned()))?
                .map_err(|_| unavailable("the tracker refused the router"))?;
        }
        Ok(first.into_iter().chain(attempts))
    }
}

/// An attempt that is dropped if its caller hangs up. Callers who are less patient than
/// `CONNECT_TIMEOUT` would otherwise never get a lost backend ejected.
pub(crate) struct Sending {
    attempt: Option<Attempt>,
    connection: CaptureConnection,
    began: Instant,
}

impl Sending {
    pub(crate) fn new<B>(attempt: Attempt, request: &mut Request<B>) -> Self {
        Self {
            attempt: Some(attempt),
            connection: capture_connection(request),
            began: Instant::now(),
        }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt.take()
            && self.connection.connection_metadata().is_none()
            && self.began.elapsed() >= SLOW_CONNECT
        {
            attempt.failed_to_connect(&io::Error::from(io::ErrorKind::TimedOut));
        }
    }
}

fn uri_at(backend: SocketAddr, original: &Uri) -> Result<Uri, Failure> {
    let path = original.path_and_query().map_or("/", |path| path.as_str());
    let uri = Uri::builder().scheme("http").authority(backend.to_string()).path_and_query(path);
    uri.build().map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

/// Whether no byte was written. hyper cancels a request whose connection closes before its turn.
/// If that was a pooled one, hyper-util first tries another connection to the same backend.
fn is_unsent(error: &legacy::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<hyper::Error>());
    error.is_connect() || cause.is_some_and(hyper::Error::is_canceled)
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let values = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> =
        values.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
