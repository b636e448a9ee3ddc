//! Whether a server is ready, as a set of named things that it still waits for.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::watch;
use tonic_health::{ServingStatus, server::HealthReporter};

/// The health service's name for "the process works", which is true before it is ready.
const LIVENESS_SERVICE: &str = "liveness";

/// A server's readiness. It is ready while nothing is pending.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pending: Arc<watch::Sender<BTreeSet<&'static str>>>,
}

/// Keeps a server not ready until it is dropped.
#[derive(Debug)]
#[must_use = "the server is ready again as soon as this is dropped"]
pub struct Pending {
    health: Health,
    what: &'static str,
}

impl Health {
    /// Marks the server not ready because of `what`, a phrase that no other caller uses.
    pub fn pending(&self, what: &'static str) -> Pending {
        self.pending.send_modify(|pending| _ = pending.insert(what));
        Pending { health: self.clone(), what }
    }

    /// Resolves once `what` is no longer pending.
    pub fn done(&self, what: &'static str) -> impl Future<Output = ()> + Send + use<> {
        let mut changes = self.changes();
        async move { _ = changes.wait_for(|pending| !pending.contains(what)).await }
    }

    pub(crate) fn still_pending(&self) -> Vec<&'static str> {
        self.pending.borrow().iter().copied().collect()
    }

    /// Tells the standard health service how the server and its `services` stand now.
    pub(crate) async fn report(&self, reporter: &HealthReporter, services: &[&'static str]) {
        let ready = self.pending.borrow().is_empty();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in [""].iter().chain(services) {
            reporter.set_service_status(service, status).await;
        }
        reporter.set_service_status(LIVENESS_SERVICE, ServingStatus::Serving).await;
    }

    pub(crate) fn changes(&self) -> watch::Receiver<BTreeSet<&'static str>> {
        self.pending.subscribe()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.health.pending.send_modify(|pending| _ = pending.remove(self.what));
    }
}
