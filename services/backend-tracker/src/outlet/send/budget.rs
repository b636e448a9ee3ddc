//! The list of open calls, and the eviction of those that have stalled.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Mutex, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use readyline_serve::{ConnectionHandle, lock};
use tonic::Status;

use super::{
    account::{Account, Connection},
    ledger::Ledger,
};

/// An eighth of the memory limit that the manifests ship with.
pub(crate) const DEFAULT_BUDGET_MIB: u32 = 128;
/// How often calls are looked over while memory is short. Otherwise no timer runs.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// A reset takes effect only if hyper is polling the call. After this, its connection is closed.
pub(super) const RESET_TIMEOUT_MILLIS: u64 = 500;
/// The list of calls is not pruned while it is shorter than this.
const MIN_PRUNE_LENGTH: usize = 64;

/// The memory that may wait for clients to read it.
#[derive(Clone)]
pub(crate) struct SendBudget {
    ledger: Arc<Ledger>,
    calls: Arc<Mutex<Calls>>,
}

/// Entries are weak and pruned as the list grows, so that dropping a frame takes no lock.
#[derive(Default)]
struct Calls {
    accounts: Vec<Weak<Account>>,
    connections_by_id: HashMap<Option<usize>, Weak<Connection>>,
    prune_at_length: usize,
}

impl Default for SendBudget {
    fn default() -> Self {
        Self::of_mib(DEFAULT_BUDGET_MIB)
    }
}

impl SendBudget {
    pub(crate) fn of_mib(mib: u32) -> Self {
        let bytes = (mib as usize).saturating_mul(1 << 20);
        Self { ledger: Arc::new(Ledger::new(bytes)), calls: Arc::default() }
    }

    pub(crate) fn unsent_bytes(&self) -> usize {
        self.ledger.unsent()
    }

    /// How many calls have been ended for not being read.
    pub(crate) fn evictions(&self) -> u64 {
        self.ledger.evictions.load(Relaxed)
    }

    /// The bytes that the backlogs of all routers may take together.
    pub(in crate::outlet) fn backlog_limit(&self) -> usize {
        self.ledger.backlog_limit()
    }

    /// What a stream that lost its backlog ends with.
    pub(in crate::outlet) fn eviction_status(&self) -> Status {
        self.ledger.exhausted("this stream was not being read")
    }

    pub(in crate::outlet) fn open_account(&self, handle: Option<ConnectionHandle>) -> Arc<Account> {
        let calls = &mut *lock(&self.calls);
        if calls.accounts.len() >= calls.prune_at_length {
            calls.accounts.retain(|account| account.strong_count() > 0);
            calls.connections_by_id.retain(|_, connection| connection.strong_count() > 0);
            calls.prune_at_length = (2 * calls.accounts.len()).max(MIN_PRUNE_LENGTH);
        }
        let id = handle.as_ref().map(ConnectionHandle::id);
        let known = calls.connections_by_id.entry(id).or_default();
        let connection = known.upgrade().unwrap_or_else(|| {
            let connection = Arc::new(Connection { handle, ..Connection::default() });
            *known = Arc::downgrade(&connection);
            connection
        });
        let account = Arc::new(Account::new(self.ledger.clone(), connection));
        calls.accounts.push(Arc::downgrade(&account));
        account
    }

    /// Evicts stalled calls, and wakes those that waited for room. It never returns.
    pub(crate) async fn run(self) {
        loop {
            self.ledger.pressure.notified().await;
            while self.sweep() {
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        }
    }

    /// Returns whether another sweep is needed.
    fn sweep(&self) -> bool {
        let threshold = self.ledger.eviction_threshold();
        // Read first: if this is false, every call that waits is woken below.
        let is_short = self.ledger.unsent() > threshold;
        let accounts: Vec<Arc<Account>> =
            lock(&self.calls).accounts.iter().filter_map(Weak::upgrade).collect();
        let (now, mut is_resetting) = (self.ledger.now_millis(), false);
        let mut stalled: Vec<(usize, &Account)> = Vec::new();
        for account in &accounts {
            account.wake_if_room();
            match (account.reset_at.get(), &account.connection.handle) {
                (None, _) if account.is_stalled() => stalled.push((account.unsent(), account)),
                (Some(reset_at), Some(connection)) if account.unsent() > 0 => {
                    is_resetting = true;
                    if now >= reset_at + RESET_TIMEOUT_MILLIS {
                        connection.abort();
                    }
                }
                _ => {}
            }
        }
        if is_short {
            // Well below the threshold, so that the calls that read have room for a while.
            evict_largest(stalled, threshold / 2);
        }
        is_short || is_resetting || self.ledger.unsent() > threshold
    }
}

/// Resets calls until the rest of `stalled` hold no more than `target` bytes.
fn evict_largest(mut stalled: Vec<(usize, &Account)>, target: usize) {
    let mut total: usize = stalled.iter().map(|(bytes, _)| bytes).sum();
    // Among equals, one connection's calls go together, since it may have to be closed.
    stalled.sort_by_cached_key(|(bytes, account)| {
        Reverse((bytes.checked_ilog2(), account.connection.unsent.load(Relaxed)))
    });
    for (bytes, account) in stalled {
        if total <= target {
            break;
        }
        account.count_eviction();
        account.reset();
        total -= bytes;
    }
}

impl std::fmt::Debug for SendBudget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.ledger.fmt(f)
    }
}
