//! Seeded histories of Pods that start, crash, lose their nodes, move between feeds and pass their
//! addresses on, on nodes whose clocks may be wrong. The tracker's watches are late and get lost, its
//! store denies one namespace, and its process is paused and restarted. The oracle judges after
//! every step, and judges every nudge.
//!
//! `READYLINE_HISTORIES=1000000` runs more of them, and `READYLINE_FIRST_SEED` other ones.
//!
//! Each history is 20 s on a virtual clock. A million take under 5 minutes on one core. They hold
//! 819,308 early admissions (10,814 on a node with a wrong clock), 488,003 nudges, 1.1 million
//! pauses, 3.6 million moves between feeds and 9.6 million denied registrations.

mod convert;
mod evidence;
mod feeds;
mod model;
mod oracle;

use std::collections::BTreeSet;

use fastrand::Rng;

use self::{
    convert::plan_of,
    feeds::Feed,
    model::{ModelPod, NAMES, PodSpec, PodStatus, TICK},
    oracle::Oracle,
};
use super::*;

/// Late enough that a clock which is behind shows no time before zero.
const START: u64 = 60_000;
const LENGTH: u64 = 20_000;
const ADDRESSES: u8 = 2;

type Verdict = Result<(), String>;

/// How much a run had to judge.
#[derive(Debug, Default)]
struct Tally {
    early: u64,
    /// Of those, on the tracker's own startup pass, on a node whose clock is behind.
    early_with_skew: u64,
    nudges: u64,
    pauses: u64,
    moves: u64,
    denials: u64,
}

struct Simulation<'a> {
    rng: Rng,
    now: u64,
    spec: PodSpec,
    pods: BTreeMap<usize, ModelPod>,
    /// The cluster's resource version, and that of each Pod's last change.
    version: u64,
    versions: BTreeMap<usize, u64>,
    feeds: [Feed; 2],
    replica: Replica,
    /// Nudges on their way to the API server, each with when it arrives.
    nudges: Vec<(u64, NudgeOrder)>,
    tally: &'a mut Tally,
}

/// One tracker process, and the oracle that has seen all that it has.
struct Replica {
    tracker: Tracker,
    oracle: Oracle,
    routable: BTreeMap<usize, bool>,
    in_flight: BTreeMap<(u64, usize), (ProbeOrder, Outcome, u64)>,
    /// The Pods outside the denied namespace that wait for a plan, and what was denied meanwhile.
    unplanned: BTreeSet<usize>,
    denied_meanwhile: BTreeSet<SpecKey>,
}

impl Replica {
    fn new(spec: &PodSpec, now: u64) -> Self {
        Self {
            // Small budgets keep a history short; the pace has tests of its own.
            tracker: tracker(budgets(12, 12), EarlyRouting::On).nudging(spec.is_nudged),
            oracle: Oracle::new(now),
            routable: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            unplanned: BTreeSet::new(),
            denied_meanwhile: BTreeSet::new(),
        }
    }
}

