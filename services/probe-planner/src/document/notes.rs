//! What a parser saw that the tree does not show.

use std::{collections::HashMap, ops::RangeInclusive};

/// Repeated keys and aliases, by byte offset in the file.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    /// For the last of several equal keys in a mapping, where an earlier one is.
    pub(crate) repeated: HashMap<usize, usize>,
    /// Aliases, and the values that they stand for. After [`Self::finish`], in order and apart.
    shared: Vec<RangeInclusive<usize>>,
}

impl Notes {
    pub(super) fn share(&mut self, offsets: RangeInclusive<usize>) {
        self.shared.push(offsets);
    }

    pub(super) fn finish(&mut self) {
        // Values nest, so one that starts within another also ends within it.
        self.shared.sort_unstable_by_key(|range| (*range.start(), usize::MAX - range.end()));
        self.shared.dedup_by(|inner, outer| outer.contains(inner.start()));
    }

    /// Whether the value at `offset` is an alias, or is one that an alias repeats.
    pub(crate) fn is_shared(&self, offset: usize) -> bool {
        let next = self.shared.partition_point(|range| *range.end() < offset);
        self.shared.get(next).is_some_and(|range| range.contains(&offset))
    }
}
