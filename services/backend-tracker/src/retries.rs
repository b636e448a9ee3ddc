//! A [`Retry`] for each namespace whose calls fail. Rights are granted by namespace, so the calls
//! for one tend to fail together, and for the same cause.

use std::{collections::HashMap, time::Duration};

use readyline_serve::Retry;

/// Namespaces come and go. Past this many that fail, all start again from their first pause.
const MAX_NAMESPACES: usize = 10_000;

#[derive(Debug)]
pub(crate) struct RetriesByNamespace {
    first: Duration,
    longest: Duration,
    by_namespace: HashMap<String, Retry>,
}

impl RetriesByNamespace {
    /// As for [`Retry::new`].
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, by_namespace: HashMap::new() }
    }

    pub(crate) fn of(&mut self, namespace: &str) -> &mut Retry {
        if self.by_namespace.len() >= MAX_NAMESPACES {
            self.by_namespace.clear();
        }
        let new = || Retry::new(self.first, self.longest);
        self.by_namespace.entry(namespace.to_owned()).or_insert_with(new)
    }

    pub(crate) fn succeeded(&mut self, namespace: &str) {
        self.by_namespace.remove(namespace);
    }
}
