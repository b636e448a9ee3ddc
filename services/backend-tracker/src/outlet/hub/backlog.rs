//! The changes that one subscriber has not been sent yet.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use readyline_tracker_core::{BackendView, Uid};

use crate::outlet::size::{encoded_bytes, heap_bytes};

/// Room that an empty backlog keeps, so that ordinary changes do not allocate.
const IDLE_CAPACITY: usize = 8;

/// A backend's latest view. The hub holds that too, unless the backend has been removed.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) view: Arc<BackendView>,
    pub(super) removal: Option<Arc<Removal>>,
}

/// Counts a removed backend's last view in `total`, once, for as long as any backlog holds it.
#[derive(Debug)]
pub(super) struct Removal {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Removal {
    pub(super) fn new(view: &BackendView, total: Arc<AtomicUsize>) -> Arc<Self> {
        let bytes = heap_bytes(view);
        total.fetch_add(bytes, Relaxed);
        Arc::new(Self { bytes, total })
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl Change {
    pub(super) fn removed_bytes(&self) -> usize {
        self.removal.as_ref().map_or(0, |removal| removal.bytes)
    }
}

/// Holds only the latest view of each backend, in the order in which they first changed. Keeping
/// that order lets a router hear of a replacement before the withdrawal that followed it.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    order: VecDeque<Uid>,
    by_uid: HashMap<Uid, Change>,
    removed_bytes: usize,
}

impl Backlog {
    pub(super) fn push(&mut self, change: Change) {
        self.removed_bytes += change.removed_bytes();
        let uid = change.view.identity.uid.clone();
        match self.by_uid.insert(uid.clone(), change) {
            Some(replaced) => self.removed_bytes -= replaced.removed_bytes(),
            None => self.order.push_back(uid),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    /// The size of its removed backends, which other backlogs may hold too.
    pub(super) fn removed_bytes(&self) -> usize {
        self.removed_bytes
    }

    /// The size of its own tables, or 0 while they are no larger than an idle stream's.
    pub(super) fn table_bytes(&self) -> usize {
        if self.order.capacity() <= IDLE_CAPACITY {
            return 0;
        }
        // A hash table has a control byte for each slot, and keeps an eighth of its slots free.
        let table = self.by_uid.capacity() * (size_of::<(Uid, Change)>() + 1) * 8 / 7;
        self.order.capacity() * size_of::<Uid>() + table
    }

    /// Takes the oldest changes, until they fill a message of `message_bytes`.
    pub(super) fn take(&mut self, message_bytes: usize) -> Vec<Arc<BackendView>> {
        let (mut views, mut bytes) = (Vec::new(), 0);
        while bytes < message_bytes
            && let Some(change) = self.order.pop_front().and_then(|uid| self.by_uid.remove(&uid))
        {
            self.removed_bytes -= change.removed_bytes();
            bytes += encoded_bytes(&change.view);
            views.push(change.view);
        }
        if self.order.is_empty() {
            self.order.shrink_to(IDLE_CAPACITY);
            self.by_uid.shrink_to(IDLE_CAPACITY);
        }
        views
    }
}
