//! The distinct specs of the Pods, their plans, and which are yet to be registered.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
    time::Duration,
};

use readyline_proto::WorkloadName;

use super::{Plan, RevisionId, Time, Uid};

/// A plan outlives its last Pod, so that scaling from zero needs neither store nor planner.
const UNUSED_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Room for the plans of about 15,000 ordinary workloads that have no Pod.
const MAX_UNUSED_BYTES: usize = 32 << 20;
/// What an entry takes beside its spec and its gates.
const ENTRY_BYTES: usize = 768;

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
    pub revision_id: RevisionId,
    pub plan: Arc<Plan>,
}

#[derive(Debug, Default)]
pub(crate) struct Specs {
    by_key: HashMap<SpecKey, Entry>,
    /// The specs that are kept for their plans alone, by when their last Pod went, with their sizes.
    unused: BTreeMap<(Time, SpecKey), usize>,
    unused_bytes: usize,
    queue: BTreeMap<Position, SpecKey>,
    times_queued: u64,
    /// Specs whose registration has failed, by when they are queued again.
    retries: BTreeSet<(Time, SpecKey)>,
}

#[derive(Debug)]
struct Entry {
    spec: Arc<Spec>,
    planned: Option<Planned>,
    pods: BTreeSet<Uid>,
    unused_since: Option<Time>,
    registration: Registration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Registration {
    /// No Pod that has opted in or is starting has asked for it, since it was last outdated.
    Unwanted,
    Idle,
    Queued(Position),
    InFlight(Priority),
    Failed(Priority, Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// A Pod is starting, and so waits for the plan.
    Urgent,
    Background,
}

/// Orders the queue. First attempts go first, so a namespace that is denied delays no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    priority: Priority,
    is_retry: bool,
    arrival: u64,
}

impl Specs {
    /// Notes that `pod` has `spec`, and returns the shared copy of it with its plan.
    pub(crate) fn acquire(&mut self, spec: &Arc<Spec>, pod: &Uid) -> (Arc<Spec>, Option<Planned>) {
        let entry = self.by_key.entry(spec.key).or_insert_with(|| Entry {
            spec: spec.clone(),
            planned: None,
            pods: BTreeSet::new(),
            unused_since: None,
            registration: Registration::Unwanted,
        });
        let bytes = entry.unused_since.take().and_then(|at| self.unused.remove(&(at, spec.key)));
        self.unused_bytes -= bytes.unwrap_or_default();
        entry.pods.insert(pod.clone());
        (entry.spec.clone(), entry.planned.clone())
    }

    pub(crate) fn release(&mut self, key: &SpecKey, pod: &Uid, now: Time) {
        let Some(entry) = self.by_key.get_mut(key) else { return };
        if !entry.pods.remove(pod) || !entry.pods.is_empty() {
            return;
        }
        // While the store is down nothing drains the queue, so it must shrink with the specs.
        self.cancel(key);
        let Some(entry) = self.by_key.get_mut(key) else { return };
        let Some(planned) = &entry.planned else { return drop(self.by_key.remove(key)) };
        let bytes = ENTRY_BYTES + entry.spec.json.len() + planned.plan.bytes();
        entry.unused_since = Some(now);
        self.unused.insert((now, *key), bytes);
        self.unused_bytes += bytes;
        self.evict(now);
    }

    /// Drops the plans that have been unused for longest, while they are too many or too old.
    fn evict(&mut self, now: Time) {
        while let Some(oldest) = self.unused.first_entry()
            && (self.unused_bytes > MAX_UNUSED_BYTES || now.since(oldest.key().0) > UNUSED_LIFETIME)
        {
            let ((_, key), bytes) = oldest.remove_entry();
            self.by_key.remove(&key);
            self.unused_bytes -= bytes;
        }
    }

    pub(crate) fn pods_of(&self, key: &SpecKey) -> Vec<Uid> {
        self.by_key.get(key).into_iter().flat_map(|entry| &entry.pods).cloned().collect()
    }

    fn registration(&self, key: &SpecKey) -> Option<Registration> {
        self.by_key.get(key).map(|entry| entry.registration)
    }

