//! The changes that one subscriber has not been sent yet.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use crate::core::{BackendView, Uid};

/// Room that an empty backlog keeps, so that ordinary changes do not allocate.
const IDLE_CAPACITY: usize = 8;

/// Holds only the latest view of each backend, in the order in which they first changed. Keeping
/// that order lets a router hear of a replacement before the withdrawal that followed it.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    order: VecDeque<Uid>,
    by_uid: HashMap<Uid, Arc<BackendView>>,
}

impl Backlog {
    pub(super) fn push(&mut self, view: &Arc<BackendView>) {
        let uid = &view.identity.uid;
        if self.by_uid.insert(uid.clone(), view.clone()).is_none() {
            self.order.push_back(uid.clone());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    /// Takes up to `limit` of the oldest changes.
    pub(super) fn take(&mut self, limit: usize) -> Vec<Arc<BackendView>> {
        let oldest = self.order.drain(..limit.min(self.order.len()));
        let views = oldest.filter_map(|uid| self.by_uid.remove(&uid)).collect();
        if self.order.is_empty() {
            self.order.shrink_to(IDLE_CAPACITY);
            self.by_uid.shrink_to(IDLE_CAPACITY);
        }
        views
    }
}
