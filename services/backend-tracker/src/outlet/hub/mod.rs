//! The latest state of every backend, and who is listening to which.
//!
//! Publishing never waits for a subscriber: it notes the change in each one's backlog and wakes it.
//! A backlog that outgrows a snapshot is dropped, and the subscriber gets a snapshot instead.

mod audiences;
mod subscription;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
};

use readyline_proto::{
    WorkloadName,
    v1::{NudgeCounts, WorkloadStatus},
};
use readyline_serve::lock;
use tokio::sync::watch;

pub(super) use self::subscription::{Delivery, Subscription};
use self::{audiences::Audiences, subscription::Subscriber};
use super::{encode, scope::Scope};
use crate::core::{BackendView, FIRST_SYNC, Freshness, Sources, Subject, Uid};

/// The changes that a subscriber may fall behind by, or the size of its snapshot if that is more.
pub(super) const MIN_BACKLOG_LIMIT: usize = 1024;

/// Why the hub does not answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The tracker has yet to complete the sync that this names.
    NotSynced(String),
    /// This namespace is not among the tracker's.
    NotWatched(String),
    Draining,
}

#[derive(Clone, Debug)]
pub(crate) struct Hub(Arc<Mutex<State>>);

type SubscriberId = u64;

#[derive(Debug, Default)]
struct State {
    sources: Arc<Sources>,
    draining: bool,
    views_by_workload: BTreeMap<Arc<WorkloadName>, Views>,
    unsettled: HashSet<Arc<WorkloadName>>,
    subscribers: HashMap<SubscriberId, Subscriber>,
    audiences: Audiences,
    subscriptions_made: SubscriberId,
    overflows: u64,
    nodes_ignoring_nudges: Vec<Arc<str>>,
    freshness_changes: watch::Sender<()>,
    workload_changes: watch::Sender<()>,
}

#[derive(Debug, Default)]
struct Views {
    by_uid: HashMap<Uid, Arc<BackendView>>,
    pods: usize,
    nudges: Option<Box<NudgeCounts>>,
}

