//! Judges what routers are told, from the events and probe results alone. It looks back over a log
//! where the core keeps running state, so that the two are unlikely to share a mistake.

use std::collections::BTreeMap;

use super::model::{ContainerSpec, ContainerStatus, NAMES, PodSpec, PodStatus, ProbeSpec};

const TIMEOUT: u64 = 1000;
const CONNECT: ProbeSpec =
    ProbeSpec { exec: false, delay: 0, period: 1000, successes: 1, failures: 3 };

#[derive(Clone, Debug)]
pub(super) struct Result {
    pub(super) gate: String,
    pub(super) ordered: u64,
    pub(super) finished: u64,
    pub(super) passed: bool,
    pub(super) refused: bool,
}

/// What one replica has been told of one Pod's current instances.
#[derive(Debug, Default)]
struct Known {
    status: PodStatus,
    /// Probes ordered before this many had been are about something else.
    void_before: usize,
    first_seen: [Option<u64>; 2],
    results: Vec<Result>,
    was_ready: bool,
    /// When it was admitted early, and for how long the watch had been lost in all by then.
    admitted: Option<(u64, u64)>,
    was_recalled: bool,
    /// The attempt of this replica's last nudge, and when it was sent.
    nudged: Option<(u8, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Oracle {
    known: BTreeMap<usize, Known>,
    pub(super) probes_ordered: usize,
    pub(super) stale_since: Option<u64>,
    stale_total: u64,
    pub(super) early_admissions: usize,
}

impl Oracle {
    pub(super) fn told(&mut self, uid: usize, status: Option<&PodStatus>, now: u64) {
        let Some(status) = status else {
            self.known.remove(&uid);
            return;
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
    }

    pub(super) fn listed(&mut self, uids: &[usize], now: u64) {
        self.known.retain(|uid, _| uids.contains(uid));
        self.stale_total += self.stale_since.take().map_or(0, |since| now - since);
    }

    /// `serial` counts the probes that were ordered before this one.
    pub(super) fn heard(&mut self, uid: usize, serial: usize, result: Result) {
        if let Some(known) = self.known.get_mut(&uid).filter(|known| serial >= known.void_before) {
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
            _ if self.stale_since.is_some() => Some("the watch is lost"),
            None => Some("it is gone"),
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
            let latest: BTreeMap<_, _> =
                known.results.iter().map(|r| (&r.gate, r.passed)).collect();
            routable.get(uid) == Some(&true)
                && (known.nudged, known.status.nudge) == (None, None)
                && latest.iter().all(|(gate, passed)| *passed || gate.starts_with("void"))
                && known.nudge_fault(spec, 1, now).is_none()
        };
        match self
            .known
            .iter()
            .find(is_due)
            .filter(|_| spec.is_nudged && self.stale_since.is_none())
        {
            Some((uid, _)) => {
                Err(format!("a nudge is due, and none is given: Pod {uid} at {now} ms"))
            }
            None => Ok(()),
        }
    }

    /// Returns the first rule that is broken.
    pub(super) fn judge(
        &mut self,
        spec: &PodSpec,
        routable: &BTreeMap<usize, bool>,
        now: u64,
    ) -> std::result::Result<(), String> {
        if routable.iter().any(|(uid, &routable)| routable && !self.known.contains_key(uid)) {
            return Err("the kubelet's no wins: a deleted Pod is routable".into());
        }
        let stale_for = self.stale_total + self.stale_since.map_or(0, |since| now - since);
        let holders: Vec<_> =
            self.known.values().filter(|k| !k.status.finished).map(|k| k.status.ip).collect();
        for (uid, known) in &mut self.known {
            let status = &known.status;
            let is_routable = routable.get(uid).is_some_and(|&routable| routable);
            let is_ending = status.terminating || status.finished;
            let broken = |rule: &str| Err(format!("{rule}: Pod {uid} at {now} ms"));
            if status.ready && !is_ending {
                if !is_routable {
                    return broken("never later");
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
            let (admitted, stale_before) = match known.admitted {
                Some(admitted) => admitted,
                None if self.stale_since.is_some() => return broken("no guessing"),
                None if !known.has_earned_it(spec, now) => return broken("never too soon"),
                None => {
                    self.early_admissions += 1;
                    *known.admitted.insert((now, stale_for))
                }
            };
            if now - admitted - (stale_for - stale_before) > loan(spec)
                || known.has_defaulted(spec, admitted)
            {
                return broken("early is a loan");
            }
        }
        Ok(())
    }
}

fn loan(spec: &PodSpec) -> u64 {
    let needs =
        |probe: Option<ProbeSpec>| probe.map_or(0, |p| (p.period + TIMEOUT) * p.successes as u64);
    spec.containers.iter().map(|c| needs(c.startup) + needs(c.readiness)).max().unwrap() + 5000
}

impl Known {
    fn results_of(&self, container: usize, kind: &str) -> Vec<&Result> {
        let gate = format!("{}/{kind}", NAMES[container]);
        self.results.iter().filter(|result| result.gate == gate).collect()
    }

    fn nudge_fault(&self, spec: &PodSpec, attempt: u8, now: u64) -> Option<&'static str> {
        let status = &self.status;
        if status.terminating || status.finished || self.was_ready || self.was_recalled {
            return Some("it is not starting");
        }
        if status.containers.iter().any(|c| c.running_since.is_none() || !c.started) {
            return Some("a container has not started");
        }
        let unready =
            spec.containers.iter().enumerate().filter(|(i, _)| !status.containers[*i].ready);
        let pending: Vec<_> = unready.filter_map(|(i, spec)| Some((i, spec.readiness?))).collect();
        let has_exec = pending.iter().any(|(_, probe)| probe.exec);
        let gap = if has_exec { 500 << (attempt - 1) } else { 2000 };
        let any =
            |is: &dyn Fn(usize, ProbeSpec) -> bool| pending.iter().any(|&(i, probe)| is(i, probe));
        [
            (pending.is_empty(), "no probe is pending"),
            (
                any(&|i, probe| now < self.first_seen[i].unwrap() + probe.delay),
                "a delay has not ended",
            ),
            (
                any(&|_, probe| probe.exec && probe.successes > 1),
                "only the kubelet counts its passes",
            ),
            (
                any(&|i, probe| !probe.exec && !self.would_pass(i, "readiness", probe, now)),
                "a probe would fail",
            ),
            (
                spec.has_connect_gate && !self.would_pass(0, "connect", CONNECT, now),
                "its port is closed",
            ),
            (attempt > if has_exec { 5 } else { 2 }, "it has had enough"),
            (
                self.nudged.is_some_and(|(last, at)| attempt <= last || now < at + gap),
                "it has just had one",
            ),
        ]
        .into_iter()
        .find_map(|(is_so, fault)| is_so.then_some(fault))
    }

    /// Whether the threshold has been met at some time, and the latest result is a recent pass.
    fn would_pass(&self, index: usize, kind: &str, probe: ProbeSpec, now: u64) -> bool {
        let results = self.results_of(index, kind);
        let is_enough = |run: &[&Result]| {
            let spread = run[run.len() - 1].ordered - run[0].ordered;
            run.iter().all(|r| r.passed) && spread >= probe.period * (probe.successes as u64 - 1)
        };
        results.windows(probe.successes).any(is_enough)
            && results
                .last()
                .is_some_and(|last| last.passed && now - last.ordered <= 1000 + TIMEOUT)
    }

    fn has_earned_it(&self, spec: &PodSpec, now: u64) -> bool {
        let mut containers = spec.containers.iter().zip(&self.status.containers).enumerate();
        self.status.gate_met
            && (!spec.has_connect_gate || self.passes(0, "connect", CONNECT, 0, now))
            && containers
                .all(|(index, (spec, status))| self.container_passes(index, spec, status, now))
    }

    fn container_passes(
        &self,
        index: usize,
        spec: &ContainerSpec,
        status: &ContainerStatus,
        now: u64,
    ) -> bool {
        let own_startup = spec.startup.and_then(|probe| {
            let start = status.running_since? * 1000 + probe.delay;
            let kill = start + probe.period * (probe.failures as u64 - 1);
            let floor = self.first_seen[index]? + probe.delay;
            let counts =
                |r: &&Result| r.passed && !probe.exec && r.ordered >= floor && r.finished < kill;
            self.results_of(index, "startup").into_iter().find(counts).map(|result| result.finished)
        });
        let not_before = if status.started { Some(0) } else { own_startup };
        not_before.is_some_and(|not_before| {
            status.ready
                || spec
                    .readiness
                    .is_none_or(|probe| self.passes(index, "readiness", probe, not_before, now))
        })
    }

    /// Whether the latest run of passes is long enough, slow enough, late enough and recent.
    fn passes(
        &self,
        index: usize,
        kind: &str,
        probe: ProbeSpec,
        not_before: u64,
        now: u64,
    ) -> bool {
        let floor = not_before.max(self.first_seen[index].unwrap() + probe.delay);
        let results = self.results_of(index, kind);
        let run: Vec<_> =
            results.iter().rev().take_while(|r| r.passed && r.ordered >= floor).collect();
        let (Some(last), Some(first)) = (run.first(), run.last()) else { return false };
        !probe.exec
            && run.len() >= probe.successes
            && last.ordered - first.ordered >= probe.period * (probe.successes as u64 - 1)
            && now - last.ordered <= 1000 + TIMEOUT
    }

    fn has_defaulted(&self, spec: &PodSpec, admitted: u64) -> bool {
        let readiness = spec
            .containers
            .iter()
            .enumerate()
            .filter_map(|(i, c)| Some((i, "readiness", c.readiness?.failures)));
        readiness.chain([(0, "connect", 3)]).any(|(index, kind, threshold)| {
            let mut since = self.results_of(index, kind);
            since.retain(|result| result.ordered > admitted);
            since.iter().any(|result| result.refused)
                || since.iter().rev().take_while(|result| !result.passed).count() >= threshold
        })
    }
}
