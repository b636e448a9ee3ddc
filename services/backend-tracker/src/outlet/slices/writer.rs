//! Stands for the Lease, and runs the leader for as long as it is held.

use std::{convert::Infallible, num::NonZeroU32, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, select_all},
};
use readyline_serve::Drain;
use tokio::time::sleep;

use super::{
    api::SliceApi, events::EventApi, health::WriterHealth, leader::Leader, monitor::Monitor,
    options::SliceOptions, throttle::Throttle, watches::Watches, zones::Zones,
};
use crate::{
    kubernetes::{ApiServer, Candidate, Elector, Fitness, each_or_all},
    outlet::Hub,
    problems::Problems,
};

/// After it gave the Lease up as unfit, a tracker lets the others try first. They look every second.
const STAND_BACK: Duration = Duration::from_secs(3);

pub(crate) struct SliceWriter {
    /// `None` for all.
    namespaces: Vec<Option<String>>,
    writes_per_second: NonZeroU32,
    hub: Hub,
    server: ApiServer,
    problems: Problems,
    health: Arc<WriterHealth>,
    elector: Elector,
    /// One for each namespace.
    monitors: Vec<BoxFuture<'static, Infallible>>,
}

impl SliceWriter {
    pub(crate) fn new(
        options: &SliceOptions,
        namespaces: &[String],
        hub: Hub,
        server: ApiServer,
        problems: &Problems,
    ) -> Self {
        let namespaces: Vec<_> = each_or_all(namespaces).collect();
        let standby = namespaces.iter().map(|namespace| {
            let watches = Watches::new(&server, namespace.as_deref());
            (watches.health(), Monitor::new(hub.clone(), problems.reporter()).run(watches).boxed())
        });
        let (standby, monitors) = standby.unzip();
        let health =
            Arc::new(WriterHealth::new(hub.clone(), namespaces.clone(), standby, problems));
        let elector =
            Elector::new(options.lease(), server.clone(), health.clone(), problems.reporter());
        let (writes_per_second, problems) = (options.slice_writes, problems.clone());
        Self { namespaces, writes_per_second, hub, server, problems, health, elector, monitors }
    }

    /// Ends only after `drain` has started, and the Lease has been given up.
    pub(crate) async fn run(mut self, drain: Drain) {
        let (health, monitors) = (self.health.clone(), select_all(self.monitors.drain(..)));
        tokio::select! {
            () = drain.started() => {}
            never = self.lead_when_elected() => match never {},
            never = health.keep_reporting() => match never {},
            (never, ..) = monitors => match never {},
        }
        health.set_leading(None);
        self.elector.release().await;
    }

    async fn lead_when_elected(&mut self) -> Infallible {
        loop {
            let fence = self.elector.acquire().await;
            let server = &self.server;
            let throttle = Throttle::new(server.clone(), fence.clone(), self.writes_per_second);
            let leader = Leader {
                server: server.clone(),
                slices: Arc::new(SliceApi::new(throttle)),
                events: Arc::new(EventApi::new(server.clone(), fence, self.elector.holder())),
                hub: self.hub.clone(),
                problems: self.problems.clone(),
                zones: Zones::default(),
            };
            let watches = self.namespaces.iter().map(|own| Watches::new(server, own.as_deref()));
            let watches: Vec<_> = watches.collect();
            self.health.set_leading(Some(watches.iter().map(Watches::health).collect()));
            tokio::select! {
                () = self.elector.hold() => {}
                never = leader.run(watches) => match never {},
            }
            let was_unfit = self.health.fitness() != Fitness::Fit;
            self.health.set_leading(None);
            if was_unfit {
                sleep(STAND_BACK).await;
            }
        }
    }
}