impl Hub {
    pub(crate) fn new(sources: Arc<Sources>) -> Self {
        Self(Arc::new(Mutex::new(State { sources, ..State::default() })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// Returns the view that this one replaces.
    pub(crate) fn update(&self, view: Arc<BackendView>) -> Option<Arc<BackendView>> {
        let mut state = self.lock();
        state.fan_out(&view);
        let State { views_by_workload, workload_changes, .. } = &mut *state;
        let views = views_by_workload.entry(view.identity.workload.clone()).or_insert_with(|| {
            workload_changes.send_replace(());
            Views::default()
        });
        let is_pod = view.is_pod();
        let old = views.by_uid.insert(view.identity.uid.clone(), view);
        views.pods += usize::from(is_pod && old.is_none());
        old
    }

    /// Returns the backend's last view.
    pub(crate) fn remove(&self, view: Arc<BackendView>) -> Option<Arc<BackendView>> {
        let mut state = self.lock();
        state.fan_out(&view);
        let views = state.views_by_workload.get_mut(&view.identity.workload)?;
        let gone = views.by_uid.remove(&view.identity.uid)?;
        views.pods -= usize::from(gone.is_pod());
        if views.by_uid.is_empty() {
            state.views_by_workload.remove(&view.identity.workload);
            state.workload_changes.send_replace(());
        }
        Some(gone)
    }

    pub(crate) fn subscribers(&self) -> usize {
        self.lock().subscribers.len()
    }

    /// How many backlogs have been dropped for outgrowing a snapshot.
    pub(crate) fn overflows(&self) -> u64 {
        self.lock().overflows
    }

    pub(crate) fn unsettle(&self, workload: Arc<WorkloadName>) {
        self.lock().unsettled.insert(workload);
    }

    pub(crate) fn settle(&self, workload: &WorkloadName) {
        let mut state = self.lock();
        state.unsettled.remove(workload);
        state.for_audience(workload, Subscriber::wake);
    }

    pub(crate) fn set_sources(&self, sources: Arc<Sources>) {
        let mut state = self.lock();
        state.sources = sources;
        state.wake_all();
    }

    /// How fresh each source is, as of the changes that the hub has.
    pub(crate) fn sources(&self) -> Arc<Sources> {
        self.lock().sources.clone()
    }

    /// For `status` alone, so no router is woken.
    pub(crate) fn count_nudges(
        &self,
        workload: &WorkloadName,
        count: impl FnOnce(&mut NudgeCounts),
    ) {
        if let Some(views) = self.lock().views_by_workload.get_mut(workload) {
            count(views.nudges.get_or_insert_default());
        }
    }

    /// Returns those that ignored nudges until now.
    pub(crate) fn set_nodes_ignoring_nudges(&self, nodes: Vec<Arc<str>>) -> Vec<Arc<str>> {
        std::mem::replace(&mut self.lock().nodes_ignoring_nudges, nodes)
    }

    pub(super) fn nodes_ignoring_nudges(&self) -> Vec<String> {
        self.lock().nodes_ignoring_nudges.iter().map(ToString::to_string).collect()
    }

    /// Ends every stream, so that routers move to another replica.
    pub(crate) fn drain(&self) {
        let mut state = self.lock();
        state.draining = true;
        state.wake_all();
    }

    pub(super) fn check_running(&self) -> Result<(), Refusal> {
        if self.lock().draining { Err(Refusal::Draining) } else { Ok(()) }
    }

    /// Changes when a source's freshness does, and at the drain.
    pub(super) fn freshness_changes(&self) -> watch::Receiver<()> {
        self.lock().freshness_changes.subscribe()
    }

    /// Changes when a workload gets its first backend, or loses its last.
    pub(super) fn workload_changes(&self) -> watch::Receiver<()> {
        self.lock().workload_changes.subscribe()
    }

    /// The first `limit` workloads of `scope`. With `must_be_whole`, those of Pods alone will not do.
    pub(super) fn workload_names(
        &self,
        scope: &Scope,
        limit: usize,
        must_be_whole: bool,
    ) -> Result<Vec<Arc<WorkloadName>>, Refusal> {
        let state = self.lock();
        state.freshness(scope)?;
        if must_be_whole && state.sources.lacks_declared() {
            return Err(Refusal::NotSynced(FIRST_SYNC.to_owned()));
        }
        Ok(state.within(scope, None).map(|(name, _)| name.clone()).take(limit).collect())
    }

    /// Whether what is known of `scope` is stale, if it may be shown at all.
    pub(super) fn is_stale(&self, scope: &Scope) -> Result<bool, Refusal> {
        Ok(!self.lock().freshness(scope)?.is_current())
    }

    /// Why something is `stale`, if it is.
    pub(super) fn stale_reason(&self, stale: bool) -> String {
        if stale { self.sources().stale_reason() } else { String::new() }
    }

    /// The first `limit` workloads of `scope` that follow `after`.
    pub(super) fn workloads(
        &self,
        scope: &Scope,
        after: Option<&WorkloadName>,
        limit: usize,
    ) -> Vec<WorkloadStatus> {
        let state = self.lock();
        let statuses = state.within(scope, after).take(limit).map(|(name, views)| {
            let is_current =
                state.freshness(&Scope::Workload((**name).clone())) == Ok(Freshness::Current);
            let nudges = views.nudges.as_deref().copied();
            encode::workload_status(
                name,
                views.by_uid.values().map(|view| &**view),
                !is_current,
                nudges,
            )
        });
        statuses.collect()
    }

    pub(super) fn subscribe(&self, scope: Scope) -> Result<Subscription, Refusal> {
        let mut state = self.lock();
        state.freshness(&scope)?;
        state.subscriptions_made += 1;
        let id = state.subscriptions_made;
        state.subscribers.insert(id, Subscriber::default());
        state.audiences.join(&scope, id);
        Ok(Subscription { hub: self.clone(), id, scope })
    }
}

impl State {
    /// `Syncing` if an answer may come at any moment, and a router should be kept waiting for it.
    fn freshness(&self, scope: &Scope) -> Result<Freshness, Refusal> {
        if self.draining {
            return Err(Refusal::Draining);
        }
        if let Some(namespace) = scope.namespace().filter(|own| !self.sources.watches(own)) {
            return Err(Refusal::NotWatched(namespace.to_owned()));
        }
        let subject = match scope {
            Scope::Workload(name) => Subject::Workload {
                namespace: name.namespace(),
                has_pods: self.views_by_workload.get(name).is_some_and(|views| views.pods > 0),
            },
            Scope::Namespace(namespace) => Subject::Namespace(namespace),
            Scope::Everything => Subject::Everything,
        };
        match self.sources.freshness_of(subject) {
            Freshness::Failing(missing) => Err(Refusal::NotSynced(missing.to_string())),
            freshness => Ok(freshness),
        }
    }

    /// The workloads of `scope` that follow `after`, in order.
    fn within<'a>(
        &'a self,
        scope: &'a Scope,
        after: Option<&WorkloadName>,
    ) -> impl Iterator<Item = (&'a Arc<WorkloadName>, &'a Views)> + use<'a> {
        let first = scope.first();
        let start = match (after, &first) {
            (Some(after), _) if Some(after) >= first.as_ref() => Bound::Excluded(after),
            (_, first) => first.as_ref().map_or(Bound::Unbounded, Bound::Included),
        };
        let later = self.views_by_workload.range::<WorkloadName, _>((start, Bound::Unbounded));
        later.take_while(|(name, _)| scope.contains(name))
    }

    fn wake_all(&mut self) {
        self.subscribers.values_mut().for_each(Subscriber::wake);
        self.freshness_changes.send_replace(());
    }

    fn fan_out(&mut self, view: &Arc<BackendView>) {
        let mut overflows: u64 = 0;
        self.for_audience(&view.identity.workload, |subscriber| {
            overflows += u64::from(subscriber.note(view));
        });
        self.overflows += overflows;
    }

    fn for_audience(&mut self, workload: &WorkloadName, mut visit: impl FnMut(&mut Subscriber)) {
        for id in self.audiences.of(workload) {
            self.subscribers.get_mut(id).map(&mut visit);
        }
    }

    /// `None` while a workload in `scope` is unsettled.
    fn snapshot(&self, scope: &Scope) -> Option<Vec<Arc<BackendView>>> {
        if self.unsettled.iter().any(|workload| scope.contains(workload)) {
            return None;
        }
        Some(
            self.within(scope, None)
                .flat_map(|(_, views)| views.by_uid.values())
                .cloned()
                .collect(),
        )
    }
}
