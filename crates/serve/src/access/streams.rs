//! The open streams of known callers. None has a task: it is ended by a flag and a wake-up.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, OnceLock},
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use tonic::Status;

use super::{caller::Grant, proof::Proof};
use crate::{accept::Peer, identity::Subject, sync::lock};

/// An ended stream counts against the limits until its client reads the final status. A client
/// that has not read it after this long is disconnected.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Streams {
    limit_per_identity: Option<NonZeroU32>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    by_id: HashMap<u64, Arc<Stream>>,
    count_by_name: HashMap<Subject, u32>,
    last_id: u64,
}

pub(super) struct Stream {
    pub(super) grant: Arc<Grant>,
    pub(super) proof: Proof,
    pub(super) peer: Arc<Peer>,
    ending: OnceLock<(Status, Instant)>,
    waker: AtomicWaker,
}

/// Keeps a stream on the list until it is dropped.
pub(super) struct OpenStream {
    streams: Arc<Streams>,
    id: u64,
    stream: Arc<Stream>,
    registered: Option<Waker>,
}

impl Streams {
    pub(super) fn new(limit_per_identity: Option<NonZeroU32>) -> Arc<Self> {
        Arc::new(Self { limit_per_identity, open: Mutex::default() })
    }

    pub(super) fn add(
        self: &Arc<Self>,
        grant: Arc<Grant>,
        proof: Proof,
        peer: Arc<Peer>,
    ) -> Result<OpenStream, Status> {
        let open = &mut *lock(&self.open);
        let count = open.count_by_name.entry(grant.identity.name().clone()).or_default();
        if self.limit_per_identity.is_some_and(|limit| *count >= limit.get()) {
            return Err(Status::resource_exhausted(format!(
                "{} already has {count} streams, which is the server's --max-streams-per-identity",
                grant.identity
            )));
        }
        *count += 1;
        open.last_id += 1;
        let (ending, waker) = Default::default();
        let stream = Arc::new(Stream { grant, proof, peer, ending, waker });
        open.by_id.insert(open.last_id, stream.clone());
        Ok(OpenStream { streams: self.clone(), id: open.last_id, stream, registered: None })
    }

    /// Ends each stream that fails `check`, which runs without the list's lock.
    pub(super) fn retain(&self, check: impl Fn(&Stream) -> Result<(), Status>) {
        let all: Vec<Arc<Stream>> = lock(&self.open).by_id.values().cloned().collect();
        for stream in &all {
            if let Some((_, since)) = stream.ending.get() {
                if since.elapsed() >= CLOSE_TIMEOUT {
                    stream.peer.hang_up();
                }
            } else if let Err(status) = check(stream) {
                tracing::debug!(
                    "ending a stream of {}: {}",
                    stream.grant.identity,
                    status.message()
                );
                _ = stream.ending.set((status, Instant::now()));
                stream.waker.wake();
            }
        }
    }
}

impl OpenStream {
    /// Runs before each message, and then costs one comparison and one load.
    pub(super) fn poll_end(&mut self, cx: &Context<'_>) -> Poll<Status> {
        if !self.registered.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.stream.waker.register(self.registered.insert(cx.waker().clone()));
        }
        self.stream.ending.get().map_or(Poll::Pending, |(status, _)| Poll::Ready(status.clone()))
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let open = &mut *lock(&self.streams.open);
        open.by_id.remove(&self.id);
        let name = self.stream.grant.identity.name();
        match open.count_by_name.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = open.count_by_name.remove(name),
        }
    }
}
