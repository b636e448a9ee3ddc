//! Seeded histories of Pods that start, crash, lose their nodes and pass their addresses on, seen
//! through a watch that is late, lost and restarted. The oracle judges after every step, and
//! judges every nudge.
//!
//! `READYLINE_HISTORIES=1000000` runs more of them.

mod model;
mod oracle;

use std::collections::VecDeque;

use fastrand::Rng;

use self::{
    model::{ModelPod, NAMES, PodSpec, PodStatus, ProbeSpec, TICK},
    oracle::Oracle,
};
use super::*;

const LENGTH: u64 = 20_000;
const ADDRESSES: u8 = 2;

type Verdict = Result<(), String>;

struct Simulation {
    rng: Rng,
    now: u64,
    spec: PodSpec,
    pods: BTreeMap<usize, ModelPod>,
    /// Watch events on their way, each with when it arrives. `None` is a deletion.
    events: VecDeque<(u64, usize, Option<PodStatus>)>,
    /// Set while the watch is broken: when the tracker notices, and when it lists again.
    outage: Option<(u64, u64)>,
    replica: Replica,
    /// Nudges on their way to the API server, each with when it arrives.
    nudges: Vec<(u64, NudgeOrder)>,
    nudges_sent: usize,
}

/// One tracker process, and the oracle that has seen all that it has.
struct Replica {
    tracker: Tracker,
    oracle: Oracle,
    routable: BTreeMap<usize, bool>,
    in_flight: BTreeMap<(u64, usize), (ProbeOrder, Outcome, u64)>,
}

impl Replica {
    fn new(spec: &PodSpec, now: u64) -> Self {
        let mut oracle = Oracle::default();
        oracle.stale_since = Some(now);
        // Small budgets keep a history short; the pace has tests of its own.
        let tracker = tracker(budgets(12, 12), EarlyRouting::On).nudging(spec.is_nudged);
        Self { tracker, oracle, routable: BTreeMap::new(), in_flight: BTreeMap::new() }
    }
}

fn plan_of(spec: &PodSpec) -> Arc<Plan> {
    let probed = |name: &str, kind: &str, probe: ProbeSpec| {
        let gate = gate(&format!("{name}/{kind}"))
            .delay(probe.delay as i32 / 1000)
            .period(probe.period as i32 / 1000)
            .successes(probe.successes as i32)
            .failures(probe.failures as i32);
        if probe.exec { gate.exec() } else { gate }
    };
    let mut gates = Vec::new();
    for (name, container) in NAMES.iter().zip(&spec.containers) {
        gates.push(gate(&format!("{name}/running")));
        gates.extend(container.startup.map(|probe| probed(name, "startup", probe)));
        gates.extend(container.readiness.map(|probe| probed(name, "readiness", probe)));
    }
    gates.extend(spec.has_connect_gate.then(|| gate("app/connect")));
    let condition = v1::Gate {
        kind: GateKind::PodCondition.into(),
        condition_type: "gate".into(),
        ..Default::default()
    };
    gates.extend(spec.has_readiness_gate.then_some(GateSpec(condition)));
    let gates = plan(gates).gates.clone();
    // As the planner has it: with exec probes alone, the connect gate admits nothing.
    let mut probes =
        gates.iter().filter(|g| matches!(g.kind, GateKind::Startup | GateKind::Readiness));
    let admits_early = probes.clone().next().is_none() || probes.any(|gate| !gate.is_exec);
    Arc::new(Plan { gates, ports: Arc::default(), admits_early })
}

fn to_pod(uid: usize, status: &PodStatus) -> Pod {
    let containers = NAMES.iter().zip(&status.containers).map(|(name, container)| Container {
        name: (*name).into(),
        instance: container.id,
        running: container.running_since.map(|second| (second as i64, at(second * 1000))),
        started: container.started,
        ready: container.ready,
    });
    let mut pod = Pod {
        terminating: status.terminating,
        finished: status.finished,
        ready: if status.ready {
            ReadyCondition::True
        } else {
            ReadyCondition::False(Some(status.ready_changed))
        },
        containers: containers.collect(),
        unmet_conditions: (!status.gate_met).then(|| "gate".to_owned()).into_iter().collect(),
        ..pod(&uid.to_string())
    };
    Arc::make_mut(&mut pod.identity).addresses =
        status.ip.iter().map(|&ip| [127, 0, 0, ip].into()).collect();
    let nudge = status.nudge.filter(|(instances, _)| *instances == pod.instances_digest());
    pod.nudge_attempt = nudge.map(|(_, attempt)| attempt);
    pod
}

