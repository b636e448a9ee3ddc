//! The xDS outlet: state-of-the-world ADS, for gRPC's own clients and for Envoy.
//!
//! ```text
//! hub --> assignments (one for each name, encoded once) --> conversation <--> session (no I/O)
//! ```
//!
//! A name is `NAMESPACE/WORKLOAD[:PORT]`. It has a Listener, a Cluster and an assignment whether or
//! not the workload exists, so that a client can wait for its first backend.

mod assignments;
mod conversation;
mod resources;
mod session;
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
use opentelemetry::metrics::{Counter, UpDownCounter};
use readyline_serve::{Caller, Quota, telemetry::meter};
use tonic::{Request, Response, Status, Streaming};

use self::{assignments::Assignments, conversation::Conversation};
use super::Hub;

/// Room for the most names at their longest, and for Envoy's list of its extensions.
const REQUEST_BYTES: usize = 512 << 10;
/// The gRPC stream's own limit is apart from this, so that neither outlet can crowd out the other.
const MAX_STREAMS: usize = 20_000;
/// Names over all streams and types. Each costs under a kilobyte.
const MAX_SUBSCRIPTIONS: usize = 300_000;

/// What all streams share.
#[derive(Debug)]
struct Shared {
    hub: Hub,
    assignments: Assignments,
    streams: Quota,
    subscriptions: Quota,
    nacks: Counter<u64>,
    open_streams: UpDownCounter<i64>,
}

#[derive(Debug)]
pub(crate) struct Ads(Arc<Shared>);

impl Ads {
    fn new(hub: Hub) -> Self {
        let meter = meter();
        let nacks = meter.u64_counter("readyline.xds.nacks");
        let open_streams = meter.i64_up_down_counter("readyline.xds.streams");
        let shared = Shared {
            assignments: Assignments::new(hub.clone()),
            hub,
            streams: Quota::new(MAX_STREAMS, "xDS streams"),
            subscriptions: Quota::new(MAX_SUBSCRIPTIONS, "xDS subscriptions"),
            nacks: nacks.with_description("Responses that an xDS client refused").build(),
            open_streams: open_streams.with_description("Open xDS streams").build(),
        };
        // A series that starts at its first event hides that event from `increase`.
        resources::Kind::ALL.iter().for_each(|kind| shared.nacks.add(0, &[kind.label()]));
        shared.open_streams.add(0, &[]);
        Self(Arc::new(shared))
    }

    pub(crate) fn server(hub: Hub) -> AggregatedDiscoveryServiceServer<Self> {
        AggregatedDiscoveryServiceServer::new(Self::new(hub))
            .max_decoding_message_size(REQUEST_BYTES)
    }
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for Ads {
    type StreamAggregatedResourcesStream = BoxStream<'static, Result<DiscoveryResponse, Status>>;
    type DeltaAggregatedResourcesStream =
        BoxStream<'static, Result<DeltaDiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let caller = Caller::of(&request)?;
        let conversation = Conversation::new(self.0.clone(), caller, request.into_inner().boxed())?;
        Ok(Response::new(conversation.responses()))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        Err(Status::unimplemented("only state-of-the-world xDS is served; use api_type GRPC"))
    }
}
