//! The latest state of every backend, and who is listening to which.
//!
//! Publishing never waits for a subscriber: it notes the change in each one's backlog and wakes it.
//! A backlog that outgrows a snapshot is dropped, and the subscriber gets a snapshot instead.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Waker,
};

use readyline_proto::WorkloadName;

use super::backlog::Backlog;
use crate::core::{BackendView, Uid};

/// Five times the streams that one tracker is sized for.
pub(super) const MAX_SUBSCRIBERS: usize = 50_000;
/// The changes that a subscriber may fall behind by, or the size of its snapshot if that is more.
pub(super) const MIN_BACKLOG_LIMIT: usize = 1024;
/// Bounds the time for which one subscriber holds the lock.
const CHANGES_PER_TURN: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Workload(WorkloadName),
    Namespace(String),
    Everything,
}

/// Why the hub does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NotSynced,
    Draining,
    TooManySubscribers,
}

/// What a subscriber is to be sent next.
#[derive(Debug)]
pub(super) enum Delivery {
    Snapshot { views: Vec<Arc<BackendView>>, stale: bool },
    Changes(Vec<Arc<BackendView>>),
    Staleness(bool),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Hub(Arc<Mutex<State>>);

type SubscriberId = u64;

#[derive(Debug, Default)]
struct State {
    synced: bool,
    stale: bool,
    draining: bool,
    views_by_workload: HashMap<Arc<WorkloadName>, HashMap<Uid, Arc<BackendView>>>,
    unsettled: HashSet<Arc<WorkloadName>>,
    subscribers: HashMap<SubscriberId, Subscriber>,
    audiences: Audiences,
    subscriptions_made: SubscriberId,
}

/// Subscribers by what they watch.
#[derive(Debug, Default)]
struct Audiences {
    by_workload: HashMap<WorkloadName, HashSet<SubscriberId>>,
    by_namespace: HashMap<String, HashSet<SubscriberId>>,
    everything: HashSet<SubscriberId>,
}

#[derive(Debug, Default)]
struct Subscriber {
    /// `None` while it is owed a snapshot, which will hold every change so far.
    backlog: Option<Backlog>,
    backlog_limit: usize,
    told_stale: bool,
    waker: Option<Waker>,
}

/// A place in the hub, given up on drop.
#[derive(Debug)]
pub(super) struct Subscription {
    hub: Hub,
    id: SubscriberId,
    scope: Scope,
}

impl Hub {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn update(&self, view: Arc<BackendView>) {
        let mut state = self.lock();
        state.fan_out(&view);
        let views = state.views_by_workload.entry(view.identity.workload.clone()).or_default();
        views.insert(view.identity.uid.clone(), view);
    }

    pub(crate) fn remove(&self, view: Arc<BackendView>) {
        let mut state = self.lock();
        state.fan_out(&view);
        if let Some(views) = state.views_by_workload.get_mut(&view.identity.workload) {
            views.remove(&view.identity.uid);
            if views.is_empty() {
                state.views_by_workload.remove(&view.identity.workload);
            }
        }
    }

    pub(crate) fn unsettle(&self, workload: Arc<WorkloadName>) {
        self.lock().unsettled.insert(workload);
    }

    pub(crate) fn settle(&self, workload: &WorkloadName) {
        let mut state = self.lock();
        state.unsettled.remove(workload);
        state.for_audience(workload, Subscriber::wake);
    }

    /// The state is complete and current.
    pub(crate) fn mark_synced(&self) {
        let mut state = self.lock();
        state.synced = true;
        state.set_stale(false);
    }

    pub(crate) fn mark_stale(&self) {
        self.lock().set_stale(true);
    }

    /// Ends every stream, so that routers move to another replica.
    pub(crate) fn drain(&self) {
        let mut state = self.lock();
        state.draining = true;
        state.subscribers.values_mut().for_each(Subscriber::wake);
    }

    /// Whether the state is stale, if it may be shown at all.
    pub(super) fn staleness(&self) -> Result<bool, Refusal> {
        let state = self.lock();
        state.check_open().map(|()| state.stale)
    }

