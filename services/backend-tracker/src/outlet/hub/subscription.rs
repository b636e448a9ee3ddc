//! What one subscriber is owed, and how it takes that.

use std::{sync::Arc, task::Waker};

use super::{Hub, MIN_BACKLOG_LIMIT, Refusal, Scope, SubscriberId};
use crate::{core::BackendView, outlet::backlog::Backlog};

/// Bounds the time for which one subscriber holds the lock.
const CHANGES_PER_TURN: usize = 256;

/// What a subscriber is to be sent next.
#[derive(Debug)]
pub(in crate::outlet) enum Delivery {
    Snapshot { views: Vec<Arc<BackendView>>, stale: bool },
    Changes(Vec<Arc<BackendView>>),
    Staleness(bool),
}

#[derive(Debug, Default)]
pub(super) struct Subscriber {
    /// `None` while it is owed a snapshot, which will hold every change so far.
    backlog: Option<Backlog>,
    backlog_limit: usize,
    told_stale: bool,
    /// Its snapshot could not speak for declared backends. It hears of them in the next one, and
    /// not before, when those that it still routes to may not have been probed yet.
    pods_only: bool,
    waker: Option<Waker>,
}

/// A place in the hub, given up on drop.
#[derive(Debug)]
pub(in crate::outlet) struct Subscription {
    pub(super) hub: Hub,
    pub(super) id: SubscriberId,
    pub(super) scope: Scope,
}

impl Subscriber {
    /// Returns whether this change made its backlog outgrow a snapshot.
    pub(super) fn note(&mut self, view: &Arc<BackendView>) -> bool {
        if self.pods_only && !view.is_pod() {
            return false;
        }
        self.backlog.iter_mut().for_each(|backlog| backlog.push(view));
        self.wake();
        self.backlog.take_if(|backlog| backlog.len() > self.backlog_limit).is_some()
    }

    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Subscription {
    /// The next thing to send. With `Ok(None)`, `waker` is woken once there may be something.
    pub(in crate::outlet) fn poll(&self, waker: &Waker) -> Result<Option<Delivery>, Refusal> {
        let mut state = self.hub.lock();
        let freshness = state.freshness(&self.scope)?;
        let stale = !freshness.is_current();
        // A single workload is answered without the store only if it is made of Pods.
        let pods_only = state.sources.lacks_declared() && !matches!(self.scope, Scope::Workload(_));
        let is_owed = |s: &Subscriber| s.backlog.is_none() || (s.pods_only && !pods_only);
        let is_owed_snapshot = state.subscribers.get(&self.id).is_some_and(is_owed);
        let snapshot = (is_owed_snapshot && freshness.has_synced())
            .then(|| state.snapshot(&self.scope))
            .flatten();
        let subscriber = state.subscribers.entry(self.id).or_default();

        if let Some(views) = snapshot {
            subscriber.backlog = Some(Backlog::default());
            subscriber.backlog_limit = views.len().max(MIN_BACKLOG_LIMIT);
            (subscriber.told_stale, subscriber.pods_only) = (stale, pods_only);
            return Ok(Some(Delivery::Snapshot { views, stale }));
        }
        let stale = stale || subscriber.pods_only;
        if let Some(backlog) = &mut subscriber.backlog {
            if backlog.len() > 0 {
                return Ok(Some(Delivery::Changes(backlog.take(CHANGES_PER_TURN))));
            }
            if std::mem::replace(&mut subscriber.told_stale, stale) != stale {
                return Ok(Some(Delivery::Staleness(stale)));
            }
        }
        subscriber.waker = Some(waker.clone());
        Ok(None)
    }

    /// Counts from 1, over all subscriptions ever made.
    pub(in crate::outlet) fn number(&self) -> u64 {
        self.id
    }

    pub(in crate::outlet) fn is_stale(&self) -> bool {
        self.hub.is_stale(&self.scope).unwrap_or(true) || self.has_pods_only()
    }

    /// Whether its latest snapshot left declared backends out.
    pub(in crate::outlet) fn has_pods_only(&self) -> bool {
        self.hub.lock().subscribers.get(&self.id).is_some_and(|subscriber| subscriber.pods_only)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.hub.lock();
        state.subscribers.remove(&self.id);
        state.audiences.leave(&self.scope, self.id);
    }
}
