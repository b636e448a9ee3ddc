//! Which slice each endpoint of one Service belongs in, and the next write that gets it there.
//! No I/O.
//!
//! An endpoint is *placed* once a stored slice of the right shape holds it, and it stays there for
//! life. An unplaced one joins a slice that has room, and until that is stored it also stays
//! wherever it was. Nothing here is provisional, so a failed write needs no undoing.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use super::{
    model::{
        Content, Endpoint, Endpoints, Family, Header, Key, MAX_ENDPOINTS, Shape, ShapeId,
        SliceName, Stamp, Stored, Verb, Write,
    },
    stored::StoredSlices,
};

/// How many dirty slices are searched for room. Finding some there only saves a write.
const DIRTY_SEARCHED: usize = 16;

/// Unplaced endpoints, by the shape that they need.
type Unplaced = BTreeMap<ShapeId, BTreeSet<Key>>;

#[derive(Debug, Default)]
pub(super) struct Layout {
    header: Arc<Header>,
    /// Each has at least one slice, if only an empty one, as with the built-in controller.
    families: Vec<Family>,
    wanted: HashMap<Key, (Arc<Shape>, Arc<Endpoint>)>,
    slices: StoredSlices,
    /// The slices that hold each endpoint, the oldest first.
    holders: HashMap<Key, Vec<SliceName>>,
    unplaced_ready: Unplaced,
    unplaced_unready: Unplaced,
    /// Slices that may need a write.
    dirty: BTreeSet<SliceName>,
    /// Those of them in which an endpoint has become ready.
    gaining: BTreeSet<SliceName>,
}

impl Layout {
    pub(super) fn new(service: &str) -> Self {
        Self { slices: StoredSlices::new(service), ..Self::default() }
    }

    pub(super) fn set_service(&mut self, header: Arc<Header>, families: &[Family]) {
        (self.header, self.families) = (header, families.to_vec());
        self.dirty.extend(self.slices.names().cloned());
    }

    pub(super) fn insert(&mut self, key: Key, shape: Arc<Shape>, endpoint: Endpoint) {
        let mut held = self.holders_of(&key).filter_map(|(_, s)| s.endpoints.get(&key));
        let shared = held.find(|held| ***held == endpoint).cloned();
        drop(held);
        self.set_unplaced(&key, false);
        self.wanted.insert(key.clone(), (shape, shared.unwrap_or_else(|| Arc::new(endpoint))));
        self.mark_needed_writes(&key);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.set_unplaced(key, false);
        self.wanted.remove(key);
        self.mark_needed_writes(key);
    }

    /// A watch has shown this slice. It may be an echo of a write that is long done.
    pub(super) fn observe(&mut self, name: &SliceName, seen: Stored) {
        if self.slices.get(name).is_none_or(|known| seen.stamp.is_after(&known.stamp)) {
            self.set_stored(name, Some(seen));
        }
    }

    /// A watch has shown that the slice with this UID is gone, or no longer ours.
    pub(super) fn observe_gone(&mut self, name: &SliceName, uid: &str) {
        if self.slices.get(name).is_some_and(|known| known.stamp.uid == uid) {
            self.set_stored(name, None);
        }
    }

    /// Someone else's slice has this name.
    pub(super) fn mark_foreign(&mut self, name: &SliceName) {
        self.set_stored(name, None);
        self.slices.mark_foreign(name);
    }

    /// `write` succeeded. What was sent counts as stored, so that an admission webhook which
    /// changes slices is not fought for ever.
    pub(super) fn written(&mut self, write: Write, stamp: Stamp) {
        let stored = match write.verb {
            Verb::Create(content) | Verb::Update(_, content) => Some(Stored { stamp, content }),
            Verb::Delete(_) => None,
        };
        self.set_stored(&write.name, stored);
    }

