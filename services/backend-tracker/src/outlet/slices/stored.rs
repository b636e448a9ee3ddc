//! The slices of one Service that the API server has, indexed so that no question about them takes
//! a scan: a Service can have as many slices as Pods. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::model::{Family, MAX_ENDPOINTS, NAME_INFIX, ShapeId, SliceName, Stored};

#[derive(Debug, Default)]
pub(super) struct StoredSlices {
    /// How the name of each new slice begins.
    prefix: String,
    by_name: BTreeMap<SliceName, Stored>,
    /// With the number of endpoints in each.
    by_shape: BTreeSet<(ShapeId, usize, SliceName)>,
    by_family: BTreeMap<Option<Family>, OfFamily>,
    /// Names that belong to slices of someone else's.
    foreign: HashSet<SliceName>,
    /// Each number below this has been found in use, and is in `freed` if it no longer is.
    next_number: usize,
    freed: BTreeSet<usize>,
}

#[derive(Debug, Default)]
struct OfFamily {
    count: usize,
    empty: BTreeSet<SliceName>,
}

impl StoredSlices {
    pub(super) fn new(service: &str) -> Self {
        Self { prefix: format!("{service}{NAME_INFIX}"), ..Self::default() }
    }

    pub(super) fn get(&self, name: &SliceName) -> Option<&Stored> {
        self.by_name.get(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &SliceName> {
        self.by_name.keys()
    }

    /// Returns the slice that had this name.
    pub(super) fn set(&mut self, name: &SliceName, stored: Option<Stored>) -> Option<Stored> {
        let before = self.by_name.remove(name);
        if let Some(Stored { content, .. }) = &before {
            self.by_shape.remove(&(content.shape.id, content.endpoints.len(), name.clone()));
            let family = self.by_family.entry(content.shape.family).or_default();
            family.count -= 1;
            family.empty.remove(name);
        }
        let Some(stored) = stored else {
            let number = name.strip_prefix(&self.prefix).and_then(|n| n.parse::<usize>().ok());
            self.freed.extend(number.filter(|number| *number < self.next_number));
            return before;
        };
        let (shape, size) = (&stored.content.shape, stored.content.endpoints.len());
        self.by_shape.insert((shape.id, size, name.clone()));
        let family = self.by_family.entry(shape.family).or_default();
        family.count += 1;
        family.empty.extend((size == 0).then(|| name.clone()));
        self.by_name.insert(name.clone(), stored);
        before
    }

    pub(super) fn mark_foreign(&mut self, name: &SliceName) {
        self.foreign.insert(name.clone());
    }

    pub(super) fn count(&self, family: Option<Family>) -> usize {
        self.by_family.get(&family).map_or(0, |own| own.count)
    }

    pub(super) fn empty(&self, family: Option<Family>) -> impl Iterator<Item = &SliceName> {
        self.by_family.get(&family).into_iter().flat_map(|own| &own.empty)
    }

    /// The slices of this shape that are not full, the fullest first.
    pub(super) fn with_room(&self, shape: ShapeId) -> impl Iterator<Item = &SliceName> {
        let bound = |size: usize| (shape, size, SliceName::default());
        self.by_shape.range(bound(0)..bound(MAX_ENDPOINTS)).rev().map(|(.., name)| name)
    }

    /// The free name with the lowest number. Names are predictable, so that a repeated create, or
    /// a former leader's, is refused.
    pub(super) fn free_name(&mut self) -> SliceName {
        loop {
            let number = self.freed.first().copied().unwrap_or(self.next_number);
            let name = SliceName::from(format!("{}{number}", self.prefix));
            if !self.by_name.contains_key(&name) && !self.foreign.contains(&name) {
                return name;
            }
            if self.freed.pop_first().is_none() {
                self.next_number += 1;
            }
        }
    }
}
