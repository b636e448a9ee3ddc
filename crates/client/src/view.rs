//! The backends that a subscriber knows, and how the stream's messages change them.

use std::{collections::BTreeMap, mem};

use readyline_proto::v1::{Backend, Changes, Reason, SnapshotChunk};

#[derive(Debug, Default)]
pub(crate) struct View {
    by_uid: BTreeMap<String, Backend>,
    /// The chunks of a snapshot that is not complete yet.
    incoming: BTreeMap<String, Backend>,
}

impl View {
    pub(crate) fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.by_uid.values()
    }

    /// The rest of the snapshot will never come.
    pub(crate) fn abandon_snapshot(&mut self) {
        self.incoming.clear();
    }

    /// Once a snapshot is complete, swaps it in and returns how it differs from what was known.
    pub(crate) fn apply_chunk(&mut self, chunk: SnapshotChunk) -> Option<Vec<Backend>> {
        self.incoming.extend(chunk.backends.into_iter().map(|b| (b.uid.clone(), b)));
        if !chunk.end {
            return None;
        }
        let mut old = mem::replace(&mut self.by_uid, mem::take(&mut self.incoming));
        let differs = |new: &&Backend| {
            // Each replica has its own time for the same state.
            let known = old.remove(&new.uid).map(|b| Backend { update_time: new.update_time, ..b });
            known.as_ref() != Some(new)
        };
        let mut changed: Vec<Backend> = self.by_uid.values().filter(differs).cloned().collect();
        changed.extend(old.into_values().map(removed));
        Some(changed)
    }

    pub(crate) fn apply_changes(&mut self, changes: Changes) -> Vec<Backend> {
        let mut changed = changes.updated;
        self.by_uid.extend(changed.iter().map(|backend| (backend.uid.clone(), backend.clone())));
        changed
            .extend(changes.removed.into_iter().filter(|b| self.by_uid.remove(&b.uid).is_some()));
        changed
    }
}

fn removed(backend: Backend) -> Backend {
    Backend {
        ready: Some(false),
        serving: Some(false),
        early: false,
        reason: Reason::Removed.into(),
        message: "removed".to_owned(),
        update_time: None,
        warnings: Vec::new(),
        ..backend
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(backends: &[(&str, bool)], end: bool) -> SnapshotChunk {
        let backend = |&(uid, ready): &(&str, bool)| Backend {
            uid: uid.into(),
            ready: Some(ready),
            ..Backend::default()
        };
        SnapshotChunk { backends: backends.iter().map(backend).collect(), end, stale: false }
    }

    fn short<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> Vec<(&'a str, bool)> {
        backends.into_iter().map(|backend| (backend.uid.as_str(), backend.ready())).collect()
    }

    #[test]
    fn a_snapshot_counts_only_when_complete_and_yields_only_differences() {
        let mut view = View::default();
        view.apply_chunk(chunk(&[("same", true), ("turns", false), ("goes", true)], true));

        assert_eq!(view.apply_chunk(chunk(&[("cut off", true)], false)), None);
        view.abandon_snapshot();
        assert_eq!(view.apply_chunk(chunk(&[("same", true)], false)), None);
        assert_eq!(view.backends().count(), 3);

        let changed = view.apply_chunk(chunk(&[("turns", true)], true)).unwrap();
        assert_eq!(short(&changed), [("turns", true), ("goes", false)]);
        assert_eq!(short(view.backends()), [("same", true), ("turns", true)]);
    }
}
