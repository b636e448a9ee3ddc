//! Carries what the watches show of one Service to its worker. Only the latest state of each
//! object is kept, so a slow worker makes no queue.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    task::Wake,
};

use readyline_serve::lock;
use tokio::sync::Notify;

use super::{
    model::{SliceName, Stored},
    service::Intent,
};

#[derive(Debug, Default)]
pub(super) struct Mailbox {
    updates: Mutex<Updates>,
    is_closed: AtomicBool,
    wake_up: Notify,
}

/// What has changed since the worker last looked.
#[derive(Debug, Default)]
pub(super) struct Updates {
    pub(super) intent: Option<Intent>,
    pub(super) slices: HashMap<SliceName, SliceUpdate>,
    /// All the slices in a new list, which has no event for those that were deleted.
    pub(super) listed: Option<HashSet<SliceName>>,
}

#[derive(Debug)]
pub(super) enum SliceUpdate {
    Present(Stored),
    /// Deleted, or no longer ours.
    Gone {
        uid: String,
    },
}

impl Mailbox {
    pub(super) fn send(&self, change: impl FnOnce(&mut Updates)) {
        change(&mut lock(&self.updates));
        self.wake_up.notify_one();
    }

    pub(super) fn take(&self) -> Updates {
        mem::take(&mut lock(&self.updates))
    }

    /// Ends the worker, once it has the answer to any write in flight.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.wake_up.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) async fn woken(&self) {
        self.wake_up.notified().await;
    }
}

/// The hub wakes the worker through its mailbox too.
impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.wake_up.notify_one();
    }
}
