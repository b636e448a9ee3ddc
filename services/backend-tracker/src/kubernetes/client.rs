//! The one client of the API server, which is made again when its credentials are refused.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use hyper::{Request, Response};
use kube::{Client, client::Body};
use readyline_serve::{error_chain, kube_config, lock};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout},
};

use super::{
    error::ApiError,
    response::{is_refusal, with_repaired_responses},
};

/// Every watch and write is refused together, and one renewal serves them all.
const RENEWAL_GAP: Duration = Duration::from_secs(1);
/// A kubeconfig may run a program for its token.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes a client from the credentials as they are now.
type Connect = dyn Fn() -> BoxFuture<'static, kube::Result<Client>> + Send + Sync;

/// Clones share the client, so a renewal by one reaches all.
#[derive(Clone)]
pub(crate) struct ApiServer {
    connect: Arc<Connect>,
    current: Arc<Mutex<Current>>,
}

struct Current {
    client: Client,
    renewed: Option<Instant>,
}

impl ApiServer {
    /// The cluster that kubectl would use, or else the one that the process runs in.
    pub(crate) async fn infer() -> kube::Result<Self> {
        let connect = async || {
            let config = kube_config().await?;
            let url = &config.cluster_url;
            let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
            tracing::info!("using the API server at {host}:{port}");
            // This waits for any program that the kubeconfig names for its token.
            let made = spawn_blocking(|| Client::try_from(config)).await;
            made.map_err(|error| kube::Error::Service(error.into()))?
        };
        Self::new(Arc::new(move || connect().boxed())).await
    }

    pub(crate) async fn new(connect: Arc<Connect>) -> kube::Result<Self> {
        let client = with_repaired_responses(connect().await?);
        Ok(Self { connect, current: Arc::new(Mutex::new(Current { client, renewed: None })) })
    }

    /// Ask again for each request or watch, so as to get a renewed one.
    pub(crate) fn client(&self) -> Client {
        lock(&self.current).client.clone()
    }

    /// As kube's `request_stream`, which hides the headers.
    pub(crate) async fn stream(&self, request: Request<Vec<u8>>) -> kube::Result<Response<Body>> {
        let response = self.client().send(request.map(Body::from)).await?;
        if !is_refusal(&response) {
            return Ok(response);
        }
        let status = serde_json::from_slice(&response.into_body().collect_bytes().await?);
        Err(status.map_or_else(kube::Error::SerdeError, kube::Error::Api))
    }

    /// Reads the credentials again if `error` refused them: a token or a kubeconfig may be new.
    pub(crate) async fn renew_after(&self, error: &ApiError) {
        if !matches!(error, ApiError::Unauthorized) || !lock(&self.current).begin_renewal() {
            return;
        }
        match timeout(RENEWAL_TIMEOUT, (self.connect)()).await {
            Ok(Ok(client)) => lock(&self.current).client = with_repaired_responses(client),
            Ok(Err(error)) => {
                tracing::warn!("cannot read credentials again: {}", error_chain(&error));
            }
            Err(_) => tracing::warn!("cannot read credentials again: it took too long"),
        }
    }
}

impl Current {
    /// Returns false if another renewal began a moment ago.
    fn begin_renewal(&mut self) -> bool {
        let is_due = self.renewed.is_none_or(|at| at.elapsed() >= RENEWAL_GAP);
        if is_due {
            self.renewed = Some(Instant::now());
        }
        is_due
    }
}
