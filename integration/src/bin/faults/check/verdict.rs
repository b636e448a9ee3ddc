//! What one check found.

use std::{collections::BTreeMap, fmt::Display};

use crate::history::Entry;

pub(crate) struct Verdict {
    pub(crate) promise: &'static str,
    /// How many of each thing the check looked at.
    pub(crate) examined: BTreeMap<&'static str, usize>,
    pub(crate) violations: Vec<String>,
}

impl Verdict {
    pub(super) fn new(promise: &'static str, subjects: &[&'static str]) -> Self {
        let examined = subjects.iter().map(|&subject| (subject, 0)).collect();
        Self { promise, examined, violations: Vec::new() }
    }

    pub(super) fn count(&mut self, subject: &'static str) {
        *self.examined.entry(subject).or_default() += 1;
    }

    pub(super) fn violate(&mut self, entry: &Entry, what: impl Display) {
        self.violations.push(format!("at {} ms: {what}", entry.millis));
    }

    /// A check that had nothing to look at has shown nothing.
    pub(crate) fn holds(&self) -> bool {
        self.violations.is_empty() && self.examined.values().all(|&count| count > 0)
    }
}
