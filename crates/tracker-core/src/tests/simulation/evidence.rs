//! What the oracle knows of one Pod, and what the rules allow on that evidence.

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
pub(super) struct Known {
    pub(super) status: PodStatus,
    /// Probes ordered before this many had been are about something else.
    pub(super) void_before: usize,
    pub(super) first_seen: [Option<u64>; 2],
    pub(super) results: Vec<Result>,
    pub(super) was_ready: bool,
    pub(super) admitted: Option<u64>,
    /// For how long its feed has been current since then, while the tracker ran.
    pub(super) loan_used: u64,
    /// Since when it has been in no feed, on its way to the other.
    pub(super) moving_since: Option<u64>,
    /// The end of the tracker's last pause.
    pub(super) resumed: u64,
    pub(super) was_recalled: bool,
    /// The attempt of this replica's last nudge, and when it was sent.
    pub(super) nudged: Option<(u8, u64)>,
}

pub(super) fn loan(spec: &PodSpec) -> u64 {
    let needs =
        |probe: Option<ProbeSpec>| probe.map_or(0, |p| (p.period + TIMEOUT) * p.successes as u64);
    spec.containers.iter().map(|c| needs(c.startup) + needs(c.readiness)).max().unwrap() + 5000
}

impl Known {
    fn results_of(&self, container: usize, kind: &str) -> Vec<&Result> {
        let gate = format!("{}/{kind}", NAMES[container]);
        self.results.iter().filter(|result| result.gate == gate).collect()
    }

    pub(super) fn nudge_fault(
        &self,
        spec: &PodSpec,
        attempt: u8,
        now: u64,
    ) -> Option<&'static str> {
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
            && results.last().is_some_and(|last| {
                last.passed && last.ordered >= self.resumed && now - last.ordered <= 1000 + TIMEOUT
            })
    }

    pub(super) fn has_earned_admission(&self, spec: &PodSpec, now: u64) -> bool {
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
            let counts = |r: &&Result| {
                r.passed
                    && !probe.exec
                    && r.ordered >= floor
                    && r.finished < kill
                    && !status.has_restarted
            };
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
        let floor = not_before.max(self.first_seen[index].unwrap() + probe.delay).max(self.resumed);
        let results = self.results_of(index, kind);
        let run: Vec<_> =
            results.iter().rev().take_while(|r| r.passed && r.ordered >= floor).collect();
        let (Some(last), Some(first)) = (run.first(), run.last()) else { return false };
        !probe.exec
            && run.len() >= probe.successes
            && last.ordered - first.ordered >= probe.period * (probe.successes as u64 - 1)
            && now - last.ordered <= 1000 + TIMEOUT
    }

    pub(super) fn has_failed_since(&self, spec: &PodSpec, admitted: u64) -> bool {
        let readiness = spec
            .containers
            .iter()
            .enumerate()
            .filter_map(|(i, c)| Some((i, "readiness", c.readiness?.failures)));
        readiness.chain([(0, "connect", 3)]).any(|(index, kind, threshold)| {
            let mut since = self.results_of(index, kind);
            since.retain(|result| result.ordered > admitted && result.ordered >= self.resumed);
            since.iter().any(|result| result.refused)
                || since.iter().rev().take_while(|result| !result.passed).count() >= threshold
        })
    }
}
