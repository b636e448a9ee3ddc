//! How Pods and their plans come and go, and how one Pod bears on another.

use std::{net::IpAddr, sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::{Backend, Departure, Rules, Tracker};
use crate::{Context, FeedId, Freshness, Planned, Pod, Source, Spec, Time, Uid, pod::Tracked};

/// The address that a Pod holds. One that has finished has given it up.
fn held_address(pod: &Pod) -> Option<IpAddr> {
    pod.identity.address().filter(|_| !pod.finished)
}

impl Tracker {
    /// The latest state of a Pod, which was `received` a moment ago.
    pub fn handle_pod(&mut self, pod: Pod, received: Time, now: Time) {
        self.handle_feed_activity(pod.feed, now);
        let uid = pod.identity.uid.clone();
        let known = self.tracked(&uid).map(Tracked::pod);
        if self.handovers.is_outdated(&pod, known) || self.declared.contains(&uid) {
            if known.is_some_and(|known| known.feed == pod.feed) {
                self.by_uid.entry(uid).and_modify(|own| own.reported_in = self.lists_begun);
            }
            return;
        }
        // Under another label it is another backend, which has passed nothing.
        if known.is_some_and(|known| known.identity.workload != pod.identity.workload) {
            self.remove_pod(&uid, received, now);
        }
        self.handovers.cancel(&uid);
        let (key, claims) = (pod.spec.key, held_address(&pod));
        let wants_revision = pod.opted_in && !pod.is_partly_read;
        let (claimed, needs_plan) = self.store_pod(pod, now);
        if claimed == claims {
            self.advance(&uid, received, now);
        } else {
            self.move_address(&uid, claimed, claims, now);
            self.reconsider(&uid, received, now);
        }
        if needs_plan {
            self.specs.request_urgently(&key);
        } else if wants_revision {
            self.specs.request(&key);
        }
    }

    /// Adds or updates a Pod. Returns the address that it held before, and whether it needs a plan.
    fn store_pod(&mut self, pod: Pod, now: Time) -> (Option<IpAddr>, bool) {
        let Some(Backend { rules: Rules::Pod(tracked), reported_in, .. }) =
            self.by_uid.get_mut(&pod.identity.uid).map(Box::as_mut)
        else {
            return (None, self.add_pod(pod, now));
        };
        *reported_in = self.lists_begun;
        let (known, claimed) = (tracked.pod().identity.clone(), held_address(tracked.pod()));
        self.unready_pods.remove(&(tracked.pod().feed, known.uid.clone()));
        let cx = &mut Context::new(&known, now, &mut self.shared);
        let spec = tracked.pod().spec.clone();
        if pod.spec.key == spec.key {
            tracked.observe(pod.with_shared_spec(spec), cx);
        } else {
            // An annotation can change a running Pod's spec.
            let (new, planned) = self.specs.acquire(&pod.spec, &known.uid);
            self.specs.release(&spec.key, &known.uid, now);
            tracked.observe(pod.with_shared_spec(new), cx);
            tracked.set_plan(planned.as_ref(), cx);
        }
        if tracked.awaits_ready() {
            self.unready_pods.insert((tracked.pod().feed, known.uid.clone()));
        }
        (claimed, tracked.needs_plan())
    }

    /// The feed is about to hand over every Pod that it has.
    pub fn handle_list_started(&mut self, feed: FeedId) {
        self.lists_begun += 1;
        self.list_by_feed.insert(feed, self.lists_begun);
    }

    /// The feed's list is complete, so a Pod that was not in it is gone. The feed has all changes up
    /// to `as_of`, or without that has yet to replay those that were made during its list.
    pub fn handle_feed_listed(&mut self, feed: FeedId, as_of: Option<Time>, now: Time) {
        let list = self.list_by_feed.remove(&feed).unwrap_or_default();
        self.remove_pods_of(feed, |backend| backend.reported_in < list, now);
        let source = Source::Pods(feed);
        match as_of {
            Some(as_of) => self.handle_source_current(source, as_of, now),
            None => self.set_freshness(source, Freshness::CatchingUp("after a list".into()), now),
        }
    }

    pub(super) fn remove_pods_of(
        &mut self,
        feed: FeedId,
        which: impl Fn(&Backend) -> bool,
        now: Time,
    ) {
        for uid in self.pods_of(feed, which) {
            let version = self.tracked(&uid).map_or(0, |tracked| tracked.pod().version);
            self.handle_pod_gone(Departure { feed, uid, version, may_have_moved: false }, now, now);
        }
    }

    /// The next spec to register with revision-state. The answer goes to `handle_plan` or `handle_no_plan`.
    pub fn poll_spec(&mut self) -> Option<Arc<Spec>> {
        self.specs.poll()
    }

    /// The registration failed, and is tried again after `pause` if there is one.
    pub fn handle_no_plan(&mut self, spec: &Spec, pause: Option<Duration>, now: Time) {
        self.specs.finish(&spec.key, pause, now);
    }

    pub fn handle_plan(&mut self, spec: &Spec, planned: &Planned, now: Time) {
        self.specs.finish(&spec.key, None, now);
        if !self.specs.set_plan(&spec.key, planned) {
            return;
        }
        for uid in self.specs.pods_of(&spec.key) {
            self.change_pod(&uid, now, now, |tracked, cx| tracked.set_plan(Some(planned), cx));
        }
    }

    /// Has every spec in use registered again, which keeps its revision and renews its plan.
    pub fn refresh_specs(&mut self, now: Time) {
        self.specs.refresh(now);
    }

    /// Returns whether it needs a plan.
    fn add_pod(&mut self, pod: Pod, now: Time) -> bool {
        let (identity, feed) = (pod.identity.clone(), pod.feed);
        let (spec, planned) = self.specs.acquire(&pod.spec, &identity.uid);
        let mut tracked = Tracked::new(pod.with_shared_spec(spec), self.settings, now);
        tracked.set_plan(planned.as_ref(), &mut Context::new(&identity, now, &mut self.shared));
        if tracked.awaits_ready() {
            self.unready_pods.insert((feed, identity.uid.clone()));
        }
        let needs_plan = tracked.needs_plan();
        self.insert(Rules::Pod(tracked));
        self.reconsider_declared(&identity.workload, 1, now);
        needs_plan
    }

    pub(super) fn remove_pod(&mut self, uid: &Uid, learned: Time, now: Time) {
        if let Some(Rules::Pod(tracked)) = self.remove(uid, learned, now) {
            self.handovers.cancel(uid);
            self.specs.release(&tracked.pod().spec.key, uid, now);
            self.move_address(uid, held_address(tracked.pod()), None, now);
            self.reconsider_declared(&tracked.pod().identity.workload, 0, now);
        }
    }

    /// Declared backends stand or fall when their workload has just come to have `pods` Pods.
    fn reconsider_declared(&mut self, workload: &WorkloadName, pods: usize, now: Time) {
        if self.by_workload.get(workload).is_some_and(|w| w.pods == pods && w.uids.len() > pods) {
            for uid in self.members(workload) {
                if self.tracked(&uid).is_none() {
                    self.advance(&uid, now, now);
                }
            }
        }
    }

    /// Keeps the index of addresses, and tells a Pod that has gained or lost a rival for its own.
    fn move_address(&mut self, uid: &Uid, from: Option<IpAddr>, to: Option<IpAddr>, now: Time) {
        if let Some(address) = from {
            self.pods_by_address.remove(&(address, uid.clone()));
        }
        let lone = |address: IpAddr| {
            let mut holders = self.holders(address);
            holders.next().filter(|_| holders.next().is_none()).cloned()
        };
        let affected = [from, to].map(|address| address.and_then(lone));
        self.pods_by_address.extend(to.map(|address| (address, uid.clone())));
        affected.iter().flatten().for_each(|rival| self.reconsider(rival, now, now));
    }

    fn holders(&self, address: IpAddr) -> impl Iterator<Item = &Uid> {
        let from_there = self.pods_by_address.range((address, Uid::default())..);
        from_there.take_while(move |(held, _)| *held == address).map(|(_, uid)| uid)
    }

    /// Finds out whether another Pod has the same address, and then judges this one.
    fn reconsider(&mut self, uid: &Uid, learned: Time, now: Time) {
        let address = self.tracked(uid).and_then(|tracked| held_address(tracked.pod()));
        let is_shared = address.is_some_and(|address| self.holders(address).nth(1).is_some());
        self.change_pod(uid, learned, now, |tracked, cx| tracked.set_shares_address(is_shared, cx));
    }

    /// Applies `change` to a Pod, and then its rules.
    pub(super) fn change_pod(
        &mut self,
        uid: &Uid,
        learned: Time,
        now: Time,
        change: impl FnOnce(&mut Tracked, &mut Context<'_>),
    ) {
        if let Some(Rules::Pod(tracked)) = self.by_uid.get_mut(uid).map(|b| &mut b.rules) {
            let identity = tracked.pod().identity.clone();
            change(tracked, &mut Context::new(&identity, now, &mut self.shared));
            self.advance(uid, learned, now);
        }
    }

    #[cfg(test)]
    pub(crate) fn pod(&self, uid: &str) -> &Pod {
        self.tracked(&uid.into()).expect("it is a tracked Pod").pod()
    }

    pub(super) fn tracked(&self, uid: &Uid) -> Option<&Tracked> {
        match &self.by_uid.get(uid)?.rules {
            Rules::Pod(tracked) => Some(tracked),
            Rules::Declared(_) => None,
        }
    }

    /// In the order of their UIDs, so that the same events always give the same outputs.
    fn pods_of(&self, feed: FeedId, condition: impl Fn(&Backend) -> bool) -> Vec<Uid> {
        let is_wanted = |backend: &Backend| {
            condition(backend)
                && matches!(&backend.rules, Rules::Pod(own) if own.pod().feed == feed)
        };
        let mut uids: Vec<Uid> = match self.shared.sources.namespace_of(feed) {
            // There may be hundreds of these feeds, so each must not look at every Pod.
            Some(namespace) => (self.by_workload.iter())
                .filter(|(name, _)| name.namespace() == namespace)
                .flat_map(|(_, workload)| &workload.uids)
                .filter(|uid| self.by_uid.get(*uid).is_some_and(|own| is_wanted(own)))
                .cloned()
                .collect(),
            None => (self.by_uid.iter())
                .filter(|(_, backend)| is_wanted(backend))
                .map(|(uid, _)| uid.clone())
                .collect(),
        };
        uids.sort_unstable();
        uids
    }

    fn members(&self, workload: &WorkloadName) -> Vec<Uid> {
        self.by_workload.get(workload).into_iter().flat_map(|w| &w.uids).cloned().collect()
    }
}
