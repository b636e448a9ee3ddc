//! Spaces a writer's requests evenly, after a burst. It takes the time as an argument, so that
//! its users can be tested on a virtual clock.

use std::{num::NonZeroU32, time::Duration};

use tokio::time::Instant;

#[derive(Debug)]
pub(crate) struct RateLimit {
    interval: Duration,
    /// After a quiet spell, this long's worth of requests go without waiting.
    burst: Duration,
    /// When the requests so far would have ended, had they been evenly spaced.
    booked_until: Instant,
}

impl RateLimit {
    pub(crate) fn new(per_second: NonZeroU32, burst: Duration, now: Instant) -> Self {
        let interval = Duration::from_secs(1) / per_second.get();
        Self { interval, burst: burst.max(interval), booked_until: now }
    }

    /// How long a request that is booked `now` would have to wait.
    pub(crate) fn delay(&self, now: Instant) -> Duration {
        (self.booked_until.max(now) + self.interval).saturating_duration_since(now + self.burst)
    }

    /// Books a request, and says how long it must wait.
    pub(crate) fn book(&mut self, now: Instant) -> Duration {
        let delay = self.delay(now);
        self.booked_until = self.booked_until.max(now) + self.interval;
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let start = Instant::now();
        let mut limit = RateLimit::new(NonZeroU32::new(4).unwrap(), Duration::from_secs(1), start);
        let mut waits = |now: Instant| [(); 6].map(|()| limit.book(now).as_millis());
        assert_eq!(waits(start), [0, 0, 0, 0, 250, 500]);
        // A long quiet spell saves up no more than one burst.
        assert_eq!(waits(start + Duration::from_secs(3600)), [0, 0, 0, 0, 250, 500]);
    }

    #[test]
    fn the_smallest_burst_is_one_request() {
        let start = Instant::now();
        let mut limit = RateLimit::new(NonZeroU32::MIN, Duration::ZERO, start);
        assert_eq!([(); 2].map(|()| limit.book(start).as_millis()), [0, 1000]);
    }
}
