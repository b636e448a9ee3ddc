//! The watches on Pods, each late, lost and listed again on its own.

use std::collections::VecDeque;

use super::{Simulation, Verdict, convert::to_pod, model::PodStatus};
use crate::tests::*;

#[derive(Clone, Debug)]
pub(super) enum Change {
    Present(PodStatus),
    /// Its labels now match the other feed.
    Moved,
    Deleted,
}

#[derive(Debug)]
struct Event {
    made: u64,
    arrives: u64,
    uid: usize,
    version: u64,
    change: Change,
}

#[derive(Debug, Default)]
pub(super) struct Feed {
    events: VecDeque<Event>,
    /// Set while the watch is broken: when the tracker notices, and when it lists again.
    outage: Option<(u64, u64)>,
    /// Set while it replays what was made before this time.
    catching_up_to: Option<u64>,
}

impl Feed {
    pub(super) fn unlisted(now: u64) -> Self {
        Self { outage: Some((now, now)), ..Self::default() }
    }
}

impl Simulation<'_> {
    /// One Pod's events keep their order in a feed, but a deletion may trail another Pod's start.
    pub(super) fn emit(&mut self, uid: usize, last_feed: usize, status: Option<PodStatus>) {
        let changes = match status {
            None => vec![(last_feed, Change::Deleted)],
            Some(status) if status.feed == last_feed => vec![(last_feed, Change::Present(status))],
            Some(status) => {
                vec![(last_feed, Change::Moved), (status.feed, Change::Present(status))]
            }
        };
        self.version += 1;
        self.versions.insert(uid, self.version);
        for (feed, change) in changes {
            let events = &mut self.feeds[feed].events;
            let earlier = events.iter().filter(|e| e.uid == uid).map(|e| e.arrives).max();
            let lateness = [0, 0, 0, 300, 2500][self.rng.usize(0..5)];
            let arrives = (self.now + lateness).max(earlier.unwrap_or(0));
            events.push_back(Event { made: self.now, arrives, uid, version: self.version, change });
        }
    }

    /// The feed learns of a pause. What it had said just before may reach the core only now.
    pub(super) fn resume_feed(&mut self, feed: usize, paused: u64) -> Verdict {
        let own = &mut self.feeds[feed];
        if own.outage.is_none() && own.catching_up_to.replace(self.now).is_none() && self.rng.bool()
        {
            self.replica.tracker.handle_source_current(
                Source::Pods(feed),
                at(paused),
                at(self.now),
            );
        }
        self.step()
    }

    pub(super) fn tick_feed(&mut self, feed: usize) -> Verdict {
        let (now, source) = (self.now, Source::Pods(feed));
        match self.feeds[feed].outage {
            None if self.rng.u8(0..100) == 0 => {
                let noticed = now + self.rng.u64(0..2000);
                self.feeds[feed].outage = Some((noticed, noticed + self.rng.u64(0..4000)));
            }
            None => {
                while let Some(index) =
                    self.feeds[feed].events.iter().position(|e| e.arrives <= now)
                {
                    let event = self.feeds[feed].events.remove(index).unwrap();
                    self.deliver(feed, event.uid, event.version, &event.change)?;
                }
                let Feed { events, catching_up_to, .. } = &mut self.feeds[feed];
                if let Some(as_of) =
                    catching_up_to.take_if(|to| events.iter().all(|e| e.made > *to))
                {
                    self.replica.oracle.set_stale(feed, false, now);
                    self.replica.tracker.handle_source_current(source, at(as_of), at(now));
                }
            }
            Some((noticed, relisted)) if now >= noticed => {
                self.replica.oracle.set_stale(feed, true, now);
                self.replica.tracker.handle_source_lost(source, "lost", at(now));
                self.step()?;
                if now >= relisted {
                    self.relist(feed)?;
                }
            }
            Some(_) => {}
        }
        self.step()
    }

    fn relist(&mut self, feed: usize) -> Verdict {
        self.feeds[feed] = Feed::default();
        let own = self.pods.iter().filter(|(_, pod)| pod.status.feed == feed);
        let uids: Vec<usize> = own.map(|(uid, _)| *uid).collect();
        self.replica.tracker.handle_list_started(feed);
        for uid in &uids {
            let change = Change::Present(self.pods[uid].status.clone());
            self.deliver(feed, *uid, self.versions[uid], &change)?;
        }
        let now = at(self.now);
        self.replica.oracle.listed(feed, &uids, self.now);
        self.replica.tracker.handle_feed_listed(feed, Some(now), now);
        Ok(())
    }

    fn deliver(&mut self, feed: usize, uid: usize, version: u64, change: &Change) -> Verdict {
        let (replica, now) = (&mut self.replica, at(self.now));
        replica.oracle.told(feed, uid, version, change, self.now);
        if let Change::Present(status) = change {
            replica.tracker.handle_pod(to_pod(uid, version, status, self.now), now, now);
        } else {
            let (uid, may_have_moved) = (uid.to_string().into(), matches!(change, Change::Moved));
            replica.tracker.handle_pod_gone(
                Departure { feed, uid, version, may_have_moved },
                now,
                now,
            );
        }
        self.step()
    }
}
