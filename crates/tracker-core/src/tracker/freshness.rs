//! How sources become current and stale.

use std::sync::Arc;

use super::Tracker;
use crate::{FeedId, Freshness, Output, Source, Sources, Time};

impl Tracker {
    pub fn sources(&self) -> &Arc<Sources> {
        &self.shared.sources
    }

    /// The source has handed over all that it has.
    pub fn handle_source_current(&mut self, source: Source, now: Time) {
        self.set_freshness(source, Freshness::Current, now);
    }

    pub fn handle_source_lost(&mut self, source: Source, cause: &str, now: Time) {
        let freshness = match self.sources().get(source).is_some_and(Freshness::has_synced) {
            true => Freshness::Lost(cause.into()),
            false => Freshness::Failing(cause.into()),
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
        self.remove_pods_of(feed, |_| true, now);
        Arc::make_mut(&mut self.shared.sources).remove_feed(feed);
        self.publish_sources();
    }

    pub(super) fn is_current(&self, source: Source) -> bool {
        self.sources().get(source).is_some_and(Freshness::is_current)
    }

    fn set_freshness(&mut self, source: Source, freshness: Freshness, now: Time) {
        if self.sources().get(source).is_none_or(|known| *known == freshness) {
            return;
        }
        let has_turned = self.is_current(source) != freshness.is_current();
        Arc::make_mut(&mut self.shared.sources).set(source, freshness, now);
        if let (Source::Pods(feed), true) = (source, has_turned) {
            self.reconsider_feed(feed, now);
        }
        self.publish_sources();
    }

    fn publish_sources(&mut self) {
        self.shared.outputs.push_back(Output::Sources(self.shared.sources.clone()));
    }
}
