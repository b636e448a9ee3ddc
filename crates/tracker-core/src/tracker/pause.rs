//! Notices that the process has been paused, by a stopped VM, a SIGSTOP or a lack of CPU.
//!
//! Afterwards timers are overdue and events wait unread, so the tracker would judge by old facts.
//! Its sources therefore count as stale until each shows that it has caught up.
//!
//! News of Ready is held back during the replay, unless that has just withdrawn the Pod or its
//! workload's last backend. Routers then hear Kubernetes' changes in their order, so a Pod that was
//! deleted later in the pause is routable until that event is read. If only some of a workload's
//! Pods were replaced, the others carry its traffic during the hold.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use readyline_proto::WorkloadName;

use super::{Rules, Tracker};
use crate::{Context, FeedId, Identity, Output, Source, Time, Uid};

/// With nothing else to do the tracker still wakes this often, or it could miss a pause.
const WAKE_INTERVAL: Duration = Duration::from_millis(500);
/// A timer that is later than this shows a pause. CPU throttling stalls for 100 ms at a time.
const MAX_LATENESS: Duration = Duration::from_millis(500);
/// A Pod may have turned Ready and been deleted within one pause. So news of Ready waits until the
/// replay has ended, or no event has come for a tenth of the pause or for this long.
const LONGEST_QUIET: Duration = Duration::from_millis(250);
const QUIET_DIVISOR: u32 = 10;
/// Ready waits no longer than this or than the pause, however many events come.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Pauses {
    last_wake: Option<Time>,
    latest: Option<Pause>,
    /// The Pods whose Ready has been kept from routers since the latest pause.
    held: BTreeMap<Arc<WorkloadName>, BTreeSet<Uid>>,
    is_releasing: bool,
}

#[derive(Debug)]
struct Pause {
    ended: Time,
    length: Duration,
    /// As it goes into [`crate::Freshness::CatchingUp`].
    cause: Arc<str>,
    /// When the latest event came while Ready was held, or else `ended`.
    last_event: Time,
    /// The backends that were withdrawn while Ready was held, and the workloads left with none.
    withdrawn: HashSet<Uid>,
    emptied: HashSet<Arc<WorkloadName>>,
}

impl Pause {
    fn hold_ends(&self) -> Time {
        let quiet = LONGEST_QUIET.min(self.length / QUIET_DIVISOR);
        (self.last_event + quiet).min(self.ended + LONGEST_HOLD.min(self.length))
    }
}

impl Pauses {
    /// Names the pause that has ended after `time`, if one has.
    pub(super) fn cause_since(&self, time: Time) -> Option<Arc<str>> {
        self.latest.as_ref().filter(|pause| pause.ended > time).map(|pause| pause.cause.clone())
    }

    /// Until when news that `pod` is Ready is kept from routers, if it is now. Withdrawals apply at
    /// once, so news that undoes one must too, or the hold would itself cause an outage.
    pub(super) fn hold_ends(&self, pod: &Identity, now: Time) -> Option<Time> {
        let pause = self.latest.as_ref().filter(|_| !self.is_releasing)?;
        let undoes = pause.withdrawn.contains(&pod.uid) || pause.emptied.contains(&pod.workload);
        Some(pause.hold_ends()).filter(|&end| end > now && !undoes)
    }

    fn holding(&mut self, now: Time) -> Option<&mut Pause> {
        self.latest.as_mut().filter(|pause| pause.hold_ends() > now)
    }

    pub(super) fn record_withdrawal(&mut self, backend: &Identity, was_last: bool, now: Time) {
        if let Some(pause) = self.holding(now) {
            pause.withdrawn.insert(backend.uid.clone());
            pause.emptied.extend(was_last.then(|| backend.workload.clone()));
        }
    }

    pub(super) fn hold(&mut self, pod: &Identity) {
        self.held.entry(pod.workload.clone()).or_default().insert(pod.uid.clone());
    }
}

impl Tracker {
    /// The feed has sent an event. If that is part of a replay, more may be to come.
    pub fn handle_feed_activity(&mut self, feed: FeedId, now: Time) {
        if let Some(pause) = self.pauses.holding(now)
            && self.shared.sources.is_catching_up(Source::Pods(feed))
        {
            pause.last_event = now;
        }
    }

    /// Tells routers of the workload's Ready Pods that are held back.
    pub(super) fn release_held(&mut self, workload: &WorkloadName, now: Time) {
        let held = self.pauses.held.remove(workload).unwrap_or_default();
        let was_releasing = mem::replace(&mut self.pauses.is_releasing, true);
        held.iter().for_each(|uid| self.advance(uid, now, now));
        self.pauses.is_releasing = was_releasing;
    }

    /// The same for all whose feeds are no longer catching up. The others are held again.
    pub(super) fn reconsider_held(&mut self, now: Time) {
        let held = mem::take(&mut self.pauses.held).into_values().flatten();
        held.for_each(|uid| self.advance(&uid, now, now));
    }

    /// When to call `handle_wake` and `handle_timeout`, if nothing happens before.
    pub fn next_wake(&self) -> Option<Time> {
        let last = self.pauses.last_wake?;
        let latest = last + WAKE_INTERVAL;
        Some(self.next_deadline().map_or(latest, |deadline| deadline.clamp(last, latest)))
    }

    /// Call this before each other `handle_*`, with the same `now`.
    pub fn handle_wake(&mut self, now: Time) {
        let is_late = self.next_wake().is_some_and(|due| now.since(due) > MAX_LATENESS);
        if let Some(paused) = self.pauses.last_wake.replace(now).filter(|_| is_late) {
            self.resume(paused, now);
        }
    }

    fn resume(&mut self, paused: Time, now: Time) {
        let length = now.since(paused);
        let cause: Arc<str> = format!("after a pause of {:.1} s", length.as_secs_f64()).into();
        // A process that is short of CPU may well be paused again before its replay has ended.
        let interrupted = self.pauses.latest.take().filter(|pause| pause.hold_ends() > paused);
        let (withdrawn, emptied) =
            interrupted.map(|pause| (pause.withdrawn, pause.emptied)).unwrap_or_default();
        Arc::make_mut(&mut self.shared.sources).start_catching_up(&cause, now);
        self.pauses.latest =
            Some(Pause { ended: now, length, cause, last_event: now, withdrawn, emptied });
        self.publish_sources();
        self.shared.outputs.push_back(Output::Resumed { at: now, after: length });

        let pods = self.unready_pods.iter().map(|(_, uid)| uid);
        let probed: Vec<Uid> = pods.chain(&self.declared).cloned().collect();
        for uid in probed {
            let Some(backend) = self.by_uid.get_mut(&uid) else { continue };
            let identity = backend.rules.identity().clone();
            let cx = &mut Context::new(&identity, now, &mut self.shared);
            match &mut backend.rules {
                Rules::Declared(declared) => declared.resume(length, cx),
                Rules::Pod(tracked) => tracked.resume(paused, cx),
            }
            self.advance(&uid, now, now);
        }
    }
}
