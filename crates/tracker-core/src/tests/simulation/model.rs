//! A model of apps and their kubelet. It shares no code with the rules under test.

use std::ops::Range;

use fastrand::Rng;

pub(super) const TICK: u64 = 100;
pub(super) const NAMES: [&str; 2] = ["app", "side"];

/// A probe, with its times in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProbeSpec {
    pub(super) exec: bool,
    pub(super) delay: u64,
    pub(super) period: u64,
    pub(super) successes: usize,
    pub(super) failures: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ContainerSpec {
    pub(super) startup: Option<ProbeSpec>,
    pub(super) readiness: Option<ProbeSpec>,
}

#[derive(Clone, Debug)]
pub(super) struct PodSpec {
    pub(super) containers: Vec<ContainerSpec>,
    pub(super) has_connect_gate: bool,
    pub(super) has_readiness_gate: bool,
    pub(super) is_nudged: bool,
    pub(super) has_two_feeds: bool,
}

impl PodSpec {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let probe = |rng: &mut Rng, successes| ProbeSpec {
            exec: rng.u8(0..6) == 0,
            delay: [0, 0, 1000, 2000][rng.usize(0..4)],
            period: rng.u64(1..=3) * 1000,
            successes: rng.usize(1..=successes),
            failures: rng.usize(1..=4),
        };
        let containers = (0..rng.usize(1..=2)).map(|_| ContainerSpec {
            startup: (rng.u8(0..3) == 0).then(|| probe(rng, 1)),
            readiness: (rng.u8(0..6) > 0).then(|| probe(rng, 2)),
        });
        Self {
            containers: containers.collect(),
            has_connect_gate: rng.u8(0..4) == 0,
            has_readiness_gate: rng.u8(0..6) == 0,
            is_nudged: rng.bool(),
            has_two_feeds: rng.bool(),
        }
    }
}

/// What the API server says of a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ContainerStatus {
    pub(super) id: u64,
    /// In whole seconds, as Kubernetes gives it.
    pub(super) running_since: Option<u64>,
    pub(super) has_restarted: bool,
    pub(super) started: bool,
    pub(super) ready: bool,
}

/// What the API server says of a Pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PodStatus {
    pub(super) ip: Option<u8>,
    /// The feed whose selector its labels match.
    pub(super) feed: usize,
    /// Its namespace is one in which the store denies the tracker.
    pub(super) is_denied: bool,
    /// When it was scheduled, and when its kubelet first saw it.
    pub(super) scheduled: i64,
    pub(super) acknowledged: i64,
    /// Not shown to the tracker: the seconds that its node's clock is ahead. All times here are true.
    pub(super) skew: i64,
    pub(super) containers: Vec<ContainerStatus>,
    pub(super) gate_met: bool,
    pub(super) ready: bool,
    pub(super) ready_changed: i64,
    pub(super) terminating: bool,
    pub(super) finished: bool,
    /// The annotation: the instances that it was written for, and the attempt.
    pub(super) nudge: Option<(u64, u8)>,
    /// Not shown to the tracker: Ready was taken from these instances, 2 s or more after they
    /// started or through the loss of their node.
    pub(super) was_withdrawn: bool,
}

/// One run of an app, and the kubelet's counters for it.
#[derive(Clone, Debug, Default)]
struct Run {
    began: u64,
    listens: Range<u64>,
    fails: Range<u64>,
    next_probe: u64,
    streak: (bool, usize),
}

#[derive(Debug)]
pub(super) struct ModelPod {
    pub(super) status: PodStatus,
    pub(super) is_blocked: bool,
    runs: Vec<Run>,
    /// When each container that is not running will start.
    starts: Vec<u64>,
    gate_met_at: u64,
    node_lost: bool,
    /// A stuck kubelet probes nothing, so an early admission is never confirmed.
    kubelet_stuck: bool,
}

impl ModelPod {
    pub(super) fn new(spec: &PodSpec, ip: u8, now: u64, rng: &mut Rng) -> Self {
        let count = spec.containers.len();
        let containers = vec![ContainerStatus::default(); count];
        Self {
            status: PodStatus {
                ip: Some(ip),
                feed: usize::from(spec.has_two_feeds && rng.bool()),
                is_denied: rng.u8(0..8) == 0,
                scheduled: (now - rng.u64(0..1500)) as i64 / 1000,
                acknowledged: now as i64 / 1000,
                skew: [0, 0, 0, 0, -30, 30][rng.usize(0..6)],
                containers,
                ready_changed: (now / 1000) as i64,
                ..Default::default()
            },
            is_blocked: rng.u8(0..10) == 0,
            runs: vec![Run::default(); count],
            starts: (0..count).map(|_| now + rng.u64(0..900)).collect(),
            gate_met_at: if spec.has_readiness_gate { now + rng.u64(0..4000) } else { 0 },
            node_lost: false,
            kubelet_stuck: rng.u8(0..8) == 0,
        }
    }

