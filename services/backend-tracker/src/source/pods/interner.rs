//! Keeps one copy of what many Pods have in common.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use readyline_proto::v1::Port;
use readyline_tracker_core::{NamedPort, Pod};

/// Below this many values, a sweep is not worth its time.
const SMALLEST_SWEEP: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Interner {
    names: Values<str>,
    ports: Values<[Port]>,
    named_ports: Values<[NamedPort]>,
}

#[derive(Debug)]
struct Values<T: ?Sized> {
    values: HashSet<Arc<T>>,
    used_at_last_sweep: usize,
}

impl Interner {
    pub(super) fn intern(&mut self, pod: &mut Pod) {
        let identity = Arc::make_mut(&mut pod.identity);
        self.names.intern(&mut identity.node);
        self.ports.intern(&mut identity.ports);
        self.named_ports.intern(&mut identity.named_ports);
        pod.containers.iter_mut().for_each(|container| self.names.intern(&mut container.name));
    }
}

impl<T: ?Sized> Default for Values<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), used_at_last_sweep: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Values<T> {
    fn intern(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            return value.clone_from(known);
        }
        if self.values.len() >= SMALLEST_SWEEP.max(2 * self.used_at_last_sweep) {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.used_at_last_sweep = self.values.len();
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_become_one_and_unused_ones_are_forgotten() {
        let mut values = Values::<str>::default();
        let [mut first, mut second] = ["node"; 2].map(Arc::from);
        values.intern(&mut first);
        (0..10 * SMALLEST_SWEEP).for_each(|n| values.intern(&mut n.to_string().into()));
        values.intern(&mut second);
        assert!(Arc::ptr_eq(&first, &second));
        assert!(values.values.len() <= SMALLEST_SWEEP);
    }
}
