//! The guards against a false withdrawal, and the tracker's check on itself.

use std::{fmt, time::Duration};

use crate::Time;

/// A timer or a heartbeat that is later than this shows that the tracker is short of time. CPU
/// throttling stalls for 100 ms at a time.
const MAX_LATENESS: Duration = Duration::from_millis(250);
/// How long a late timer counts against the tracker. By then it has read the replies that waited.
const LATE_FOR: Duration = Duration::from_millis(250);
/// Longer than the gap between two heartbeats, so that a lasting lack is one long doubt.
const NO_SOCKETS_FOR: Duration = Duration::from_millis(1250);
/// A network comes back from a long cut unevenly, as routes and ARP entries are learned again. So
/// doubt outlasts the silence of most nodes by as long as that took, up to this.
const LONGEST_RECOVERY: Duration = Duration::from_secs(3);

/// What keeps the Pods of a silent node routable. `Display` gives it in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// None of the node's Pods has answered, so its silence proves nothing.
    NeverHeard,
    /// The silence is too short, or too few heartbeats have failed, or a Pod has yet to be tried.
    TooSoon,
    /// The tracker's own timers run late.
    LateTimers,
    NoSockets,
    StaleWatch,
    /// More than half of the nodes that have answered are silent. It also lifts verdicts.
    MostNodesSilent,
    /// The workload has no routable backend on another node.
    LastBackend,
    /// No Pod of the same workload on another node has answered since the verdict. A network
    /// policy selects a workload's Pods together, and silences them as a dead node would.
    NoWitness,
    /// The Pod itself cannot be asked, since an answer from its address may come from another.
    SharedAddress,
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverHeard => "only a node that has answered can be lost",
            Self::TooSoon => "it is too soon to tell",
            Self::LateTimers => "the tracker's own timers run late",
            Self::NoSockets => "the tracker is out of sockets",
            Self::StaleWatch => "the watch on Pods is lost or catching up",
            Self::MostNodesSilent => {
                "more than half of the nodes are or just were silent, so the tracker may be the one cut off"
            }
            Self::SharedAddress => "it cannot be asked: another Pod has its address, or it is one that is never dialled",
            Self::LastBackend => "its workload would be left with no routable backend",
            Self::NoWitness => {
                "no Pod of its workload answers from another node, so a network policy may be the cause"
            }
        })
    }
}

/// Whether the tracker is fit to give a verdict.
#[derive(Debug, Default)]
pub(super) struct SelfCheck {
    /// `None` while there is no node.
    pub(super) next_tick: Option<Time>,
    late_until: Time,
    no_sockets_until: Time,
    is_stale: bool,
    /// Since when more than half of the nodes have been silent, while they are.
    most_silent_since: Option<Time>,
    most_silent_until: Time,
    /// A guard has held since the nodes' clocks last started.
    has_doubted: bool,
}

impl SelfCheck {
    pub(super) fn guard(&self, now: Time) -> Option<Guard> {
        [
            (self.is_late(now), Guard::LateTimers),
            (now < self.no_sockets_until, Guard::NoSockets),
            (
                self.most_silent_since.is_some() || now < self.most_silent_until,
                Guard::MostNodesSilent,
            ),
            (self.is_stale, Guard::StaleWatch),
        ]
        .into_iter()
        .find_map(|(holds, guard)| holds.then_some(guard))
    }

    /// After a pause, other input may come before the overdue tick does.
    pub(super) fn is_late(&self, now: Time) -> bool {
        now < self.late_until || self.next_tick.is_some_and(|due| now.since(due) > MAX_LATENESS)
    }

    /// Something that should have happened by `due` has happened `now`.
    pub(super) fn record_time(&mut self, due: Time, now: Time) {
        if now.since(due) > MAX_LATENESS {
            (self.late_until, self.has_doubted) = (now + LATE_FOR, true);
        }
    }

    pub(super) fn record_no_socket(&mut self, now: Time) {
        (self.no_sockets_until, self.has_doubted) = (now + NO_SOCKETS_FOR, true);
    }

    pub(super) fn set_stale(&mut self, is_stale: bool) {
        self.is_stale = is_stale;
        self.has_doubted |= is_stale;
    }

    /// Returns whether that is more than half.
    pub(super) fn record_silent(&mut self, silent: usize, heard: usize, now: Time) -> bool {
        let is_most = 2 * silent > heard;
        if is_most {
            self.most_silent_since.get_or_insert(now);
            self.has_doubted = true;
        } else if let Some(since) = self.most_silent_since.take() {
            self.most_silent_until = now + now.since(since).min(LONGEST_RECOVERY);
        }
        is_most
    }

    /// True once after the last guard has ended, when every node's clock must start again.
    pub(super) fn take_recovery(&mut self, now: Time) -> bool {
        self.guard(now).is_none() && std::mem::take(&mut self.has_doubted)
    }
}