    /// `None` if the container refuses connections; otherwise whether it answers well.
    pub(super) fn answers(&self, container: usize, now: u64) -> Option<bool> {
        let run = &self.runs[container];
        run.listens.contains(&now).then(|| !run.fails.contains(&now))
    }

    /// The kubelet runs its pending readiness probes at its next tick, and restarts their periods.
    pub(super) fn nudge(&mut self, value: (u64, u8), now: u64) {
        if self.status.nudge.replace(value) != Some(value) {
            let runs = self.runs.iter_mut().zip(&self.status.containers);
            runs.filter(|(_, c)| c.started && !c.ready).for_each(|(run, _)| run.next_probe = now);
        }
    }

    pub(super) fn tick(&mut self, spec: &PodSpec, now: u64, rng: &mut Rng) {
        if self.node_lost || self.status.finished {
            return;
        }
        let second = (now / 1000) as i64;
        if self.status.ready && rng.u16(0..300) == 0 {
            // The control plane writes this, by a clock that may be far from the node's.
            (self.node_lost, self.status.ready, self.status.was_withdrawn) = (true, false, true);
            self.status.ready_changed = second - rng.i64(0..=1) * 600;
            return;
        }
        self.status.feed ^= usize::from(spec.has_two_feeds && rng.u8(0..50) == 0);
        self.status.terminating |= rng.u16(0..300) == 0;
        self.status.finished = self.status.terminating && rng.u8(0..10) == 0;
        self.status.gate_met = now >= self.gate_met_at;
        for (index, container) in spec.containers.iter().enumerate() {
            self.tick_container(index, container, now, rng);
        }

        let status = &mut self.status;
        let ready =
            !status.finished && status.gate_met && status.containers.iter().all(|c| c.ready);
        if ready != status.ready {
            let newest = self.runs.iter().map(|run| run.began).max().unwrap();
            (status.ready, status.ready_changed) = (ready, second);
            status.was_withdrawn = !ready && now >= newest + 2000;
        }
    }

    fn tick_container(&mut self, index: usize, spec: &ContainerSpec, now: u64, rng: &mut Rng) {
        let passes = self.answers(index, now) == Some(true);
        let (status, run) = (&mut self.status.containers[index], &mut self.runs[index]);
        if status.running_since.is_none() {
            if now >= self.starts[index] {
                let (opens, falters) = (now + rng.u64(0..2500), now + rng.u64(0..20_000));
                let listens = opens..opens + rng.u64(100..40_000);
                let (fails, next_probe) =
                    (falters..falters + rng.u64(0..6000), now + rng.u64(0..2000));
                *run = Run { began: now, listens, fails, next_probe, streak: (false, 0) };
                *status = ContainerStatus {
                    id: rng.u64(1..),
                    running_since: Some(now / 1000),
                    has_restarted: status.id != 0,
                    ..Default::default()
                };
                self.status.was_withdrawn = false;
            } else {
                return;
            }
        }

        // The kubelet notices an exit up to a second late.
        let mut is_dead = now >= run.listens.end + 900;
        let probe =
            if status.started || spec.startup.is_none() { spec.readiness } else { spec.startup };
        if let Some(probe) = probe.filter(|_| now >= run.next_probe && !self.kubelet_stuck) {
            run.next_probe = now + probe.period;
            if now >= run.began / 1000 * 1000 + probe.delay {
                run.streak = (passes, if run.streak.0 == passes { run.streak.1 + 1 } else { 1 });
                let is_verdict =
                    run.streak.1 >= if passes { probe.successes } else { probe.failures };
                if is_verdict && spec.startup.is_some() && !status.started {
                    (status.started, is_dead, run.streak) =
                        (passes, is_dead || !passes, (false, 0));
                } else if is_verdict {
                    status.ready = passes;
                }
            }
        }
        // Now and then the kubelet's probes fail where the tracker's pass.
        status.ready &= rng.u8(0..100) > 0;
        status.started |= spec.startup.is_none();
        status.ready |= status.started && spec.readiness.is_none();
        if is_dead {
            *status = ContainerStatus { id: status.id, ..Default::default() };
            (run.listens, self.starts[index]) = (0..0, now + rng.u64(1..1500));
        }
    }
}
