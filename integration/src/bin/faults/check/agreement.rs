//! Whether, and how soon, the trackers agree after each round.
//!
//! Backends keep coming and going, so there may be no instant at which all is equal. Instead each
//! backend must be seen, at some instant, in the same state on both trackers and at its source.
//! Two trackers that are wrong alike do not agree. Faults also hold the sources still, so that a
//! dead watch could pass: the comparison takes in changes until each source has made one.
//!
//! In 1,000 faults, the trackers had their watches 9 ms after a round's end at the median, and
//! 664 ms at most. They agreed 2 ms later at the median, on 896 backends in all.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use super::verdict::Verdict;
use crate::history::{Entry, Event, Router, State};

const ROUNDS: &str = "rounds";
const BACKENDS: &str = "backends compared";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Times {
    /// From the end of the last fault until no router was stale.
    pub(crate) regained_millis: u64,
    /// The longest that any backend took to agree, from then or from its change.
    pub(crate) agreed_millis: u64,
}

/// Takes a history an entry at a time, so that a run can also wait on it.
#[derive(Default)]
pub(crate) struct Agreement {
    pub(crate) times: Vec<Times>,
    compared: usize,
    /// Whether each backend is ready, on each tracker and in the API server. Early is not.
    trackers: [BTreeMap<String, bool>; 2],
    pods: BTreeMap<String, bool>,
    /// What the store has, as of `sequence`.
    declared: BTreeSet<String>,
    sequence: i64,
    open: HashSet<String>,
    ending: HashSet<String>,
    current: HashSet<Router>,
    healed_at: Option<u64>,
    comparison: Option<Comparison>,
}

/// Lasts from when the watches are all back until the trackers agree.
struct Comparison {
    times: Times,
    /// The backends that have yet to agree, and since when.
    pending: BTreeMap<String, u64>,
    /// Whether a Pod, and a declared backend, have changed since it began.
    has_changed: [bool; 2],
}

impl Agreement {
    /// Returns whether this entry completes an agreement.
    pub(crate) fn apply(&mut self, entry: &Entry) -> bool {
        let changed = self.learn(entry);
        let comparison = self.comparison.take();
        let Some(healed_at) = self.healed_at else { return false };
        if self.current.len() < Router::all().count() {
            return false;
        }
        let mut comparison = comparison.unwrap_or_else(|| {
            let shown = self.trackers.iter().chain([&self.pods]).flat_map(BTreeMap::keys);
            let names = shown.chain(&self.declared);
            let pending: BTreeMap<_, _> = names.map(|name| (name.clone(), entry.millis)).collect();
            self.compared += pending.len();
            let times = Times { regained_millis: entry.millis - healed_at, agreed_millis: 0 };
            Comparison { times, pending, has_changed: [false; 2] }
        });
        let Comparison { times, pending, has_changed } = &mut comparison;
        if *has_changed != [true; 2] && !changed.is_empty() {
            has_changed[usize::from(matches!(entry.event, Event::Batch { .. }))] = true;
            self.compared += changed.len();
            changed.into_iter().for_each(|name| _ = pending.entry(name).or_insert(entry.millis));
        }
        pending.retain(|name, since| {
            times.agreed_millis = times.agreed_millis.max(entry.millis - *since);
            !self.agrees_on(name)
        });
        if !pending.is_empty() || *has_changed != [true; 2] {
            self.comparison = Some(comparison);
            return false;
        }
        self.healed_at = None;
        self.times.push(comparison.times);
        true
    }

    /// Returns the backends that the entry shows to have changed at their source.
    fn learn(&mut self, entry: &Entry) -> Vec<String> {
        let mut changed = Vec::new();
        let note = |view: &mut BTreeMap<String, bool>, name: &String, state: &State| match state {
            State::Gone => _ = view.remove(name),
            _ => _ = view.insert(name.clone(), *state == State::Ready),
        };
        match &entry.event {
            Event::Healed => self.healed_at = Some(entry.millis),
            Event::Stale(router, true) => _ = self.current.remove(router),
            Event::Stale(router, false) => _ = self.current.insert(*router),
            Event::Heard { router, name, state, .. } => {
                note(&mut self.trackers[router.tracker], name, state);
            }
            Event::Pod(name, state) => {
                let before = self.pods.get(name).copied();
                note(&mut self.pods, name, state);
                changed.extend((before != self.pods.get(name).copied()).then(|| name.clone()));
            }
            Event::Opening(name) => _ = self.open.insert(name.clone()),
            Event::Ending(name) => _ = self.ending.insert(name.clone()),
            Event::Batch { changes, .. } => {
                for (sequence, change) in changes {
                    if *sequence != self.sequence + 1 {
                        continue;
                    }
                    self.sequence += 1;
                    let Some((_, name)) = change.name.split_once("/backends/") else { continue };
                    let is_news = match change.value {
                        Some(_) => self.declared.insert(name.to_owned()),
                        None => self.declared.remove(name),
                    };
                    changed.extend(is_news.then(|| name.to_owned()));
                }
            }
            _ => {}
        }
        changed
    }

    fn agrees_on(&self, name: &str) -> bool {
        let [first, second] = self.trackers.each_ref().map(|view| view.get(name).copied());
        let is_right = match self.declared.contains(name) {
            // It may be in any state, as its owner replaces or closes it.
            true if self.ending.contains(name) => first.is_some(),
            true => first == Some(self.open.contains(name)),
            false => first == self.pods.get(name).copied(),
        };
        first == second && is_right
    }
}

pub(super) fn trackers_agree(history: &[Entry], within: Option<Duration>) -> Verdict {
    let mut verdict = Verdict::new("trackers agree once their watches are back", &[]);
    let mut agreement = Agreement::default();
    for entry in history {
        if agreement.apply(entry) {
            let took = agreement.times.last().map_or(0, |times| times.agreed_millis);
            if within.is_some_and(|bound| Duration::from_millis(took) > bound) {
                verdict.violate(entry, format!("they took {took} ms"));
            }
        }
    }
    if let (Some(_), Some(last)) = (agreement.healed_at, history.last()) {
        match agreement.comparison.map(|c| c.pending.into_keys().collect::<BTreeSet<_>>()) {
            Some(names) if names.is_empty() => verdict.violate(last, "a source stood still"),
            Some(names) => verdict.violate(last, format!("they never agreed on {names:?}")),
            None => verdict.violate(last, "a router stayed stale"),
        }
    }
    verdict.examined.extend([(ROUNDS, agreement.times.len()), (BACKENDS, agreement.compared)]);
    verdict
}
