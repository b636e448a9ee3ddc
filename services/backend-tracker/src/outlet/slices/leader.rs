//! What runs while this tracker holds the Lease: watches that start from fresh lists, and the
//! workers. Dropping it stops them all.
//!
//! A new leader writes only what differs. Trackers may differ on early Pods, so one that has only
//! just started withdraws those until its own probes have passed.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::select_all;
use kube::runtime::watcher::Event;
use tokio::{sync::watch, task::JoinSet, time::timeout};

use super::{
    api::SliceApi, dispatcher::Dispatcher, events::EventApi, watches::Watches, wire::SliceFields,
    worker::Worker, zones::Zones,
};
use crate::{
    kubernetes::ApiServer, outlet::Hub, problems::Problems, tasks::output_unless_cancelled,
};

/// A new leader waits for the Nodes so as not to strip the zones that the last one wrote. After
/// this long, endpoints without a zone are better than endpoints that are out of date.
const ZONES_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Leader {
    pub(super) server: ApiServer,
    pub(super) slices: Arc<SliceApi>,
    pub(super) events: Arc<EventApi>,
    pub(super) hub: Hub,
    pub(super) problems: Problems,
    pub(super) zones: Zones,
}

impl Leader {
    /// `watches` has a pair for each namespace, or one for all.
    pub(super) async fn run(&self, watches: Vec<Watches<SliceFields>>) -> Infallible {
        let (announce, mut zone_changes) = watch::channel(());
        let write = async {
            _ = timeout(ZONES_TIMEOUT, zone_changes.changed()).await;
            let each = watches.into_iter().map(|pair| Box::pin(self.dispatch(pair, &zone_changes)));
            select_all(each.collect::<Vec<_>>()).await.0
        };
        tokio::select! {
            never = self.zones.follow(&self.server, &announce) => never,
            never = write => never,
        }
    }

    async fn dispatch(
        &self,
        mut watches: Watches<SliceFields>,
        zone_changes: &watch::Receiver<()>,
    ) -> Infallible {
        let (mut dispatcher, mut workers) = (Dispatcher::default(), JoinSet::new());
        let mut has_listed_slices = false;
        loop {
            tokio::select! {
                event = watches.slices.next() => {
                    has_listed_slices |= matches!(event, Ok(Event::InitDone));
                    event.into_iter().for_each(|event| dispatcher.handle_slice(event));
                }
                // Listed second, so that no listed slice is newer than what is known of its Service.
                event = watches.services.next(), if has_listed_slices => {
                    event.into_iter().for_each(|event| dispatcher.handle_service(event));
                }
                Some(ended) = workers.join_next() => output_unless_cancelled(ended).unwrap_or(()),
            }
            for (service, mailbox) in dispatcher.take_new_workers() {
                let (api, hub) = (self.slices.clone(), self.hub.clone());
                let problems = self.problems.reporter();
                let worker = Worker::new(service, mailbox, api, hub, self.zones.clone(), problems);
                workers.spawn(worker.run(self.events.clone(), zone_changes.clone()));
            }
        }
    }
}
