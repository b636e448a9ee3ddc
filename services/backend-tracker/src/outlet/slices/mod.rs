//! Writes EndpointSlices for the Services that ask for them, while this tracker holds the Lease.
//!
//! ```text
//!        the Lease --starts and ends--> term: watches on Services, our slices and Nodes
//!                                         | one task for each Service
//!                               hub --> worker (backends, layout) --> api --> API server
//! ```
//!
//! `service`, `backends` and `layout` do no I/O. A worker is an ordinary subscriber of
//! the hub, so a slow API server delays no router.

mod api;
mod backends;
mod layout;
mod model;
mod options;
mod service;
mod term;
#[cfg(test)]
mod tests;
mod wire;
mod worker;
mod zones;

use std::{convert::Infallible, sync::Arc};

use opentelemetry::metrics::Gauge;
use readyline_serve::{Drain, telemetry::meter};

use self::api::SliceApi;
pub(crate) use self::options::SliceOptions;
use super::Hub;
use crate::kubernetes::{ApiServer, Elector, each_or_all};

pub(crate) struct SliceWriter {
    options: SliceOptions,
    /// `None` for all.
    namespaces: Vec<Option<String>>,
    hub: Hub,
    server: ApiServer,
    elector: Elector,
    leader: Gauge<u64>,
}

impl SliceWriter {
    pub(crate) fn new(
        options: &SliceOptions,
        namespaces: &[String],
        hub: Hub,
        server: ApiServer,
    ) -> Self {
        let namespaces: Vec<_> = each_or_all(namespaces).collect();
        // A namespace that is closed to every replica must not leave the others without a writer.
        let is_fit = {
            let (hub, namespaces) = (hub.clone(), namespaces.clone());
            move || {
                namespaces.iter().any(|namespace| {
                    hub.sources().has_current_permanent_feeds(namespace.as_deref())
                })
            }
        };
        let leader = meter()
            .u64_gauge("readyline.slices.leader")
            .with_description("1 while this tracker holds the Lease and writes EndpointSlices")
            .build();
        let elector = Elector::new(options.lease(), server.clone(), Box::new(is_fit));
        Self { options: options.clone(), namespaces, hub, server, elector, leader }
    }

    /// Ends only after `drain` has started, and the Lease has been given up.
    pub(crate) async fn run(mut self, drain: Drain) {
        tokio::select! {
            () = drain.started() => {}
            never = self.serve_terms() => match never {},
        }
        self.leader.record(0, &[]);
        self.elector.release().await;
    }

    async fn serve_terms(&mut self) -> Infallible {
        loop {
            self.leader.record(0, &[]);
            let fence = self.elector.acquire().await;
            self.leader.record(1, &[]);
            let (server, holder) = (self.server.clone(), self.elector.holder());
            let api = Arc::new(SliceApi::new(server, fence, holder, self.options.slice_writes));
            tokio::select! {
                () = self.elector.hold() => {}
                never = term::run(api, &self.hub, &self.namespaces) => match never {},
            }
        }
    }
}
