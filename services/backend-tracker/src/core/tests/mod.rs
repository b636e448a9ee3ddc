//! Drives the core on a virtual clock that jumps from one deadline to the next.

mod declared;
mod nudges;
mod pace;
pub(crate) mod pods;
mod random;
mod simulation;
mod traces;

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use readyline_proto::v1::{self, BackendSource, GateKind, Judge, Reason, probe::Handler};

use super::*;

pub(crate) const PASS: Outcome = Outcome::Passed;
pub(crate) const REFUSED: Outcome = Outcome::Failed(Failure::Refused);
pub(crate) const BUSY: Outcome = Outcome::Failed(Failure::Status(503));
/// An app that answers this way takes the probe's whole timeout.
pub(crate) const HANG: Outcome = Outcome::Failed(Failure::AnswerTimeout);

pub(crate) fn at(millis: u64) -> Time {
    Time::default() + Duration::from_millis(millis)
}

fn millis(time: Time) -> u64 {
    time.since(Time::default()).as_millis() as u64
}

/// A gate in the making, with Kubernetes' defaults.
#[derive(Clone)]
pub(crate) struct GateSpec(pub(crate) v1::Gate);

pub(crate) fn gate(id: &str) -> GateSpec {
    let (container, kind) = id.split_once('/').unwrap();
    let kind = GateKind::from_str_name(&format!("GATE_KIND_{}", kind.to_uppercase())).unwrap();
    let probe = v1::Probe {
        handler: Some(Handler::TcpSocket(v1::TcpSocketAction { port: 8080, host: String::new() })),
        period_seconds: if kind == GateKind::Connect { 1 } else { 10 },
        timeout_seconds: 1,
        success_threshold: 1,
        failure_threshold: 3,
        ..Default::default()
    };
    let is_probe = kind != GateKind::Running;
    GateSpec(v1::Gate {
        id: id.into(),
        container: container.into(),
        kind: kind.into(),
        judge: if is_probe { Judge::Tracker } else { Judge::Kubelet }.into(),
        probe: is_probe.then_some(probe),
        ..Default::default()
    })
}

impl GateSpec {
    fn with(mut self, change: impl FnOnce(&mut v1::Probe)) -> Self {
        change(self.0.probe.as_mut().unwrap());
        self
    }
    pub(crate) fn delay(self, seconds: i32) -> Self {
        self.with(|probe| probe.initial_delay_seconds = seconds)
    }
    pub(crate) fn period(self, seconds: i32) -> Self {
        self.with(|probe| probe.period_seconds = seconds)
    }
    pub(crate) fn successes(self, count: i32) -> Self {
        self.with(|probe| probe.success_threshold = count)
    }
    pub(crate) fn failures(self, count: i32) -> Self {
        self.with(|probe| probe.failure_threshold = count)
    }
    pub(crate) fn fast_passes(self) -> Self {
        self.with(|probe| probe.fast_passes = true)
    }
    pub(crate) fn exec(mut self) -> Self {
        self.0.judge = Judge::Kubelet.into();
        self.with(|probe| probe.handler = Some(Handler::Exec(v1::ExecAction {})))
    }
}

pub(crate) fn plan(gates: impl IntoIterator<Item = GateSpec>) -> Arc<Plan> {
    let gates = gates.into_iter().map(|spec| spec.0).collect();
    Arc::new(Plan::from(v1::Plan {
        gates,
        early_routing: v1::EarlyRouting::Full.into(),
        ..Default::default()
    }))
}

pub(crate) fn identity(workload: &str, uid: &str) -> Arc<Identity> {
    Arc::new(Identity {
        uid: uid.into(),
        name: uid.into(),
        workload: Arc::new(workload.parse().unwrap()),
        source: BackendSource::Declared,
        revision_id: "r".into(),
        node: Arc::default(),
        addresses: [[127, 0, 0, 1].into()].into(),
        ports: Arc::default(),
        named_ports: Arc::default(),
        hostname: None,
    })
}

/// Backend "a" of default/web, declared at time 0 without an instance.
fn declaration(gates: impl IntoIterator<Item = GateSpec>) -> Declaration {
    Declaration {
        identity: identity("default/web", "a"),
        plan: plan(gates),
        generation: (1, SystemTime::UNIX_EPOCH),
        declared_at: at(0),
        instance: String::new(),
        allowed: true,
        reports: Vec::new(),
    }
}

fn budgets(refused: u32, requests: u32) -> Budgets {
    Budgets::new(NonZeroU32::new(refused).unwrap(), NonZeroU32::new(requests).unwrap())
}

/// Answers a probe of (uid, gate) that starts at a time in milliseconds.
type Apps = Box<dyn FnMut(&str, &str, u64) -> Outcome>;

pub(crate) struct World {
    pub(crate) tracker: Tracker,
    pub(crate) now: Time,
    apps: Apps,
    /// How long after its deadline the timer fires.
    timer_lateness: Duration,
    in_flight: BTreeMap<(Time, ProbeId), (ProbeOrder, Outcome)>,
    /// Cancelled probes still deliver their results, as one that had just finished would.
    cancelled: usize,
    probes: Vec<(u64, Uid, Arc<Gate>)>,
    pub(crate) views: Vec<Arc<BackendView>>,
    settled_at: HashMap<String, Option<u64>>,
    pub(crate) startups: Vec<Startup>,
    /// When each Pod was nudged, and with which attempt.
    nudges: Vec<(u64, Uid, u8)>,
    /// How the API server answers nudges at once: with this failure, if any. `None` leaves them in
    /// the core's queue.
    nudge_answer: Option<Option<Arc<str>>>,
    effects: Vec<NudgeEffect>,
    ignoring: Vec<Arc<str>>,
    /// The plan that the store gives every Pod's spec, if the store is up.
    store: Option<Arc<Plan>>,
}

