//! One router's stream. It has no task or queue of its own: the transport polls it when the
//! router can take more, and it then asks the hub.

use std::{
    f64::consts::GOLDEN_RATIO,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    vec,
};

use futures_util::Stream;
use prost::Message;
use readyline_proto::{
    limits::HEARTBEAT_INTERVAL,
    v1::{
        Backend, Changes, Heartbeat, Reason, SnapshotChunk, WatchBackendsResponse,
        watch_backends_response::Event,
    },
};
use readyline_serve::Permits;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tonic::Status;

use super::{
    encode,
    hub::{Delivery, Subscription},
};
use crate::{clock::Clock, core::BackendView};

/// A message closes once it is this large, far below the 4 MiB that clients accept by default.
const MESSAGE_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct BackendStream {
    subscription: Subscription,
    clock: Clock,
    heartbeats: Interval,
    /// What the hub handed over and has not been sent yet.
    unsent: vec::IntoIter<Arc<BackendView>>,
    /// The staleness of the snapshot that `unsent` belongs to. `None` if it holds changes.
    snapshot: Option<bool>,
    _place: Permits,
}

impl BackendStream {
    pub(super) fn new(subscription: Subscription, clock: Clock, place: Permits) -> Self {
        // Routers that all connect at once, as after a restart, must not all beat at once.
        let phase = ((subscription.number() - 1) as f64 * GOLDEN_RATIO).fract();
        let first = Instant::now() + HEARTBEAT_INTERVAL.mul_f64(1.0 - phase);
        let mut heartbeats = interval_at(first, HEARTBEAT_INTERVAL);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self {
            subscription,
            clock,
            heartbeats,
            unsent: vec::IntoIter::default(),
            snapshot: None,
            _place: place,
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Status>> {
        if self.unsent.len() == 0 {
            let (views, snapshot) = match self.subscription.poll(cx.waker())? {
                Some(Delivery::Snapshot { views, stale }) => (views, Some(stale)),
                Some(Delivery::Changes(views)) => (views, None),
                Some(Delivery::Staleness(stale)) => return Poll::Ready(Ok(heartbeat(stale))),
                None => {
                    let tick = self.heartbeats.poll_tick(cx);
                    return tick.map(|_| Ok(heartbeat(self.subscription.is_stale())));
                }
            };
            (self.unsent, self.snapshot) = (views.into_iter(), snapshot);
        }
        let backends = self.fill_message();
        Poll::Ready(Ok(match self.snapshot {
            Some(stale) => {
                let (end, pods_only) = (self.unsent.len() == 0, self.subscription.has_pods_only());
                Event::Snapshot(SnapshotChunk { backends, end, stale, pods_only })
            }
            None => {
                let (removed, updated) =
                    backends.into_iter().partition(|backend| backend.reason() == Reason::Removed);
                Event::Changes(Changes { updated, removed })
            }
        }))
    }

    fn fill_message(&mut self) -> Vec<Backend> {
        let mut backends: Vec<Backend> = Vec::new();
        let mut bytes: usize = 0;
        while bytes < MESSAGE_BYTES {
            let Some(view) = self.unsent.next() else { break };
            let backend = encode::backend(&view, self.clock);
            bytes += backend.encoded_len();
            backends.push(backend);
        }
        if self.unsent.len() == 0 {
            // An idle stream should not keep the room that its snapshot took.
            self.unsent = vec::IntoIter::default();
        }
        backends
    }
}

fn heartbeat(stale: bool) -> Event {
    Event::Heartbeat(Heartbeat { stale })
}

impl Stream for BackendStream {
    type Item = Result<WatchBackendsResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_event(cx).map_ok(|event| WatchBackendsResponse { event: Some(event) }).map(Some)
    }
}
