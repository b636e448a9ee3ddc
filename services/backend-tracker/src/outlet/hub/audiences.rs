//! Who must hear of a change to a workload.

use std::collections::{HashMap, HashSet};

use readyline_proto::WorkloadName;

use crate::outlet::scope::Scope;

pub(super) type SubscriberId = u64;

/// Subscribers by what they watch.
#[derive(Debug, Default)]
pub(super) struct Audiences {
    by_workload: HashMap<WorkloadName, HashSet<SubscriberId>>,
    by_namespace: HashMap<String, HashSet<SubscriberId>>,
    everything: HashSet<SubscriberId>,
}

impl Audiences {
    pub(super) fn of(&self, workload: &WorkloadName) -> impl Iterator<Item = &SubscriberId> {
        let narrow = [self.by_workload.get(workload), self.by_namespace.get(workload.namespace())];
        narrow.into_iter().flatten().flatten().chain(&self.everything)
    }

    pub(super) fn join(&mut self, scope: &Scope, id: SubscriberId) {
        self.watching(scope).insert(id);
    }

    fn watching(&mut self, scope: &Scope) -> &mut HashSet<SubscriberId> {
        match scope {
            Scope::Workload(workload) => self.by_workload.entry(workload.clone()).or_default(),
            Scope::Namespace(namespace) => self.by_namespace.entry(namespace.clone()).or_default(),
            Scope::Everything => &mut self.everything,
        }
    }

    pub(super) fn leave(&mut self, scope: &Scope, id: SubscriberId) {
        let audience = self.watching(scope);
        audience.remove(&id);
        match (audience.is_empty(), scope) {
            (true, Scope::Workload(workload)) => _ = self.by_workload.remove(workload),
            (true, Scope::Namespace(namespace)) => _ = self.by_namespace.remove(namespace),
            _ => {}
        }
    }
}
