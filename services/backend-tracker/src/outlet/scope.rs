//! The part of the backends that a router asks about.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use readyline_proto::WorkloadName;

/// What a router asks about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Workload(WorkloadName),
    Namespace(String),
    Everything,
}

impl Scope {
    pub(super) fn namespace(&self) -> Option<&str> {
        match self {
            Self::Workload(workload) => Some(workload.namespace()),
            Self::Namespace(namespace) => Some(namespace),
            Self::Everything => None,
        }
    }

    /// The least name that it could contain. `None` for everything.
    pub(super) fn first(&self) -> Option<WorkloadName> {
        match self {
            Self::Workload(workload) => Some(workload.clone()),
            // A name begins with a letter or a digit, and no such character sorts before "0".
            _ => WorkloadName::new(self.namespace()?, "0").ok(),
        }
    }

    pub(super) fn contains_any(&self, workloads: &BTreeSet<Arc<WorkloadName>>) -> bool {
        if workloads.is_empty() {
            return false;
        }
        let first = self.first();
        let start = first.as_ref().map_or(Bound::Unbounded, Bound::Included);
        let mut later = workloads.range::<WorkloadName, _>((start, Bound::Unbounded));
        later.next().is_some_and(|workload| self.contains(workload))
    }

    pub(super) fn contains(&self, workload: &WorkloadName) -> bool {
        match self {
            Self::Workload(own) => own == workload,
            _ => self.namespace().is_none_or(|namespace| namespace == workload.namespace()),
        }
    }
}
