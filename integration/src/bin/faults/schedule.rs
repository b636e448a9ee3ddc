//! Which faults happen, and when, from a seed.
//!
//! Most faults last under a second, and overlap another: of the 1,000 of seed 3, 632 began during
//! another and 33 lasted over 1 s. Every fourth round is a blackout, and every twentieth a long
//! pause.

use std::ops::Range;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use self::{Kind::*, Target::*};

/// A blackout, a long pause, and then every kind on every sort of target.
pub(crate) const ONE_OF_EACH: usize = BLACKOUT_FAULTS + LONG_PAUSE_FAULTS + 23;
const LONG_PAUSE_FAULTS: usize = 2;
const BLACKOUT_FAULTS: usize = 4;
const STORM_FAULTS: usize = 24;
/// With restarts, faults last longer than this on average, so most overlap another.
const GAP_MILLIS: Range<u64> = 0..1_000;
const SHORT_MILLIS: Range<u64> = 50..1_000;
/// Spans the timeouts of locks, pings, connections, calls and heartbeats.
const LONG_MILLIS: Range<u64> = 2_500..14_000;
/// Beyond the 45 s after which a tracker gives up on a silent watch of Pods.
const SILENCE_MILLIS: u64 = 48_000;
/// Long pauses take these in turn. All outlast the deadlines of the round's backends, the second
/// also a watch of Pods and the limit on its silence, and the third may outlast the watch.
const LONG_PAUSE_MILLIS: [Range<u64>; 3] = [10_000..16_000, 46_000..60_000, 16_000..36_000];
/// That makes three in 1,000 faults, which add about two minutes.
const ROUNDS_PER_LONG_PAUSE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// SIGKILL, and a restart.
    Kill,
    /// SIGTERM, and a restart.
    Terminate,
    /// SIGSTOP, and SIGCONT.
    Pause,
    /// Its connections are reset, and so are new ones.
    Reset,
    /// Its connections stay open and carry nothing. What was sent arrives afterwards.
    BlackHole,
}

pub(crate) const KINDS: [Kind; 5] = [Kill, Terminate, Pause, Reset, BlackHole];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    Planner,
    Store(usize),
    Tracker(usize),
    Postgres,
    ApiServer,
}

impl Target {
    pub(crate) fn program(self) -> &'static str {
        match self {
            Planner => "probe-planner",
            Store(_) => "revision-state",
            Tracker(_) => "backend-tracker",
            Postgres => "postgres",
            ApiServer => "kube-apiserver",
        }
    }

    /// The others answer SIGTERM by waiting for their clients to leave.
    fn can_suffer(self, kind: Kind) -> bool {
        kind != Terminate || !matches!(self, Postgres | ApiServer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) target: Target,
    /// For a cut: the index of the one link of the target's to cut, or all of them.
    pub(crate) link: Option<usize>,
    /// From the start of its round. It waits for an earlier fault on the same target.
    pub(crate) after_millis: u64,
    pub(crate) lasts_millis: u64,
}

/// After each round, the trackers must come to agree.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Round {
    Storm(Vec<Fault>),
    /// The planner and both stores stay down while a tracker restarts and a new Pod gets Ready.
    Blackout {
        down: [Fault; 3],
        restart: Fault,
    },
    /// Both trackers are paused for the same long time, while their backends change.
    LongPause([Fault; LONG_PAUSE_FAULTS]),
}

impl Round {
    pub(crate) fn faults(&self) -> Vec<Fault> {
        match self {
            Self::Storm(faults) => faults.clone(),
            Self::Blackout { down, restart } => [&down[..], &[*restart]].concat(),
            Self::LongPause(pauses) => pauses.to_vec(),
        }
    }
}

pub(crate) fn rounds(seed: u64, faults: usize) -> Vec<Round> {
    let rng = &mut Rng::with_seed(seed);
    let (mut rounds, mut left, mut deck) = (Vec::new(), faults, deck(rng));
    while left > 0 {
        let round = if rounds.len() % 4 == 0 && left >= BLACKOUT_FAULTS {
            blackout(rng, rounds.is_empty())
        } else if rounds.len() % ROUNDS_PER_LONG_PAUSE == 1 && left >= LONG_PAUSE_FAULTS {
            long_pause(rng, rounds.len() / ROUNDS_PER_LONG_PAUSE)
        } else {
            let mut faults = storm(rng, left.min(STORM_FAULTS), &mut deck);
            if rounds.len() % 20 == 10 {
                let target =
                    if rounds.len() % 40 == 10 { Tracker(rng.usize(..2)) } else { ApiServer };
                faults[0] =
                    Fault { lasts_millis: SILENCE_MILLIS, ..on_all_links(BlackHole, target) };
            }
            Round::Storm(faults)
        };
        left -= round.faults().len();
        rounds.push(round);
    }
    rounds
}

