//! What one call has waiting in the transport, and whether its client still reads.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::{Context, Poll},
};

use futures_util::task::AtomicWaker;
use readyline_serve::ConnectionHandle;
use tokio::time::Instant;
use tonic::{Request, Status, codegen::Bytes};

use super::ledger::{Ledger, Priority};

/// A call gets no further message while this much of its own is unsent.
pub(super) const CALL_UNSENT_BYTES: usize = 8 << 10;
/// What hyper and h2 keep for a queued frame, besides its bytes.
pub(super) const FRAME_OVERHEAD: usize = 512;
/// A client has stalled if it takes no message for this long, plus a second for each MiB waiting.
pub(super) const STALL_MILLIS: u64 = 2000;

/// What the calls of one connection share.
#[derive(Default)]
pub(super) struct Connection {
    /// `None` within the process, where there is nothing to close.
    pub(super) handle: Option<ConnectionHandle>,
    pub(super) unsent: AtomicUsize,
    pub(super) first_heartbeat: OnceLock<Instant>,
}

/// One call's use of the budget. It lasts until the transport has dropped the call's last frame.
pub(in crate::outlet) struct Account {
    ledger: Arc<Ledger>,
    pub(super) connection: Arc<Connection>,
    unsent: AtomicUsize,
    /// When the transport last finished with a frame, or was given one while it had none.
    progressed_at: AtomicU64,
    /// The total below which it may send again, or 0 if it is not waiting for that.
    waits_for_total: AtomicUsize,
    is_evicted: AtomicBool,
    pub(super) reset_at: OnceLock<u64>,
    waker: AtomicWaker,
}

/// A frame's bytes, which are charged to `account` until the transport drops them.
struct Charged {
    bytes: Bytes,
    cost: usize,
    account: Arc<Account>,
}

impl Account {
    pub(super) fn new(ledger: Arc<Ledger>, connection: Arc<Connection>) -> Self {
        let (unsent, progressed_at, waits_for_total, is_evicted, reset_at, waker) =
            Default::default();
        Self {
            ledger,
            connection,
            unsent,
            progressed_at,
            waits_for_total,
            is_evicted,
            reset_at,
            waker,
        }
    }

    /// The account of a call to a [`Budgeted`](super::Budgeted) service.
    pub(in crate::outlet) fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        let account = request.extensions().get().cloned();
        account.ok_or_else(|| Status::internal("the call has no share of the send budget"))
    }

    /// When the first stream of its connection had, or will have, its first heartbeat.
    pub(in crate::outlet) fn first_heartbeat(&self, if_first: Instant) -> Instant {
        *self.connection.first_heartbeat.get_or_init(|| if_first)
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.load(SeqCst)
    }

    pub(in crate::outlet) fn is_stalled(&self) -> bool {
        let unsent = self.unsent();
        let waited = || self.ledger.now_millis().saturating_sub(self.progressed_at.load(Relaxed));
        unsent > 0 && waited() >= STALL_MILLIS + ((unsent as u64 * 1000) >> 20)
    }

    /// The same bytes, which count as `size` for as long as the transport keeps any of them.
    pub(in crate::outlet) fn charge(self: &Arc<Self>, bytes: Bytes, size: usize) -> Bytes {
        let (ledger, cost) = (&self.ledger, size + FRAME_OVERHEAD);
        if self.unsent() == 0 {
            self.progressed_at.store(ledger.now_millis(), Relaxed);
        }
        self.unsent.fetch_add(cost, SeqCst);
        self.connection.unsent.fetch_add(cost, Relaxed);
        if ledger.unsent.fetch_add(cost, Relaxed) + cost > ledger.eviction_threshold() {
            ledger.pressure.notify_one();
        }
        Bytes::from_owner(Charged { bytes, cost, account: self.clone() })
    }

    /// The total unsent bytes at which this call must stop adding to them.
    fn send_limit(&self, sends_small_messages: bool) -> usize {
        self.ledger.send_limit(match self.connection.unsent.load(Relaxed) {
            _ if sends_small_messages => Priority::High,
            0 => Priority::Normal,
            _ => Priority::Low,
        })
    }

    /// For a unary answer, which cannot wait for room since it already takes memory.
    pub(super) fn check_room(&self, is_small: bool) -> Result<(), Status> {
        match self.ledger.unsent() < self.send_limit(is_small) {
            true => Ok(()),
            false => Err(self.ledger.exhausted("the answer cannot be queued")),
        }
    }

    /// Ready once little of its own is unsent. An error, which resets the stream, once evicted.
    pub(super) fn poll_flushed(&self, cx: &Context<'_>) -> Poll<Result<(), Status>> {
        self.waker.register(cx.waker());
        if self.reset_at.get().is_some() {
            let mut status = self.ledger.exhausted("this call was not being read");
            // A reset carries no text. gRPC's clients report this code as RESOURCE_EXHAUSTED.
            status.set_source(Arc::new(h2::Error::from(h2::Reason::ENHANCE_YOUR_CALM)));
            return Poll::Ready(Err(status));
        }
        if self.unsent() < CALL_UNSENT_BYTES { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Whether the budget has room for another message. If not, the waker that was given to
    /// [`Self::poll_flushed`] is woken when it has.
    pub(super) fn has_room(&self, sends_small_messages: bool) -> bool {
        let limit = self.send_limit(sends_small_messages);
        let has_room = self.ledger.unsent() < limit;
        if !has_room {
            self.waits_for_total.store(limit, SeqCst);
            self.ledger.pressure.notify_one();
        }
        has_room
    }

    pub(super) fn wake_if_room(&self) {
        let limit = self.waits_for_total.load(SeqCst);
        if self.ledger.unsent() < limit {
            self.waits_for_total.store(0, SeqCst);
            self.waker.wake();
        }
    }

    pub(super) fn reset(&self) {
        self.reset_at.get_or_init(|| self.ledger.now_millis());
        self.waker.wake();
    }

    /// Counts the call as evicted, unless it already has been.
    pub(in crate::outlet) fn count_eviction(&self) {
        if !self.is_evicted.swap(true, Relaxed) {
            let so_far = self.ledger.evictions.fetch_add(1, Relaxed) + 1;
            if so_far.is_power_of_two() {
                tracing::warn!(
                    so_far,
                    "ending a call that is not being read, to stay within --send-budget-mib"
                );
            }
        }
    }
}

impl std::fmt::Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Account").field("unsent", &self.unsent).finish_non_exhaustive()
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        let Self { cost, account, .. } = self;
        account.progressed_at.store(account.ledger.now_millis(), Relaxed);
        account.ledger.unsent.fetch_sub(*cost, Relaxed);
        account.connection.unsent.fetch_sub(*cost, Relaxed);
        if account.unsent.fetch_sub(*cost, SeqCst) >= CALL_UNSENT_BYTES {
            account.waker.wake();
        }
    }
}
