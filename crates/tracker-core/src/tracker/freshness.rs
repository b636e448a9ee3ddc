//! How sources become current and stale.

use std::sync::Arc;

use super::Tracker;
use crate::{FeedId, Freshness, Output, Source, Sources, Time, Uid};

impl Tracker {
    pub fn sources(&self) -> &Arc<Sources> {
        &self.shared.sources
    }

    /// The source has handed over every change that was made before `as_of`, and follows the rest
    /// as they come. That is not enough if the process has been paused since.
    pub fn handle_source_current(&mut self, source: Source, as_of: Time, now: Time) {
        let missed = self.pauses.cause_since(as_of).filter(|_| source != Source::Namespaces);
        self.set_freshness(source, missed.map_or(Freshness::Current, Freshness::CatchingUp), now);
    }

    /// The API server has denied the tracker the right to list or watch.
    pub fn handle_source_forbidden(&mut self, source: Source, cause: &str, now: Time) {
        match self.sources().get(source).is_some_and(Freshness::has_synced) {
            true => self.handle_source_lost(source, cause, now),
            false => self.set_freshness(source, Freshness::Forbidden(cause.into()), now),
        }
    }

    pub fn handle_source_lost(&mut self, source: Source, cause: &str, now: Time) {
        let freshness = match self.sources().get(source) {
            Some(known) if known.has_synced() => Freshness::Lost(cause.into()),
            // Routers are being served without it, and another failure must not end that.
            Some(Freshness::Forbidden(_)) => Freshness::Forbidden(cause.into()),
            _ => Freshness::Failing(cause.into()),
        };
        self.set_freshness(source, freshness, now);
    }

    /// A feed has started whose Pods are all in `namespace`.
    pub fn handle_feed_started(&mut self, feed: FeedId, namespace: &str, now: Time) {
        Arc::make_mut(&mut self.shared.sources).add_feed(feed, namespace, now);
        self.publish_sources();
    }

    /// The feed's Pods are no longer to be tracked.
    pub fn handle_feed_ended(&mut self, feed: FeedId, now: Time) {
        self.list_by_feed.remove(&feed);
        self.remove_pods_of(feed, |_| true, now);
        Arc::make_mut(&mut self.shared.sources).remove_feed(feed);
        self.publish_sources();
    }

    pub(super) fn set_freshness(&mut self, source: Source, freshness: Freshness, now: Time) {
        let Some(known) = self.sources().get(source).filter(|known| **known != freshness) else {
            return;
        };
        let affected: Vec<Uid> = match source {
            Source::Pods(feed) if known.is_current() != freshness.is_current() => {
                let own = (feed, Uid::default())..(feed + 1, Uid::default());
                self.unready_pods.range(own).map(|(_, uid)| uid.clone()).collect()
            }
            Source::Store if matches!(known, Freshness::CatchingUp(_)) => {
                self.declared.iter().cloned().collect()
            }
            _ => Vec::new(),
        };
        Arc::make_mut(&mut self.shared.sources).set(source, freshness, now);
        affected.iter().for_each(|uid| self.advance(uid, now, now));
        if let Source::Pods(_) = source {
            // Routers must have every Ready Pod before they hear that a feed is current.
            self.reconsider_held(now);
        }
        self.publish_sources();
    }

    pub(super) fn publish_sources(&mut self) {
        self.update_node_staleness();
        self.shared.outputs.push_back(Output::Sources(self.shared.sources.clone()));
    }
}