impl<'a> Simulation<'a> {
    fn run(seed: u64, tally: &'a mut Tally) -> Verdict {
        let mut rng = Rng::with_seed(seed);
        let spec = PodSpec::random(&mut rng);
        let mut simulation = Self {
            rng,
            now: START,
            replica: Replica::new(&spec, START),
            spec,
            pods: BTreeMap::new(),
            version: 0,
            versions: BTreeMap::new(),
            feeds: [START; 2].map(Feed::unlisted),
            nudges: Vec::new(),
            tally,
        };
        while simulation.now < START + LENGTH {
            simulation.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Verdict {
        if self.rng.u8(0..150) == 0 {
            self.pause()?;
        }
        self.probe_until(self.now + TICK)?;
        self.tick_pods();
        if self.rng.u8(0..120) == 0 {
            (self.replica, self.nudges) = (Replica::new(&self.spec, self.now), Vec::new());
            self.feeds = [self.now; 2].map(Feed::unlisted);
        }
        self.replica.tracker.handle_wake(at(self.now));
        (0..2).try_for_each(|feed| self.tick_feed(feed))?;
        self.tick_store()?;
        self.tick_writer()
    }

    /// The cluster goes on without the tracker. Then its timers and probes run before any event.
    fn pause(&mut self) -> Verdict {
        let paused = self.now;
        for _ in 0..[11, 20, 40, 120][self.rng.usize(0..4)] {
            self.now += TICK;
            self.tick_pods();
        }
        self.tally.pauses += 1;
        for (_, outcome, _) in self.replica.in_flight.values_mut() {
            *outcome = [*outcome, HANG][self.rng.usize(0..2)];
        }
        self.replica.oracle.resumed(paused, self.now);
        self.replica.tracker.handle_wake(at(self.now));
        (0..2).try_for_each(|feed| self.resume_feed(feed, paused))
    }

    fn tick_pods(&mut self) {
        let Self { rng, now, spec, pods, .. } = self;
        let mut changes: Vec<(usize, usize, Option<PodStatus>)> = Vec::new();
        let ip = rng.u8(1..=ADDRESSES);
        if rng.u8(0..4) == 0 && !pods.values().any(|pod| pod.status.ip == Some(ip)) {
            let pod = ModelPod::new(spec, ip, *now, rng);
            changes.push((*now as usize, pod.status.feed, Some(pod.status.clone())));
            pods.insert(*now as usize, pod);
        }
        pods.retain(|&uid, pod| {
            let before = pod.status.clone();
            pod.tick(spec, *now, rng);
            if before.finished || rng.u16(0..400) == 0 {
                changes.push((uid, before.feed, None));
                return false;
            }
            self.tally.moves += u64::from(pod.status.feed != before.feed);
            changes.extend(
                (pod.status != before).then(|| (uid, before.feed, Some(pod.status.clone()))),
            );
            true
        });
        changes.into_iter().for_each(|(uid, feed, status)| self.emit(uid, feed, status));
    }

    /// A slow store, which denies one namespace and answers for the other.
    fn tick_store(&mut self) -> Verdict {
        if self.rng.u8(0..3) > 0 {
            return Ok(());
        }
        let (Replica { tracker, oracle, unplanned, denied_meanwhile, .. }, now) =
            (&mut self.replica, at(self.now));
        // A Pod that has turned Ready is still shown as waiting, just after a pause.
        let is_awaited = !unplanned.is_empty() && self.now >= oracle.replay_ends();
        match tracker.poll_spec() {
            None if !is_awaited => {}
            None => return Err(format!("no plan is asked for {unplanned:?} at {} ms", self.now)),
            Some(spec) if spec.workload.namespace() == "denied" => {
                if is_awaited && !denied_meanwhile.insert(spec.key) {
                    return Err(format!("a denied spec goes twice before {unplanned:?}"));
                }
                self.tally.denials += 1;
                tracker.handle_no_plan(&spec, Some(Duration::from_millis(50)), now);
            }
            Some(spec) => {
                let planned = Planned { revision_id: "r".into(), plan: plan_of(&self.spec) };
                tracker.handle_plan(&spec, &planned, now);
            }
        }
        self.step()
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
            self.tally.nudges += 1;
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
            status.into_iter().for_each(|status| self.emit(uid, status.feed, Some(status)));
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
            let is_timer = timer == Some(next);
            let next = next.max(self.now);
            self.now = next;
            tracker.handle_wake(at(next));
            if is_timer {
                tracker.handle_timeout(at(next));
            } else {
                let ((_, serial), (order, outcome, ordered)) = in_flight.pop_first().unwrap();
                let (gate, passed, refused) =
                    (order.gate.id.clone(), outcome == PASS, outcome == REFUSED);
                let result = evidence::Result { gate, ordered, finished: next, passed, refused };
                oracle.heard(order.uid.parse().unwrap(), serial, result);
                tracker.handle_result(&order, outcome, at(next), at(next));
            }
            self.step()?;
        }
    }

    /// Carries out what the tracker asked for, and has the oracle judge the result.
    fn step(&mut self) -> Verdict {
        let Replica { tracker, oracle, routable, in_flight, unplanned, denied_meanwhile } =
            &mut self.replica;
        while let Some(output) = tracker.poll_output() {
            match output {
                Output::Updated(view) | Output::Removed(view) => {
                    let (uid, status) = (view.identity.uid.parse().unwrap(), &view.status);
                    if routable.insert(uid, status.is_ready()) == Some(true) && !status.is_ready() {
                        oracle.judge_withdrawal(&self.spec, uid, status.reason, self.now)?;
                    }
                    let is_denied = view.identity.workload.namespace() == "denied";
                    match status.detail == Some(Detail::NoPlan) && !is_denied {
                        true => unplanned.insert(uid),
                        false => unplanned.remove(&uid),
                    };
                    denied_meanwhile.retain(|_| !unplanned.is_empty());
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
        oracle.judge(&self.spec, routable, self.now, self.tally)
    }
}

#[test]
fn no_history_breaks_a_rule() {
    let (seeds, histories) = super::seeds(1500);
    let mut tally = Tally::default();
    for seed in seeds {
        Simulation::run(seed, &mut tally)
            .unwrap_or_else(|broken| panic!("seed {seed} breaks {broken}"));
    }
    println!("{histories} histories: {tally:?}");
    let Tally { early, early_with_skew, nudges, pauses, moves, denials } = tally;
    let is_enough =
        [early, nudges, pauses, moves, denials].iter().all(|count| *count > histories / 4);
    assert!(is_enough && early_with_skew > histories / 500, "little was checked: {tally:?}");
}
