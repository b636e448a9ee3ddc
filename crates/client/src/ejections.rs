//! Which backends are passed over after a failed connection, and which one is next. It does no
//! I/O, and is given the time.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use tokio::{sync::watch, time::Instant};

/// Short, because a process that restarts is often back before any probe has failed.
const FIRST_EJECTION: Duration = Duration::from_millis(500);
/// A backend that has recovered waits no longer than a default probe period.
const LONGEST_EJECTION: Duration = Duration::from_secs(10);
/// How long a trial keeps other requests away if it reports nothing. Longer than the usual connect
/// timeout, so that one request at a time waits on a lost node.
const TRIAL_TIME: Duration = Duration::from_secs(5);

/// Holds only addresses that are routable.
#[derive(Debug, Default)]
pub(crate) struct Ejections {
    by_address: HashMap<SocketAddr, Ejection>,
    /// Replaced when an address is ejected or readmitted. Outcomes from an older epoch are ignored,
    /// so a burst of failures counts once, and a late response readmits nothing.
    epochs_by_address: HashMap<SocketAddr, u64>,
    last_epoch: u64,
    turn: usize,
    changed: watch::Sender<()>,
}

#[derive(Debug)]
struct Ejection {
    length: Duration,
    until: Instant,
}

/// One request's use of one backend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub(crate) address: SocketAddr,
    /// `None` if the address was not routable.
    epoch: Option<u64>,
    is_trial: bool,
}

impl Ejections {
    /// Takes the next backend in turn, or a random other one if that has less `load`. An ejected
    /// one is taken only if all the others were tried.
    pub(crate) fn pick(
        &mut self,
        routable: &[SocketAddr],
        tried: &[SocketAddr],
        load: impl Fn(SocketAddr) -> usize,
        now: Instant,
    ) -> Option<Pick> {
        let count = routable.len();
        let from = |start: usize| (0..count).map(move |step| (start + step) % count);
        let is_untried = |&index: &usize| !tried.contains(&routable[index]);
        let is_eligible = |index: &usize| {
            let ejection = self.by_address.get(&routable[*index]);
            is_untried(index) && ejection.is_none_or(|ejection| ejection.until <= now)
        };
        let next =
            from(self.turn).find(is_eligible).or_else(|| from(self.turn).find(is_untried))?;
        let other = from(fastrand::usize(..count)).filter(|&index| index != next).find(is_eligible);
        let better = other.filter(|&other| load(routable[other]) < load(routable[next]));
        self.turn = next + 1;
        Some(self.begin(routable, routable[better.unwrap_or(next)], now))
    }

    /// The first request after an ejection has ended is the backend's trial.
    pub(crate) fn begin(
        &mut self,
        routable: &[SocketAddr],
        address: SocketAddr,
        now: Instant,
    ) -> Pick {
        let ended = self.by_address.get_mut(&address).filter(|ejection| ejection.until <= now);
        let is_trial = ended.is_some();
        if let Some(ejection) = ended {
            ejection.until = now + TRIAL_TIME;
        }
        let known = self.epochs_by_address.get(&address).copied();
        let epoch = known
            .or_else(|| routable.binary_search(&address).is_ok().then(|| self.new_epoch(address)));
        Pick { address, epoch, is_trial }
    }

    /// Returns for how long the backend is ejected, if this failure ejects it.
    pub(crate) fn failed(
        &mut self,
        routable: &[SocketAddr],
        pick: Pick,
        now: Instant,
    ) -> Option<Duration> {
        let is_last = self.by_address.len() + 1 >= routable.len();
        let length = match self.by_address.get(&pick.address) {
            _ if !self.is_current(pick) => return None,
            None if !is_last => FIRST_EJECTION,
            Some(ejection) if pick.is_trial => (ejection.length * 2).min(LONGEST_EJECTION),
            _ => return None,
        };
        self.by_address.insert(pick.address, Ejection { length, until: now + length });
        self.new_epoch(pick.address);
        self.changed.send_replace(());
        Some(length)
    }

    /// Returns whether this readmits the backend.
    pub(crate) fn succeeded(&mut self, pick: Pick) -> bool {
        let readmits = self.by_address.contains_key(&pick.address) && self.is_current(pick);
        if readmits {
            self.forget(pick.address);
        }
        readmits
    }

    pub(crate) fn forget(&mut self, address: SocketAddr) {
        self.epochs_by_address.remove(&address);
        if self.by_address.remove(&address).is_some() {
            self.changed.send_replace(());
        }
    }

