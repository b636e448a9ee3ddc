//! What the hub's lock guards, and what may be said of a scope.

use std::{collections::BTreeSet, sync::Arc};

use readyline_proto::WorkloadName;
use readyline_tracker_core::{Freshness, Sources, Subject};
use tokio::sync::watch;

use super::{backends::Backends, refusal::Refusal, subscriber::Coverage, subscribers::Subscribers};
use crate::outlet::scope::Scope;

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) sources: Arc<Sources>,
    pub(super) draining: bool,
    pub(super) backends: Backends,
    /// Workloads with a declared backend that may be healthy, and has not been probed enough to say.
    pub(super) unsettled: BTreeSet<Arc<WorkloadName>>,
    pub(super) subscribers: Subscribers,
    pub(super) nodes_ignoring_nudges: Vec<Arc<str>>,
    pub(super) freshness_changes: watch::Sender<()>,
    pub(super) workload_changes: watch::Sender<()>,
}

impl State {
    /// `Syncing` if the store has yet to say which declared backends there are in `scope`.
    pub(super) fn freshness(&self, scope: &Scope) -> Result<Freshness, Refusal> {
        if self.draining {
            return Err(Refusal::Draining);
        }
        if let Some(namespace) = scope.namespace().filter(|own| !self.sources.watches(own)) {
            return Err(Refusal::NotWatched(namespace.to_owned()));
        }
        let subject = match scope {
            Scope::Workload(name) => Subject::Workload {
                namespace: name.namespace(),
                has_pods: self.backends.has_pods(scope),
            },
            Scope::Namespace(namespace) => Subject::Namespace(namespace),
            Scope::Everything => Subject::Everything,
        };
        match self.sources.freshness_of(subject) {
            Freshness::Failing(missing) => Err(Refusal::NotSynced(missing.to_string())),
            Freshness::Forbidden(missing) => Err(Refusal::Forbidden(missing.to_string())),
            freshness => Ok(freshness),
        }
    }

    /// What a snapshot of `scope` can hold now. Pods never wait for declared backends, and
    /// nor does a subscriber that `knows_pods`, which must hear that the last has gone.
    pub(super) fn coverage(
        &self,
        scope: &Scope,
        freshness: &Freshness,
        knows_pods: bool,
    ) -> Coverage {
        let must_wait = !freshness.has_synced() || scope.contains_any(&self.unsettled);
        match scope {
            _ if must_wait && !knows_pods && !self.backends.has_pods(scope) => Coverage::Nothing,
            // No declared backend is routable in a workload that has Pods.
            Scope::Workload(_) => Coverage::Whole,
            _ if must_wait || self.sources.lacks_declared() => Coverage::PodsOnly,
            _ => Coverage::Whole,
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.subscribers.wake_all();
        self.freshness_changes.send_replace(());
    }
}
