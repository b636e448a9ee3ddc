//! The baseline for the stream: tonic alone, sending a message of the same size between two
//! processes.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use futures_util::stream::{self, BoxStream};
use readyline_proto::{
    time::to_timestamp,
    v1::{
        Backend, Changes, ExplainWorkloadRequest, ExplainWorkloadResponse, ListWorkloadsRequest,
        ListWorkloadsResponse, Port, Reason, WatchBackendsRequest, WatchBackendsResponse,
        backend_tracker_server::{BackendTracker, BackendTrackerServer},
        watch_backends_response::Event,
    },
};
use tonic::{Request, Response, Status};

/// About the spacing of the tracker's own changes in the benchmark.
const SPACING_MS: std::ops::Range<u64> = 10..60;

struct Bare;

#[tonic::async_trait]
impl BackendTracker for Bare {
    type WatchBackendsStream = BoxStream<'static, Result<WatchBackendsResponse, Status>>;

    async fn watch_backends(
        &self,
        _: Request<WatchBackendsRequest>,
    ) -> Result<Response<Self::WatchBackendsStream>, Status> {
        Ok(Response::new(Box::pin(stream::unfold((), async |()| {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(SPACING_MS))).await;
            Some((Ok(message()), ()))
        }))))
    }

    async fn list_workloads(
        &self,
        _: Request<ListWorkloadsRequest>,
    ) -> Result<Response<ListWorkloadsResponse>, Status> {
        Err(Status::unimplemented("the baseline only streams"))
    }

    async fn explain_workload(
        &self,
        _: Request<ExplainWorkloadRequest>,
    ) -> Result<Response<ExplainWorkloadResponse>, Status> {
        Err(Status::unimplemented("the baseline only streams"))
    }
}

fn message() -> WatchBackendsResponse {
    let backend = Backend {
        update_time: Some(to_timestamp(SystemTime::now())),
        uid: "00000000-0000-4000-8000-000000000000".into(),
        name: "127.100.100.100".into(),
        workload: "default/web".into(),
        revision_id: "web-0123456789".into(),
        addresses: vec!["127.100.100.100".into()],
        ports: vec![Port { name: String::new(), number: 8080 }],
        ready: Some(true),
        serving: Some(true),
        terminating: Some(false),
        reason: Reason::GatesPassed.into(),
        message: "every gate has passed".into(),
        ..Default::default()
    };
    let changes = Changes { updated: vec![backend], removed: Vec::new() };
    WatchBackendsResponse { event: Some(Event::Changes(changes)) }
}

pub(crate) async fn serve(listen: SocketAddr) -> anyhow::Result<()> {
    let incoming = tonic::transport::server::TcpIncoming::bind(listen)?.with_nodelay(Some(true));
    println!("listening on {listen}");
    let server = tonic::transport::Server::builder();
    Ok(server.serve_with_incoming(BackendTrackerServer::new(Bare), incoming).await?)
}
