//! The promises, each a pure function of a history.

mod agreement;
mod pauses;
mod routing;
mod store;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt::Display, time::Duration};

pub(crate) use self::agreement::Agreement;
use crate::history::{Entry, Event};

pub(crate) struct Verdict {
    pub(crate) promise: &'static str,
    /// How many of each thing the check looked at.
    pub(crate) examined: BTreeMap<&'static str, usize>,
    pub(crate) violations: Vec<String>,
}

impl Verdict {
    fn new(promise: &'static str, subjects: &[&'static str]) -> Self {
        let examined = subjects.iter().map(|&subject| (subject, 0)).collect();
        Self { promise, examined, violations: Vec::new() }
    }

    fn count(&mut self, subject: &'static str) {
        *self.examined.entry(subject).or_default() += 1;
    }

    fn violate(&mut self, entry: &Entry, what: impl Display) {
        self.violations.push(format!("at {} ms: {what}", entry.millis));
    }

    /// A check that had nothing to look at has shown nothing.
    pub(crate) fn holds(&self) -> bool {
        self.violations.is_empty() && self.examined.values().all(|&count| count > 0)
    }
}

pub(crate) fn all(history: &[Entry], agree_within: Option<Duration>) -> [Verdict; 7] {
    [
        store::writes(history),
        store::watches(history),
        routing::never_too_soon(history),
        routing::stays_routable(history),
        pauses::catches_up_first(history),
        agreement::trackers_agree(history, agree_within),
        no_crash(history),
    ]
}

fn no_crash(history: &[Entry]) -> Verdict {
    let mut verdict = Verdict::new("no service crashes", &["faults"]);
    for entry in history {
        match &entry.event {
            Event::Injected(_) => verdict.count("faults"),
            Event::Crashed(target, how) => verdict.violate(entry, format!("{target:?}: {how}")),
            _ => {}
        }
    }
    verdict
}
