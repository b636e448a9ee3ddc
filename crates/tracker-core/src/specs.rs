//! The distinct specs of the Pods, their plans, and which are yet to be registered.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    fmt,
    sync::Arc,
    time::Duration,
};

use readyline_proto::WorkloadName;

use super::{Plan, Time};

/// A plan outlives its last Pod, so that scaling from zero needs neither store nor planner.
const MAX_UNUSED: usize = 10_000;

/// How many times longer a failed registration waits if no Pod needs its plan to start. With the
/// store down, thousands of specs would otherwise each be tried every two seconds.
const BACKGROUND_PAUSE_FACTOR: u32 = 15;

/// A digest of a workload's name and the part of a Pod that bears on probing.
pub type SpecKey = [u8; 16];

pub struct Spec {
    pub key: SpecKey,
    pub workload: Arc<WorkloadName>,
    /// What the planner needs of the Pod. It may hold header values.
    pub json: String,
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec").field("workload", &self.workload).finish_non_exhaustive()
    }
}

/// What revision-state made of a spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    pub revision_id: Arc<str>,
    pub plan: Arc<Plan>,
}

#[derive(Debug, Default)]
pub(crate) struct Specs {
    by_key: HashMap<SpecKey, Entry>,
    unused: usize,
    /// Specs with a Pod that is starting, and so waits for its plan.
    urgent: VecDeque<SpecKey>,
    background: VecDeque<SpecKey>,
    /// Specs whose registration has failed, by when they are queued again.
    retries: BTreeSet<(Time, SpecKey)>,
}

#[derive(Debug)]
struct Entry {
    spec: Arc<Spec>,
    planned: Option<Planned>,
    pods: usize,
    registration: Registration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Registration {
    /// Its Pods have not opted in, and none has been seen starting.
    Unwanted,
    Idle,
    Queued(Priority),
    InFlight(Priority),
    Failed(Priority, Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Priority {
    Urgent,
    Background,
}

impl Specs {
    /// Counts one more Pod of `spec`, and returns the shared copy of it with its plan.
    pub(crate) fn acquire(&mut self, spec: &Arc<Spec>) -> (Arc<Spec>, Option<Planned>) {
        let entry = self.by_key.entry(spec.key).or_insert_with(|| {
            self.unused += 1;
            Entry {
                spec: spec.clone(),
                planned: None,
                pods: 0,
                registration: Registration::Unwanted,
            }
        });
        self.unused -= usize::from(entry.pods == 0);
        entry.pods += 1;
        (entry.spec.clone(), entry.planned.clone())
    }

    pub(crate) fn release(&mut self, key: &SpecKey) {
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
        match self.by_key.remove(key).map(|entry| entry.registration) {
            Some(Registration::Queued(_)) => {
                self.urgent.retain(|queued| queued != key);
                self.background.retain(|queued| queued != key);
            }
            Some(Registration::Failed(_, due)) => _ = self.retries.remove(&(due, *key)),
            _ => {}
        }
    }

    /// Has a spec registered, though none of its Pods may be waiting for the plan.
    pub(crate) fn want(&mut self, key: &SpecKey) {
        if let Some(entry) = self.by_key.get_mut(key)
            && entry.registration == Registration::Unwanted
        {
            entry.registration = Registration::Queued(Priority::Background);
            self.background.push_back(*key);
        }
    }

    /// Moves a spec that is yet to be registered ahead of those whose Pods are all Ready.
    pub(crate) fn hurry(&mut self, key: &SpecKey) {
        use {Priority::*, Registration::*};
        let Some(entry) = self.by_key.get_mut(key) else { return };
        match entry.registration {
            InFlight(_) => return entry.registration = InFlight(Urgent),
            Failed(Background, due) => _ = self.retries.remove(&(due, *key)),
            Unwanted | Queued(Background) => {}
            Idle | Queued(Urgent) | Failed(Urgent, _) => return,
        }
        entry.registration = Queued(Urgent);
        self.urgent.push_back(*key);
    }

    /// The next spec to register.
    pub(crate) fn poll(&mut self) -> Option<Arc<Spec>> {
        loop {
            let key = self.urgent.pop_front().or_else(|| self.background.pop_front())?;
            if let Some(entry) = self.by_key.get_mut(&key)
                && let Registration::Queued(priority) = entry.registration
            {
                entry.registration = Registration::InFlight(priority);
                return Some(entry.spec.clone());
            }
        }
    }

    /// Ends a registration. With a `pause`, it failed and is to be tried again.
    pub(crate) fn finish(&mut self, key: &SpecKey, pause: Option<Duration>, now: Time) {
        let Some(entry) = self.by_key.get_mut(key) else { return };
        let Registration::InFlight(priority) = entry.registration else { return };
        entry.registration = pause.map_or(Registration::Idle, |pause| {
            let factor = if priority == Priority::Urgent { 1 } else { BACKGROUND_PAUSE_FACTOR };
            let due = now + pause.saturating_mul(factor);
            self.retries.insert((due, *key));
            Registration::Failed(priority, due)
        });
    }

    pub(crate) fn next_retry(&self) -> Option<Time> {
        self.retries.first().map(|(due, _)| *due)
    }

    /// Puts the failed specs that are due at the back of their queues.
    pub(crate) fn queue_retries(&mut self, now: Time) {
        while self.next_retry().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.retries.pop_first()
        {
            if let Some(entry) = self.by_key.get_mut(&key)
                && let Registration::Failed(priority, _) = entry.registration
            {
                entry.registration = Registration::Queued(priority);
                match priority {
                    Priority::Urgent => self.urgent.push_back(key),
                    Priority::Background => self.background.push_back(key),
                }
            }
        }
    }

    /// Returns whether that is news for a spec that is still known.
    pub(crate) fn set_plan(&mut self, key: &SpecKey, planned: &Planned) -> bool {
        let entry = self.by_key.get_mut(key).filter(|e| e.planned.as_ref() != Some(planned));
        entry.map(|entry| entry.planned = Some(planned.clone())).is_some()
    }

    /// Forgets the specs without Pods, and registers the others again.
    pub(crate) fn refresh(&mut self) {
        self.by_key.retain(|_, entry| entry.pods > 0);
        self.unused = 0;
        for (key, entry) in &mut self.by_key {
            // An answer that is on its way may be from before the change that led to this.
            if matches!(entry.registration, Registration::Idle | Registration::InFlight(_)) {
                entry.registration = Registration::Queued(Priority::Background);
                self.background.push_back(*key);
            }
        }
    }
}
