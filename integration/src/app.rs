//! The test backend: HTTP/1.1, HTTP/2 and gRPC health on any port, with or without TLS, answering
//! as it is told and recording what it is asked.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::pending,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Method, Request, Response, header};
use http_body_util::StreamBody;
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;
use tonic::{body::Body, codegen::Service, service::Routes};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use crate::process::fresh_ip;

const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

/// How the app answers a path. Any path that it has not been told about gets a 200.
#[derive(Clone, Debug)]
pub enum Answer {
    /// This status, with a body that must never be shown.
    Status(u16),
    /// A 302 to this location.
    Redirect(String),
    /// What a gRPC server without that service answers.
    Unimplemented,
    /// Nothing, ever.
    Hang,
    /// A 200 whose body is this many bytes again and again, with this pause between.
    Endless(usize, Duration),
}

/// A request that the app received.
#[derive(Clone, Debug)]
pub struct Seen {
    /// When.
    pub at: Instant,
    /// Its method.
    pub method: Method,
    /// Its URI, which in HTTP/2 has the authority.
    pub uri: http::Uri,
    /// Its headers.
    pub headers: HeaderMap,
}

/// A backend at an address of its own. All its ports are closed at first, and again on drop.
#[derive(Debug)]
pub struct App {
    /// Its address.
    pub ip: IpAddr,
    state: Arc<State>,
    listeners_by_port: Mutex<HashMap<u16, JoinHandle<()>>>,
}

#[derive(Debug, Default)]
struct State {
    answers_by_path: Mutex<HashMap<String, Answer>>,
    seen: Mutex<Vec<Seen>>,
    connections: Mutex<usize>,
    health: HealthReporter,
}

impl Default for App {
    fn default() -> Self {
        Self::at(fresh_ip().into())
    }
}

impl App {
    /// What the body of every ordinary answer says.
    pub const BODY: &str = "private-response-body";

    /// An app at `ip`.
    pub fn at(ip: IpAddr) -> Self {
        Self { ip, state: Arc::default(), listeners_by_port: Mutex::default() }
    }

    /// Opens a plaintext port.
    pub fn listen(&self, port: u16) -> &Self {
        self.open(port, None)
    }

    /// Opens a TLS port with a self-signed certificate for some other name. It offers HTTP/2 if
    /// `http2` is set.
    pub fn listen_tls(&self, port: u16, http2: bool) -> &Self {
        let key = rcgen::generate_simple_self_signed(["other.invalid".to_owned()]).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![key.cert.der().clone()], key.signing_key.into())
            .unwrap();
        config.alpn_protocols.extend(http2.then(|| b"h2".to_vec()));
        self.open(port, Some(TlsAcceptor::from(Arc::new(config))))
    }

    fn open(&self, port: u16, tls: Option<TlsAcceptor>) -> &Self {
        let address = SocketAddr::new(self.ip, port);
        let listener = std::net::TcpListener::bind(address).expect("the app's port is free");
        listener.set_nonblocking(true).unwrap();
        let task =
            tokio::spawn(accept(TcpListener::from_std(listener).unwrap(), tls, self.state.clone()));
        self.listeners_by_port.lock().unwrap().insert(port, task);
        self
    }

    /// Closes a port and its connections.
    pub async fn close(&self, port: u16) {
        let task = self.listeners_by_port.lock().unwrap().remove(&port).expect("the port is open");
        task.abort();
        _ = task.await;
    }

    /// Sets the answer for `path`.
    pub fn answer(&self, path: &str, answer: Answer) -> &Self {
        self.state.answers_by_path.lock().unwrap().insert(path.into(), answer);
        self
    }

    /// Sets what the gRPC health service says of `service`.
    pub async fn set_health(&self, service: &str, serving: bool) {
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        self.state.health.set_service_status(service, status).await;
    }

    /// The requests so far whose path begins with `path`.
    pub fn seen(&self, path: &str) -> Vec<Seen> {
        let seen = self.state.seen.lock().unwrap();
        seen.iter().filter(|request| request.uri.path().starts_with(path)).cloned().collect()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        *self.state.connections.lock().unwrap()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.listeners_by_port.lock().unwrap().values().for_each(JoinHandle::abort);
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let mut connections: JoinSet<()> = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        *state.connections.lock().unwrap() += 1;
        _ = socket.set_nodelay(true);
        let (tls, state) = (tls.clone(), state.clone());
        connections.spawn(async move {
            match tls {
                None => serve(socket, state).await,
                Some(tls) => {
                    if let Ok(stream) = tls.accept(socket).await {
                        serve(stream, state).await;
                    }
                }
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, state: Arc<State>) {
    let service = service_fn(move |request| respond(request, state.clone()));
    _ = auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn respond(
    request: Request<Incoming>,
    state: Arc<State>,
) -> Result<Response<Body>, Infallible> {
    let (method, uri, headers) =
        (request.method().clone(), request.uri().clone(), request.headers().clone());
    let answer = state.answers_by_path.lock().unwrap().get(uri.path()).cloned();
    let is_health_check = uri.path() == HEALTH_CHECK;
    state.seen.lock().unwrap().push(Seen { at: Instant::now(), method, uri, headers });

    let response = match answer {
        None if is_health_check => {
            let health = HealthService::from_health_reporter(state.health.clone());
            return HealthServer::new(health).call(request).await;
        }
        None => Response::builder().body(Body::new(App::BODY.to_owned())),
        Some(Answer::Status(status)) => {
            Response::builder().status(status).body(Body::new(App::BODY.to_owned()))
        }
        Some(Answer::Redirect(location)) => {
            Response::builder().status(302).header(header::LOCATION, location).body(Body::empty())
        }
        Some(Answer::Unimplemented) => return Routes::default().call(request).await,
        Some(Answer::Hang) => pending().await,
        Some(Answer::Endless(bytes, pause)) => {
            let frames = stream::unfold(Bytes::from(vec![b'x'; bytes]), move |chunk| async move {
                tokio::time::sleep(pause).await;
                Some((Ok::<_, Infallible>(Frame::data(chunk.clone())), chunk))
            });
            Response::builder().body(Body::new(StreamBody::new(frames)))
        }
    };
    Ok(response.expect("the answer is valid HTTP"))
}