    /// Takes `stored` as what the API server has under `name` now.
    pub(super) fn set_stored(&mut self, name: &SliceName, stored: Option<Stored>) {
        let family = stored.as_ref().map(|s| s.content.shape.family);
        let after = stored.as_ref().map(|s| s.content.endpoints.clone()).unwrap_or_default();
        let before = self.slices.set(name, stored).map(|s| s.content.endpoints).unwrap_or_default();
        self.gaining.remove(name);
        self.dirty.remove(name);
        if let Some(family) = family {
            self.dirty.insert(name.clone());
            // An empty slice is kept only while it is the last of its family.
            if self.slices.count(family) == 2 {
                self.dirty.extend(self.slices.empty(family).cloned());
            }
        }
        for key in before.keys().filter(|key| !after.contains_key(key)) {
            let holders = self.holders.entry(key.clone()).or_default();
            holders.retain(|holder| holder != name);
            if holders.is_empty() {
                self.holders.remove(key);
            }
            self.mark_needed_writes(key);
        }
        for key in after.keys() {
            if !before.contains_key(key) {
                let holders = self.holders.entry(key.clone());
                holders.or_insert_with(|| Vec::with_capacity(1)).push(name.clone());
            }
            self.mark_needed_writes(key);
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &SliceName> {
        self.slices.names()
    }

    /// The most urgent write to a slice that is not `blocked`. Whatever makes an endpoint ready
    /// comes first, so a replacement is never listed later than what it replaces is withdrawn.
    pub(super) fn next_write(&mut self, blocked: &HashSet<SliceName>) -> Option<Write> {
        let new_name = Some(self.slices.free_name()).filter(|name| !blocked.contains(name));
        self.next_placement(&self.unplaced_ready, new_name.as_ref(), blocked)
            .or_else(|| self.next_correction(|layout| &layout.gaining, blocked))
            .or_else(|| self.next_placement(&self.unplaced_unready, new_name.as_ref(), blocked))
            .or_else(|| self.next_correction(|layout| &layout.dirty, blocked))
            .or_else(|| {
                let family = self.families.iter().find(|&&f| self.slices.count(Some(f)) == 0)?;
                let shape = Arc::new(Shape::new(Some(*family), Vec::new()));
                Some(self.write_of(new_name?, shape, Endpoints::new()))
            })
    }

    fn holders_of(&self, key: &Key) -> impl Iterator<Item = (&SliceName, &Content)> + use<'_> {
        let names = self.holders.get(key).into_iter().flatten();
        names.filter_map(|name| Some((name, &self.slices.get(name)?.content)))
    }

    /// The slice in which an endpoint is placed.
    fn place_of(&self, key: &Key) -> Option<&SliceName> {
        let (shape, _) = self.wanted.get(key)?;
        let fits =
            |slice: &Content| slice.shape.id == shape.id && slice.endpoints.len() <= MAX_ENDPOINTS;
        self.holders_of(key).find(|(_, slice)| fits(slice)).map(|(name, _)| name)
    }

    fn set_unplaced(&mut self, key: &Key, is_unplaced: bool) {
        let Some((shape, endpoint)) = self.wanted.get(key) else { return };
        let by_shape =
            if endpoint.ready { &mut self.unplaced_ready } else { &mut self.unplaced_unready };
        if is_unplaced {
            by_shape.entry(shape.id).or_default().insert(key.clone());
        } else if by_shape.get_mut(&shape.id).is_some_and(|own| own.remove(key) && own.is_empty()) {
            by_shape.remove(&shape.id);
        }
    }

    fn mark_needed_writes(&mut self, key: &Key) {
        let place = self.place_of(key).cloned();
        self.set_unplaced(key, place.is_none());
        let wanted = self.wanted.get(key).map(|(_, endpoint)| endpoint);
        for name in self.holders.get(key).into_iter().flatten() {
            let held = self.slices.get(name).and_then(|slice| slice.content.endpoints.get(key));
            let is_place = place.as_ref() == Some(name);
            if !is_place || held != wanted {
                self.dirty.insert(name.clone());
            }
            if is_place
                && wanted.zip(held).is_some_and(|(wanted, held)| wanted.ready && !held.ready)
            {
                self.gaining.insert(name.clone());
            }
        }
    }

    /// What a stored slice should go on holding.
    fn kept_in(&self, name: &SliceName) -> Endpoints {
        let keys = self.slices.get(name).into_iter().flat_map(|s| s.content.endpoints.keys());
        keys.filter(|key| self.place_of(key).is_none_or(|place| place == name))
            .filter_map(|key| Some((key.clone(), self.wanted.get(key)?.1.clone())))
            .collect()
    }

    /// A write that places some of `unplaced`. Without a `new_name` no slice can be created, and
    /// the shapes that have no room are passed over.
    fn next_placement(
        &self,
        unplaced: &Unplaced,
        new_name: Option<&SliceName>,
        blocked: &HashSet<SliceName>,
    ) -> Option<Write> {
        unplaced.values().find_map(|keys| {
            let (shape, _) = self.wanted.get(keys.first()?)?;
            let (name, mut endpoints) = match self.slice_with_room(shape, blocked) {
                Some(room) => room,
                None => (new_name?.clone(), Endpoints::new()),
            };
            let both = [&self.unplaced_ready, &self.unplaced_unready];
            for key in both.into_iter().filter_map(|own| own.get(&shape.id)).flatten() {
                if endpoints.len() == MAX_ENDPOINTS {
                    break;
                }
                endpoints.insert(key.clone(), self.wanted.get(key)?.1.clone());
            }
            Some(self.write_of(name, shape.clone(), endpoints))
        })
    }

    /// A slice that needs a write anyway, or else the fullest, which lets the others run empty.
    /// Comes with what it keeps.
    fn slice_with_room(
        &self,
        shape: &Shape,
        blocked: &HashSet<SliceName>,
    ) -> Option<(SliceName, Endpoints)> {
        let dirty = self.dirty.iter().take(DIRTY_SEARCHED);
        let all =
            dirty.chain(self.slices.with_room(shape.id)).chain(self.slices.empty(shape.family));
        all.filter(|name| !blocked.contains(*name)).find_map(|name| {
            let (own, kept) = (&self.slices.get(name)?.content.shape, self.kept_in(name));
            let has_room = (own.id == shape.id && kept.len() < MAX_ENDPOINTS)
                || (kept.is_empty() && own.family == shape.family);
            has_room.then(|| (name.clone(), kept))
        })
    }

    /// The first write that one of the slices in a set needs. Those that need none are clean again.
    fn next_correction(
        &mut self,
        set: fn(&Self) -> &BTreeSet<SliceName>,
        blocked: &HashSet<SliceName>,
    ) -> Option<Write> {
        let mut start = Bound::Unbounded;
        loop {
            let mut rest = set(self).range((start, Bound::Unbounded));
            let name = rest.find(|name| !blocked.contains(*name))?.clone();
            if let Some(write) = self.correction_of(&name) {
                return Some(write);
            }
            self.dirty.remove(&name);
            self.gaining.remove(&name);
            start = Bound::Excluded(name);
        }
    }

    fn correction_of(&self, name: &SliceName) -> Option<Write> {
        let (Stored { stamp, content }, kept) = (self.slices.get(name)?, self.kept_in(name));
        let family = content.shape.family;
        let is_wanted = family.is_some_and(|family| self.families.contains(&family));
        if kept.is_empty() && (!is_wanted || self.slices.count(family) > 1) {
            return Some(Write { name: name.clone(), verb: Verb::Delete(stamp.clone()) });
        }
        (kept != content.endpoints || content.header.as_ref() != Some(&self.header))
            .then(|| self.write_of(name.clone(), content.shape.clone(), kept))
    }

    fn write_of(&self, name: SliceName, shape: Arc<Shape>, endpoints: Endpoints) -> Write {
        let content = Content { header: Some(self.header.clone()), shape, endpoints };
        let verb = match self.slices.get(&name) {
            Some(stored) => Verb::Update(stored.stamp.clone(), content),
            None => Verb::Create(content),
        };
        Write { name, verb }
    }
}
