//! Sends the heartbeats that the core orders, on a thread of their own, so that thousands a second
//! delay no probe and no router.

use std::{io, iter, thread};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use readyline_tracker_core::{Heartbeat, Reply};
use tokio::{runtime::Builder, sync::mpsc, time::Instant};

use super::dialer::{Dialer, Handshake};

/// Few enough that no probe result waits long behind them in the driver.
const REPLIES_AT_ONCE: usize = 256;

/// Neither channel has a limit of its own, since the core bounds the heartbeats in flight.
pub(crate) struct Heartbeats {
    orders: mpsc::UnboundedSender<Vec<Heartbeat>>,
    replies: mpsc::UnboundedReceiver<Vec<(Heartbeat, Reply)>>,
}

impl Heartbeats {
    /// The thread ends when this is dropped.
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let ((orders, ordered), (replied, replies)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let work = move || runtime.block_on(run(ordered, replied));
        thread::Builder::new().name("heartbeats".into()).spawn(work)?;
        Ok(Self { orders, replies })
    }

    pub(crate) fn send(&self, heartbeats: Vec<Heartbeat>) {
        _ = self.orders.send(heartbeats);
    }

    /// `None` if the thread has died.
    pub(crate) async fn next(&mut self) -> Option<Vec<(Heartbeat, Reply)>> {
        self.replies.recv().await
    }
}

async fn run(
    mut orders: mpsc::UnboundedReceiver<Vec<Heartbeat>>,
    replies: mpsc::UnboundedSender<Vec<(Heartbeat, Reply)>>,
) {
    let dialer = Dialer::new(Handshake::Half);
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            batch = orders.recv() => match batch {
                Some(batch) => in_flight.extend(batch.into_iter().map(|one| send(&dialer, one))),
                None => return,
            },
            Some(first) = in_flight.next() => {
                let more = iter::from_fn(|| in_flight.next().now_or_never()?);
                _ = replies.send(iter::once(first).chain(more).take(REPLIES_AT_ONCE).collect());
            }
        }
    }
}

async fn send(dialer: &Dialer, heartbeat: Heartbeat) -> (Heartbeat, Reply) {
    let deadline = Instant::now() + heartbeat.timeout;
    let dialled = dialer.dial(heartbeat.address, deadline).await;
    (heartbeat, dialled.map_or_else(Reply::from, |_| Reply::Answer))
}