    /// When a balancer may use `address` again, if not now, and a wake-up in case that is sooner.
    pub(crate) fn ejected_until(
        &self,
        routable: &[SocketAddr],
        address: SocketAddr,
        now: Instant,
    ) -> Option<(Instant, watch::Receiver<()>)> {
        let until = self.by_address.get(&address)?.until;
        // All are ejected once the only one that was not has left.
        let has_other = self.by_address.len() < routable.len();
        (has_other && now < until).then(|| (until, self.changed.subscribe()))
    }

    fn is_current(&self, pick: Pick) -> bool {
        pick.epoch.is_some_and(|epoch| self.epochs_by_address.get(&pick.address) == Some(&epoch))
    }

    fn new_epoch(&mut self, address: SocketAddr) -> u64 {
        self.last_epoch += 1;
        self.epochs_by_address.insert(address, self.last_epoch);
        self.last_epoch
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_address.is_empty() && self.epochs_by_address.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Pool {
        ejections: Ejections,
        routable: Vec<SocketAddr>,
        now: Instant,
    }

    fn address(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    impl Pool {
        fn of(count: u16) -> Self {
            let routable = (1..=count).map(address).collect();
            Self { ejections: Ejections::default(), routable, now: Instant::now() }
        }

        fn begin(&mut self, port: u16) -> Pick {
            self.ejections.begin(&self.routable, address(port), self.now)
        }

        fn report(&mut self, pick: Pick) -> Option<u128> {
            self.ejections.failed(&self.routable, pick, self.now).map(|length| length.as_millis())
        }

        fn fail(&mut self, port: u16) -> Option<u128> {
            let pick = self.begin(port);
            self.report(pick)
        }

        fn shares(&mut self, requests: usize, load: fn(SocketAddr) -> usize) -> Vec<usize> {
            let mut shares = vec![0; self.routable.len()];
            for _ in 0..requests {
                let pick = self.ejections.pick(&self.routable, &[], load, self.now).unwrap();
                shares[usize::from(pick.address.port()) - 1] += 1;
            }
            shares
        }
    }

    #[test]
    fn each_failed_trial_doubles_the_time_and_a_success_resets_it() {
        let mut pool = Pool::of(2);
        for expected in [500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
            assert_eq!(pool.fail(1), Some(expected.into()));
            pool.now += Duration::from_millis(expected - 1);
            assert_eq!(pool.shares(4, |_| 0), [0, 4]);
            pool.now += Duration::from_millis(1);
        }
        let trial = pool.begin(1);
        assert!(pool.ejections.succeeded(trial));
        assert_eq!(pool.shares(4, |_| 0), [2, 2]);
        assert_eq!(pool.fail(1), Some(500));
    }

    #[test]
    fn requests_from_before_an_ejection_change_nothing() {
        let mut pool = Pool::of(3);
        let [first, second, answered, late] = [1; 4].map(|port| pool.begin(port));
        assert_eq!(pool.report(first), Some(500));
        pool.now += FIRST_EJECTION;
        assert_eq!(pool.report(second), None);
        assert!(!pool.ejections.succeeded(answered));

        let trial = pool.begin(1);
        assert!(pool.ejections.succeeded(trial));
        assert_eq!(pool.report(late), None);
    }

    #[test]
    fn the_others_share_evenly_and_one_request_at_a_time_is_a_trial() {
        let mut pool = Pool::of(3);
        pool.fail(1);
        assert_eq!(pool.shares(100, |_| 0), [0, 50, 50]);
        for wait in [FIRST_EJECTION, TRIAL_TIME] {
            pool.now += wait;
            assert_eq!(pool.shares(101, |_| 0), [1, 50, 50]);
        }
    }

    #[test]
    fn the_last_backend_is_not_ejected() {
        let mut pool = Pool::of(3);
        assert_eq!([1, 2, 3].map(|port| pool.fail(port)), [Some(500), Some(500), None]);
        assert_eq!(pool.shares(6, |_| 0), [0, 0, 6]);
    }

    #[test]
    fn when_only_ejected_backends_are_left_they_take_requests_and_their_time_does_not_grow() {
        let mut pool = Pool::of(3);
        pool.fail(1);
        pool.fail(2);
        pool.ejections.forget(pool.routable.pop().unwrap());
        assert_eq!(pool.shares(6, |_| 0), [3, 3]);
        assert!(pool.ejections.ejected_until(&pool.routable, address(1), pool.now).is_none());
        assert_eq!(pool.fail(1), None);
    }

    #[test]
    fn load_decides_only_among_backends_that_are_not_ejected() {
        let mut pool = Pool::of(3);
        pool.fail(1);
        assert_eq!(pool.shares(20, |address| address.port().into()), [0, 20, 0]);
    }
}