fn on_all_links(kind: Kind, target: Target) -> Fault {
    Fault { kind, target, link: None, after_millis: 0, lasts_millis: 0 }
}

fn deck(rng: &mut Rng) -> Vec<(Kind, Target)> {
    let mut deck = Vec::new();
    for kind in KINDS {
        let targets =
            [Planner, Store(rng.usize(..2)), Tracker(rng.usize(..2)), Postgres, ApiServer];
        deck.extend(
            targets.into_iter().filter(|t| t.can_suffer(kind)).map(|target| (kind, target)),
        );
    }
    rng.shuffle(&mut deck);
    deck
}

/// In the first, a restarted tracker is refused at once. Later it may meet silence instead.
fn blackout(rng: &mut Rng, is_first: bool) -> Round {
    let mut kind = || if is_first { Kill } else { KINDS[rng.usize(..KINDS.len())] };
    let down = [Planner, Store(0), Store(1)].map(|target| on_all_links(kind(), target));
    Round::Blackout { down, restart: on_all_links(Kill, Tracker(rng.usize(..2))) }
}

fn long_pause(rng: &mut Rng, number: usize) -> Round {
    let lasts_millis = rng.u64(LONG_PAUSE_MILLIS[number % LONG_PAUSE_MILLIS.len()].clone());
    Round::LongPause(
        [0, 1].map(|index| Fault { lasts_millis, ..on_all_links(Pause, Tracker(index)) }),
    )
}

fn storm(rng: &mut Rng, count: usize, deck: &mut Vec<(Kind, Target)>) -> Vec<Fault> {
    let mut after_millis = 0;
    let fault = |_| {
        let is_long = deck.is_empty() && rng.u8(..100) < 3;
        let (kind, target) = deck.pop().unwrap_or_else(|| draw(rng));
        after_millis += rng.u64(GAP_MILLIS);
        let link = (matches!(kind, Reset | BlackHole) && rng.bool()).then(|| rng.usize(..6));
        let lasts_millis = rng.u64(if is_long { LONG_MILLIS } else { SHORT_MILLIS });
        Fault { kind, target, link, after_millis, lasts_millis }
    };
    (0..count).map(fault).collect()
}

fn draw(rng: &mut Rng) -> (Kind, Target) {
    loop {
        let targets = [Planner, Store(0), Store(1), Tracker(0), Tracker(1), Postgres, ApiServer];
        let (kind, target) = (KINDS[rng.usize(..KINDS.len())], targets[rng.usize(..targets.len())]);
        // The API server takes as long to restart as a whole storm does.
        let is_spared = (kind, target) == (Kill, ApiServer) && rng.u8(..5) > 0;
        if target.can_suffer(kind) && !is_spared {
            return (kind, target);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_decides_exactly_as_many_faults_as_were_asked_for() {
        for count in [0, 3, 27, 1000] {
            assert_eq!(rounds(7, count).iter().flat_map(Round::faults).count(), count);
        }
        assert_eq!(rounds(7, 100), rounds(7, 100));
        assert_ne!(rounds(7, 100), rounds(8, 100));
    }

    #[test]
    fn the_short_run_has_every_kind_on_every_sort_of_target() {
        let faults = rounds(1, ONE_OF_EACH).into_iter().flat_map(|round| round.faults());
        let pairs: BTreeSet<_> = faults.map(|fault| (fault.kind, fault.target.program())).collect();
        assert_eq!(pairs.len(), 5 * 5 - 2);
    }

    #[test]
    fn the_short_run_has_one_long_pause_and_the_long_run_one_of_each_length() {
        let seconds = |seed, faults| -> Vec<u64> {
            let pauses =
                rounds(seed, faults).into_iter().filter(|r| matches!(r, Round::LongPause(_)));
            pauses.map(|round| round.faults()[0].lasts_millis / 1000).collect()
        };
        for seed in 0..20 {
            assert!(matches!(seconds(seed, ONE_OF_EACH)[..], [10..20]));
            assert!(matches!(seconds(seed, 1000)[..], [10..20, 46..60, 16..36]));
        }
    }
}
