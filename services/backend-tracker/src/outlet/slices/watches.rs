//! The two watches that writing a namespace's slices depends on.

use std::time::Duration;

use super::{
    service::ServiceFields,
    wire::{MANAGED_BY_LABEL, MANAGER},
};
use crate::kubernetes::{ApiServer, Fields, Recovery, Watch, WatchHealth};

/// A watch that has been failing for this long, or has waited as long for its list, is stalled.
pub(super) const STALL_AFTER: Duration = Duration::from_secs(15);

/// `S` is how much is read of each slice.
pub(super) struct Watches<S> {
    pub(super) services: Watch<ServiceFields>,
    pub(super) slices: Watch<S>,
}

#[derive(Clone, Debug)]
pub(super) struct WatchesHealth {
    services: WatchHealth,
    slices: WatchHealth,
}

impl<S: Fields> Watches<S> {
    /// Without a `namespace`, of all.
    pub(super) fn new(server: &ApiServer, namespace: Option<&str>) -> Self {
        let ours = format!("{MANAGED_BY_LABEL}={MANAGER}");
        Self {
            services: Watch::new(server, namespace, None, Recovery::Resume),
            slices: Watch::new(server, namespace, Some(&ours), Recovery::Resume),
        }
    }

    pub(super) fn health(&self) -> WatchesHealth {
        WatchesHealth { services: self.services.health(), slices: self.slices.health() }
    }
}

impl WatchesHealth {
    pub(super) fn is_working(&self) -> bool {
        self.services.has_synced() && self.slices.has_synced() && self.stall().is_none()
    }

    /// The kind of object whose watch is stalled, and the cause.
    pub(super) fn stall(&self) -> Option<(&'static str, String)> {
        let mut watches =
            [("Service", &self.services), ("EndpointSlice", &self.slices)].into_iter();
        watches.find_map(|(kind, watch)| Some((kind, watch.outage(STALL_AFTER)?)))
    }
}
