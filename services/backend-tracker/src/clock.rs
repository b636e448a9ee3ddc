//! Joins the core's time to the runtime's timers and to the wall clock.

use std::time::{Duration, SystemTime};

use readyline_tracker_core::Time;
use tokio::time::Instant;

/// Where the core's clock stands at start-up, which leaves room for declarations made long before.
const START: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// Any later deadline is as good as never, and could overflow an `Instant`.
const HORIZON: Duration = START;

/// Wall times cross in and out as ages, so that a step of the wall clock moves no deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    started: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub(crate) fn now(self) -> Time {
        Time::default() + START + self.started.elapsed()
    }

    pub(crate) fn instant(self, time: Time) -> Instant {
        self.started + time.since(Time::default() + START).min(HORIZON)
    }

    /// A wall time ahead of ours, from a peer whose clock is fast, counts as now.
    pub(crate) fn time_of(self, wall: SystemTime) -> Time {
        let age = wall.elapsed().unwrap_or_default();
        self.now().minus(age)
    }

    pub(crate) fn wall_time_of(self, time: Time) -> SystemTime {
        let wall = SystemTime::now();
        wall.checked_sub(self.now().since(time)).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
