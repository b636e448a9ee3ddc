//! How Pods and their plans come and go, and how one Pod bears on another.

use std::{collections::HashSet, net::IpAddr, sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::{EarlyRouting, Rules, Tracker};
use crate::{
    Context, FeedId, Planned, Pod, Source, Spec, Time, Uid,
    pod::{Surroundings, Tracked},
};

/// The address that a Pod holds. One that has finished has given it up.
fn claim(pod: &Pod) -> Option<IpAddr> {
    pod.identity.address().filter(|_| !pod.finished)
}

impl Tracker {
    /// The latest state of a Pod, which was `received` a moment ago.
    pub fn handle_pod(&mut self, pod: Pod, received: Time, now: Time) {
        let uid = pod.identity.uid.clone();
        // The Pod has moved to another feed, and this one has yet to hear of that.
        if self
            .tracked(&uid)
            .is_some_and(|t| t.pod().feed != pod.feed && t.pod().version > pod.version)
        {
            return;
        }
        // Under another label it is another backend, which has passed nothing.
        if self.tracked(&uid).is_some_and(|t| t.pod().identity.workload != pod.identity.workload) {
            self.remove_pod(&uid, received, now);
        }
        let (key, opted_in) = (pod.spec.key, pod.opted_in);
        let claimed = match self.by_uid.get_mut(&uid).map(|backend| &mut backend.rules) {
            Some(Rules::Declared(_)) => return,
            Some(Rules::Pod(tracked)) => {
                let (known, claimed) = (tracked.pod().identity.clone(), claim(tracked.pod()));
                let cx = &mut Context::new(&known, now, &mut self.shared);
                // An annotation can change a running Pod's spec.
                let (spec, planned) = self.specs.acquire(&pod.spec);
                self.specs.release(&tracked.pod().spec.key);
                tracked.observe(pod.sharing(spec), cx);
                tracked.set_plan(planned.as_ref(), cx);
                claimed
            }
            None => {
                self.add_pod(pod, now);
                None
            }
        };
        let claims = self.tracked(&uid).and_then(|tracked| claim(tracked.pod()));
        self.move_claim(&uid, claimed, claims, now);
        self.reconsider(&uid, received, now);
        if self.tracked(&uid).is_some_and(Tracked::needs_plan) {
            self.specs.hurry(&key);
        } else if opted_in {
            self.specs.want(&key);
        }
    }

    /// The Pod no longer matches `feed`. If another feed has taken it over, it stays.
    pub fn handle_pod_gone(&mut self, feed: FeedId, uid: &Uid, received: Time, now: Time) {
        if self.tracked(uid).is_some_and(|tracked| tracked.pod().feed == feed) {
            self.remove_pod(uid, received, now);
        }
    }

    /// The feed has handed over every Pod that it has, which are `listed`, and is now current.
    pub fn handle_feed_listed(&mut self, feed: FeedId, listed: &HashSet<Uid>, now: Time) {
        self.remove_pods_of(feed, |uid| !listed.contains(uid), now);
        self.handle_source_current(Source::Pods(feed), now);
    }

    pub(super) fn remove_pods_of(&mut self, feed: FeedId, which: impl Fn(&Uid) -> bool, now: Time) {
        for uid in self.pods_of(feed, which) {
            self.remove_pod(&uid, now, now);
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
        for uid in self.members(&spec.workload) {
            if let Some(Rules::Pod(tracked)) = self.by_uid.get_mut(&uid).map(|b| &mut b.rules)
                && tracked.pod().spec.key == spec.key
            {
                let identity = tracked.pod().identity.clone();
                tracked
                    .set_plan(Some(planned), &mut Context::new(&identity, now, &mut self.shared));
                self.advance(&uid, now, now);
            }
        }
    }

    /// Has every spec in use registered again, which keeps its revision and renews its plan.
    pub fn refresh_specs(&mut self) {
        self.specs.refresh();
    }

    fn add_pod(&mut self, pod: Pod, now: Time) {
        let (spec, planned) = self.specs.acquire(&pod.spec);
        let (identity, surroundings) = (pod.identity.clone(), self.surroundings(&pod));
        let mut tracked = Tracked::new(pod.sharing(spec), surroundings, now);
        tracked.set_plan(planned.as_ref(), &mut Context::new(&identity, now, &mut self.shared));
        self.insert(Rules::Pod(Box::new(tracked)));
        self.reconsider_declared(&identity.workload, 1, now);
    }

    fn remove_pod(&mut self, uid: &Uid, learned: Time, now: Time) {
        if let Some(Rules::Pod(tracked)) = self.remove(uid, learned, now) {
            self.specs.release(&tracked.pod().spec.key);
            self.move_claim(uid, claim(tracked.pod()), None, now);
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
    fn move_claim(&mut self, uid: &Uid, from: Option<IpAddr>, to: Option<IpAddr>, now: Time) {
        if from == to {
            return;
        }
        if let Some(address) = from {
            self.pods_by_address.remove(&(address, uid.clone()));
        }
        let lone = |address: IpAddr| {
            let mut claimants = self.claimants(address);
            claimants.next().filter(|_| claimants.next().is_none()).cloned()
        };
        let affected = [from, to].map(|address| address.and_then(lone));
        self.pods_by_address.extend(to.map(|address| (address, uid.clone())));
        affected.iter().flatten().for_each(|rival| self.reconsider(rival, now, now));
    }

    fn claimants(&self, address: IpAddr) -> impl Iterator<Item = &Uid> {
        let from_there = self.pods_by_address.range((address, Uid::default())..);
        from_there.take_while(move |(held, _)| *held == address).map(|(_, uid)| uid)
    }

    pub(super) fn reconsider_feed(&mut self, feed: FeedId, now: Time) {
        for uid in self.pods_of(feed, |_| true) {
            self.reconsider(&uid, now, now);
        }
    }

    /// Brings a Pod's surroundings up to date, and then its verdict.
    fn reconsider(&mut self, uid: &Uid, learned: Time, now: Time) {
        let surroundings = self.tracked(uid).map(|tracked| self.surroundings(tracked.pod()));
        if let (Some(Rules::Pod(tracked)), Some(surroundings)) =
            (self.by_uid.get_mut(uid).map(|backend| &mut backend.rules), surroundings)
        {
            let identity = tracked.pod().identity.clone();
            tracked.set_surroundings(
                surroundings,
                &mut Context::new(&identity, now, &mut self.shared),
            );
            self.advance(uid, learned, now);
        }
    }

    fn surroundings(&self, pod: &Pod) -> Surroundings {
        Surroundings {
            stale: !self.is_current(Source::Pods(pod.feed)),
            shared_address: claim(pod)
                .is_some_and(|address| self.claimants(address).nth(1).is_some()),
            observing: self.early_routing == EarlyRouting::Observe,
            nudging: self.nudging,
        }
    }

    fn tracked(&self, uid: &Uid) -> Option<&Tracked> {
        match &self.by_uid.get(uid)?.rules {
            Rules::Pod(tracked) => Some(tracked),
            Rules::Declared(_) => None,
        }
    }

    /// In the order of their UIDs, so that the same events always give the same outputs.
    fn pods_of(&self, feed: FeedId, condition: impl Fn(&Uid) -> bool) -> Vec<Uid> {
        let is_own = |rules: &Rules| matches!(rules, Rules::Pod(own) if own.pod().feed == feed);
        let mut uids: Vec<Uid> = match self.shared.sources.namespace_of(feed) {
            // There may be hundreds of these feeds, so each must not look at every Pod.
            Some(namespace) => (self.by_workload.iter())
                .filter(|(name, _)| name.namespace() == namespace)
                .flat_map(|(_, workload)| &workload.uids)
                .filter(|uid| {
                    self.by_uid.get(*uid).is_some_and(|b| is_own(&b.rules)) && condition(uid)
                })
                .cloned()
                .collect(),
            None => (self.by_uid.iter())
                .filter(|(uid, backend)| is_own(&backend.rules) && condition(uid))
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
