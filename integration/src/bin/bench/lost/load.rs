//! Requests at a steady pace, each sent whether or not the one before has ended.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, timeout},
};

/// The Python client has the same two.
const PACE: Duration = Duration::from_millis(10);
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
/// An hour's worth.
const MOST_REQUESTS: usize = 360_000;

/// It ends on drop.
pub(super) struct Load {
    failed: Arc<Mutex<Vec<SystemTime>>>,
    _task: JoinSet<()>,
}

impl Load {
    /// `request` is given the number of the request, and resolves with whether it succeeded.
    pub(super) fn start<F>(mut request: impl FnMut(usize) -> F + Send + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let failed: Arc<Mutex<Vec<SystemTime>>> = Arc::default();
        let sink = failed.clone();
        let task = JoinSet::from_iter([async move {
            let mut ticks = interval(PACE);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            for number in 0..MOST_REQUESTS {
                ticks.tick().await;
                let (sent, answer, sink) = (SystemTime::now(), request(number), sink.clone());
                tokio::spawn(async move {
                    if timeout(TIMEOUT, answer).await != Ok(true) {
                        sink.lock().unwrap().push(sent);
                    }
                });
            }
        }]);
        Self { failed, _task: task }
    }

    /// When each request was sent that has failed.
    pub(super) fn failed(&self) -> Vec<SystemTime> {
        self.failed.lock().unwrap().clone()
    }
}
