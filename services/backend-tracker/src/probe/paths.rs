//! The `ProbePaths` gRPC service, with which `readyline check` finds a network policy in the way.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::join_all;
use readyline_model::address::is_dialable;
use readyline_proto::{
    check_namespace,
    limits::TRACKER_REQUEST_BYTES,
    v1::{
        CheckProbePathRequest, CheckProbePathResponse, PathAttempt,
        probe_paths_server::{ProbePaths, ProbePathsServer},
    },
};
use readyline_serve::{Caller, invalid_argument};
use readyline_tracker_core::{Action, BackendView, Failure, Protocol, Routability, Warning};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::Prober;
use crate::outlet::Hub;

/// Policies select Pods, so one workload may be cut off while another is not.
const WORKLOADS_TRIED: usize = 3;
/// Long enough for a lost SYN to be sent again.
const TIMEOUT: Duration = Duration::from_secs(2);
const CALLS_AT_ONCE: usize = 16;

pub(crate) struct PathService {
    hub: Hub,
    prober: Arc<Prober>,
    calls: Semaphore,
}

impl PathService {
    pub(crate) fn server(hub: Hub, prober: Arc<Prober>) -> ProbePathsServer<Self> {
        ProbePathsServer::new(Self { hub, prober, calls: Semaphore::new(CALLS_AT_ONCE) })
            .max_decoding_message_size(TRACKER_REQUEST_BYTES)
    }

    async fn attempt(&self, (pod, address): (String, SocketAddr)) -> PathAttempt {
        let action = Action { port: address.port(), protocol: Protocol::Tcp };
        let outcome = self.prober.probe(address.ip(), &action, TIMEOUT).await;
        let (connected, message) = (outcome.is_pass(), outcome.to_string());
        let refused = outcome == Failure::Refused.into();
        PathAttempt { pod, address: address.to_string(), connected, message, refused }
    }
}

/// A Ready Pod's name, and an address at which it should listen.
fn target(view: &BackendView) -> Option<(String, SocketAddr)> {
    let is_ready_pod = view.is_pod() && view.status.routability == Routability::Ready;
    let ip = view.identity.address().filter(|ip| is_ready_pod && is_dialable(*ip))?;
    let port = match &view.status.warning {
        // A policy may open the traffic port to all, and the probed one to nobody.
        Some(Warning::NeverReached(gate, _)) => gate.action.as_ref()?.port,
        _ => u16::try_from(view.identity.ports.first()?.number).ok()?,
    };
    Some((view.identity.name.to_string(), SocketAddr::new(ip, port)))
}

#[tonic::async_trait]
impl ProbePaths for PathService {
    async fn check_probe_path(
        &self,
        request: Request<CheckProbePathRequest>,
    ) -> Result<Response<CheckProbePathResponse>, Status> {
        let (caller, namespace) = (Caller::of(&request)?, request.into_inner().namespace);
        check_namespace(&namespace).map_err(|error| invalid_argument("namespace", error))?;
        caller.check(Some(&namespace))?;
        let _turn = self.calls.acquire().await;
        let targets = self.hub.one_of_each_workload(namespace, WORKLOADS_TRIED, target)?;
        let attempts = join_all(targets.into_iter().map(|target| self.attempt(target))).await;
        Ok(Response::new(CheckProbePathResponse { attempts }))
    }
}
