//! Drives the core on a virtual clock that jumps from one deadline to the next.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use readyline_proto::v1::{self, BackendSource, GateKind, Judge, Reason, probe::Handler};

use crate::*;

pub const PASS: Outcome = Outcome::Passed;
pub const REFUSED: Outcome = Outcome::Failed(Failure::Refused);
pub const BUSY: Outcome = Outcome::Failed(Failure::Status(503));
/// An app that answers this way takes the probe's whole timeout.
pub const HANG: Outcome = Outcome::Failed(Failure::AnswerTimeout);

pub fn at(millis: u64) -> Time {
    Time::default() + Duration::from_millis(millis)
}

pub fn millis(time: Time) -> u64 {
    time.since(Time::default()).as_millis() as u64
}

/// A gate in the making, with Kubernetes' defaults.
#[derive(Clone)]
pub struct GateSpec(pub(crate) v1::Gate);

pub fn gate(id: &str) -> GateSpec {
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
        queue_proxy: container == "queue-proxy",
        ..Default::default()
    })
}

impl GateSpec {
    fn with(mut self, change: impl FnOnce(&mut v1::Probe)) -> Self {
        change(self.0.probe.as_mut().unwrap());
        self
    }
    pub fn delay(self, seconds: i32) -> Self {
        self.with(|probe| probe.initial_delay_seconds = seconds)
    }
    pub fn period(self, seconds: i32) -> Self {
        self.with(|probe| probe.period_seconds = seconds)
    }
    pub fn successes(self, count: i32) -> Self {
        self.with(|probe| probe.success_threshold = count)
    }
    pub fn failures(self, count: i32) -> Self {
        self.with(|probe| probe.failure_threshold = count)
    }
    pub fn fast_passes(self) -> Self {
        self.with(|probe| probe.fast_passes = true)
    }
    pub fn exec(mut self) -> Self {
        self.0.judge = Judge::Kubelet.into();
        self.with(|probe| probe.handler = Some(Handler::Exec(v1::ExecAction {})))
    }
}

pub fn plan(gates: impl IntoIterator<Item = GateSpec>) -> Arc<Plan> {
    let gates = gates.into_iter().map(|spec| spec.0).collect();
    Arc::new(Plan::from(v1::Plan {
        gates,
        early_routing: v1::EarlyRouting::Full.into(),
        ..Default::default()
    }))
}

