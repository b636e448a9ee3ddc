//! How the budget is divided, and how much of it is in use.
//!
//! Of the default 128 MiB, routers' backlogs may take 32 MiB, which is about 400,000 changes over
//! all streams. Stalled calls are reset once 64 MiB is encoded and unwritten; a stalled router
//! stream holds 8 to 16 KiB of that, and an xDS stream one response. From 80 MiB, messages over
//! 4 KiB wait and large unary answers are refused, while changes and heartbeats go on up to 96 MiB.
//!
//! Outside the budget, each open stream costs about 5 KiB, and on Linux the kernel queues some tens
//! of KiB for each connection.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use tokio::{sync::Notify, time::Instant};
use tonic::Status;

/// The totals that all calls share.
#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) budget: usize,
    /// Bytes that the transport has been given and has not yet written to a socket.
    pub(super) unsent: AtomicUsize,
    pub(super) evictions: AtomicU64,
    /// Told when there may be calls to end or to wake.
    pub(super) pressure: Notify,
    epoch: Instant,
}

/// Which calls go on sending while memory is short. Eviction starts below all of their limits, so
/// none waits for longer than it takes to tell that a client has stalled.
#[derive(Clone, Copy, Debug)]
pub(super) enum Priority {
    /// A call that is new or sends large messages, on a connection that already has data waiting.
    Low,
    /// The same, on a connection that has none.
    Normal,
    /// A stream whose last message was small, as ordinary changes and heartbeats are.
    High,
}

impl Ledger {
    pub(super) fn new(budget: usize) -> Self {
        let (unsent, evictions, pressure) = Default::default();
        Self { budget, unsent, evictions, pressure, epoch: Instant::now() }
    }

    pub(super) fn now_millis(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.load(Relaxed)
    }

    /// The quarter of the budget that the transport never gets.
    pub(super) fn backlog_limit(&self) -> usize {
        self.budget / 4
    }

    /// With more than this unsent, stalled calls are reset.
    pub(super) fn eviction_threshold(&self) -> usize {
        self.budget / 2
    }

    /// With this much unsent, a call of `priority` waits before it encodes a message.
    pub(super) fn send_limit(&self, priority: Priority) -> usize {
        let sixteenths = match priority {
            Priority::Low => 10,
            Priority::Normal => 11,
            Priority::High => 12,
        };
        self.budget / 16 * sixteenths
    }

    /// `RESOURCE_EXHAUSTED`, with `what` happened and the flag that governs it.
    pub(super) fn exhausted(&self, what: &str) -> Status {
        Status::resource_exhausted(format!(
            "{what}, and data that clients have not read has filled the tracker's \
             --send-budget-mib of {}; call again",
            self.budget >> 20
        ))
    }
}
