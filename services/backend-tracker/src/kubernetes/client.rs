//! The one client of the API server, which is made again when its credentials are refused.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use hyper::{
    Request, Response,
    header::{CONTENT_LENGTH, RETRY_AFTER},
};
use kube::{
    Client,
    client::Body,
    core::{Status, response::StatusDetails},
};
use readyline_serve::{error_chain, kube_config, lock};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout},
};

use super::ApiError;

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
        let client = keeping_retry_after(connect().await?);
        Ok(Self { connect, current: Arc::new(Mutex::new(Current { client, renewed: None })) })
    }

    /// Ask again for each request or watch, so as to get a renewed one.
    pub(crate) fn client(&self) -> Client {
        lock(&self.current).client.clone()
    }

    /// Reads the credentials again if `error` refused them: a token or a kubeconfig may be new.
    pub(crate) async fn renew_after(&self, error: &ApiError) {
        let is_due = |current: &mut Current| {
            current.renewed.take_if(|at| at.elapsed() >= RENEWAL_GAP);
            current.renewed.is_none() && current.renewed.replace(Instant::now()).is_none()
        };
        if !matches!(error, ApiError::Unauthorized) || !is_due(&mut lock(&self.current)) {
            return;
        }
        match timeout(RENEWAL_TIMEOUT, (self.connect)()).await {
            Ok(Ok(client)) => lock(&self.current).client = keeping_retry_after(client),
            Ok(Err(error)) => {
                tracing::warn!("cannot read credentials again: {}", error_chain(&error));
            }
            Err(_) => tracing::warn!("cannot read credentials again: it took too long"),
        }
    }
}

/// kube's errors keep a refusal's body and drop its headers, and a throttled request has its
/// `Retry-After` only in a header. So this client copies that header into the body.
fn keeping_retry_after(inner: Client) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let inner = inner.clone();
        async move { copy_retry_after(inner.send(request).await?).await }
    };
    Client::new(tower::service_fn(send), namespace)
}

async fn copy_retry_after(response: Response<Body>) -> kube::Result<Response<Body>> {
    let header = response.headers().get(RETRY_AFTER).filter(|_| !response.status().is_success());
    // The API server gives seconds, and never the other form, a date.
    let Some(seconds) = header.and_then(|value| value.to_str().ok()?.parse::<u32>().ok()) else {
        return Ok(response);
    };
    let (mut head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let message = match serde_json::from_slice::<Status>(&body) {
        Ok(status) => status.message,
        Err(_) => String::from_utf8_lossy(&body).trim().to_owned(),
    };
    let details = StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: seconds,
    };
    let status = Status::failure(&message, "").with_code(head.status.into()).with_details(details);
    head.headers.remove(CONTENT_LENGTH);
    let body = serde_json::to_vec(&status).map_err(kube::Error::SerdeError)?;
    Ok(Response::from_parts(head, body.into()))
}
