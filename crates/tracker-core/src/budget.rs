//! The tracker-wide caps on fast retries.
//!
//! Each retrying gate claims the rate that it would like. While the claims fit, all are granted.
//! Otherwise the budget is split max-min fairly among namespaces, and within a namespace that asks
//! for more than its share every interval stretches by the same factor.
//!
//! First attempts, and the probes that are due each period or second, make no claim.

use std::{collections::HashMap, num::NonZeroU32, time::Duration};

use super::{Time, pace::RetryKind};

/// Working out the fair share takes a sort, so it is reused for this long.
const SHARE_LIFETIME: Duration = Duration::from_millis(10);

/// Attempts in a thousand seconds. Whole numbers add and subtract without drift.
type Rate = u64;

fn rate_of(interval: Duration) -> Rate {
    (1000.0 / interval.as_secs_f64()).ceil() as Rate
}

#[derive(Debug)]
pub struct Budgets {
    refused: Budget,
    request: Budget,
}

/// One gate's part of the demand. It must be given back with [`Budgets::release`].
#[derive(Debug)]
pub struct Claim {
    kind: RetryKind,
    rate: Rate,
}

#[derive(Debug)]
struct Budget {
    limit: Rate,
    demand: Rate,
    demand_by_namespace: HashMap<String, Rate>,
    /// The most that one namespace gets, and when that was worked out.
    share: Option<(Rate, Time)>,
}

impl Budgets {
    pub fn new(refused_per_second: NonZeroU32, requests_per_second: NonZeroU32) -> Self {
        Self { refused: Budget::new(refused_per_second), request: Budget::new(requests_per_second) }
    }

    /// Claims one attempt every `wanted`, and returns the interval that is granted.
    pub fn claim(
        &mut self,
        kind: RetryKind,
        namespace: &str,
        wanted: Duration,
        now: Time,
    ) -> (Claim, Duration) {
        let rate = rate_of(wanted);
        let stretch = self.budget_for(kind).add(namespace, rate, now);
        (Claim { kind, rate }, wanted.mul_f64(stretch))
    }

    pub(crate) fn has_spare_requests(&self, interval: Duration) -> bool {
        self.request.demand + rate_of(interval) <= self.request.limit
    }

    pub fn release(&mut self, namespace: &str, claim: Claim) {
        self.budget_for(claim.kind).subtract(namespace, claim.rate);
    }

    /// The attempts a second that are claimed after refusals, and after other failures.
    pub fn demand(&self) -> [u64; 2] {
        [&self.refused, &self.request].map(|budget| budget.demand.div_ceil(1000))
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn is_unclaimed(&self) -> bool {
        [&self.refused, &self.request].iter().all(|budget| budget.demand_by_namespace.is_empty())
    }

    fn budget_for(&mut self, kind: RetryKind) -> &mut Budget {
        match kind {
            RetryKind::Refused => &mut self.refused,
            RetryKind::Request => &mut self.request,
        }
    }
}

impl Budget {
    fn new(per_second: NonZeroU32) -> Self {
        let limit = Rate::from(per_second.get()) * 1000;
        Self { limit, demand: 0, demand_by_namespace: HashMap::new(), share: None }
    }

    /// Returns the factor by which the namespace's intervals now stretch.
    fn add(&mut self, namespace: &str, rate: Rate, now: Time) -> f64 {
        self.demand += rate;
        let asked = if let Some(asked) = self.demand_by_namespace.get_mut(namespace) {
            *asked += rate;
            *asked
        } else {
            self.demand_by_namespace.insert(namespace.to_owned(), rate);
            rate
        };
        if self.demand <= self.limit {
            self.share = None;
            return 1.0;
        }
        let share = match self.share {
            Some((share, at)) if now.since(at) < SHARE_LIFETIME => share,
            _ => self.share.insert((self.fair_share(), now)).0,
        };
        (asked as f64 / share as f64).max(1.0)
    }

    fn subtract(&mut self, namespace: &str, rate: Rate) {
        self.demand -= rate;
        if let Some(asked) = self.demand_by_namespace.get_mut(namespace) {
            *asked -= rate;
            if *asked == 0 {
                self.demand_by_namespace.remove(namespace);
            }
        }
    }

    /// Modest namespaces get all that they ask for, and the others split what is left equally.
    fn fair_share(&self) -> Rate {
        let mut demands: Vec<Rate> = self.demand_by_namespace.values().copied().collect();
        demands.sort_unstable();
        let mut left = self.limit;
        for (served, &demand) in demands.iter().enumerate() {
            let equal_part = left / (demands.len() - served) as Rate;
            if demand > equal_part {
                return equal_part.max(1);
            }
            left -= demand;
        }
        self.limit
    }
}
