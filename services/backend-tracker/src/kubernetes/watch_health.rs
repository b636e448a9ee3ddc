//! Whether a watch works, for those who do not read its events.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use readyline_serve::lock;
use tokio::time::Instant;

/// Clones see the same watch.
#[derive(Clone, Debug, Default)]
pub(crate) struct WatchHealth(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    has_synced: bool,
    /// The first failure in a row, or else the last progress of a list that is under way.
    down_since: Option<Instant>,
    /// Of the latest failure. A list does not clear it, since the watch may be what is refused.
    cause: Option<String>,
}

impl WatchHealth {
    pub(crate) fn has_synced(&self) -> bool {
        lock(&self.0).has_synced
    }

    /// The cause, if it has been failing, or its list has made no progress, for `limit`.
    pub(crate) fn outage(&self, limit: Duration) -> Option<String> {
        let state = lock(&self.0);
        state.down_since.filter(|since| since.elapsed() >= limit)?;
        Some(state.cause.clone().unwrap_or_else(|| "its list has had no answer".to_owned()))
    }

    pub(super) fn list_advanced(&self) {
        let mut state = lock(&self.0);
        if state.cause.is_none() {
            state.down_since = Some(Instant::now());
        }
    }

    pub(super) fn listed(&self) {
        let mut state = lock(&self.0);
        state.has_synced = true;
        if state.cause.is_none() {
            state.down_since = None;
        }
    }

    pub(super) fn failed(&self, cause: &str) {
        let mut state = lock(&self.0);
        state.cause = Some(cause.to_owned());
        state.down_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn recovered(&self) {
        let mut state = lock(&self.0);
        (state.down_since, state.cause) = (None, None);
    }
}
