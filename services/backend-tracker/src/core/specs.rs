//! The distinct specs of the Pods, their plans, and which are yet to be registered.

use std::{
    collections::{HashMap, VecDeque},
    fmt,
    sync::Arc,
};

use readyline_proto::WorkloadName;

use super::Plan;

/// A plan outlives its last Pod, so that scaling from zero needs neither store nor planner.
const MAX_UNUSED: usize = 10_000;

/// A digest of a workload's name and the part of a Pod that bears on probing.
pub(crate) type SpecKey = [u8; 16];

pub(crate) struct Spec {
    pub(crate) key: SpecKey,
    pub(crate) workload: Arc<WorkloadName>,
    /// What the planner needs of the Pod. It may hold header values.
    pub(crate) json: String,
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec").field("workload", &self.workload).finish_non_exhaustive()
    }
}

/// What revision-state made of a spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Planned {
    pub(crate) revision_id: Arc<str>,
    pub(crate) plan: Arc<Plan>,
}

#[derive(Debug, Default)]
pub(super) struct Specs {
    by_key: HashMap<SpecKey, Entry>,
    unused: usize,
    /// Specs with a Pod that is starting, and so waits for its plan.
    urgent: VecDeque<SpecKey>,
    background: VecDeque<SpecKey>,
}

#[derive(Debug)]
struct Entry {
    spec: Arc<Spec>,
    planned: Option<Planned>,
    pods: usize,
    queued: Option<Priority>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Priority {
    Urgent,
    Background,
}

impl Specs {
    /// Counts one more Pod of `spec`, and returns the shared copy of it with its plan.
    pub(super) fn acquire(&mut self, spec: &Arc<Spec>) -> (Arc<Spec>, Option<Planned>) {
        let entry = self.by_key.entry(spec.key).or_insert_with(|| {
            self.background.push_back(spec.key);
            self.unused += 1;
            Entry { spec: spec.clone(), planned: None, pods: 0, queued: Some(Priority::Background) }
        });
        self.unused -= usize::from(entry.pods == 0);
        entry.pods += 1;
        (entry.spec.clone(), entry.planned.clone())
    }

    pub(super) fn release(&mut self, key: &SpecKey) {
        let Some(entry) = self.by_key.get_mut(key) else { return };
        entry.pods -= 1;
        if entry.pods > 0 {
            return;
        }
        if entry.planned.is_some() && self.unused < MAX_UNUSED {
            self.unused += 1;
            return;
        }
        // While the store is down nothing drains the queues, so they must shrink with the specs.
        if self.by_key.remove(key).is_some_and(|entry| entry.queued.is_some()) {
            self.urgent.retain(|queued| queued != key);
            self.background.retain(|queued| queued != key);
        }
    }

    /// Moves a spec that is yet to be registered ahead of those whose Pods are all Ready.
    pub(super) fn hurry(&mut self, key: &SpecKey) {
        if let Some(entry) = self.by_key.get_mut(key)
            && entry.queued == Some(Priority::Background)
        {
            entry.queued = Some(Priority::Urgent);
            self.urgent.push_back(*key);
        }
    }

    /// The next spec to register.
    pub(super) fn poll(&mut self) -> Option<Arc<Spec>> {
        loop {
            let key = self.urgent.pop_front().or_else(|| self.background.pop_front())?;
            if let Some(entry) = self.by_key.get_mut(&key)
                && entry.queued.take().is_some()
            {
                return Some(entry.spec.clone());
            }
        }
    }

    /// Returns whether that is news for a spec that is still known.
    pub(super) fn set_plan(&mut self, key: &SpecKey, planned: &Planned) -> bool {
        let entry = self.by_key.get_mut(key).filter(|e| e.planned.as_ref() != Some(planned));
        entry.map(|entry| entry.planned = Some(planned.clone())).is_some()
    }

    /// Forgets the specs without Pods, and registers the others again.
    pub(super) fn refresh(&mut self) {
        self.by_key.retain(|_, entry| entry.pods > 0);
        self.unused = 0;
        for (key, entry) in self.by_key.iter_mut().filter(|(_, entry)| entry.queued.is_none()) {
            entry.queued = Some(Priority::Background);
            self.background.push_back(*key);
        }
    }
}
