//! Keeps one copy of a value that many Pods have.

use std::{borrow::Borrow, collections::HashSet, hash::Hash, sync::Arc};

/// Below this many values, a sweep is not worth its time.
const SMALLEST_SWEEP: usize = 1024;

#[derive(Debug)]
pub(super) struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    used_at_last_sweep: usize,
}

/// Whether it is time to drop the values that no Pod uses.
pub(super) fn is_sweep_due(values: usize, used_at_last_sweep: usize) -> bool {
    values >= SMALLEST_SWEEP.max(2 * used_at_last_sweep)
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), used_at_last_sweep: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub(super) fn intern(&mut self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        if let Some(known) = self.values.get(value.borrow()) {
            return known.clone();
        }
        if is_sweep_due(self.values.len(), self.used_at_last_sweep) {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.used_at_last_sweep = self.values.len();
        }
        let new: Arc<T> = value.into();
        self.values.insert(new.clone());
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_become_one_and_unused_ones_are_forgotten() {
        let mut values = Interner::<str>::default();
        let first = values.intern("node");
        (0..10 * SMALLEST_SWEEP).for_each(|n| _ = values.intern(n.to_string()));
        assert!(Arc::ptr_eq(&first, &values.intern("node")));
        assert!(values.values.len() <= SMALLEST_SWEEP);
    }
}
