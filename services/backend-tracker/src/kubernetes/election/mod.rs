//! When to take, renew and give up the Lease, and until when its holder may write. No I/O.
//!
//! Clocks are never compared between machines. A candidate counts the Lease's duration from when
//! it saw the Lease change, which is after the holder sent that renewal; the holder counts two
//! thirds of it from before it sent it. The last third is for writes that are on their way.

#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

/// A longer Lease only makes trackers more patient with one that has vanished.
const LONGEST_CYCLE: Duration = Duration::from_secs(15);

/// What the Lease says.
#[derive(Clone, Debug)]
pub(super) enum Record {
    Missing,
    Vacant,
    Ours,
    Theirs { version: String, duration: Duration },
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
    /// The version of another holder's last renewal, and when that runs out.
    rival: Option<(String, Instant)>,
    writes_until: Option<Instant>,
    unfit_since: Option<Instant>,
}

impl Election {
    pub(super) fn new(duration: Duration) -> Self {
        Self { duration, rival: None, writes_until: None, unfit_since: None }
    }

    /// What to do about `record`, which was read just before `now`. A tracker `is_fit` while its
    /// watch on Pods is current.
    pub(super) fn decide(&mut self, record: Record, is_fit: bool, now: Instant) -> Step {
        self.unfit_since = if is_fit { None } else { self.unfit_since.or(Some(now)) };
        match record {
            Record::Ours => {
                // A watch that is only being opened again is not worth a change of writer.
                let grace = self.duration.min(LONGEST_CYCLE) / 5;
                let is_hopeless = self.unfit_since.is_some_and(|since| now >= since + grace);
                let may_keep = is_fit || (self.writes_until.is_some() && !is_hopeless);
                if may_keep {
                    return Step::Claim;
                }
                self.resign();
                return Step::Release;
            }
            Record::Theirs { version, duration } => {
                self.resign();
                if self.rival.as_ref().is_none_or(|(known, _)| *known != version) {
                    self.rival = Some((version, now + duration));
                }
            }
            Record::Vacant => self.rival = None,
            // Whoever held a Lease that was deleted may not have noticed yet.
            Record::Missing => {}
        }
        let is_free = self.rival.as_ref().is_none_or(|(_, expiry)| now >= *expiry);
        if is_free && is_fit { Step::Claim } else { Step::Wait }
    }

    /// The API server accepted a claim that was `sent` then.
    pub(super) fn claimed(&mut self, sent: Instant) {
        self.rival = None;
        self.writes_until = Some(sent + self.duration * 2 / 3);
    }

    pub(super) fn resign(&mut self) {
        self.writes_until = None;
    }

    pub(super) fn writes_until(&self) -> Option<Instant> {
        self.writes_until
    }

    /// The pause after an attempt. A holder gets several tries before its time runs out.
    pub(super) fn pause(&self) -> Duration {
        self.duration.min(LONGEST_CYCLE) / if self.writes_until.is_some() { 8 } else { 15 }
    }

    /// How long an attempt may take.
    pub(super) fn patience(&self) -> Duration {
        self.duration.min(LONGEST_CYCLE) / 3
    }
}
