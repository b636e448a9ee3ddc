//! One router's stream. It has no task or queue of its own: the transport polls it when the
//! router can take more, and it then asks the hub.

use std::{
    f64::consts::GOLDEN_RATIO,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;
use readyline_proto::{
    limits::HEARTBEAT_INTERVAL,
    v1::{
        Changes, Heartbeat, Reason, SnapshotChunk, WatchBackendsResponse,
        watch_backends_response::Event,
    },
};
use readyline_serve::Permits;
use readyline_tracker_core::BackendView;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tonic::Status;

use super::{
    encode,
    hub::{Batch, Hub, Refusal, Subscription},
    scope::Scope,
    send::{Account, SendBudget},
};
use crate::clock::Clock;

/// A message closes at about this size. One or two are what a stalled stream keeps in the transport.
const MESSAGE_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub(crate) struct BackendStream {
    subscription: Subscription,
    clock: Clock,
    heartbeats: Interval,
    budget: SendBudget,
    _permit: Permits,
}

impl BackendStream {
    pub(super) fn new(
        hub: &Hub,
        scope: Scope,
        account: Arc<Account>,
        clock: Clock,
        permit: Permits,
    ) -> Result<Self, Refusal> {
        let subscription = hub.subscribe_remote(scope, account.clone())?;
        // Routers that all connect at once, as after a restart, must not all beat at once.
        let phase = ((subscription.number() - 1) as f64 * GOLDEN_RATIO).fract();
        let now = Instant::now();
        // The streams of one connection do, so that one write carries all of their heartbeats.
        let first = account.first_heartbeat(now + HEARTBEAT_INTERVAL.mul_f64(1.0 - phase));
        let passed = now.duration_since(first).div_duration_f64(HEARTBEAT_INTERVAL).ceil();
        let mut heartbeats =
            interval_at(first + HEARTBEAT_INTERVAL.mul_f64(passed), HEARTBEAT_INTERVAL);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Ok(Self { subscription, clock, heartbeats, budget: hub.budget().clone(), _permit: permit })
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Status>> {
        let Some(batch) = self.subscription.poll_message(cx.waker(), MESSAGE_BYTES)? else {
            let tick = self.heartbeats.poll_tick(cx);
            return tick.map(|_| Ok(heartbeat(self.subscription.is_stale())));
        };
        let encode = |view: &Arc<BackendView>| encode::backend(view, self.clock);
        Poll::Ready(match batch {
            Batch::Snapshot { views, end, stale, pods_only } => {
                let backends = views.iter().map(encode).collect();
                Ok(Event::Snapshot(SnapshotChunk { backends, end, stale, pods_only }))
            }
            Batch::Changes(views) => {
                let (removed, updated) =
                    views.iter().map(encode).partition(|one| one.reason() == Reason::Removed);
                Ok(Event::Changes(Changes { updated, removed }))
            }
            Batch::Staleness(stale) => Ok(heartbeat(stale)),
            Batch::Evicted => Err(self.budget.eviction_status()),
        })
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
