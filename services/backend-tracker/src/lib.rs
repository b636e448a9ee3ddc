//! Probes starting backends and streams their readiness to routers.
//!
//! ```text
//! source  --events-->  driver  <-->  core (no I/O)
//!                      |    \
//!                   probe    outlet: hub --> one stream for each router
//! ```
//!
//! This crate serves Readyline's own binaries. Routers link `readyline-client`.

mod clock;
mod core;
mod driver;
mod outlet;
mod probe;
mod source;

use std::num::NonZeroU32;

use readyline_proto::{
    limits::TRACKER_REQUEST_BYTES, v1::backend_tracker_server::BackendTrackerServer,
};
use readyline_serve::{DeclaredCidrs, Drain, Server};
use tokio::{sync::mpsc, task::JoinSet};
use tonic::transport::Channel;

use crate::{
    clock::Clock,
    core::{Budgets, Tracker},
    driver::{Driver, INPUT_QUEUE, Input},
    outlet::{Hub, Service},
    probe::Prober,
    source::StoreSource,
};

/// The tracker's own flags.
#[derive(Clone, Debug, clap::Args)]
pub struct TrackerOptions {
    /// The most fast retries a second, over all backends, after a refused connection
    #[arg(long, env = "READYLINE_REFUSED_BUDGET", value_name = "N", default_value = "20000")]
    refused_budget: NonZeroU32,

    /// The most fast retries a second, over all backends, after any other failure
    #[arg(long, env = "READYLINE_REQUEST_BUDGET", value_name = "N", default_value = "500")]
    request_budget: NonZeroU32,
}

/// Why the tracker could not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrackerError {
    /// The probers' TLS settings were refused.
    #[error("cannot set up TLS for probes")]
    Tls(#[from] rustls::Error),
    /// A task ended that the tracker cannot do without.
    #[error("an essential task of the tracker died")]
    TaskDied,
}

/// A tracker that is attached to a server, and probes nothing until it is run.
pub struct BackendTracker {
    driver: Driver,
    inputs: mpsc::Receiver<Input>,
    source: StoreSource,
    hub: Hub,
    drain: Drain,
}

impl BackendTracker {
    /// Adds the gRPC service to `server`, which is not ready until the first sync from `store`.
    pub fn add_to(
        server: &mut Server,
        options: &TrackerOptions,
        store: Channel,
        cidrs: DeclaredCidrs,
    ) -> Result<Self, TrackerError> {
        let (clock, hub) = (Clock::start(), Hub::default());
        let (sender, inputs) = mpsc::channel(INPUT_QUEUE);
        let service = Service { hub: hub.clone(), inputs: sender.clone(), clock };
        server.add(
            BackendTrackerServer::new(service).max_decoding_message_size(TRACKER_REQUEST_BYTES),
        );

        let tracker = Tracker::new(Budgets::new(options.refused_budget, options.request_budget));
        let first_sync = server.health().pending("first sync from revision-state");
        Ok(Self {
            driver: Driver::new(tracker, clock, hub.clone(), Prober::new()?, first_sync),
            inputs,
            source: StoreSource::new(store, cidrs, clock, sender),
            hub,
            drain: server.drain().clone(),
        })
    }

    /// Tracks backends until the server drains, then ends every router's stream.
    pub async fn run(self) -> Result<(), TrackerError> {
        let mut tasks: JoinSet<()> = JoinSet::new();
        tasks.spawn(self.driver.run(self.inputs));
        tasks.spawn(self.source.run());
        let outcome = tokio::select! {
            () = self.drain.started() => Ok(()),
            _ = tasks.join_next() => Err(TrackerError::TaskDied),
        };
        self.hub.drain();
        outcome
    }
}
