//! The router between real sockets, with a tracker that never notices a failure.

use std::{sync::Mutex, time::Duration};

use http_body_util::BodyExt;
use hyper::{Request, Response, StatusCode, body::Incoming};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use readyline_proto::v1::{
    Backend, ExplainWorkloadRequest, ExplainWorkloadResponse, ListWorkloadsRequest,
    ListWorkloadsResponse, Port, SnapshotChunk, WatchBackendsRequest, WatchBackendsResponse,
    backend_tracker_server::{BackendTracker, BackendTrackerServer},
    watch_backends_response::Event,
};
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    sync::oneshot,
    task::{JoinHandle, JoinSet},
};
use tokio_stream::StreamExt;
use tonic::{
    Status,
    codegen::BoxStream,
    transport::{Server, server::TcpIncoming},
};

use super::*;

struct Tracker(Vec<SocketAddr>);

#[tonic::async_trait]
impl BackendTracker for Tracker {
    type WatchBackendsStream = BoxStream<WatchBackendsResponse>;

    async fn watch_backends(
        &self,
        _: tonic::Request<WatchBackendsRequest>,
    ) -> Result<tonic::Response<Self::WatchBackendsStream>, Status> {
        let backend = |address: &SocketAddr| Backend {
            uid: address.to_string(),
            addresses: vec![address.ip().to_string()],
            ports: vec![Port { name: "http".into(), number: address.port().into() }],
            ready: Some(true),
            ..Backend::default()
        };
        let backends = self.0.iter().map(backend).collect();
        let snapshot = SnapshotChunk { backends, end: true, ..SnapshotChunk::default() };
        let message = WatchBackendsResponse { event: Some(Event::Snapshot(snapshot)) };
        let stream = tokio_stream::once(Ok(message)).chain(tokio_stream::pending());
        Ok(tonic::Response::new(Box::pin(stream)))
    }

    async fn explain_workload(
        &self,
        _: tonic::Request<ExplainWorkloadRequest>,
    ) -> Result<tonic::Response<ExplainWorkloadResponse>, Status> {
        unreachable!("the router only watches")
    }

    async fn list_workloads(
        &self,
        _: tonic::Request<ListWorkloadsRequest>,
    ) -> Result<tonic::Response<ListWorkloadsResponse>, Status> {
        unreachable!("the router only watches")
    }
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn view_of(backends: &[SocketAddr]) -> LiveView {
    let (listener, tracker) = listen().await;
    let service = BackendTrackerServer::new(Tracker(backends.to_vec()));
    tokio::spawn(Server::builder().serve_with_incoming(service, TcpIncoming::from(listener)));
    let flags = Flags::parse_from(["router", "default/web", "--tracker", &tracker.to_string()]);
    LiveView::new(flags.subscription().unwrap())
}

async fn router(backends: &[SocketAddr]) -> SocketAddr {
    let (view, (listener, address)) = (view_of(backends).await, listen().await);
    tokio::spawn(serve(listener, Arc::new(Proxy::new(view, 10, Duration::from_secs(30)))));
    address
}

/// A backend that echoes and records each body.
struct App {
    address: SocketAddr,
    bodies: Arc<Mutex<Vec<String>>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl App {
    async fn start() -> Self {
        let (listener, address) = listen().await;
        let bodies = Arc::<Mutex<Vec<String>>>::default();
        let seen = bodies.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let seen = seen.clone();
            async move {
                let body = text(request.into_body()).await;
                seen.lock().unwrap().push(body.clone());
                Ok::<_, Infallible>(Response::new(body))
            }
        });
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let socket = tokio::select! {
                    accepted = listener.accept() => TokioIo::new(accepted.unwrap().0),
                    _ = &mut stopped => return connections.shutdown().await,
                };
                connections.spawn(http1::Builder::new().serve_connection(socket, service.clone()));
            }
        });
        Self { address, bodies, stop, task }
    }

    /// Closes the port and every connection, as the kernel does for a killed process.
    async fn kill(self) {
        drop(self.stop);
        self.task.await.unwrap();
    }

    fn requests(&self) -> usize {
        self.bodies.lock().unwrap().len()
    }
}

async fn text(body: Incoming) -> String {
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

async fn post(router: SocketAddr, body: &str) -> StatusCode {
    let request = Request::post(format!("http://{router}/")).body(body.to_owned()).unwrap();
    let response =
        Client::builder(TokioExecutor::new()).build_http().request(request).await.unwrap();
    let status = response.status();
    if status.is_success() {
        assert_eq!(text(response.into_body()).await, body);
    }
    status
}

#[tokio::test]
async fn killing_one_of_three_backends_fails_no_later_request() {
    let [killed, second, third] = [App::start().await, App::start().await, App::start().await];
    let router = router(&[killed.address, second.address, third.address]).await;
    for _ in 0..30 {
        assert_eq!(post(router, "before").await, StatusCode::OK);
    }
    assert_eq!([&killed, &second, &third].map(App::requests), [10; 3]);

    // The router has an idle connection to it in its pool.
    killed.kill().await;
    for number in 0..60 {
        assert_eq!(post(router, &format!("order {number}")).await, StatusCode::OK);
    }
    assert_eq!(second.requests() + third.requests(), 20 + 60);
}

#[tokio::test]
async fn a_request_that_was_written_is_not_sent_again() {
    // Without a body, only the kind of error shows that the request was written.
    for body in ["", "order"] {
        let (app, (listener, crashes)) = (App::start().await, listen().await);
        tokio::spawn(async move {
            let (mut socket, _): (TcpStream, _) = listener.accept().await.unwrap();
            socket.read_u8().await.unwrap();
        });
        let router = router(&[app.address, crashes]).await;
        let mut statuses = [post(router, body).await, post(router, body).await];
        statuses.sort();
        assert_eq!((statuses, app.requests()), ([StatusCode::OK, StatusCode::BAD_GATEWAY], 1));
    }
}

#[tokio::test]
async fn a_request_that_every_backend_refuses_gets_a_502() {
    let [first, second] = [App::start().await, App::start().await];
    let router = router(&[first.address, second.address]).await;
    tokio::join!(first.kill(), second.kill());
    for _ in 0..3 {
        assert_eq!(post(router, "order").await, StatusCode::BAD_GATEWAY);
    }
}

#[tokio::test]
async fn a_caller_who_gives_up_on_a_slow_connection_gets_its_backend_ejected() {
    let view = view_of(&[listen().await.1, "127.0.0.2:1".parse().unwrap()]).await;
    view.wait().await.unwrap();
    tokio::time::pause();
    for (patience, is_ejected) in [(100, false), (300, true)] {
        let attempt = view.attempts().next().unwrap();
        let backend = attempt.address();
        let sending = proxy::Sending::new(attempt, &mut Request::new(()));
        tokio::time::advance(Duration::from_millis(patience)).await;
        drop(sending);
        let is_passed_over = (0..10).all(|_| view.attempts().next().unwrap().address() != backend);
        assert_eq!(is_passed_over, is_ejected);
    }
}
