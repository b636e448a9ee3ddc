//! A subscriber's handle on the hub.

use std::{
    sync::{Arc, Mutex},
    task::Waker,
};

use readyline_serve::lock;
use readyline_tracker_core::BackendView;

use super::{
    audiences::SubscriberId,
    refusal::Refusal,
    state::State,
    subscriber::{Batch, BatchBytes, Coverage, Subscriber},
};
use crate::outlet::scope::Scope;

/// About 250 changes, which bounds the time for which one subscriber holds the lock.
const CHANGE_BYTES_PER_TURN: usize = 64 << 10;

/// What one of the tracker's own subscribers is to take in next.
#[derive(Debug)]
pub(in crate::outlet) enum Delivery {
    Snapshot { views: Vec<Arc<BackendView>>, stale: bool },
    Changes(Vec<Arc<BackendView>>),
    Staleness(bool),
}

/// Unsubscribes on drop.
#[derive(Debug)]
pub(in crate::outlet) struct Subscription {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) id: SubscriberId,
    pub(super) scope: Scope,
}

impl Subscription {
    /// The next thing to take in, with a snapshot in one piece. With `Ok(None)`, `waker` is woken
    /// once there may be something.
    pub(in crate::outlet) fn poll(&self, waker: &Waker) -> Result<Option<Delivery>, Refusal> {
        let bytes = BatchBytes { snapshot: usize::MAX, changes: CHANGE_BYTES_PER_TURN };
        Ok(self.next_batch(waker, bytes)?.and_then(|batch| match batch {
            Batch::Snapshot { views, stale, .. } => Some(Delivery::Snapshot { views, stale }),
            Batch::Changes(views) => Some(Delivery::Changes(views)),
            Batch::Staleness(stale) => Some(Delivery::Staleness(stale)),
            // Only a remote client is evicted.
            Batch::Evicted => None,
        }))
    }

    /// As [`Self::poll`], but no more than fills one message of about `message_bytes`.
    pub(in crate::outlet) fn poll_message(
        &self,
        waker: &Waker,
        message_bytes: usize,
    ) -> Result<Option<Batch>, Refusal> {
        self.next_batch(waker, BatchBytes { snapshot: message_bytes, changes: message_bytes })
    }

    fn next_batch(&self, waker: &Waker, bytes: BatchBytes) -> Result<Option<Batch>, Refusal> {
        let state = &mut *lock(&self.state);
        let freshness = state.freshness(&self.scope)?;
        let waiting = state.subscribers.get(self.id).filter(|own| own.wants_snapshot());
        let coverage = waiting.map_or(Coverage::Nothing, |subscriber| {
            state.coverage(&self.scope, &freshness, subscriber.has_pods_only())
        });
        let batch = state.subscribers.modify(self.id, |subscriber| {
            let stale = !freshness.is_current();
            let batch = subscriber.next_batch(&state.backends, &self.scope, coverage, stale, bytes);
            if batch.is_none() {
                subscriber.wake_later(waker);
            }
            batch
        });
        Ok(batch.flatten())
    }

    /// Counts from 1, over all subscriptions ever made.
    pub(in crate::outlet) fn number(&self) -> u64 {
        self.id
    }

    pub(in crate::outlet) fn is_stale(&self) -> bool {
        let state = lock(&self.state);
        !state.freshness(&self.scope).is_ok_and(|freshness| freshness.is_current())
            || state.subscribers.get(self.id).is_some_and(Subscriber::has_pods_only)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.state).subscribers.remove(&self.scope, self.id);
    }
}
