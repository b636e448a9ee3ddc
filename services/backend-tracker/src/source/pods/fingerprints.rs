//! Finds the events in which nothing has changed that the tracker reads, which are most of them.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, Hasher, RandomState},
};

use super::object::PodObject;

/// Keeps all that it is given. One pass over the whole is quicker than one for each field. It may
/// hold secrets, and so has no `Debug`.
#[derive(Default)]
pub(super) struct Fields(Vec<u8>);

impl Fields {
    pub(super) fn of(&mut self, value: impl Hash) -> &[u8] {
        self.0.clear();
        value.hash(self);
        &self.0
    }
}

impl Hasher for Fields {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

#[derive(Default)]
pub(super) struct Fingerprints {
    /// By a hash of the UID. The fingerprint covers the UID too, so a clash only costs time.
    by_pod: HashMap<u32, [u8; 8]>,
    /// Random, so that no tenant can make two states of a Pod look alike.
    key: RandomState,
    fields: Fields,
}

impl Fingerprints {
    /// Returns whether `pod` differs from its last state.
    pub(super) fn replace(&mut self, pod: &PodObject<'_>) -> bool {
        let fingerprint = self.key.hash_one(self.fields.of(pod)).to_ne_bytes();
        self.by_pod.insert(self.slot(&pod.metadata.uid), fingerprint) != Some(fingerprint)
    }

    pub(super) fn remove(&mut self, uid: &str) {
        self.by_pod.remove(&self.slot(uid));
    }

    pub(super) fn clear(&mut self) {
        self.by_pod.clear();
    }

    fn slot(&self, uid: &str) -> u32 {
        self.key.hash_one(uid) as u32
    }
}
