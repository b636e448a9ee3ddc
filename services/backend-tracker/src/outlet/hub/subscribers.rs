//! All subscribers, and the bound on their backlogs in total.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use readyline_proto::WorkloadName;
use readyline_tracker_core::BackendView;

use super::{
    audiences::{Audiences, SubscriberId},
    backlog::{Change, Removal},
    subscriber::Subscriber,
};
use crate::outlet::scope::Scope;

#[derive(Debug, Default)]
pub(super) struct Subscribers {
    by_id: HashMap<SubscriberId, Subscriber>,
    audiences: Audiences,
    last_id: SubscriberId,
    usage: Usage,
    backlog_limit: usize,
    overflows: u64,
}

/// The memory that the backlogs of remote clients take.
#[derive(Debug, Default)]
struct Usage {
    tables: usize,
    removed: Arc<AtomicUsize>,
}

impl Subscribers {
    pub(super) fn new(backlog_limit: usize) -> Self {
        Self { backlog_limit, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.usage.bytes()
    }

    pub(super) fn overflows(&self) -> u64 {
        self.overflows
    }

    pub(super) fn add(&mut self, scope: &Scope, subscriber: Subscriber) -> SubscriberId {
        self.last_id += 1;
        self.by_id.insert(self.last_id, subscriber);
        self.audiences.join(scope, self.last_id);
        self.last_id
    }

    pub(super) fn remove(&mut self, scope: &Scope, id: SubscriberId) {
        self.usage.tables -= self.by_id.remove(&id).map_or(0, |gone| gone.table_bytes());
        self.audiences.leave(scope, id);
    }

    pub(super) fn get(&self, id: SubscriberId) -> Option<&Subscriber> {
        self.by_id.get(&id)
    }

    pub(super) fn modify<T>(
        &mut self,
        id: SubscriberId,
        modify: impl FnOnce(&mut Subscriber) -> T,
    ) -> Option<T> {
        Some(self.usage.track(self.by_id.get_mut(&id)?, modify))
    }

    pub(super) fn wake_all(&mut self) {
        self.by_id.values_mut().for_each(Subscriber::wake);
    }

    pub(super) fn wake_audience(&mut self, workload: &WorkloadName) {
        for id in self.audiences.of(workload) {
            self.by_id.get_mut(id).map(Subscriber::wake);
        }
    }

    pub(super) fn publish_update(&mut self, view: Arc<BackendView>) {
        self.publish(&Change { view, removal: None });
    }

    pub(super) fn publish_removal(&mut self, view: Arc<BackendView>) {
        let removal = Some(Removal::new(&view, self.usage.removed.clone()));
        self.publish(&Change { view, removal });
    }

    fn publish(&mut self, change: &Change) {
        let Self { by_id, audiences, usage, backlog_limit, overflows, .. } = self;
        // One change can double every backlog's table, so the limit is checked after each. This
        // change's own view cannot be freed yet, and so must not make each check fail.
        let (limit, target) = (*backlog_limit, *backlog_limit / 4 * 3);
        let unfreeable = change.removed_bytes();
        for id in audiences.of(&change.view.identity.workload) {
            let Some(subscriber) = by_id.get_mut(id) else { continue };
            *overflows += u64::from(usage.track(subscriber, |own| own.note(change)));
            if usage.bytes() > limit + unfreeable {
                *overflows += shed(by_id, usage, target + unfreeable);
            }
        }
    }
}

impl Usage {
    fn bytes(&self) -> usize {
        self.tables + self.removed.load(Relaxed)
    }

    /// Keeps the count right across a change to `subscriber`.
    fn track<T>(
        &mut self,
        subscriber: &mut Subscriber,
        modify: impl FnOnce(&mut Subscriber) -> T,
    ) -> T {
        self.tables -= subscriber.table_bytes();
        let result = modify(subscriber);
        self.tables += subscriber.table_bytes();
        result
    }
}

/// Brings `usage` down to `target`. Stalled subscribers are evicted, the largest first. Only if
/// that is not enough do others lose their backlogs, and those get a new snapshot instead. Returns
/// how many did.
fn shed(by_id: &mut HashMap<SubscriberId, Subscriber>, usage: &mut Usage, target: usize) -> u64 {
    let behind = by_id.values_mut().filter(|subscriber| subscriber.held_bytes() > 0);
    let mut behind: Vec<(bool, &mut Subscriber)> = behind.map(|s| (s.is_stalled(), s)).collect();
    behind.sort_by_cached_key(|(is_stalled, own)| Reverse((*is_stalled, own.held_bytes())));
    let mut overflows: u64 = 0;
    for (is_stalled, subscriber) in behind {
        if usage.bytes() <= target {
            break;
        }
        let free = if is_stalled { Subscriber::evict } else { Subscriber::drop_backlog };
        usage.track(subscriber, free);
        overflows += u64::from(!is_stalled);
    }
    overflows
}
