//! The xDS outlet: state-of-the-world ADS, for gRPC's own clients and for Envoy.
//!
//! ```text
//! hub --> assignments (one for each name, encoded once) --> stream <--> session (no I/O)
//! ```
//!
//! A name is `NAMESPACE/WORKLOAD[:PORT]`. It has a Listener, a Cluster and an assignment whether or
//! not the workload exists, so that a client can wait for its first backend.
//!
//! An assignment lists the primary address of each routable backend, and nothing else. A wildcard
//! gets a Cluster for each workload that has a backend, routable or not, within the namespace that
//! the node's metadata `namespace` names, if any. Delta xDS is `UNIMPLEMENTED`, and a request for
//! routes, secrets or another type gets no response.
//!
//! A name that is malformed, or in a namespace that is not watched, is left out with an entry in
//! `resource_errors`. A NACK is logged and counted, and the next change is sent as usual. A stream
//! ends with `DEADLINE_EXCEEDED` if a response is not acknowledged in time, with `OUT_OF_RANGE` for
//! too large a request, and with `RESOURCE_EXHAUSTED` past any other limit.
//!
//! Before the declared backends are known, a wildcard client that has Clusters and asks for no
//! assignment gets `UNAVAILABLE` after 10 s, since any answer could delete a Cluster that it needs.

mod assignments;
mod resources;
mod session;
mod shared;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
    aggregated_discovery_service_server::{
        AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
    },
};
use futures_util::{StreamExt, stream::BoxStream};
use readyline_serve::Caller;
use tonic::{Request, Response, Status, Streaming};

use self::{shared::Shared, stream::AdsStream};
use super::{
    hub::Hub,
    send::{Budgeted, Streamed, streamed},
};

/// Room for the most names at their longest, and for Envoy's list of its extensions.
const REQUEST_BYTES: usize = 512 << 10;

#[derive(Debug)]
pub(crate) struct Ads(Arc<Shared>);

impl Ads {
    pub(crate) fn new(hub: Hub) -> Self {
        Self(Arc::new(Shared::new(hub)))
    }

    /// Resolves if a task that keeps an assignment up to date panics, since its clients would
    /// otherwise route to old endpoints for ever.
    pub(crate) fn task_died(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.assignments.task_died()
    }

    pub(crate) fn into_server(self) -> Budgeted<AggregatedDiscoveryServiceServer<Self>> {
        let budget = self.0.hub.budget().clone();
        let server = AggregatedDiscoveryServiceServer::new(self);
        Budgeted::new(server.max_decoding_message_size(REQUEST_BYTES), budget)
    }
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for Ads {
    type StreamAggregatedResourcesStream = Streamed<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream =
        BoxStream<'static, Result<DeltaDiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let caller = Caller::of(&request)?;
        let stream = AdsStream::new(self.0.clone(), caller, request.into_inner().boxed())?;
        Ok(streamed(stream.responses()))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        Err(Status::unimplemented("only state-of-the-world xDS is served; use api_type GRPC"))
    }
}
