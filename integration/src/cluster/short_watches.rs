//! A relay to the API server that ends every watch after a few seconds, so that a test need not
//! wait half a minute for each renewal.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use http::Request;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, task::JoinSet};

use crate::process::free_address;

/// The API server sends a bookmark 2 s before a watch ends.
const TIMEOUT: &str = "timeoutSeconds=4";

/// Relays reads, as the client that it was given, until it is dropped.
#[derive(Debug)]
pub struct ShortWatches {
    kubeconfig: NamedTempFile,
    requests: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl ShortWatches {
    /// Starts it on a free address.
    pub async fn start(client: Client) -> Self {
        let (address, requests) = (free_address(), Arc::<Mutex<Vec<String>>>::default());
        let listener = TcpListener::bind(address).await.unwrap();
        let kubeconfig = NamedTempFile::new().unwrap();
        fs::write(&kubeconfig, super::kubeconfig::plain_kubeconfig(address)).unwrap();
        let seen = requests.clone();
        let relay = service_fn(move |request: Request<Incoming>| {
            let uri = request.uri().to_string();
            let shorten =
                |part| if str::starts_with(part, "timeoutSeconds=") { TIMEOUT } else { part };
            let short = uri.split('&').map(shorten).collect::<Vec<_>>().join("&");
            seen.lock().unwrap().push(uri);
            let client = client.clone();
            async move { client.send(Request::get(short).body(Body::empty()).unwrap()).await }
        });
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(socket), relay.clone()),
                );
            }
        };
        Self { kubeconfig, requests, _task: JoinSet::from_iter([accept]) }
    }

    /// A kubeconfig that names it.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// How many lists, and how many watches, of Pods it has relayed.
    pub fn pod_lists_and_watches(&self) -> (usize, usize) {
        let requests = self.requests.lock().unwrap();
        let of_pods = || requests.iter().filter(|uri| uri.contains("/pods?"));
        let watches = of_pods().filter(|uri| uri.contains("watch=true")).count();
        (of_pods().count() - watches, watches)
    }
}
