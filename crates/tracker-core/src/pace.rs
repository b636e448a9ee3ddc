//! How soon a probe that has not passed is tried again, before the budget has its say.

use std::time::Duration;

/// A refused connection costs the app nothing: its kernel answers.
const REFUSED_INTERVAL: Duration = Duration::from_millis(2);
/// Keeps the delay that polling adds to a thousandth of the start-up time.
const REFUSED_AGE_DIVISOR: u32 = 1000;

/// The least time between requests that a starting app must answer.
pub(crate) const REQUEST_INTERVAL: Duration = Duration::from_millis(20);
/// Requests slow down ten times sooner than refusals, as they cost ten times more to begin with.
/// It also keeps 500 minute-old backends that never pass from crowding out a new one.
const REQUEST_AGE_DIVISOR: u32 = 100;

/// How often a passed gate is probed again while other gates wait.
pub(crate) const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Gives sockets time to close when the tracker has run out of them.
pub(crate) const NO_SOCKET_INTERVAL: Duration = Duration::from_millis(100);

/// How late a timer may fire through rounding alone: the runtime rounds its deadline up to a
/// millisecond, and then the time that it sleeps for. That much lateness is taken off the next
/// interval; more is not, so that a stall is never followed by a burst.
pub(crate) const TIMER_ROUNDING: Duration = Duration::from_millis(2);

/// The two kinds of fast retry, each with a pace and a budget of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryKind {
    Refused,
    Request,
}

impl RetryKind {
    /// The time between attempts at an instance that has been running for `age`.
    pub fn interval(self, age: Duration) -> Duration {
        match self {
            Self::Refused => REFUSED_INTERVAL.max(age / REFUSED_AGE_DIVISOR),
            Self::Request => REQUEST_INTERVAL.max(age / REQUEST_AGE_DIVISOR),
        }
    }
}