    fn set_registration(&mut self, key: &SpecKey, registration: Registration) {
        self.by_key.entry(*key).and_modify(|entry| entry.registration = registration);
    }

    /// Takes a spec out of the queue, or out of the retries.
    fn cancel(&mut self, key: &SpecKey) {
        match self.registration(key) {
            Some(Registration::Queued(position)) => _ = self.queue.remove(&position),
            Some(Registration::Failed(_, due)) => _ = self.retries.remove(&(due, *key)),
            Some(Registration::InFlight(_)) => {}
            _ => return,
        }
        self.set_registration(key, Registration::Unwanted);
    }

    fn enqueue(&mut self, key: &SpecKey, priority: Priority, is_retry: bool) {
        self.cancel(key);
        self.times_queued += 1;
        let position = Position { priority, is_retry, arrival: self.times_queued };
        self.queue.insert(position, *key);
        self.set_registration(key, Registration::Queued(position));
    }

    /// Has a spec registered, though none of its Pods may be waiting for the plan.
    pub(crate) fn request(&mut self, key: &SpecKey) {
        if self.registration(key) == Some(Registration::Unwanted) {
            self.enqueue(key, Priority::Background, false);
        }
    }

    /// Moves a spec that is yet to be registered ahead of those whose Pods are all Ready.
    pub(crate) fn request_urgently(&mut self, key: &SpecKey) {
        use {Priority::*, Registration::*};
        match self.registration(key) {
            Some(InFlight(_)) => self.set_registration(key, InFlight(Urgent)),
            Some(
                Unwanted | Failed(Background, _) | Queued(Position { priority: Background, .. }),
            ) => {
                self.enqueue(key, Urgent, false);
            }
            _ => {}
        }
    }

    /// The next spec to register.
    pub(crate) fn poll(&mut self) -> Option<Arc<Spec>> {
        let (position, key) = self.queue.pop_first()?;
        let entry = self.by_key.get_mut(&key)?;
        entry.registration = Registration::InFlight(position.priority);
        Some(entry.spec.clone())
    }

    /// Ends a registration. With a `pause`, it failed and is to be tried again.
    pub(crate) fn finish(&mut self, key: &SpecKey, pause: Option<Duration>, now: Time) {
        let Some(Registration::InFlight(priority)) = self.registration(key) else { return };
        let next = pause.map_or(Registration::Idle, |pause| {
            let factor = if priority == Priority::Urgent { 1 } else { BACKGROUND_PAUSE_FACTOR };
            let due = now + pause.saturating_mul(factor);
            self.retries.insert((due, *key));
            Registration::Failed(priority, due)
        });
        self.set_registration(key, next);
    }

    pub(crate) fn next_retry(&self) -> Option<Time> {
        self.retries.first().map(|(due, _)| *due)
    }

    /// Puts the failed specs that are due at the back of the queue.
    pub(crate) fn queue_retries(&mut self, now: Time) {
        while self.next_retry().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.retries.pop_first()
        {
            if let Some(Registration::Failed(priority, _)) = self.registration(&key) {
                self.enqueue(&key, priority, true);
            }
        }
    }

    /// Returns whether that is news for a spec that is still known.
    pub(crate) fn set_plan(&mut self, key: &SpecKey, planned: &Planned) -> bool {
        let entry = self.by_key.get_mut(key).filter(|e| e.planned.as_ref() != Some(planned));
        entry.map(|entry| entry.planned = Some(planned.clone())).is_some()
    }

    /// Registers the specs that have Pods again. The others keep their plans, and are registered
    /// again when they next have a Pod.
    pub(crate) fn refresh(&mut self, now: Time) {
        self.evict(now);
        let mut in_use: Vec<SpecKey> = Vec::new();
        for (key, entry) in &mut self.by_key {
            // An answer that is on its way may be from before the change that led to this.
            if matches!(entry.registration, Registration::Idle | Registration::InFlight(_)) {
                entry.registration = Registration::Unwanted;
                in_use.extend((!entry.pods.is_empty()).then_some(*key));
            }
        }
        in_use.iter().for_each(|key| self.request(key));
    }
}
