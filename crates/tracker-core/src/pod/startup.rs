//! The record of one start, and its division into phases.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use readyline_proto::v1::{GateKind, StartPhase};

use super::Tracked;
use crate::{Context, Identity, NudgeEffect, Time};

/// How a Pod started, for the history.
#[derive(Debug, PartialEq, Eq)]
pub struct Startup {
    pub identity: Arc<Identity>,
    /// Tells this start from the same Pod's others.
    pub instances: u64,
    pub running: Time,
    pub routable_after: Duration,
    pub ready_after: Duration,
    pub observed: bool,
    pub withdrawn: bool,
    pub nudged: Option<NudgeEffect>,
    /// The phases that are known, in order and without gaps.
    pub phases: Vec<(StartPhase, Duration)>,
    pub template_hash: Box<str>,
    pub has_startup_probe: bool,
}

/// What only the record of a start needs. A Pod drops it once it is Ready.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// Its controller's hash of the Pod template. Empty if it has none.
    pub template_hash: Box<str>,
    /// The whole seconds until it was scheduled, from then until it was initialized, and from then
    /// until its last container started. `None` if the Pod does not say.
    pub seconds_before_running: Option<[u32; 3]>,
}

impl Tracked {
    /// Once for each start that the tracker saw from beginning to end.
    pub(super) fn record_startup(&mut self, cx: &mut Context<'_>) {
        let origin = self.pod.origin.take();
        let (Some(running), Some(_)) = (self.witnessed_start.take(), &self.plan) else { return };
        let origin = origin.unwrap_or_default();
        let routable = self.admitted.filter(|_| !self.was_withdrawn).unwrap_or(cx.now);
        let before_running = self.phases_before_running(&origin);
        cx.record_startup(Startup {
            identity: self.pod.identity.clone(),
            instances: self.pod.instances_digest(),
            running,
            routable_after: routable.since(running),
            ready_after: cx.now.since(running),
            observed: self.settings.observing,
            withdrawn: self.was_withdrawn,
            nudged: self.nudge_effect(),
            phases: before_running
                .chain(self.phases_of_probing(running, routable, cx.now))
                .collect(),
            template_hash: origin.template_hash,
            has_startup_probe: self.gates().iter().any(|gate| gate.kind == GateKind::Startup),
        });
    }

    /// None after a restart, when the Pod's times are those of its first start.
    fn phases_before_running(
        &self,
        origin: &Origin,
    ) -> impl Iterator<Item = (StartPhase, Duration)> + use<> {
        let is_first = !self.pod.has_restarted_container();
        let seconds = origin.seconds_before_running.filter(|_| is_first).into_iter().flatten();
        let phases = [StartPhase::Scheduled, StartPhase::Initialized, StartPhase::Running];
        phases.into_iter().zip(seconds.map(|seconds| Duration::from_secs(seconds.into())))
    }

    /// They count from the last container's own start, a little before the tracker `saw_running`.
    fn phases_of_probing(
        &self,
        saw_running: Time,
        routable: Time,
        ready: Time,
    ) -> [(StartPhase, Duration); 4] {
        let starts = self.pod.containers.iter().filter_map(|container| container.running);
        // The origin of the clock stands for a start whose time is not known.
        let newest = starts.map(|(_, at)| at).max().filter(|at| *at != Time::default());
        let started = newest.unwrap_or(saw_running).min(saw_running);

        let delayed = self.indices().map(|index| &self.gates()[index]);
        let delayed = delayed.filter(|gate| !gate.timing.delay.is_zero());
        let delay_end = delayed.filter_map(|gate| Some(self.first_seen(gate)? + gate.timing.delay));
        // A port is open from the first connection of any gate: readiness waits for startup.
        let mut opened_by_port: BTreeMap<u16, Time> = BTreeMap::new();
        for (gate, check) in self.gates().iter().zip(&self.checks) {
            if let (Some(action), Some(at)) = (&gate.action, check.first_connected) {
                let opened = opened_by_port.entry(action.port).or_insert(at);
                *opened = at.min(*opened);
            }
        }
        let port_open = opened_by_port.into_values().max();

        let mut last = started;
        let mut until = |end: Option<Time>, limit: Time| {
            let end = end.unwrap_or(last).min(limit).max(last);
            end.since(std::mem::replace(&mut last, end))
        };
        [
            (StartPhase::InitialDelay, until(delay_end.max(), routable)),
            (StartPhase::PortOpen, until(port_open, routable)),
            (StartPhase::Routable, until(Some(routable), routable)),
            (StartPhase::Ready, until(Some(ready), ready)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use crate::{Pod, testing::*};

    #[test]
    fn a_ready_pod_keeps_nothing_of_its_start() {
        let with_origin = |pod: &Pod| Pod { origin: Some(Box::default()), ..pod.clone() };
        let keeps = |world: &World, uid: &str| world.tracker.pod(uid).origin.is_some();
        let mut world = World::cluster([gate("app/readiness")], passing);
        assert!(keeps(world.see(&with_origin(&pod("a"))), "a"));
        // Whether it turned Ready, changed again, or was Ready when it was first seen.
        for uid in ["a", "a", "b"] {
            assert!(!keeps(world.see(&with_origin(&ready(&pod(uid)))), uid));
        }
    }
}
