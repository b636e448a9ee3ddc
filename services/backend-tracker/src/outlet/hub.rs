//! The latest state of every backend, and who is listening to which.
//!
//! Publishing never waits for a subscriber: it notes the change in each one's backlog and wakes it.
//! A backlog that outgrows a snapshot is dropped, and the subscriber gets a snapshot instead.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Waker,
};

use readyline_proto::{WorkloadName, v1::WorkloadStatus};

use super::{Coverage, Source, backlog::Backlog, coverage::Scope, encode};
use crate::core::{BackendView, Uid};

/// Five times the streams that one tracker is sized for.
pub(super) const MAX_SUBSCRIBERS: usize = 50_000;
/// The changes that a subscriber may fall behind by, or the size of its snapshot if that is more.
pub(super) const MIN_BACKLOG_LIMIT: usize = 1024;
/// Bounds the time for which one subscriber holds the lock.
const CHANGES_PER_TURN: usize = 256;

/// Why the hub does not answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// It has not had this.
    NotSynced(String),
    /// This namespace is not among the tracker's.
    NotWatched(String),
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

#[derive(Clone, Debug)]
pub(crate) struct Hub(Arc<Mutex<State>>);

type SubscriberId = u64;

#[derive(Debug, Default)]
struct State {
    coverage: Coverage,
    draining: bool,
    views_by_workload: BTreeMap<Arc<WorkloadName>, Views>,
    unsettled: HashSet<Arc<WorkloadName>>,
    subscribers: HashMap<SubscriberId, Subscriber>,
    audiences: Audiences,
    subscriptions_made: SubscriberId,
}

#[derive(Debug, Default)]
struct Views {
    by_uid: HashMap<Uid, Arc<BackendView>>,
    pods: usize,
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
    pub(crate) fn new(coverage: Coverage) -> Self {
        Self(Arc::new(Mutex::new(State { coverage, ..State::default() })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn update(&self, view: Arc<BackendView>) {
        let mut state = self.lock();
        state.fan_out(&view);
        let views = state.views_by_workload.entry(view.identity.workload.clone()).or_default();
        let is_pod = view.is_pod();
        let is_new = views.by_uid.insert(view.identity.uid.clone(), view).is_none();
        views.pods += usize::from(is_pod && is_new);
    }

    pub(crate) fn remove(&self, view: Arc<BackendView>) {
        let mut state = self.lock();
        state.fan_out(&view);
        if let Some(views) = state.views_by_workload.get_mut(&view.identity.workload) {
            let gone = views.by_uid.remove(&view.identity.uid);
            views.pods -= usize::from(gone.is_some_and(|gone| gone.is_pod()));
            if views.by_uid.is_empty() {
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

    /// Notes that all that `source` has is here, or why it may not be.
    pub(crate) fn set_standing(&self, source: Source, outcome: Result<(), String>) {
        let mut state = self.lock();
        if state.coverage.set(source, outcome) {
            state.subscribers.values_mut().for_each(Subscriber::wake);
        }
    }

    /// Ends every stream, so that routers move to another replica.
    pub(crate) fn drain(&self) {
        let mut state = self.lock();
        state.draining = true;
        state.subscribers.values_mut().for_each(Subscriber::wake);
    }

    /// Whether what is known of `scope` is stale, if it may be shown at all.
    pub(super) fn staleness(&self, scope: &Scope) -> Result<bool, Refusal> {
        Ok(self.lock().staleness(scope)?.unwrap_or(true))
    }

    /// Why something is `stale`, if it is.
    pub(super) fn stale_reason(&self, stale: bool) -> String {
        if stale { self.lock().coverage.stale_reason() } else { String::new() }
    }

    /// The first `limit` workloads of `scope` that follow `after`.
    pub(super) fn workloads(
        &self,
        scope: &Scope,
        after: Option<&WorkloadName>,
        limit: usize,
    ) -> Vec<WorkloadStatus> {
        let state = self.lock();
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let later = state.views_by_workload.range::<WorkloadName, _>(range);
        let statuses =
            later.filter(|(name, _)| scope.contains(name)).take(limit).map(|(name, views)| {
                let is_current =
                    state.staleness(&Scope::Workload((**name).clone())) == Ok(Some(false));
                encode::workload_status(
                    name,
                    views.by_uid.values().map(|view| &**view),
                    !is_current,
                )
            });
        statuses.collect()
    }

    pub(super) fn subscribe(&self, scope: Scope) -> Result<Subscription, Refusal> {
        let mut state = self.lock();
        state.staleness(&scope)?;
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
    fn staleness(&self, scope: &Scope) -> Result<Option<bool>, Refusal> {
        if self.draining {
            return Err(Refusal::Draining);
        }
        let views =
            if let Scope::Workload(name) = scope { self.views_by_workload.get(name) } else { None };
        let has_pods = views.is_some_and(|views| views.pods > 0);
        self.coverage.staleness(scope, has_pods)
    }

    fn fan_out(&mut self, view: &Arc<BackendView>) {
        self.for_audience(&view.identity.workload, |subscriber| {
            subscriber.backlog.iter_mut().for_each(|backlog| backlog.push(view));
            subscriber.backlog.take_if(|backlog| backlog.len() > subscriber.backlog_limit);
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
        if self.unsettled.iter().any(|workload| scope.contains(workload)) {
            return None;
        }
        if let Scope::Workload(workload) = scope {
            let views = self.views_by_workload.get(workload);
            return Some(
                views.into_iter().flat_map(|views| views.by_uid.values()).cloned().collect(),
            );
        }
        let workloads = self.views_by_workload.iter().filter(|(name, _)| scope.contains(name));
        Some(workloads.flat_map(|(_, views)| views.by_uid.values()).cloned().collect())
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
        let staleness = state.staleness(&self.scope)?;
        let stale = staleness.unwrap_or(true);
        let is_owed_snapshot = state.subscribers.get(&self.id).is_some_and(|s| s.backlog.is_none());
        let snapshot = (is_owed_snapshot && staleness.is_some())
            .then(|| state.snapshot(&self.scope))
            .flatten();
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
        self.hub.staleness(&self.scope).unwrap_or(true)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.hub.lock();
        state.subscribers.remove(&self.id);
        state.audiences.leave(&self.scope, self.id);
    }
}
