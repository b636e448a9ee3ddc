//! A loopback port that leads to a service's Pod, as `kubectl port-forward` gives.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use readyline_serve::{error_chain, lock};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{Cluster, Service, is_running, text};

/// A command needs one or two. Other users of the machine can connect too.
const MAX_CONNECTIONS: usize = 16;

/// The service has no running Pod, which may soon change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NotRunning(String);

/// Forwards until it is dropped.
#[derive(Debug)]
pub(crate) struct Tunnel {
    pub(crate) address: SocketAddr,
    /// The Pod that it first led to.
    pub(crate) pod: Value,
    last_error: Arc<Mutex<Option<String>>>,
    _task: JoinSet<()>,
}

#[derive(Clone)]
struct Destination {
    cluster: Cluster,
    service: Service,
    replica: Option<String>,
}

impl Cluster {
    /// One connection to a port of one of Readyline's Pods.
    pub(crate) async fn forward(
        &self,
        pod: &str,
        port: u16,
    ) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let pods: Api<Pod> = Api::namespaced(self.client.clone(), &self.home);
        let failed = || format!("cannot forward a port to the Pod {}/{pod}", self.home);
        let mut forwarder =
            self.answer(pods.portforward(pod, &[port])).await.with_context(failed)?;
        forwarder.take_stream(port).with_context(failed)
    }
}

impl Tunnel {
    /// Each connection looks for a Pod again, so that a `watch` outlives a rollout of trackers.
    pub(crate) async fn open(
        cluster: &Cluster,
        service: Service,
        replica: Option<String>,
    ) -> anyhow::Result<Self> {
        let destination = Destination { cluster: cluster.clone(), service, replica };
        let pod = destination.pod().await?;
        // Tried once here, so that a missing right ends the command and is not retried.
        drop(destination.connect(&pod).await?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.context("cannot listen on loopback")?;
        let (address, last_error) = (listener.local_addr()?, Arc::default());
        let task = JoinSet::from_iter([destination.serve(listener, Arc::clone(&last_error))]);
        Ok(Self { address, pod, last_error, _task: task })
    }

    /// Why the latest connection could not be forwarded, if it could not.
    pub(crate) fn last_error(&self) -> Option<String> {
        lock(&self.last_error).clone()
    }
}

impl Destination {
    async fn pod(&self) -> anyhow::Result<Value> {
        let (name, home) = (self.service.name, &self.cluster.home);
        let mut pods = self.service.pods(&self.cluster).await?;
        if pods.is_empty() {
            bail!(NotRunning(format!(
                "the cluster at {} has no Pod of {name} in the namespace {home}: it is not \
                 installed, or is scaled to zero. `readyline check` says which",
                self.cluster.server
            )));
        }
        if let Some(replica) = &self.replica {
            let names: Vec<&str> = pods.iter().map(|pod| text(pod, "/metadata/name")).collect();
            let names = names.join(", ");
            pods.retain(|pod| pod["metadata"]["name"] == **replica);
            anyhow::ensure!(!pods.is_empty(), "{name} has no Pod {replica}; it has {names}");
        }
        let running = pods.into_iter().find(is_running);
        Ok(running.ok_or_else(|| {
            NotRunning(format!("no Pod of {name} is running. `readyline check` says why"))
        })?)
    }

    async fn serve(self, listener: TcpListener, last_error: Arc<Mutex<Option<String>>>) {
        let mut connections: JoinSet<()> = JoinSet::new();
        while let Ok((mut socket, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_CONNECTIONS {
                let (destination, last_error) = (self.clone(), last_error.clone());
                connections.spawn(async move {
                    // The error is stored before the socket closes, which is what the caller sees.
                    let outcome = destination.relay(&mut socket).await;
                    *lock(&last_error) = outcome.err().map(|error| error_chain(&*error));
                });
            }
        }
    }

    async fn connect(
        &self,
        pod: &Value,
    ) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let port = self.service.in_spec(&pod["spec"]).port();
        self.cluster.forward(text(pod, "/metadata/name"), port).await
    }

    async fn relay(&self, socket: &mut TcpStream) -> anyhow::Result<()> {
        let mut stream = self.connect(&self.pod().await?).await?;
        _ = socket.set_nodelay(true);
        // The client reports a broken connection itself.
        _ = copy_bidirectional(socket, &mut stream).await;
        Ok(())
    }
}