pub fn identity(workload: &str, uid: &str) -> Arc<Identity> {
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
pub fn declaration(gates: impl IntoIterator<Item = GateSpec>) -> Declaration {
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

pub fn budgets(refused: u32, requests: u32) -> Budgets {
    Budgets::new(NonZeroU32::new(refused).unwrap(), NonZeroU32::new(requests).unwrap())
}

/// Answers a probe of (uid, gate) that starts at a time in milliseconds.
pub type Apps = Box<dyn FnMut(&str, &str, u64) -> Outcome>;

pub struct World {
    pub tracker: Tracker,
    pub now: Time,
    pub apps: Apps,
    /// How long after its deadline the timer fires.
    pub timer_lateness: Duration,
    pub in_flight: BTreeMap<(Time, ProbeId), (ProbeOrder, Outcome)>,
    /// Cancelled probes still deliver their results, as one that had just finished would.
    pub cancelled: usize,
    pub probes: Vec<(u64, Uid, Arc<Gate>)>,
    pub views: Vec<Arc<BackendView>>,
    pub settled_at: HashMap<String, Option<u64>>,
    pub startups: Vec<Startup>,
    /// When each Pod was nudged, and with which attempt.
    pub nudges: Vec<(u64, Uid, u8)>,
    /// How the API server answers nudges at once: with this failure, if any. `None` leaves them in
    /// the core's queue.
    pub nudge_answer: Option<Option<Arc<str>>>,
    pub effects: Vec<NudgeEffect>,
    pub ignoring: Vec<Arc<str>>,
    /// The plan that the store gives every Pod's spec, if the store is up.
    pub store: Option<Arc<Plan>>,
}

impl World {
    pub fn new(apps: impl FnMut(&str, &str, u64) -> Outcome + 'static) -> Self {
        Self {
            tracker: tracker(budgets(20_000, 500), EarlyRouting::On),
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
    pub fn of(declared: &Declaration, mut app: impl FnMut(&str, u64) -> Outcome + 'static) -> Self {
        let mut world = Self::new(move |_, gate, time| app(gate, time));
        world.declare(declared);
        world
    }

    pub fn declare(&mut self, declared: &Declaration) {
        self.tracker.handle_declaration(declared.clone(), self.now);
        self.collect();
    }

    pub fn run_until(&mut self, end: u64) -> &mut Self {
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

    pub fn collect(&mut self) {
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
                Output::Sources(_) | Output::Resumed { .. } => {}
                Output::Heartbeats(_) | Output::Node(_) => unreachable!("it watches no nodes"),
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
    pub fn probes_of(&self, uid: &str, gate: &str) -> Vec<u64> {
        let own = self.probes.iter().filter(|(_, u, g)| **u == *uid && g.id == gate);
        own.map(|(time, ..)| *time).collect()
    }

    pub fn probes(&self, gate: &str) -> Vec<u64> {
        self.probes_of("a", gate)
    }

    /// When `uid` turned ready, and when it stopped being ready.
    pub fn turns_of(&self, uid: &str) -> Vec<(u64, bool)> {
        let mut ready = false;
        let own = self.views.iter().filter(|view| *view.identity.uid == *uid);
        own.filter(|view| std::mem::replace(&mut ready, view.status.is_ready()) != ready)
            .map(|view| (millis(view.updated), view.status.is_ready()))
            .collect()
    }

    pub fn turns(&self) -> Vec<(u64, bool)> {
        self.turns_of("a")
    }

    pub fn status(&self) -> &Status {
        &self.views.last().unwrap().status
    }

    pub fn sentence(&self) -> String {
        self.views.last().unwrap().to_string()
    }

    pub fn reason(&self) -> Reason {
        self.status().reason
    }
}

/// Refuses before `opens`, and passes from then on.
pub fn opening_at(opens: u64, time: u64) -> Outcome {
    if time < opens { REFUSED } else { PASS }
}

pub fn after(times: Vec<u64>, start: u64) -> Vec<u64> {
    times.into_iter().filter(|&time| time > start).collect()
}

/// A Pod of default/web with one running container, `app`, that the kubelet has not passed.
pub fn pod(uid: &str) -> Pod {
    let ports = [v1::Port { name: String::new(), number: 8080 }].into();
    let identity =
        Identity { source: BackendSource::Pod, ports, ..(*identity("default/web", uid)).clone() };
    Pod {
        spec: Arc::new(Spec {
            key: [0; 16],
            workload: identity.workload.clone(),
            json: String::new(),
        }),
        identity: Arc::new(identity),
        feed: 0,
        version: 0,
        opted_in: true,
        opted_out: false,
        nudge_attempt: None,
        dialable: true,
        has_unknown_port: false,
        is_partly_read: false,
        host_network: false,
        is_marked: false,
        terminating: false,
        finished: false,
        ready: ReadyCondition::False(Some(0)),
        containers: [container("app", 1, 0)].into(),
        obstacles: None,
        origin: None,
    }
}

pub fn container(name: &str, instance: u64, second: u64) -> Container {
    let running = Some((second as i64, at(second * 1000)));
    Container { name: name.into(), instance, running, ..Container::default() }
}

pub fn changed(pod: &Pod, change: impl FnOnce(&mut Pod)) -> Pod {
    let mut pod = pod.clone();
    change(&mut pod);
    pod
}

pub fn ready(pod: &Pod) -> Pod {
    changed(pod, |pod| {
        pod.ready = ReadyCondition::True;
        pod.containers.iter_mut().for_each(|c| (c.started, c.ready) = (true, true));
    })
}

pub fn with_addresses(pod: &Pod, addresses: &[&str]) -> Pod {
    let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
    changed(pod, |pod| Arc::make_mut(&mut pod.identity).addresses = addresses)
}

impl World {
    /// A synced tracker whose store gives every spec these gates.
    pub fn cluster(
        gates: impl IntoIterator<Item = GateSpec>,
        app: impl FnMut(&str, &str, u64) -> Outcome + 'static,
    ) -> Self {
        let mut world = Self::new(app);
        world.store = Some(plan([gate("app/running")].into_iter().chain(gates)));
        world.relist(&[]);
        world
    }

    pub fn see(&mut self, pod: &Pod) -> &mut Self {
        self.tracker.handle_pod(pod.clone(), self.now, self.now);
        self.collect();
        self
    }

    pub fn relist(&mut self, pods: &[&Pod]) -> &mut Self {
        self.tracker.handle_list_started(0);
        pods.iter().for_each(|pod| _ = self.see(pod));
        self.tracker.handle_feed_listed(0, Some(self.now), self.now);
        self.collect();
        self
    }

    /// The first feed reports that the Pod has been deleted.
    pub fn delete(&mut self, uid: &str) -> &mut Self {
        self.depart(Departure { feed: 0, uid: uid.into(), version: 0, may_have_moved: false })
    }

    pub fn depart(&mut self, departure: Departure) -> &mut Self {
        self.tracker.handle_pod_gone(departure, self.now, self.now);
        self.collect();
        self
    }

    /// Stops the process until `end`, with whatever it has in flight.
    pub fn pause_until(&mut self, end: u64) -> &mut Self {
        let is_on_time = self.tracker.next_wake().is_none_or(|due| due >= self.now);
        assert!(is_on_time, "the time since the last pause would count as another");
        self.tracker.handle_wake(self.now);
        self.now = at(end);
        self.tracker.handle_wake(self.now);
        self.collect();
        self
    }

    /// The source has all changes up to `as_of`.
    pub fn catch_up(&mut self, source: Source, as_of: u64) -> &mut Self {
        self.tracker.handle_source_current(source, at(as_of), self.now);
        self.collect();
        self
    }

    pub fn lose_watch(&mut self) -> &mut Self {
        self.tracker.handle_source_lost(Source::Pods(0), "lost", self.now);
        self
    }

    pub fn view(&self) -> &BackendView {
        self.views.last().unwrap()
    }
}

pub fn passing(_: &str, _: &str, _: u64) -> Outcome {
    PASS
}

/// A tracker with two feeds of Pods, neither of which has listed.
pub fn tracker(budgets: Budgets, early_routing: EarlyRouting) -> Tracker {
    Tracker::new(Sources::new(Vec::new(), [None, None], true, at(0)), budgets, early_routing)
}

/// The status that a Pod has for `reason`.
pub fn status(reason: Reason) -> Status {
    let routability = match reason {
        Reason::GatesPassed => Routability::Early,
        Reason::KubernetesReady => Routability::Ready,
        Reason::Terminating => Routability::Terminating { is_serving: false },
        _ => Routability::NotReady,
    };
    Status::new(routability, reason)
}
