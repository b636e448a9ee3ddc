//! Judges what routers are told, from the events and probe results alone. It looks back over a log
//! where the core keeps running state, so that the two are unlikely to share a mistake.

use std::collections::BTreeMap;

use readyline_proto::v1::Reason;

use super::{
    Tally,
    evidence::{Known, Result, loan},
    feeds::Change,
    model::{PodSpec, PodStatus},
};

/// How long a Ready Pod is kept between two feeds.
const HANDOVER: u64 = 1000;
/// After a pause, news of Ready may wait this long after the latest event, and this long in all.
const QUIET: u64 = 250;
const REPLAY: u64 = 2000;

#[derive(Debug, Default)]
pub(super) struct Oracle {
    known: BTreeMap<usize, Known>,
    /// The feed and version of the newest event of each Pod, for ever.
    newest: BTreeMap<usize, (usize, u64)>,
    pub(super) probes_ordered: usize,
    is_stale: [bool; 2],
    /// When a feed last was stale.
    last_stale: u64,
    /// Up to when the time of loans has been counted.
    counted_until: u64,
    resumed: u64,
    last_event: u64,
    /// Probes ordered before this many had been were in flight during a pause.
    void_before: usize,
}

impl Oracle {
    pub(super) fn new(now: u64) -> Self {
        Self { is_stale: [true; 2], counted_until: now, ..Self::default() }
    }

    fn count_time(&mut self, now: u64) {
        let elapsed = now - std::mem::replace(&mut self.counted_until, now);
        let counted = |k: &&mut Known| k.admitted.is_some() && !self.is_stale[k.status.feed];
        self.known.values_mut().filter(counted).for_each(|known| known.loan_used += elapsed);
        if self.is_stale.contains(&true) {
            self.last_stale = now;
        }
    }

    pub(super) fn set_stale(&mut self, feed: usize, is_stale: bool, now: u64) {
        self.count_time(now);
        self.is_stale[feed] = is_stale;
    }

    pub(super) fn resumed(&mut self, paused: u64, now: u64) {
        (0..2).for_each(|feed| self.set_stale(feed, true, paused));
        (self.resumed, self.void_before) = (now, self.probes_ordered);
        self.known.values_mut().for_each(|known| known.resumed = now);
    }

    pub(super) fn replay_ends(&self) -> u64 {
        (self.last_event.max(self.resumed) + QUIET).min(self.resumed + REPLAY)
    }

    pub(super) fn told(
        &mut self,
        feed: usize,
        uid: usize,
        version: u64,
        change: &Change,
        now: u64,
    ) {
        self.count_time(now);
        self.last_event = now;
        // A move is one version in both feeds, and the new feed has the last word.
        let is_present = matches!(change, Change::Present(_));
        let is_old = |&(other, newest): &(usize, u64)| {
            other != feed && (newest > version || newest == version && !is_present)
        };
        if self.newest.get(&uid).is_some_and(is_old) {
            return;
        }
        self.newest.insert(uid, (feed, version));
        let status = match (change, self.known.get_mut(&uid)) {
            (Change::Present(status), _) => status,
            (Change::Moved, Some(known)) if known.status.ready => {
                known.moving_since.get_or_insert(now);
                return;
            }
            _ => return drop(self.known.remove(&uid)),
        };
        let known = self.known.entry(uid).or_default();
        let ids = |status: &PodStatus| status.containers.iter().map(|c| c.id).collect::<Vec<_>>();
        let mut first_seen = [None; 2];
        for (index, container) in status.containers.iter().enumerate() {
            let is_same = known.status.containers.get(index).is_some_and(|c| c.id == container.id);
            let earlier = known.first_seen[index].filter(|_| is_same);
            first_seen[index] = container.running_since.map(|_| earlier.unwrap_or(now));
        }
        if ids(status) != ids(&known.status) {
            *known = Known { void_before: self.probes_ordered, ..Known::default() };
        }
        (known.status, known.first_seen) = (status.clone(), first_seen);
        known.was_ready |= status.ready;
        known.moving_since = None;
    }

    pub(super) fn listed(&mut self, feed: usize, uids: &[usize], now: u64) {
        self.last_event = now;
        self.set_stale(feed, false, now);
        self.known.retain(|uid, known| known.status.feed != feed || uids.contains(uid));
    }

    /// `serial` counts the probes that were ordered before this one.
    pub(super) fn heard(&mut self, uid: usize, serial: usize, result: Result) {
        let counts = |known: &&mut Known| serial >= known.void_before.max(self.void_before);
        if let Some(known) = self.known.get_mut(&uid).filter(counts) {
            known.results.push(result);
        }
    }

