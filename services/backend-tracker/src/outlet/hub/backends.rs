//! The latest view of every backend, in order, so that a snapshot can be read a part at a time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use readyline_proto::{
    WorkloadName,
    v1::{NudgeCounts, Reason, WorkloadStatus},
};
use readyline_tracker_core::{BackendView, Uid};

use crate::outlet::{scope::Scope, size::encoded_bytes};

#[derive(Debug, Default)]
pub(super) struct Backends {
    by_workload: HashMap<Arc<WorkloadName>, Workload>,
    /// The same in order. A tree of names is several times slower to search.
    names: BTreeSet<Arc<WorkloadName>>,
    with_pods: BTreeSet<Arc<WorkloadName>>,
}

#[derive(Debug, Default)]
pub(super) struct Workload {
    by_uid: BTreeMap<Uid, Arc<BackendView>>,
    counts: Counts,
    pub(super) nudges: Option<Box<NudgeCounts>>,
}

/// Kept up to date with each change, so that no question has to visit every backend.
#[derive(Debug, Default)]
struct Counts {
    pods: i32,
    routable: i32,
    early: i32,
    waiting: i32,
    ending: i32,
}

/// The last backend that a snapshot has passed.
pub(super) type Cursor = Option<(Arc<WorkloadName>, Uid)>;

impl Counts {
    fn add(&mut self, view: &BackendView, sign: i32) {
        let is_ready = view.status.is_ready();
        let is_ending = matches!(view.status.reason, Reason::Terminating | Reason::Finished);
        self.pods += sign * i32::from(view.is_pod());
        self.routable += sign * i32::from(is_ready);
        self.early += sign * i32::from(view.is_early());
        self.waiting += sign * i32::from(!is_ready && !is_ending);
        self.ending += sign * i32::from(is_ending);
    }
}

impl Workload {
    pub(super) fn status(&self, name: &WorkloadName, stale: bool) -> WorkloadStatus {
        WorkloadStatus {
            workload: name.to_string(),
            routable: Some(self.counts.routable),
            early: Some(self.counts.early),
            waiting: Some(self.counts.waiting),
            ending: Some(self.counts.ending),
            stale: Some(stale),
            nudges: self.nudges.as_deref().copied(),
        }
    }

    pub(super) fn views(&self) -> impl Iterator<Item = &BackendView> {
        self.by_uid.values().map(|view| &**view)
    }

    pub(super) fn has_pods(&self) -> bool {
        self.counts.pods > 0
    }
}

impl Backends {
    pub(super) fn workload_count(&self) -> usize {
        self.by_workload.len()
    }

    pub(super) fn workload_mut(&mut self, name: &WorkloadName) -> Option<&mut Workload> {
        self.by_workload.get_mut(name)
    }

    pub(super) fn has_pods(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Workload(name) => self.by_workload.get(name).is_some_and(Workload::has_pods),
            _ => scope.contains_any(&self.with_pods),
        }
    }

    /// Returns the view that this one replaces.
    pub(super) fn insert(&mut self, view: Arc<BackendView>) -> Option<Arc<BackendView>> {
        let name = view.identity.workload.clone();
        let workload = self.by_workload.entry(name.clone()).or_insert_with(|| {
            self.names.insert(name.clone());
            Workload::default()
        });
        let had_pods = workload.has_pods();
        workload.counts.add(&view, 1);
        let old = workload.by_uid.insert(view.identity.uid.clone(), view);
        old.iter().for_each(|old| workload.counts.add(old, -1));
        if workload.has_pods() && !had_pods {
            self.with_pods.insert(name);
        }
        old
    }

    /// Returns the backend's last view.
    pub(super) fn remove(&mut self, name: &WorkloadName, uid: &str) -> Option<Arc<BackendView>> {
        let workload = self.by_workload.get_mut(name)?;
        let gone = workload.by_uid.remove(uid)?;
        workload.counts.add(&gone, -1);
        if !workload.has_pods() {
            self.with_pods.remove(name);
        }
        if workload.by_uid.is_empty() {
            self.by_workload.remove(name);
            self.names.remove(name);
        }
        Some(gone)
    }

    /// The workloads of `scope` that follow `after`, in order.
    pub(super) fn within<'a>(
        &'a self,
        scope: &'a Scope,
        after: Option<&WorkloadName>,
    ) -> impl Iterator<Item = (&'a Arc<WorkloadName>, &'a Workload)> + use<'a> {
        let first = scope.first();
        let start = match (after, &first) {
            (Some(after), _) if Some(after) >= first.as_ref() => Excluded(after),
            (_, first) => first.as_ref().map_or(Unbounded, Included),
        };
        let later = self.names.range::<WorkloadName, _>((start, Unbounded));
        later.take_while(|name| scope.contains(name)).map(|name| (name, &self.by_workload[name]))
    }

    /// The backends of `scope` that follow `cursor`, until they fill a message of `message_bytes`,
    /// and whether those are the last. A workload that fits in one message is never split, so that
    /// a backend and its replacement are read at the same instant.
    pub(super) fn next_page(
        &self,
        scope: &Scope,
        cursor: &mut Cursor,
        message_bytes: usize,
    ) -> (Vec<Arc<BackendView>>, bool) {
        let after = cursor.as_ref();
        let unfinished = after.and_then(|(name, uid)| {
            Some(self.by_workload.get(name)?.by_uid.range::<str, _>((Excluded(&**uid), Unbounded)))
        });
        let later = self.within(scope, after.map(|(name, _)| &**name));
        let later = later.map(|(_, workload)| workload.by_uid.range::<str, _>(..));

        let (mut page, mut bytes, mut is_last): (Vec<Arc<BackendView>>, _, _) = (vec![], 0, true);
        'workloads: for views in unfinished.into_iter().chain(later) {
            let before_workload = page.len();
            for (_, view) in views {
                if bytes >= message_bytes {
                    page.truncate(if before_workload > 0 { before_workload } else { page.len() });
                    is_last = false;
                    break 'workloads;
                }
                bytes += encoded_bytes(view);
                page.push(view.clone());
            }
        }
        if let Some(last) = page.last() {
            *cursor = Some((last.identity.workload.clone(), last.identity.uid.clone()));
        }
        (page, is_last)
    }
}
