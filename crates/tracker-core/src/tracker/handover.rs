//! Pods that move from one feed to another, when a label changes.
//!
//! The old feed reports a deletion and the new one an addition, in either order and with any lag.
//! Resource versions put the two in order, and a Ready Pod stays routable in the gap between them.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use super::Tracker;
use crate::{FeedId, Pod, Time, Uid};

/// How long the new feed has to report a Pod, while all feeds of its namespace are current.
const HANDOVER_TIME: Duration = Duration::from_secs(1);
/// About a megabyte. A feed that lags by more deletions than this is about to be lost.
const MAX_TOMBSTONES: usize = 10_000;

/// A Pod no longer matches a feed.
#[derive(Clone, Debug)]
pub struct Departure {
    pub feed: FeedId,
    pub uid: Uid,
    /// The resource version of the change. 0 if unknown.
    pub version: u64,
    /// It was not deleted, and another feed may be about to report it in the same workload.
    pub may_have_moved: bool,
}

#[derive(Debug, Default)]
pub(super) struct Handovers {
    /// Pods that have left their feed, and until when they wait for another.
    deadlines_by_uid: HashMap<Uid, Time>,
    /// The same in order. An entry that differs from the map's is void.
    deadlines: VecDeque<(Time, Uid)>,
    /// The feed and version of each recent departure.
    tombstones: HashMap<Uid, (FeedId, u64)>,
    tombstone_order: VecDeque<Uid>,
}

impl Handovers {
    /// Whether another feed has already reported a later state of `pod`, or its deletion.
    pub(super) fn is_outdated(&self, pod: &Pod, known: Option<&Pod>) -> bool {
        let known = known.map(|known| (known.feed, known.version));
        let mut reports = known.into_iter().chain(self.tombstones.get(&pod.identity.uid).copied());
        pod.version != 0 && reports.any(|(feed, version)| feed != pod.feed && version > pod.version)
    }

    pub(super) fn cancel(&mut self, uid: &Uid) {
        self.deadlines_by_uid.remove(uid);
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    fn wait_for(&mut self, uid: Uid, now: Time) {
        self.deadlines_by_uid.insert(uid.clone(), now + HANDOVER_TIME);
        self.deadlines.push_back((now + HANDOVER_TIME, uid));
    }

    fn add_tombstone(&mut self, departure: &Departure) {
        let Departure { feed, uid, version, .. } = departure;
        let known = self.tombstones.entry(uid.clone()).or_insert_with(|| {
            self.tombstone_order.push_back(uid.clone());
            (*feed, *version)
        });
        if *version > known.1 {
            *known = (*feed, *version);
        }
        if self.tombstone_order.len() > MAX_TOMBSTONES {
            self.tombstone_order.pop_front().map(|oldest| self.tombstones.remove(&oldest));
        }
    }
}

impl Tracker {
    /// If another feed has taken the Pod over, it stays.
    pub fn handle_pod_gone(&mut self, departure: Departure, received: Time, now: Time) {
        self.handle_feed_activity(departure.feed, now);
        if self.sources().has_several_feeds() {
            self.handovers.add_tombstone(&departure);
        }
        let Departure { feed, uid, may_have_moved, .. } = departure;
        let Some(tracked) = self.tracked(&uid).filter(|own| own.pod().feed == feed) else { return };
        let published = self.by_uid.get(&uid).and_then(|backend| backend.published.as_ref());
        let is_serving = published.is_some_and(|view| view.status.is_serving());
        if may_have_moved && is_serving && !tracked.awaits_ready() {
            self.handovers.wait_for(uid, now);
        } else {
            self.remove_pod(&uid, received, now);
        }
    }

    /// Removes the Pods that no feed has reported in time. A stale feed may yet do so.
    pub(super) fn end_handovers(&mut self, now: Time) {
        while let Some((deadline, uid)) =
            self.handovers.deadlines.pop_front_if(|(at, _)| *at <= now)
        {
            let is_waiting = self.handovers.deadlines_by_uid.get(&uid) == Some(&deadline);
            let Some(tracked) = self.tracked(&uid).filter(|_| is_waiting) else { continue };
            if self.sources().has_current_pods(Some(tracked.pod().identity.workload.namespace())) {
                self.remove_pod(&uid, now, now);
            } else {
                self.handovers.wait_for(uid, now);
            }
        }
    }
}
