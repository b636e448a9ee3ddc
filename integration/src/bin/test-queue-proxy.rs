//! Stands in for Knative's queue-proxy: answers probes for the user's container, and forwards
//! everything else to it. It is set up by the same environment variables.

use std::{
    env,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::{Request, Response, header::USER_AGENT};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Probe;
use readyline_integration::cluster::{Target, send};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tonic::body::Body;

/// With a period of 0, one health request polls the user's container this often, for this long.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const POLL_LIMIT: Duration = Duration::from_secs(10);

struct UserContainer {
    /// The Pod's address. The real one dials 127.0.0.1, which here all Pods share.
    target: Target,
    port: u16,
    probe: Probe,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let ip: IpAddr = env::var("POD_IP")?.parse()?;
    let user = Arc::new(UserContainer {
        target: Target { ip, ports: Vec::new(), folder: ".".into() },
        port: env::var("USER_PORT")?.parse()?,
        probe: serde_json::from_str(&env::var("SERVING_READINESS_PROBE")?)?,
    });
    let listener = TcpListener::bind((ip, env::var("QUEUE_SERVING_PORT")?.parse()?)).await?;
    loop {
        let (socket, user) = (listener.accept().await?.0, user.clone());
        let service = service_fn(move |request| user.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl UserContainer {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let headers = request.headers();
        if !headers.get(USER_AGENT).is_some_and(|ua| ua.as_bytes().starts_with(b"kube-probe/")) {
            let address = SocketAddr::new(self.target.ip, self.port);
            return Ok(send(address, request.map(Body::new)).await?.map(Body::new));
        }
        let (status, body) = if headers.get("K-Network-Probe").is_none_or(|v| v != "queue") {
            (400, "")
        } else if self.is_ready().await {
            (200, "queue")
        } else {
            (503, "")
        };
        Ok(Response::builder().status(status).body(Body::new(body.to_owned()))?)
    }

    async fn is_ready(&self) -> bool {
        if self.probe.period_seconds.unwrap_or(0) > 0 {
            return self.target.passes(&self.probe).await;
        }
        let poll = async {
            while !self.target.passes(&self.probe).await {
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(POLL_LIMIT, poll).await.is_ok()
    }
}
