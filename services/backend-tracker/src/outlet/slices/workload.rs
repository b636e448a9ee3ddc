//! What the hub says of a Service's workload, and how far that can be trusted.

use std::{sync::Arc, task::Waker};

use readyline_proto::WorkloadName;

use super::{backends::Backends, service::Publication};
use crate::outlet::{
    Hub,
    hub::{Delivery, Subscription},
    scope::Scope,
};

/// Whether `workload` has no Pod and no declared backend. `None` while the tracker cannot tell.
pub(super) fn lacks_backends(hub: &Hub, workload: &WorkloadName) -> Option<bool> {
    if hub.has_backends(workload) {
        return Some(false);
    }
    let is_current = hub.is_stale(&Scope::Workload(workload.clone())) == Ok(false);
    // A first list may have ended in between.
    is_current.then(|| !hub.has_backends(workload))
}

#[derive(Default)]
pub(super) struct WorkloadSubscription {
    subscription: Option<Subscription>,
    has_snapshot: bool,
    is_stale: bool,
    has_been_current: bool,
}

impl WorkloadSubscription {
    /// Subscribes if need be, and applies all that the hub has to `backends`.
    pub(super) fn poll(
        &mut self,
        hub: &Hub,
        publication: &Arc<Publication>,
        backends: &mut Backends,
        waker: &Waker,
    ) {
        if self.subscription.is_none() {
            self.subscription = hub.subscribe(Scope::Workload(publication.workload.clone())).ok();
        }
        while let Some(subscription) = &self.subscription {
            match subscription.poll(waker) {
                Ok(Some(Delivery::Snapshot { views, stale })) => {
                    (self.has_snapshot, self.is_stale) = (true, stale);
                    backends.reset(Some(publication.clone()), views);
                }
                Ok(Some(Delivery::Changes(views))) => {
                    views.into_iter().for_each(|view| backends.update(view));
                }
                Ok(Some(Delivery::Staleness(stale))) => self.is_stale = stale,
                Ok(None) => break,
                Err(_) => *self = Self::default(),
            }
        }
        self.has_been_current |= self.has_snapshot && !self.is_stale;
    }

    /// If not, the hub will not wake the worker, which has to try again.
    pub(super) fn is_subscribed(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) fn has_been_current(&self) -> bool {
        self.has_been_current
    }
}