    /// Returns what is wrong with nudging this Pod now.
    pub(super) fn judge_nudge(
        &mut self,
        spec: &PodSpec,
        uid: usize,
        attempt: u8,
        now: u64,
    ) -> std::result::Result<(), String> {
        let fault = match self.known.get(&uid) {
            _ if !spec.is_nudged => Some("nudges are off"),
            None => Some("it is gone"),
            Some(known) if self.is_stale[known.status.feed] => Some("its feed is stale"),
            Some(known) => {
                let rivals = self
                    .known
                    .values()
                    .filter(|k| !k.status.finished && k.status.ip == known.status.ip);
                (rivals.count() > 1)
                    .then_some("its address is shared")
                    .or_else(|| known.nudge_fault(spec, attempt, now))
            }
        };
        self.known.entry(uid).and_modify(|known| known.nudged = Some((attempt, now)));
        fault.map_or(Ok(()), |fault| Err(format!("a nudge, though {fault}: Pod {uid} at {now} ms")))
    }

    /// The tracker has no nudge to give. Fails if a Pod that it has admitted is due its first.
    pub(super) fn judge_idle_writer(
        &self,
        spec: &PodSpec,
        routable: &BTreeMap<usize, bool>,
        now: u64,
    ) -> std::result::Result<(), String> {
        let is_due = |(uid, known): &(&usize, &Known)| {
            let latest: BTreeMap<_, _> = known
                .results
                .iter()
                .map(|r| (&r.gate, r.passed && r.ordered >= known.resumed))
                .collect();
            routable.get(uid) == Some(&true)
                && !self.is_stale[known.status.feed]
                && (known.nudged, known.status.nudge) == (None, None)
                && latest.iter().all(|(gate, passed)| *passed || gate.starts_with("void"))
                && known.nudge_fault(spec, 1, now).is_none()
        };
        match self.known.iter().find(is_due).filter(|_| spec.is_nudged) {
            Some((uid, _)) => {
                Err(format!("a nudge is due, and none is given: Pod {uid} at {now} ms"))
            }
            None => Ok(()),
        }
    }

    /// A routable Pod has been withdrawn. Fails if the tracker's own `reason` has no evidence.
    pub(super) fn judge_withdrawal(
        &mut self,
        spec: &PodSpec,
        uid: usize,
        reason: Reason,
        now: u64,
    ) -> std::result::Result<(), String> {
        self.count_time(now);
        let Some(known) = self.known.get(&uid) else { return Ok(()) };
        let is_founded = match reason {
            Reason::KubeletSilent => known.loan_used >= loan(spec),
            Reason::ReadinessFailed => known.has_failed_since(spec, 0),
            Reason::Removed => known.moving_since.is_some_and(|since| now >= since + HANDOVER),
            _ => true,
        };
        if reason == Reason::Removed {
            self.known.remove(&uid);
        }
        is_founded
            .then_some(())
            .ok_or_else(|| format!("unfounded {reason:?}: Pod {uid} at {now} ms"))
    }

    /// Returns the first rule that is broken.
    pub(super) fn judge(
        &mut self,
        spec: &PodSpec,
        routable: &BTreeMap<usize, bool>,
        now: u64,
        tally: &mut Tally,
    ) -> std::result::Result<(), String> {
        self.count_time(now);
        // Only one that is routable is kept on its way to the other feed.
        self.known.retain(|uid, k| k.moving_since.is_none() || routable.get(uid) == Some(&true));
        if routable.iter().any(|(uid, &routable)| routable && !self.known.contains_key(uid)) {
            return Err("the kubelet's no wins: a deleted Pod is routable".into());
        }
        let replay_ends = self.replay_ends();
        let holders: Vec<_> =
            self.known.values().filter(|k| !k.status.finished).map(|k| k.status.ip).collect();
        for (uid, known) in &mut self.known {
            let status = &known.status;
            let is_routable = routable.get(uid).is_some_and(|&routable| routable);
            let is_ending = status.terminating || status.finished;
            let broken = |rule: &str| Err(format!("{rule}: Pod {uid} at {now} ms"));
            if status.ready && !is_ending {
                if !is_routable && (now > replay_ends || !self.is_stale[status.feed]) {
                    return broken("never later");
                }
                if known.moving_since.is_some_and(|at| now > at.max(self.last_stale) + HANDOVER) {
                    return broken("the kubelet's no wins: it is in no feed");
                }
                continue;
            }
            if !is_routable {
                known.was_recalled |= known.admitted.is_some();
                continue;
            }
            let is_stopped = status.containers.iter().any(|c| c.running_since.is_none());
            if is_ending
                || is_stopped
                || known.was_ready
                || status.was_withdrawn
                || known.was_recalled
            {
                return broken("the kubelet's no wins");
            }
            if holders.iter().filter(|&&ip| ip == status.ip).count() > 1 {
                return broken("never too soon: the address is another's too");
            }
            let admitted = match known.admitted {
                Some(admitted) => admitted,
                None if self.is_stale[status.feed] => return broken("no guessing"),
                None if status.is_denied => return broken("never too soon: it has no plan"),
                None if !known.has_earned_admission(spec, now) => return broken("never too soon"),
                None => {
                    let is_own_pass = status.containers.iter().any(|c| !c.started);
                    tally.early += 1;
                    tally.early_with_skew += u64::from(status.skew < 0 && is_own_pass);
                    *known.admitted.insert(now)
                }
            };
            if known.loan_used > loan(spec) || known.has_failed_since(spec, admitted) {
                return broken("early is a loan");
            }
        }
        Ok(())
    }
}
