//! The core's notion of time, which its caller supplies.

use std::{num::NonZeroU64, ops::Add, time::Duration};

/// A point on a clock that never goes back, in nanoseconds from an arbitrary origin. It is never
/// zero, so the optional times that each Pod has take no more room than plain ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(NonZeroU64);

/// The origin.
impl Default for Time {
    fn default() -> Self {
        Self(NonZeroU64::MIN)
    }
}

impl Time {
    /// How long after `earlier` this is. Zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self::default() + self.since(Self::default()).saturating_sub(duration)
    }
}

/// Saturates, because a manifest may ask for a period times a threshold of two billion each.
impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}
