//! What all xDS streams share.

use opentelemetry::metrics::{Counter, UpDownCounter};
use readyline_serve::{Quota, telemetry::meter};

use super::{assignments::Assignments, resources::Kind};
use crate::outlet::hub::Hub;

/// The gRPC stream's own limit is apart from this, so that neither outlet can crowd out the other.
const MAX_STREAMS: usize = 20_000;
/// Names over all streams and types. Each costs under a kilobyte.
const MAX_SUBSCRIPTIONS: usize = 300_000;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) hub: Hub,
    pub(super) assignments: Assignments,
    pub(super) streams: Quota,
    pub(super) subscriptions: Quota,
    pub(super) nacks: Counter<u64>,
    pub(super) open_streams: UpDownCounter<i64>,
}

impl Shared {
    pub(super) fn new(hub: Hub) -> Self {
        let meter = meter();
        let nacks = meter.u64_counter("readyline.xds.nacks");
        let open_streams = meter.i64_up_down_counter("readyline.xds.streams");
        let shared = Self {
            assignments: Assignments::new(hub.clone()),
            hub,
            streams: Quota::new(MAX_STREAMS, "xDS streams"),
            subscriptions: Quota::new(MAX_SUBSCRIPTIONS, "xDS subscriptions"),
            nacks: nacks.with_description("Responses that an xDS client refused").build(),
            open_streams: open_streams.with_description("Open xDS streams").build(),
        };
        // A series that starts at its first event hides that event from `increase`.
        Kind::ALL.iter().for_each(|kind| shared.nacks.add(0, &[kind.label()]));
        shared.open_streams.add(0, &[]);
        shared
    }
}
