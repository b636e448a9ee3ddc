//! What one subscriber has been sent, and what it is to be sent next.

use std::{sync::Arc, task::Waker};

use readyline_tracker_core::BackendView;

use super::{
    backends::{Backends, Cursor},
    backlog::{Backlog, Change},
};
use crate::outlet::{scope::Scope, send::Account};

/// The changes that a subscriber may fall behind by, or the size of its snapshot if that is more.
pub(in crate::outlet) const MIN_BACKLOG_LIMIT: usize = 1024;

/// One message's worth of what a subscriber is to be sent.
#[derive(Debug)]
pub(in crate::outlet) enum Batch {
    Snapshot {
        views: Vec<Arc<BackendView>>,
        end: bool,
        stale: bool,
        pods_only: bool,
    },
    Changes(Vec<Arc<BackendView>>),
    Staleness(bool),
    /// It stalled while memory was short, and gets nothing more.
    Evicted,
}

/// What a snapshot that began now would hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    /// No snapshot may be sent yet.
    Nothing,
    PodsOnly,
    Whole,
}

/// The most that one batch holds, in bytes once encoded.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchBytes {
    pub(super) snapshot: usize,
    pub(super) changes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Subscriber {
    /// A remote client's. The tracker's own subscribers have none, and are never evicted.
    account: Option<Arc<Account>>,
    snapshot: Option<Snapshot>,
    /// The changes since its snapshot began. `None` while it needs a new snapshot.
    backlog: Option<Backlog>,
    backlog_limit: usize,
    told_stale: bool,
    /// Its snapshot left declared backends out. Their changes are held back too until the next
    /// one, or a healthy backend that has not been probed yet would be withdrawn.
    pods_only: bool,
    /// It lost its backlog to the budget before it could be told whether it had stalled, and has
    /// taken nothing since.
    is_over_budget: bool,
    is_evicted: bool,
    waker: Option<Waker>,
}

/// A snapshot that is being sent.
#[derive(Debug, Default)]
struct Snapshot {
    cursor: Cursor,
    backends_sent: usize,
}

impl Subscriber {
    pub(super) fn new(account: Option<Arc<Account>>) -> Self {
        Self { account, ..Self::default() }
    }

    pub(super) fn has_pods_only(&self) -> bool {
        self.pods_only
    }

    /// Whether [`Self::next_batch`] could begin a snapshot.
    pub(super) fn wants_snapshot(&self) -> bool {
        self.snapshot.is_none() && (self.backlog.is_none() || self.pods_only)
    }

    /// What its backlog's tables count for in the budget.
    pub(super) fn table_bytes(&self) -> usize {
        self.backlog.as_ref().filter(|_| self.account.is_some()).map_or(0, Backlog::table_bytes)
    }

    /// The most of the budget that dropping its backlog could free.
    pub(super) fn held_bytes(&self) -> usize {
        self.table_bytes() + self.backlog.as_ref().map_or(0, Backlog::removed_bytes)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.is_stalled())
    }

    /// Returns whether this change made its backlog outgrow a snapshot.
    pub(super) fn note(&mut self, change: &Change) -> bool {
        if self.pods_only && !change.view.is_pod() {
            return false;
        }
        if self.is_over_budget && self.is_stalled() {
            self.evict();
        }
        if let Some(backlog) = &mut self.backlog {
            let removal = self.account.as_ref().and(change.removal.as_ref()).cloned();
            backlog.push(Change { view: change.view.clone(), removal });
        }
        self.wake();
        self.backlog.take_if(|backlog| backlog.len() > self.backlog_limit).is_some()
    }

    /// It gets a new snapshot, after the one that it may be in the middle of. If it turns out
    /// to have stalled, the next change evicts it.
    pub(super) fn drop_backlog(&mut self) {
        (self.backlog, self.is_over_budget) = (None, true);
    }

    pub(super) fn evict(&mut self) {
        self.account.iter().for_each(|account| account.count_eviction());
        (self.backlog, self.snapshot) = (None, None);
        (self.is_over_budget, self.is_evicted) = (false, true);
        self.wake();
    }

    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(super) fn wake_later(&mut self, waker: &Waker) {
        self.waker = Some(waker.clone());
    }

    pub(super) fn next_batch(
        &mut self,
        backends: &Backends,
        scope: &Scope,
        coverage: Coverage,
        stale: bool,
        bytes: BatchBytes,
    ) -> Option<Batch> {
        if self.is_evicted {
            return Some(Batch::Evicted);
        }
        self.is_over_budget = false;
        let begins_snapshot = match coverage {
            Coverage::Nothing => false,
            Coverage::PodsOnly => self.wants_snapshot() && self.backlog.is_none(),
            Coverage::Whole => self.wants_snapshot(),
        };
        if begins_snapshot {
            self.snapshot = Some(Snapshot::default());
            (self.backlog, self.backlog_limit) = (Some(Backlog::default()), usize::MAX);
            self.pods_only = coverage == Coverage::PodsOnly;
        }
        let (stale, pods_only) = (stale || self.pods_only, self.pods_only);
        if let Some(snapshot) = &mut self.snapshot {
            let (mut views, end) = backends.next_page(scope, &mut snapshot.cursor, bytes.snapshot);
            views.retain(|view| !pods_only || view.is_pod());
            snapshot.backends_sent += views.len();
            if end {
                self.backlog_limit = snapshot.backends_sent.max(MIN_BACKLOG_LIMIT);
                (self.snapshot, self.told_stale) = (None, stale);
            }
            return Some(Batch::Snapshot { views, end, stale, pods_only });
        }
        let backlog = self.backlog.as_mut()?;
        if backlog.len() > 0 {
            return Some(Batch::Changes(backlog.take(bytes.changes)));
        }
        (std::mem::replace(&mut self.told_stale, stale) != stale).then_some(Batch::Staleness(stale))
    }
}