impl Simulation {
    /// Returns how many Pods were admitted early, and how many nudges were sent.
    fn run(seed: u64) -> Result<(usize, usize), String> {
        let mut rng = Rng::with_seed(seed);
        let spec = PodSpec::random(&mut rng);
        let replica = Replica::new(&spec, 0);
        let (pods, events) = (BTreeMap::new(), VecDeque::new());
        let mut simulation = Self {
            rng,
            now: 0,
            spec,
            pods,
            events,
            outage: Some((0, 0)),
            replica,
            nudges: Vec::new(),
            nudges_sent: 0,
        };
        let mut early = 0;
        for tick in (0..LENGTH).step_by(TICK as usize) {
            simulation.probe_until(tick)?;
            simulation.tick_pods();
            if simulation.rng.u8(0..120) == 0 {
                early += simulation.replica.oracle.early_admissions;
                (simulation.replica, simulation.outage) =
                    (Replica::new(&simulation.spec, tick), Some((tick, tick)));
                simulation.nudges.clear();
            }
            simulation.tick_watch()?;
            simulation.tick_writer()?;
        }
        Ok((early + simulation.replica.oracle.early_admissions, simulation.nudges_sent))
    }

    fn tick_pods(&mut self) {
        let Self { rng, now, spec, pods, .. } = self;
        let mut changes: Vec<(usize, Option<PodStatus>)> = Vec::new();
        let ip = rng.u8(1..=ADDRESSES);
        if rng.u8(0..4) == 0 && !pods.values().any(|pod| pod.status.ip == Some(ip)) {
            pods.insert(*now as usize, ModelPod::new(spec, ip, *now, rng));
        }
        pods.retain(|&uid, pod| {
            let before = pod.status.clone();
            pod.tick(spec, *now, rng);
            if before.finished || rng.u16(0..400) == 0 {
                changes.push((uid, None));
                return false;
            }
            changes.extend((pod.status != before).then(|| (uid, Some(pod.status.clone()))));
            true
        });
        changes.into_iter().for_each(|(uid, status)| self.emit(uid, status));
    }

    /// One Pod's events keep their order, but a deletion may trail another Pod's start.
    fn emit(&mut self, uid: usize, status: Option<PodStatus>) {
        let earlier = self.events.iter().filter(|event| event.1 == uid).map(|event| event.0).max();
        let lateness = [0, 0, 0, 300, 2500][self.rng.usize(0..5)];
        self.events.push_back(((self.now + lateness).max(earlier.unwrap_or(0)), uid, status));
    }

    /// A writer that is often at its rate limit, to an API server that may be slow or refuse.
    fn tick_writer(&mut self) -> Verdict {
        let now = self.now;
        while self.rng.u8(0..3) > 0 {
            let Some(order) = self.replica.tracker.poll_nudge(at(now)) else {
                self.replica.oracle.judge_idle_writer(&self.spec, &self.replica.routable, now)?;
                break;
            };
            let uid = order.identity.uid.parse().unwrap();
            self.replica.oracle.judge_nudge(&self.spec, uid, order.value.attempt, now)?;
            self.nudges.push((now + [0, 0, 200, 3000][self.rng.usize(0..4)], order));
            self.nudges_sent += 1;
        }
        let arrived: Vec<_> = self.nudges.extract_if(.., |(arrives, _)| *arrives <= now).collect();
        for (_, order) in arrived {
            let (uid, value) = (order.identity.uid.parse().unwrap(), order.value);
            let pod = self.pods.get_mut(&uid).filter(|_| self.rng.u8(0..6) > 0);
            let status = pod.map(|pod| {
                pod.nudge((value.instances, value.attempt), now);
                pod.status.clone()
            });
            self.replica.tracker.handle_nudged(
                &order,
                status.is_none().then(|| "no".into()),
                at(now),
            );
            status.into_iter().for_each(|status| self.emit(uid, Some(status)));
        }
        self.step()
    }

    fn tick_watch(&mut self) -> Verdict {
        let now = self.now;
        match self.outage {
            None if self.rng.u8(0..100) == 0 => {
                let noticed = now + self.rng.u64(0..2000);
                self.outage = Some((noticed, noticed + self.rng.u64(0..4000)));
            }
            None => {
                while let Some(index) = self.events.iter().position(|event| event.0 <= now) {
                    let (_, uid, status) = self.events.remove(index).unwrap();
                    self.deliver(uid, status.as_ref())?;
                }
            }
            Some((noticed, relisted)) if now >= noticed => {
                self.replica.oracle.stale_since.get_or_insert(now);
                self.replica.tracker.handle_source_lost(Source::Pods(0), "lost", at(now));
                self.step()?;
                if now >= relisted {
                    self.relist()?;
                }
            }
            Some(_) => {}
        }
        if self.rng.u8(0..3) == 0
            && let Some(spec) = self.replica.tracker.poll_spec()
        {
            let planned = Planned { revision_id: "r".into(), plan: plan_of(&self.spec) };
            self.replica.tracker.handle_plan(&spec, &planned, at(now));
        }
        self.step()
    }

