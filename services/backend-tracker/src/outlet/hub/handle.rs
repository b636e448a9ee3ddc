//! What the driver and the outlets can ask of the hub.

use std::sync::{Arc, Mutex, MutexGuard};

use readyline_proto::{
    WorkloadName,
    v1::{NudgeCounts, WorkloadStatus},
};
use readyline_serve::lock;
use readyline_tracker_core::{BackendView, Freshness, Sources};
use tokio::sync::watch;

use super::{
    refusal::Refusal, state::State, subscriber::Subscriber, subscribers::Subscribers,
    subscription::Subscription,
};
use crate::outlet::{
    scope::Scope,
    send::{Account, SendBudget},
};

#[derive(Clone, Debug)]
pub(crate) struct Hub {
    state: Arc<Mutex<State>>,
    budget: SendBudget,
}

impl Hub {
    #[cfg(test)]
    pub(crate) fn new(sources: Arc<Sources>) -> Self {
        Self::with_budget(sources, SendBudget::default())
    }

    pub(crate) fn with_budget(sources: Arc<Sources>, budget: SendBudget) -> Self {
        let subscribers = Subscribers::new(budget.backlog_limit());
        let state = State { sources, subscribers, ..State::default() };
        Self { state: Arc::new(Mutex::new(state)), budget }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn budget(&self) -> &SendBudget {
        &self.budget
    }

    /// Returns the view that this one replaces.
    pub(crate) fn update(&self, view: Arc<BackendView>) -> Option<Arc<BackendView>> {
        let mut state = self.lock();
        state.subscribers.publish_update(view.clone());
        let workloads = state.backends.workload_count();
        let old = state.backends.insert(view);
        if state.backends.workload_count() != workloads {
            state.workload_changes.send_replace(());
        }
        old
    }

    /// Returns the backend's last view.
    pub(crate) fn remove(&self, view: Arc<BackendView>) -> Option<Arc<BackendView>> {
        let mut state = self.lock();
        state.subscribers.publish_removal(view.clone());
        let (workloads, identity) = (state.backends.workload_count(), &view.identity);
        let gone = state.backends.remove(&identity.workload, &identity.uid);
        if state.backends.workload_count() != workloads {
            state.workload_changes.send_replace(());
        }
        gone
    }

    pub(crate) fn subscribers(&self) -> usize {
        self.lock().subscribers.len()
    }

    /// How many backlogs have been replaced by a snapshot.
    pub(crate) fn overflows(&self) -> u64 {
        self.lock().subscribers.overflows()
    }

    /// The memory that the backlogs of remote clients take.
    pub(crate) fn backlog_bytes(&self) -> usize {
        self.lock().subscribers.backlog_bytes()
    }

    pub(crate) fn unsettle(&self, workload: Arc<WorkloadName>) {
        self.lock().unsettled.insert(workload);
    }

    pub(crate) fn settle(&self, workload: &WorkloadName) {
        let mut state = self.lock();
        state.unsettled.remove(workload);
        state.subscribers.wake_audience(workload);
        state.workload_changes.send_replace(());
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
        if let Some(views) = self.lock().backends.workload_mut(workload) {
            count(views.nudges.get_or_insert_default());
        }
    }

    /// Returns those that ignored nudges until now.
    pub(crate) fn set_nodes_ignoring_nudges(&self, nodes: Vec<Arc<str>>) -> Vec<Arc<str>> {
        std::mem::replace(&mut self.lock().nodes_ignoring_nudges, nodes)
    }

    pub(in crate::outlet) fn nodes_ignoring_nudges(&self) -> Vec<String> {
        self.lock().nodes_ignoring_nudges.iter().map(ToString::to_string).collect()
    }

    /// Ends every stream, so that routers move to another replica.
    pub(crate) fn drain(&self) {
        let mut state = self.lock();
        state.draining = true;
        state.wake_all();
    }

    pub(in crate::outlet) fn check_running(&self) -> Result<(), Refusal> {
        if self.lock().draining { Err(Refusal::Draining) } else { Ok(()) }
    }

    /// Changes when a source's freshness does, and at the drain.
    pub(in crate::outlet) fn freshness_changes(&self) -> watch::Receiver<()> {
        self.lock().freshness_changes.subscribe()
    }

    /// Changes when a workload gets its first backend, loses its last, or settles.
    pub(in crate::outlet) fn workload_changes(&self) -> watch::Receiver<()> {
        self.lock().workload_changes.subscribe()
    }

    /// The first `limit` workloads of `scope`. Where there are Pods, it leaves out the workloads that
    /// are unsettled, unless the client `already_has` them.
    pub(in crate::outlet) fn workload_names(
        &self,
        scope: &Scope,
        limit: usize,
        already_has: impl Fn(&WorkloadName) -> bool,
    ) -> Result<Vec<Arc<WorkloadName>>, Refusal> {
        let state = self.lock();
        state.freshness(scope)?;
        let has_pods = state.backends.has_pods(scope);
        let shown = state.backends.within(scope, None).filter(|(name, workload)| {
            let would_hold_pods_back =
                has_pods && !workload.has_pods() && state.unsettled.contains(*name);
            !would_hold_pods_back || already_has(name)
        });
        Ok(shown.map(|(name, _)| name.clone()).take(limit).collect())
    }

    pub(in crate::outlet) fn has_backends(&self, workload: &WorkloadName) -> bool {
        self.lock().backends.workload_mut(workload).is_some()
    }

    /// Whether what is known of `scope` is stale, if it may be shown at all.
    pub(in crate::outlet) fn is_stale(&self, scope: &Scope) -> Result<bool, Refusal> {
        Ok(!self.lock().freshness(scope)?.is_current())
    }

    /// Why something is `stale`, if it is.
    pub(in crate::outlet) fn stale_reason(&self, stale: bool) -> String {
        if stale { self.sources().stale_reason() } else { String::new() }
    }

    /// The first `limit` workloads of `scope` that follow `after`.
    pub(in crate::outlet) fn workloads(
        &self,
        scope: &Scope,
        after: Option<&WorkloadName>,
        limit: usize,
    ) -> Vec<WorkloadStatus> {
        let state = self.lock();
        let statuses = state.backends.within(scope, after).take(limit).map(|(name, workload)| {
            let freshness = state.freshness(&Scope::Workload((**name).clone()));
            workload.status(name, freshness != Ok(Freshness::Current))
        });
        statuses.collect()
    }

    /// What `pick` makes of the first backend that it accepts, in up to `limit` workloads.
    pub(crate) fn one_of_each_workload<T>(
        &self,
        namespace: String,
        limit: usize,
        pick: impl Fn(&BackendView) -> Option<T>,
    ) -> Result<Vec<T>, tonic::Status> {
        let (state, scope) = (self.lock(), Scope::Namespace(namespace));
        state.freshness(&scope)?;
        let workloads = state.backends.within(&scope, None);
        Ok(workloads
            .filter_map(|(_, workload)| workload.views().find_map(&pick))
            .take(limit)
            .collect())
    }

    /// For the tracker's own outlets, whose backlogs are outside the budget.
    pub(in crate::outlet) fn subscribe(&self, scope: Scope) -> Result<Subscription, Refusal> {
        self.add_subscriber(scope, None)
    }

    /// For a remote client, which is evicted if it stalls while memory is short.
    pub(in crate::outlet) fn subscribe_remote(
        &self,
        scope: Scope,
        account: Arc<Account>,
    ) -> Result<Subscription, Refusal> {
        self.add_subscriber(scope, Some(account))
    }

    fn add_subscriber(
        &self,
        scope: Scope,
        account: Option<Arc<Account>>,
    ) -> Result<Subscription, Refusal> {
        let mut state = self.lock();
        state.freshness(&scope)?;
        let id = state.subscribers.add(&scope, Subscriber::new(account));
        Ok(Subscription { state: self.state.clone(), id, scope })
    }
}