    pub(super) fn subscribe(&self, scope: Scope) -> Result<Subscription, Refusal> {
        let mut state = self.lock();
        state.check_open()?;
        if state.subscribers.len() >= MAX_SUBSCRIBERS {
            return Err(Refusal::TooManySubscribers);
        }
        state.subscriptions_made += 1;
        let id = state.subscriptions_made;
        state.subscribers.insert(id, Subscriber::default());
        state.audiences.of(&scope).insert(id);
        Ok(Subscription { hub: self.clone(), id, scope })
    }
}

impl State {
    fn check_open(&self) -> Result<(), Refusal> {
        match (self.draining, self.synced) {
            (true, _) => Err(Refusal::Draining),
            (_, false) => Err(Refusal::NotSynced),
            _ => Ok(()),
        }
    }

    fn set_stale(&mut self, stale: bool) {
        if std::mem::replace(&mut self.stale, stale) != stale {
            self.subscribers.values_mut().for_each(Subscriber::wake);
        }
    }

    fn fan_out(&mut self, view: &Arc<BackendView>) {
        self.for_audience(&view.identity.workload, |subscriber| {
            let Some(backlog) = &mut subscriber.backlog else { return };
            backlog.push(view);
            if backlog.len() > subscriber.backlog_limit {
                subscriber.backlog = None;
            }
            subscriber.wake();
        });
    }

    fn for_audience(&mut self, workload: &WorkloadName, mut visit: impl FnMut(&mut Subscriber)) {
        let Audiences { by_workload, by_namespace, everything } = &self.audiences;
        let audiences =
            [by_workload.get(workload), by_namespace.get(workload.namespace()), Some(everything)];
        for id in audiences.into_iter().flatten().flatten() {
            self.subscribers.get_mut(id).map(&mut visit);
        }
    }

    /// `None` while a workload in `scope` is unsettled.
    fn snapshot(&self, scope: &Scope) -> Option<Vec<Arc<BackendView>>> {
        let namespace = match scope {
            Scope::Workload(workload) if self.unsettled.contains(workload) => return None,
            Scope::Workload(workload) => {
                let views = self.views_by_workload.get(workload);
                return Some(views.into_iter().flat_map(HashMap::values).cloned().collect());
            }
            Scope::Namespace(namespace) => Some(namespace),
            Scope::Everything => None,
        };
        let covers = |workload: &WorkloadName| namespace.is_none_or(|n| n == workload.namespace());
        if self.unsettled.iter().any(|workload| covers(workload)) {
            return None;
        }
        let workloads = self.views_by_workload.iter().filter(|(workload, _)| covers(workload));
        Some(workloads.flat_map(|(_, views)| views.values()).cloned().collect())
    }
}

impl Audiences {
    fn of(&mut self, scope: &Scope) -> &mut HashSet<SubscriberId> {
        match scope {
            Scope::Workload(workload) => self.by_workload.entry(workload.clone()).or_default(),
            Scope::Namespace(namespace) => self.by_namespace.entry(namespace.clone()).or_default(),
            Scope::Everything => &mut self.everything,
        }
    }

    fn leave(&mut self, scope: &Scope, id: SubscriberId) {
        let audience = self.of(scope);
        audience.remove(&id);
        match (audience.is_empty(), scope) {
            (true, Scope::Workload(workload)) => _ = self.by_workload.remove(workload),
            (true, Scope::Namespace(namespace)) => _ = self.by_namespace.remove(namespace),
            _ => {}
        }
    }
}

impl Subscriber {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Subscription {
    /// The next thing to send. With `Ok(None)`, `waker` is woken once there may be something.
    pub(super) fn poll(&self, waker: &Waker) -> Result<Option<Delivery>, Refusal> {
        let mut state = self.hub.lock();
        state.check_open()?;
        let stale = state.stale;
        let is_owed_snapshot = state.subscribers.get(&self.id).is_some_and(|s| s.backlog.is_none());
        let snapshot = is_owed_snapshot.then(|| state.snapshot(&self.scope)).flatten();
        let subscriber = state.subscribers.entry(self.id).or_default();

        if let Some(views) = snapshot {
            subscriber.backlog = Some(Backlog::default());
            subscriber.backlog_limit = views.len().max(MIN_BACKLOG_LIMIT);
            subscriber.told_stale = stale;
            return Ok(Some(Delivery::Snapshot { views, stale }));
        }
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

    pub(super) fn is_stale(&self) -> bool {
        self.hub.lock().stale
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.hub.lock();
        state.subscribers.remove(&self.id);
        state.audiences.leave(&self.scope, self.id);
    }
}
