//! Which heartbeats go out in a tick, within the budget.
//!
//! Regular ones have the budget to themselves. Retries and witnesses get a multiple of it, and
//! when that is spent a verdict comes later and never sooner.

use std::{mem, net::SocketAddr, sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::{
    LostNodes, LostNodesSettings, TICK,
    heartbeat::{Heartbeat, Path, Purpose},
    node::Node,
};
use crate::{Identity, Time};

/// Between the regular heartbeats of a node, unless the budget makes it longer.
const CLOSED_PORT_INTERVAL: Duration = Duration::from_millis(500);
const TRAFFIC_PORT_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough that a node which is only very slow is still heard.
const REGULAR_TIMEOUT: Duration = Duration::from_secs(2);
/// Short enough that retries from the second half of a silence of 2 s have failed by its end.
const RETRY_TIMEOUT: Duration = Duration::from_millis(800);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Retries are spread over `lost_after`, so that some get through after any shorter cut.
const RETRY_ROUNDS: u32 = 28;
/// So that a lost node is back well within a second of its return.
const LOST_INTERVAL: Duration = Duration::from_millis(250);
/// An unanswered heartbeat holds a conntrack entry on the tracker's node for two minutes. So nodes
/// that stay silent with no verdict, as when the tracker is cut off, get a part of the budget only.
/// At the default budget that quarter comes to 75,000 entries.
const LONG_SILENCE: Duration = Duration::from_secs(10);
const BACK_OFF_FACTOR: u32 = 4;
const RETRY_BUDGET_FACTOR: usize = 4;
/// The budget is counted in millionths of a heartbeat, since a tick may earn less than one.
const UNIT: u64 = 1_000_000;

#[derive(Debug)]
pub(super) struct Schedule {
    earned_in_tick: u64,
    credit: u64,
    /// What retries and witnesses may still take in this tick.
    retries_left: usize,
    in_flight: usize,
    max_in_flight: usize,
    lost_after: Duration,
    batch: Vec<Heartbeat>,
}

impl Schedule {
    pub(super) fn new(settings: &LostNodesSettings) -> Self {
        Self {
            earned_in_tick: u64::from(settings.per_second.get()) * TICK.as_micros() as u64,
            credit: 0,
            retries_left: 0,
            in_flight: 0,
            max_in_flight: settings.max_in_flight,
            lost_after: settings.lost_after,
            batch: Vec::new(),
        }
    }

    /// Returns how many regular heartbeats the tick may send.
    fn begin_tick(&mut self) -> usize {
        self.credit = self.credit % UNIT + self.earned_in_tick;
        let regular = (self.credit / UNIT) as usize;
        self.retries_left = regular * RETRY_BUDGET_FACTOR;
        regular.min(self.max_in_flight.saturating_sub(self.in_flight))
    }

    /// An eighth of the sockets is left to regular heartbeats.
    fn retry_room(&self) -> usize {
        let limit = self.max_in_flight - self.max_in_flight / 8;
        self.retries_left.min(limit.saturating_sub(self.in_flight))
    }

    fn send(&mut self, paths: impl IntoIterator<Item = Path>, purpose: Purpose, now: Time) {
        for Path { pod, port } in paths {
            let Some(ip) = pod.address().filter(|_| self.in_flight < self.max_in_flight) else {
                continue;
            };
            let is_regular = purpose == Purpose::Regular;
            let timeout = if is_regular { REGULAR_TIMEOUT } else { RETRY_TIMEOUT };
            self.retries_left = self.retries_left.saturating_sub(usize::from(!is_regular));
            self.in_flight += 1;
            let address = SocketAddr::new(ip, port);
            self.batch.push(Heartbeat { address, timeout, pod, sent: now, purpose });
        }
    }

    fn retry(&mut self, node: &mut Node, interval: Duration, now: Time) {
        let due = node.silence.as_mut().filter(|own| now.since(own.last_retry) >= interval);
        let Some(silence) = due else { return };
        if self.retry_room() < 2 {
            silence.is_starved = true;
        } else {
            let paths: Vec<Path> = node.take_retries(now).into_iter().flatten().collect();
            self.send_to_silent(node, paths, Purpose::Retry, now);
        }
    }

    fn sweep(&mut self, node: &mut Node, now: Time) {
        let paths = node.take_sweep(self.retry_room());
        self.send_to_silent(node, paths, Purpose::Sweep, now);
    }

    fn send_to_silent(&mut self, node: &mut Node, paths: Vec<Path>, purpose: Purpose, now: Time) {
        let overdue = node.silence.as_mut().filter(|own| now.since(own.clock) >= self.lost_after);
        overdue.into_iter().for_each(|silence| silence.overdue_sent += paths.len());
        self.send(paths, purpose, now);
    }

    pub(super) fn finish(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }
}

impl LostNodes {
    /// The heartbeats of this tick. `witness_of` finds a Pod of a workload that [`Self::can_witness`],
    /// beginning after the UID that it is given.
    pub(crate) fn heartbeats(
        &mut self,
        witness_of: impl Fn(&Self, &WorkloadName, &str) -> Option<Arc<Identity>>,
        now: Time,
    ) -> Vec<Heartbeat> {
        let allowance = self.schedule.begin_tick();
        self.send_regular(allowance, now);
        // No verdict could follow, and a tracker that is cut off would try every Pod that there is.
        if self.check.guard(now).is_none() {
            self.ask_witnesses(witness_of, now);
            self.retry_silent(now);
        }
        self.retry_lost(allowance.max(1), now);
        mem::take(&mut self.schedule.batch)
    }

    /// The nodes that have waited longest go first, so a spent budget stretches all intervals alike.
    fn send_regular(&mut self, allowance: usize, now: Time) {
        let round = Duration::from_secs(self.nodes.len() as u64) / self.settings.per_second.get();
        let mut due: Vec<&mut Node> =
            self.nodes.values_mut().filter(|node| node.next_heartbeat <= now).collect();
        if due.len() > allowance {
            due.select_nth_unstable_by_key(allowance, |node| node.next_heartbeat);
        }
        for node in due.into_iter().take(allowance) {
            let is_closed = node.path.as_ref().is_none_or(Path::is_closed);
            let interval = if is_closed { CLOSED_PORT_INTERVAL } else { TRAFFIC_PORT_INTERVAL };
            let since = node.silence.as_ref().filter(|_| node.loss.is_none()).map(|own| own.since);
            let backs_off = since.is_some_and(|since| now.since(since) > LONG_SILENCE);
            let least = if backs_off { BACK_OFF_FACTOR * round } else { Duration::ZERO };
            node.next_heartbeat = now + interval.max(least);
            self.schedule.send(node.take_regular(now).into_iter().flatten(), Purpose::Regular, now);
        }
    }

    fn ask_witnesses(
        &mut self,
        witness_of: impl Fn(&Self, &WorkloadName, &str) -> Option<Arc<Identity>>,
        now: Time,
    ) {
        let due = self.affected.iter().filter(|(_, affected)| affected.next_question() <= now);
        let witnesses: Vec<(Arc<WorkloadName>, Option<Arc<Identity>>)> = due
            .take(self.schedule.retry_room())
            .map(|(name, affected)| (name.clone(), witness_of(self, name, affected.last_asked())))
            .collect();
        for (name, witness) in witnesses {
            if let Some(affected) = self.affected.get_mut(&name) {
                affected.record_question(witness.as_ref().map(|pod| pod.uid.clone()), now);
            }
            self.schedule.send(witness.as_ref().map(Path::traffic), Purpose::Witness, now);
        }
    }

    /// The longest silence goes first, so that a spent budget still brings one verdict after another.
    fn retry_silent(&mut self, now: Time) {
        let lost_after = self.settings.lost_after;
        let undecided = self.nodes.values_mut().filter(|n| n.is_heard() && n.loss.is_none());
        let mut silent: Vec<(Time, &mut Node)> = undecided
            .filter_map(|node| Some((node.silence.as_ref()?.clock, node)))
            .filter(|(clock, _)| now.since(*clock) >= FIRST_RETRY)
            .collect();
        silent.sort_by_key(|(clock, _)| *clock);
        let interval = lost_after / RETRY_ROUNDS;
        // The heartbeats that a verdict cannot do without come before the other retries. Pods are
        // tried only halfway through `lost_after`, which most silences do not last.
        for (_, node) in silent.iter_mut().filter(|(at, _)| now.since(*at) >= lost_after / 2) {
            self.schedule.sweep(node, now);
            if node.needs_overdue_retries(lost_after, now) {
                self.schedule.retry(node, interval, now);
            }
        }
        silent.into_iter().for_each(|(_, node)| self.schedule.retry(node, interval, now));
    }

    fn retry_lost(&mut self, limit: usize, now: Time) {
        let mut lost: Vec<&mut Node> =
            self.nodes.values_mut().filter(|node| node.loss.is_some()).collect();
        lost.sort_by_key(|node| node.silence.as_ref().map(|silence| silence.last_retry));
        for node in lost.into_iter().take(limit.div_ceil(2)) {
            // For the Pods that have turned Ready since the verdict.
            self.schedule.sweep(node, now);
            self.schedule.retry(node, LOST_INTERVAL, now);
        }
    }

    /// Whether `pod` is Ready on a node that answers.
    pub(crate) fn can_witness(&self, pod: &Identity, now: Time) -> bool {
        let node = self.nodes.get(&pod.node).filter(|node| node.is_heard() && !node.is_silent(now));
        node.and_then(|node| node.member(&pod.uid)).is_some_and(|m| m.is_target && !m.is_marked)
    }
}