    fn relist(&mut self) -> Verdict {
        (self.outage, self.events) = (None, VecDeque::new());
        let uids: Vec<usize> = self.pods.keys().copied().collect();
        for uid in &uids {
            self.deliver(*uid, Some(&self.pods[uid].status.clone()))?;
        }
        let listed = uids.iter().map(|uid| uid.to_string().into()).collect();
        self.replica.oracle.listed(&uids, self.now);
        self.replica.tracker.handle_feed_listed(0, &listed, at(self.now));
        self.step()
    }

    fn deliver(&mut self, uid: usize, status: Option<&PodStatus>) -> Verdict {
        let (Replica { tracker, oracle, .. }, now) = (&mut self.replica, at(self.now));
        oracle.told(uid, status, self.now);
        match status {
            Some(status) => tracker.handle_pod(to_pod(uid, status), now, now),
            None => tracker.handle_pod_gone(0, &uid.to_string().into(), now, now),
        }
        self.step()
    }

    fn probe_until(&mut self, end: u64) -> Verdict {
        loop {
            let Replica { tracker, oracle, in_flight, .. } = &mut self.replica;
            let result = in_flight.first_key_value().map(|((time, _), _)| *time);
            let timer =
                tracker.next_deadline().map(|time| millis(time + Duration::from_nanos(999_999)));
            let Some(next) = result.into_iter().chain(timer).min().filter(|&time| time <= end)
            else {
                self.now = end;
                return Ok(());
            };
            self.now = next;
            if timer == Some(next) {
                tracker.handle_timeout(at(next));
            } else {
                let ((_, serial), (order, outcome, ordered)) = in_flight.pop_first().unwrap();
                let (gate, passed, refused) =
                    (order.gate.id.clone(), outcome == PASS, outcome == REFUSED);
                let result = oracle::Result { gate, ordered, finished: next, passed, refused };
                oracle.heard(order.uid.parse().unwrap(), serial, result);
                tracker.handle_result(&order, outcome, at(next), at(next));
            }
            self.step()?;
        }
    }

    /// Carries out what the tracker asked for, and has the oracle judge the result.
    fn step(&mut self) -> Verdict {
        let Replica { tracker, oracle, routable, in_flight } = &mut self.replica;
        while let Some(output) = tracker.poll_output() {
            match output {
                Output::Updated(view) | Output::Removed(view) => {
                    routable.insert(view.identity.uid.parse().unwrap(), view.status.is_ready());
                }
                Output::Probe(order) => {
                    // Whoever has the address now answers, which may not be the Pod that was meant.
                    let is_there = |pod: &&ModelPod| {
                        pod.status.ip.is_some_and(|ip| {
                            order.address == std::net::IpAddr::from([127, 0, 0, ip])
                        })
                    };
                    let container = usize::from(order.gate.container == NAMES[1]);
                    let pod = self.pods.values().find(is_there).filter(|pod| !pod.is_blocked);
                    let (outcome, takes) = match pod.map(|pod| pod.answers(container, self.now)) {
                        None => (Failure::ConnectTimeout.into(), 1000),
                        Some(None) => (REFUSED, 0),
                        Some(Some(well)) => (if well { PASS } else { BUSY }, self.rng.u64(0..250)),
                    };
                    in_flight.insert(
                        (self.now + takes, oracle.probes_ordered),
                        (order, outcome, self.now),
                    );
                    oracle.probes_ordered += 1;
                }
                Output::Cancel(id) => {
                    // Its result still arrives, and must be ignored; the oracle does not see it.
                    let cancelled = in_flight.values_mut().find(|(order, ..)| order.id == id);
                    if let Some((order, ..)) = cancelled {
                        order.gate = plan([gate("void/readiness")]).gates[0].clone();
                    }
                }
                _ => {}
            }
        }
        oracle.judge(&self.spec, routable, self.now)
    }
}

#[test]
fn no_history_breaks_a_rule() {
    let histories: u64 =
        std::env::var("READYLINE_HISTORIES").map_or(1500, |count| count.parse().unwrap());
    let run =
        |seed| Simulation::run(seed).unwrap_or_else(|broken| panic!("seed {seed} breaks {broken}"));
    let (early, nudges) = (0..histories).map(run).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    println!("{histories} histories, {early} early admissions, {nudges} nudges");
    assert!(early as u64 > histories / 2, "with {early} early admissions, little was checked");
    assert!(nudges as u64 > histories / 4, "with {nudges} nudges, little was checked");
}
