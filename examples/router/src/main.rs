//! An HTTP proxy for one workload. It holds requests while the workload has no routable backend,
//! and releases them on the first.

mod proxy;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Parser;
use hyper::{http::uri::Authority, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use readyline_client::{Credentials, LiveView, Scope, Subscription, WorkloadName};
use tokio::net::TcpListener;
use tonic::transport::Endpoint;

use crate::proxy::Proxy;

/// Without a pause, a process that is out of file descriptors would spin on `accept`.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Proxies HTTP/1.1 to a workload's routable backends, and holds requests while there is none.
#[derive(Parser)]
#[command(after_help = "Example:\n  example-router default/hello --listen 127.0.0.1:8000")]
struct Flags {
    /// The workload
    #[arg(value_name = "NS/NAME")]
    workload: WorkloadName,

    /// Where to take requests
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8000")]
    listen: SocketAddr,

    /// Where a tracker listens. Repeat it for each replica
    #[arg(long = "tracker", value_name = "HOST:PORT", default_value = "127.0.0.1:7470")]
    trackers: Vec<Authority>,

    /// Reach the trackers over TLS, and trust the CAs in this PEM file
    #[arg(long, value_name = "FILE")]
    server_ca: Option<PathBuf>,

    /// Present the certificate chain in this PEM file to them
    #[arg(long, value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,

    /// The key of --client-cert
    #[arg(long, value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,

    /// Send them the token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The most requests to hold at once. Further ones get a 503
    #[arg(long, value_name = "N", default_value_t = 1000)]
    hold_requests: u16,

    /// The longest to hold a request. It then gets a 504
    #[arg(long, value_name = "TIME", default_value = "30s")]
    hold_time: humantime::Duration,
}

impl Flags {
    fn subscription(&self) -> anyhow::Result<Subscription> {
        let mut credentials = Credentials::default();
        if let Some(ca) = &self.server_ca {
            credentials = credentials.server_ca(ca);
        }
        if let (Some(chain), Some(key)) = (&self.client_cert, &self.client_key) {
            credentials = credentials.client_certificate(chain, key);
        }
        if let Some(token) = &self.token_file {
            credentials = credentials.token_file(token);
        }
        let scheme = if credentials.uses_tls() { "https" } else { "http" };
        let trackers = self.trackers.iter().map(|tracker| format!("{scheme}://{tracker}").parse());
        let trackers: Vec<Endpoint> = trackers.collect::<Result<_, _>>()?;
        trackers.iter().try_for_each(|tracker| credentials.check(tracker))?;
        let scope = Scope::Workload(self.workload.clone());
        Ok(Subscription::with_credentials(trackers, scope, credentials))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let view = LiveView::new(flags.subscription()?);
    let proxy = Arc::new(Proxy::new(view.clone(), flags.hold_requests, flags.hold_time.into()));

    let listener = TcpListener::bind(flags.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", flags.listen))?;
    tracing::info!("listening on {}", listener.local_addr()?);
    tokio::spawn(log_changes(view));
    match serve(listener, proxy).await {}
}

async fn serve(listener: TcpListener, proxy: Arc<Proxy>) -> Infallible {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        _ = socket.set_nodelay(true);
        let proxy = proxy.clone();
        let service = service_fn(move |request| {
            let proxy = proxy.clone();
            async move { Ok::<_, Infallible>(proxy.answer(request).await) }
        });
        // With a timer, hyper closes a connection that is slow to send its headers.
        let mut http = http1::Builder::new();
        tokio::spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}

async fn log_changes(mut view: LiveView) {
    let mut last: Option<(usize, bool)> = None;
    loop {
        view.changed().await;
        let (routable, stale) = (view.routable().len(), view.is_stale());
        if last.replace((routable, stale)) != last {
            tracing::info!(routable, stale, "backends");
        }
    }
}
