//! Has long snapshots take turns, a chunk at a time.
//!
//! A thousand routers that connect at once would otherwise all be in the runtime's queue, and every
//! probe and change would wait behind them.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use readyline_proto::v1::{WatchBackendsResponse, watch_backends_response::Event};
use tokio::{sync::Mutex, task::yield_now};
use tonic::Status;

type Message = Result<WatchBackendsResponse, Status>;

/// The mutex is a queue: tokio's is fair.
#[derive(Clone, Debug, Default)]
pub(super) struct SnapshotTurns(Arc<Mutex<()>>);

impl SnapshotTurns {
    /// The same messages. The first chunk of a snapshot waits only if the scope `is_wide`.
    pub(super) fn pace<S: Stream<Item = Message> + Unpin>(
        &self,
        messages: S,
        is_wide: bool,
    ) -> impl Stream<Item = Message> + use<S> {
        stream::unfold(
            (messages, self.clone(), is_wide),
            async |(mut messages, turns, must_wait)| {
                if must_wait {
                    // In a task of its own, since a stream whose router has stalled is no longer
                    // polled, and would keep its turn.
                    _ = tokio::spawn(turns.clone().take_turn()).await;
                }
                let message = messages.next().await?;
                let event = message.as_ref().ok().and_then(|own| own.event.as_ref());
                let has_more_chunks = matches!(event, Some(Event::Snapshot(chunk)) if !chunk.end);
                Some((message, (messages, turns, has_more_chunks)))
            },
        )
    }

    /// Between two turns the runtime runs all else that is ready, and looks at timers and sockets.
    async fn take_turn(self) {
        let _turn = self.0.lock().await;
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use readyline_proto::v1::SnapshotChunk;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_stalls_while_it_waits_holds_up_no_other() {
        let chunk = |end: bool| {
            let event = Some(Event::Snapshot(SnapshotChunk { end, ..Default::default() }));
            Ok(WatchBackendsResponse { event })
        };
        let turns = SnapshotTurns::default();
        let snapshot = || turns.pace(stream::iter([chunk(false), chunk(true)]), false).boxed();
        let mut stalled = snapshot();
        assert!(stalled.next().now_or_never().is_some() && stalled.next().now_or_never().is_none());
        let other = tokio::time::timeout(std::time::Duration::from_secs(1), snapshot().count());
        assert_eq!(other.await, Ok(2));
    }
}
