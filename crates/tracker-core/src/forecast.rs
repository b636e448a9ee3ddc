//! Learns when a slow app usually passes its probe, and moves the retries to around that age.
//!
//! Before that age requests go at about a third of the plain pace. Those that are saved are spent
//! while a pass is likely, so the app never gets more in all. Later the plain pace is back.

use std::{
    collections::{HashMap, VecDeque},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use readyline_proto::WorkloadName;

use crate::{Gate, Identity, RevisionId, Time, pace::REQUEST_INTERVAL};

/// An unusually quick start must be heard no more than three times later than at the plain pace.
const SLOWDOWN: f64 = 2.9;
/// A quicker start is heard soon enough at the plain pace. A longer one is more likely an outage.
const SLOW_START: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(3600);
const STARTS_KEPT: usize = 8;
/// Two starts are alike if they differ by no more than this share.
const ALIKE: f64 = 0.2;
/// The window reaches this share past a single start, and less past several, whose own spread shows.
const MARGINS: RangeInclusive<f64> = 0.02..=0.1;
/// Against an even spread over the window. A pass is most likely in its middle.
const CENTRE_SPACING: f64 = 0.7;
const EDGE_SPACING: f64 = 1.2;
/// A Pod gives its start in whole seconds.
const LEAST_MARGIN: Duration = Duration::from_secs(1);
/// About 2 MB.
const MAX_HISTORIES: usize = 10_000;

/// A workload, a revision of it, and the ID of a gate.
type Key = (Arc<WorkloadName>, RevisionId, String);

#[derive(Debug, Default)]
pub(crate) struct Forecasts {
    by_gate: HashMap<Key, History>,
}

#[derive(Debug, Default)]
struct History {
    /// The ages at which it first passed, the latest last.
    ages: VecDeque<Duration>,
    updated: Time,
}

/// The ages between which a gate is likely to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    from: Duration,
    until: Duration,
}

fn key(backend: &Identity, gate: &Gate) -> Key {
    (backend.workload.clone(), backend.revision_id.clone(), gate.id.clone())
}

impl Forecasts {
    /// A gate's history begins with a slow start that `failed_requests`, and then takes every start.
    pub(crate) fn record(
        &mut self,
        backend: &Identity,
        gate: &Gate,
        age: Duration,
        failed_requests: bool,
        now: Time,
    ) {
        let is_slow = failed_requests && SLOW_START.contains(&age);
        let is_known =
            || !self.by_gate.is_empty() && self.by_gate.contains_key(&key(backend, gate));
        if age > *SLOW_START.end() || !(is_slow || is_known()) {
            return;
        }
        if self.by_gate.len() >= MAX_HISTORIES {
            self.forget_older_half();
        }
        let history = self.by_gate.entry(key(backend, gate)).or_default();
        if history.ages.len() == STARTS_KEPT {
            history.ages.pop_front();
        }
        history.ages.push_back(age);
        history.updated = now;
    }

    fn forget_older_half(&mut self) {
        let mut times: Vec<Time> = self.by_gate.values().map(|history| history.updated).collect();
        let median = *times.select_nth_unstable(MAX_HISTORIES / 2).1;
        self.by_gate.retain(|_, history| history.updated > median);
    }

    /// Around the largest group of starts that are alike, so that an odd one does not widen it.
    pub(crate) fn window(&self, backend: &Identity, gate: &Gate) -> Option<Window> {
        let ages = &self.by_gate.get(&key(backend, gate))?.ages;
        let alike = |one: Duration| {
            ages.iter().copied().filter(move |age| age.abs_diff(one) <= one.mul_f64(ALIKE))
        };
        let usual = ages.iter().copied().max_by_key(|age| alike(*age).count())?;
        let share = (MARGINS.end() / alike(usual).count() as f64).max(*MARGINS.start());
        let margin = usual.mul_f64(share).max(LEAST_MARGIN);
        let (first, last) = (alike(usual).min()?, alike(usual).max()?);
        Some(Window { from: first.saturating_sub(margin), until: last + margin })
    }
}

impl Window {
    /// The time until the next request at `age`. `plain` gives it for a gate with no history, and
    /// `saved` is how many requests fewer than at that pace have been sent so far.
    pub(crate) fn interval(
        self,
        age: Duration,
        saved: f64,
        plain: impl Fn(Duration) -> Duration,
    ) -> Duration {
        if age < self.from {
            return (self.from - age).clamp(plain(age), plain(age).mul_f64(SLOWDOWN));
        }
        let left = self.until.saturating_sub(age);
        let requests = saved + left.div_duration_f64(plain(self.until));
        if left.is_zero() || requests < 1.0 {
            return plain(age);
        }
        let off_centre = (age - self.from).abs_diff(left).div_duration_f64(self.until - self.from);
        let spacing = if saved < 1.0 {
            1.0
        } else {
            CENTRE_SPACING + (EDGE_SPACING - CENTRE_SPACING) * off_centre
        };
        left.mul_f64(spacing / requests).max(REQUEST_INTERVAL).min(plain(age))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn window_after(seconds: &[u64]) -> Option<[u64; 2]> {
        let (backend, plan) = (identity("shop/web", "a"), plan([gate("app/readiness")]));
        let mut forecasts = Forecasts::default();
        for age in seconds {
            forecasts.record(&backend, &plan.gates[0], Duration::from_secs(*age), true, at(0));
        }
        let window = forecasts.window(&backend, &plan.gates[0])?;
        Some([window.from, window.until].map(|age| age.as_secs_f64().round() as u64))
    }

    #[test]
    fn the_window_follows_the_starts_that_are_alike() {
        assert_eq!(window_after(&[1, 2, 4000]), None);
        assert_eq!(window_after(&[100]), Some([90, 110]));
        assert_eq!(window_after(&[96, 5, 100, 300]), Some([91, 105]));
        assert_eq!(window_after(&[100, 100, 100, 100, 100, 100, 1, 1, 1, 1]), Some([0, 2]));
    }

    #[test]
    fn the_histories_that_were_used_last_are_kept() {
        let (plan, mut forecasts) = (plan([gate("app/readiness")]), Forecasts::default());
        let backend = |n: usize| identity(&format!("shop/web-{n}"), "a");
        for n in 0..=MAX_HISTORIES {
            forecasts.record(&backend(n), &plan.gates[0], *SLOW_START.start(), true, at(n as u64));
        }
        let is_known = |n: usize| forecasts.window(&backend(n), &plan.gates[0]).is_some();
        assert!(!is_known(0) && is_known(MAX_HISTORIES - 1) && is_known(MAX_HISTORIES));
    }
}
