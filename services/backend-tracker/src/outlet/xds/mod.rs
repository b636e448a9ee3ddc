//! The xDS outlet: state-of-the-world ADS, for gRPC's own clients and for Envoy.
//!
//! ```text
//! hub --> assignments (one for each name, encoded once) --> stream <--> session (no I/O)
//! ```
//!
//! A name is `NAMESPACE/WORKLOAD[:PORT]`. It has a Listener, a Cluster and an assignment whether or
//! not the workload exists, so that a client can wait for its first backend.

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
