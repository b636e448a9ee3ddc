//! When to take, renew and give up the Lease, and until when its holder may write. No I/O.
//!
//! Clocks are never compared between machines. A candidate counts the Lease's duration from when
//! it saw the Lease change, which is after the holder sent that renewal; the holder counts two
//! thirds of it from before it sent it. The last third is for writes that are on their way.

#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

/// A longer Lease delays the take-over from a holder that has vanished, and slows nothing else.
const LONGEST_CYCLE: Duration = Duration::from_secs(15);
/// Catching up takes a second or two, and a new holder would need as long to start.
const CATCH_UP_GRACE: Duration = Duration::from_secs(10);

/// Whether this tracker can do the holder's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fitness {
    Fit,
    /// It will in a moment, as after a pause of the process.
    CatchingUp,
    /// Why not, for the log.
    Unfit(&'static str),
}

/// What the Lease says.
#[derive(Clone, Debug)]
pub(super) enum Record {
    Missing,
    Vacant,
    Ours,
    Theirs { renewal: String, duration: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait,
    /// Take or renew it.
    Claim,
    Release,
}

#[derive(Debug)]
pub(super) struct Election {
    duration: Duration,
    rival: Option<Rival>,
    writes_until: Option<Instant>,
    unfit_since: Option<Instant>,
}

/// Another holder's last renewal.
#[derive(Debug)]
struct Rival {
    renewal: String,
    first_seen: Instant,
    duration: Duration,
}

impl Election {
    pub(super) fn new(duration: Duration) -> Self {
        Self { duration, rival: None, writes_until: None, unfit_since: None }
    }

    /// What to do about `record`, which was read just before `now`.
    pub(super) fn decide(&mut self, record: Record, fitness: Fitness, now: Instant) -> Step {
        let is_fit = fitness == Fitness::Fit;
        self.unfit_since = if is_fit { None } else { self.unfit_since.or(Some(now)) };
        match record {
            Record::Ours => {
                let grace = match fitness {
                    Fitness::CatchingUp => CATCH_UP_GRACE,
                    // A watch that is only being opened again is not worth a change of holder.
                    _ => self.duration.min(LONGEST_CYCLE) / 5,
                };
                let is_grace_over = self.unfit_since.is_some_and(|since| now >= since + grace);
                let may_keep = is_fit || (self.writes_until.is_some() && !is_grace_over);
                if may_keep {
                    return Step::Claim;
                }
                self.resign();
                return Step::Release;
            }
            Record::Theirs { renewal, duration } => {
                self.resign();
                if self.rival.as_ref().is_none_or(|rival| rival.renewal != renewal) {
                    self.rival = Some(Rival { renewal, first_seen: now, duration });
                }
            }
            Record::Vacant => self.rival = None,
            // Whoever held a Lease that was deleted may not have noticed yet.
            Record::Missing => {}
        }
        let is_free = self.rival.as_ref().is_none_or(|r| now >= r.first_seen + r.duration);
        if is_free && is_fit { Step::Claim } else { Step::Wait }
    }

    /// The API server accepted a claim that was `sent` then.
    pub(super) fn claimed(&mut self, sent: Instant) {
        self.rival = None;
        self.writes_until = Some(sent + self.duration * 2 / 3);
    }

    /// Whether another holder has long stopped renewing, and its duration has yet to run out.
    pub(super) fn is_blocked_by_absent_holder(&self, now: Instant) -> bool {
        self.rival.as_ref().is_some_and(|Rival { first_seen, duration, .. }| {
            (*first_seen + LONGEST_CYCLE..*first_seen + *duration).contains(&now)
        })
    }

    pub(super) fn resign(&mut self) {
        self.writes_until = None;
    }

    pub(super) fn writes_until(&self) -> Option<Instant> {
        self.writes_until
    }

    /// The pause after an attempt. A holder gets several tries before its time runs out.
    pub(super) fn retry_period(&self) -> Duration {
        self.duration.min(LONGEST_CYCLE) / if self.writes_until.is_some() { 8 } else { 15 }
    }

    /// How long an attempt may take.
    pub(super) fn attempt_timeout(&self) -> Duration {
        self.duration.min(LONGEST_CYCLE) / 3
    }
}