impl World {
    pub(crate) fn new(apps: impl FnMut(&str, &str, u64) -> Outcome + 'static) -> Self {
        Self {
            tracker: Tracker::new(budgets(20_000, 500), EarlyRouting::On),
            now: at(0),
            apps: Box::new(apps),
            timer_lateness: Duration::ZERO,
            in_flight: BTreeMap::new(),
            cancelled: 0,
            probes: Vec::new(),
            views: Vec::new(),
            settled_at: HashMap::new(),
            startups: Vec::new(),
            nudges: Vec::new(),
            nudge_answer: Some(None),
            effects: Vec::new(),
            ignoring: Vec::new(),
            store: None,
        }
    }

    /// A world with the one backend `declared`, whose app answers by gate and time.
    fn of(declared: &Declaration, mut app: impl FnMut(&str, u64) -> Outcome + 'static) -> Self {
        let mut world = Self::new(move |_, gate, time| app(gate, time));
        world.declare(declared);
        world
    }

    fn declare(&mut self, declared: &Declaration) {
        self.tracker.handle_declaration(declared.clone(), self.now);
        self.collect();
    }

    pub(crate) fn run_until(&mut self, end: u64) -> &mut Self {
        loop {
            self.collect();
            let result = self.in_flight.first_key_value().map(|((time, _), _)| *time);
            let timer = self.tracker.next_deadline().map(|time| time + self.timer_lateness);
            match result.into_iter().chain(timer).min().filter(|time| *time <= at(end)) {
                Some(time) => self.now = self.now.max(time),
                None => break,
            }
            if result.is_some_and(|time| time <= self.now) {
                let (order, outcome) = self.in_flight.pop_first().unwrap().1;
                self.tracker.handle_result(&order, outcome, self.now, self.now);
            } else {
                self.tracker.handle_timeout(self.now);
            }
        }
        self.now = at(end);
        self
    }

    fn collect(&mut self) {
        while let Some(plan) = self.store.clone()
            && let Some(spec) = self.tracker.poll_spec()
        {
            self.tracker.handle_plan(&spec, &Planned { revision_id: "r".into(), plan }, self.now);
        }
        while let Some(failure) = self.nudge_answer.clone()
            && let Some(order) = self.tracker.poll_nudge(self.now)
        {
            self.nudges.push((millis(self.now), order.identity.uid.clone(), order.value.attempt));
            self.tracker.handle_nudged(&order, failure, self.now);
        }
        while let Some(output) = self.tracker.poll_output() {
            match output {
                Output::Probe(order) => {
                    let outcome = (self.apps)(&order.uid, &order.gate.id, millis(self.now));
                    let takes =
                        if outcome == HANG { order.gate.timing.timeout } else { Duration::ZERO };
                    self.probes.push((millis(self.now), order.uid.clone(), order.gate.clone()));
                    self.in_flight.insert((self.now + takes, order.id), (order, outcome));
                }
                Output::Started(startup) => self.startups.push(startup),
                Output::Nudged(_, effect) => self.effects.push(effect),
                Output::IgnoringNudges(nodes) => self.ignoring = nodes,
                Output::Cancel(_) => self.cancelled += 1,
                Output::Updated(view) | Output::Removed(view) => self.views.push(view),
                Output::Unsettled(workload) => {
                    _ = self.settled_at.insert(workload.to_string(), None)
                }
                Output::Settled(workload) => {
                    self.settled_at.insert(workload.to_string(), Some(millis(self.now)));
                }
            }
        }
    }

    /// When `gate` of `uid` was probed.
    pub(crate) fn probes_of(&self, uid: &str, gate: &str) -> Vec<u64> {
        let own = self.probes.iter().filter(|(_, u, g)| **u == *uid && g.id == gate);
        own.map(|(time, ..)| *time).collect()
    }

    fn probes(&self, gate: &str) -> Vec<u64> {
        self.probes_of("a", gate)
    }

    /// When `uid` turned ready, and when it stopped being ready.
    pub(crate) fn turns_of(&self, uid: &str) -> Vec<(u64, bool)> {
        let mut ready = false;
        let own = self.views.iter().filter(|view| *view.identity.uid == *uid);
        own.filter(|view| std::mem::replace(&mut ready, view.status.is_ready()) != ready)
            .map(|view| (millis(view.updated), view.status.is_ready()))
            .collect()
    }

    pub(crate) fn turns(&self) -> Vec<(u64, bool)> {
        self.turns_of("a")
    }

    pub(crate) fn status(&self) -> &Status {
        &self.views.last().unwrap().status
    }

    fn sentence(&self) -> String {
        self.views.last().unwrap().to_string()
    }

    pub(crate) fn reason(&self) -> Reason {
        self.status().reason
    }
}

/// Refuses before `opens`, and passes from then on.
pub(crate) fn opening_at(opens: u64, time: u64) -> Outcome {
    if time < opens { REFUSED } else { PASS }
}

fn after(times: Vec<u64>, start: u64) -> Vec<u64> {
    times.into_iter().filter(|&time| time > start).collect()
}
