//! When a Pod is nudged, how often, in what order, and what is concluded from it.

use readyline_proto::v1::Judge;

use super::{pods::*, *};

const CONNECT: &str = "app/connect";

/// A Pod whose containers the kubelet calls started, on an address of its own.
fn started(uid: &str) -> Pod {
    let [.., high, low] = uid
        .bytes()
        .fold(0_u32, |sum, byte| sum.wrapping_mul(11).wrapping_add(byte.into()))
        .to_be_bytes();
    let pod = with_addresses(&pod(uid), &[&format!("127.1.{high}.{low}")]);
    changed(&pod, |pod| pod.containers[0].started = true)
}

fn with_sidecar(pod: &Pod) -> Pod {
    let side = Container { started: true, ..container("side", 2, 0) };
    Pod { containers: [pod.containers[0].clone(), side].into(), ..pod.clone() }
}

impl World {
    fn nudging(
        gates: impl IntoIterator<Item = GateSpec>,
        app: impl FnMut(&str, &str, u64) -> Outcome + 'static,
    ) -> Self {
        let mut world = Self::cluster(gates, app);
        world.tracker = world.tracker.nudging(true);
        world
    }

    /// As the planner has it where the tracker judges no probe.
    fn admitting_nothing(mut self) -> Self {
        let gates = self.store.unwrap().gates.clone();
        self.store = Some(Arc::new(Plan::new(gates, Arc::default(), false)));
        self
    }

    fn nudged(&self) -> Vec<u64> {
        self.nudges.iter().map(|(time, ..)| *time).collect()
    }

    fn why(&self, uid: &str) -> String {
        let workload = pod("a").identity.workload.clone();
        let mut all = self.tracker.explain(&workload, "", self.now);
        let own = all.find(|one| *one.view.identity.uid == *uid).unwrap();
        own.nudge.map(|nudge| nudge.to_string()).unwrap_or_default()
    }

    /// Starts a Pod whose port opens after 3 s, and has the kubelet pass it `ready_after` later.
    /// Returns whether it was nudged.
    fn start(&mut self, ready_after: u64) -> bool {
        let (now, before) = (millis(self.now), self.nudges.len());
        let pod = changed(&started(&now.to_string()), |pod| {
            Arc::make_mut(&mut pod.identity).node = "n1".into()
        });
        let app = Container { started: true, ..container("app", 1, now / 1000) };
        let pod = Pod { containers: [app].into(), ..pod };
        self.apps = Box::new(move |_, _, time| opening_at(now + 3000, time));
        self.see(&pod).run_until(now + 3000 + ready_after).see(&ready(&pod));
        self.nudges.len() > before
    }
}

#[test]
fn a_pod_is_nudged_when_it_would_pass_and_once_more_if_ready_does_not_follow() {
    let mut world = World::nudging([gate(READINESS)], |_, _, time| opening_at(1500, time));
    assert_eq!(
        world.see(&started("a")).run_until(1000).why("a"),
        "waits until app/readiness would pass"
    );
    assert_eq!(world.run_until(60_000).nudged(), [1500, 3500]);
    assert_eq!(world.turns()[0], (1500, true));
}

#[test]
fn a_nudge_that_works_is_measured_and_its_gain_is_estimated() {
    let mut world = World::nudging([gate(READINESS)], |_, _, time| opening_at(1500, time));
    world.see(&started("a")).run_until(1600).see(&ready(&started("a"))).run_until(60_000);
    assert_eq!((world.nudged(), world.tracker.next_deadline()), (vec![1500], None));
    assert_eq!(world.why("a"), "the kubelet passed it 100 ms after attempt 1");
    let effect = world.startups[0].nudged.unwrap();
    assert_eq!((effect.estimated_gain_millis.unwrap(), &world.effects[..]), (4900, &[effect][..]));
}

#[test]
fn the_estimate_counts_the_wait_in_the_queue_and_may_be_negative() {
    let mut world = World::nudging([gate(READINESS)], |_, _, time| opening_at(1500, time));
    world.nudge_answer = None;
    world.see(&started("a")).run_until(9000).nudge_answer = Some(None);
    world.run_until(9100).see(&ready(&started("a")));
    assert_eq!(
        (world.effects[0].response, world.effects[0].estimated_gain_millis),
        (NudgeResponse::Followed, Some(-2600))
    );
}

#[test]
fn ready_just_after_the_containers_started_is_not_put_down_to_a_nudge() {
    let mut world = World::nudging([gate(STARTUP).period(5), gate(READINESS)], passing);
    world
        .see(&pod("a"))
        .run_until(4000)
        .see(&changed(&pod("a"), |pod| pod.containers[0].started = true));
    world.run_until(4050).see(&ready(&pod("a")));
    assert_eq!(
        (world.effects[0].response, world.effects[0].estimated_gain_millis),
        (NudgeResponse::Unclear, None)
    );
}

#[test]
fn nothing_is_nudged_or_probed_for_a_hint_without_the_flag_or_after_opting_out() {
    let gates = || [gate(READINESS).exec(), gate(CONNECT)];
    let mut off = World::cluster(gates(), passing).admitting_nothing();
    off.see(&started("a"));
    let mut out = World::nudging(gates(), passing).admitting_nothing();
    out.see(&Pod { opted_out: true, ..started("a") });
    for world in [&mut off, &mut out] {
        assert_eq!((world.run_until(30_000).nudged(), world.probes.len()), (vec![], 0));
    }
    assert!(off.why("a").is_empty() && out.why("a").contains("early-routing is off"));
}

#[test]
fn observing_nudges_all_the_same() {
    let mut world = World::cluster([gate(READINESS)], passing);
    world.tracker = tracker(budgets(20_000, 500), EarlyRouting::Observe).nudging(true);
    world.relist(&[]).see(&started("a")).run_until(1000);
    assert_eq!((world.nudged(), world.turns()), (vec![0], vec![]));
}

#[test]
fn a_nudge_waits_for_the_kubelets_started_and_for_every_delay() {
    let gates = [gate(STARTUP), gate(READINESS), gate("side/readiness").exec().delay(4)];
    let mut world = World::nudging(gates, passing);
    assert!(world.see(&with_sidecar(&pod("a"))).run_until(2000).why("a").contains("started"));
    let all_started = changed(&with_sidecar(&pod("a")), |pod| pod.containers[0].started = true);
    assert_eq!(world.see(&all_started).why("a"), "waits out the initial delay of side/readiness");
    assert_eq!(world.run_until(4500).nudged(), [4000]);
}

#[test]
fn an_exec_probe_is_nudged_when_the_port_opens_and_five_times_at_most() {
    let gates = [gate(READINESS).exec(), gate(CONNECT)];
    let mut world = World::nudging(gates, |_, _, time| opening_at(500, time)).admitting_nothing();
    assert_eq!(
        world.see(&started("a")).run_until(90_000).nudged(),
        [500, 1500, 3500, 7500, 15_500]
    );
    assert_eq!(world.turns(), []);

    let restarted = Container { started: true, ..container("app", 2, 90) };
    world.see(&Pod { containers: [restarted].into(), ..started("a") }).run_until(90_500);
    assert_eq!(world.nudges[5..], [(90_000, "a".into(), 1)]);
}

#[test]
fn no_nudge_passes_a_threshold_that_the_tracker_has_not_counted_or_a_probe_that_it_cannot_send() {
    let mut with_host = gate("side/readiness");
    with_host.0.judge = Judge::Kubelet.into();
    for side in [gate("side/readiness").exec().successes(2), with_host] {
        let mut world = World::nudging([gate(READINESS), side], passing);
        let pod = with_sidecar(&started("a"));
        assert!(world.see(&pod).run_until(5000).why("a").starts_with("not until the kubelet"));
        world.see(&changed(&pod, |pod| pod.containers[1].ready = true));
        assert_eq!(world.nudged(), [5000]);
    }
    let mut counted = World::nudging([gate(READINESS).period(3).successes(3)], passing);
    assert_eq!(counted.see(&started("a")).run_until(7000).nudged(), [6000]);
}

#[test]
fn a_failure_within_the_threshold_puts_the_second_nudge_off() {
    let app = |_: &str, _: &str, time| if time == 1000 || time == 2000 { BUSY } else { PASS };
    let mut world = World::nudging([gate(READINESS)], app);
    assert_eq!(world.see(&started("a")).run_until(1999).nudged(), [0]);
    assert_eq!(world.run_until(9000).nudged(), [0, 3000]);
}

#[test]
fn a_pod_that_waits_only_for_a_readiness_gate_is_not_nudged() {
    let mut world = World::nudging([gate(READINESS)], passing);
    let (unready, obstacles) =
        (ReadyCondition::False(Some(0)), crate::Obstacles::boxed(["lb".to_owned()].into(), None));
    world.see(&Pod { ready: unready, obstacles, ..ready(&started("a")) });
    assert_eq!(world.run_until(9000).nudged(), [0; 0]);
}

#[test]
fn another_replicas_nudge_counts_as_ones_own() {
    let mut world = World::nudging([gate(READINESS)], |_, _, time| opening_at(1600, time));
    let nudged = Pod { nudge_attempt: Some(1), ..started("a") };
    world.see(&started("a")).run_until(1500).see(&nudged).run_until(9000);
    assert_eq!(world.nudges, [(3500, "a".into(), 2)]);
}

#[test]
fn a_queued_nudge_is_dropped_when_it_is_overtaken_or_the_watch_is_lost() {
    let overtake: [fn(&mut World); 5] = [
        |world| _ = world.see(&ready(&started("a"))),
        |world| _ = world.see(&Pod { terminating: true, ..started("a") }),
        |world| _ = world.see(&Pod { containers: [container("app", 2, 1)].into(), ..started("a") }),
        |world| _ = world.relist(&[]),
        |world| _ = world.lose_watch(),
    ];
    for overtake in overtake {
        let mut world = World::nudging([gate(READINESS)], passing);
        world.nudge_answer = None;
        assert_eq!(world.see(&started("a")).run_until(500).tracker.queued_nudges(), 1);
        overtake(&mut world);
        assert!(
            world.tracker.queued_nudges() == 0 && world.tracker.poll_nudge(world.now).is_none()
        );
    }
}

#[test]
fn a_refusal_is_named_and_delays_no_admission() {
    let mut world = World::nudging([gate(READINESS)], passing);
    world.nudge_answer = Some(Some("the webhook said no".into()));
    assert_eq!(world.see(&started("a")).run_until(9000).turns(), [(0, true)]);
    world.see(&ready(&started("a")));
    assert_eq!(world.why("a"), "attempt 2 failed: the webhook said no");
    assert_eq!((world.nudged(), world.startups[0].nudged), (vec![0, 2000], None));
}

#[test]
fn namespaces_take_turns_and_a_slow_one_cannot_take_every_request() {
    let mut world = World::nudging([gate(READINESS)], passing);
    world.nudge_answer = None;
    for n in 0..24 {
        let namespace = if n < 20 { "busy" } else { ["a", "z"][n % 2] };
        let workload = Arc::new(format!("{namespace}/web").parse().unwrap());
        let mut pod = started(&n.to_string());
        pod.spec =
            Arc::new(Spec { key: [namespace.as_bytes()[0]; 16], workload, json: String::new() });
        Arc::make_mut(&mut pod.identity).workload = pod.spec.workload.clone();
        world.see(&pod);
    }
    world.run_until(1);
    let orders: Vec<_> = std::iter::from_fn(|| world.tracker.poll_nudge(at(1))).collect();
    let turns: String =
        orders.iter().map(|order| &order.identity.workload.namespace()[..1]).collect();
    assert_eq!(turns, "abzabzbbbbbb");
    world.tracker.handle_nudged(&orders[1], None, at(1));
    assert_eq!(&*world.tracker.poll_nudge(at(1)).unwrap().identity.uid, "8");
}

#[test]
fn a_node_that_ignores_nudges_gets_a_rare_one_until_they_work_again() {
    let mut world = World::nudging([gate(READINESS)], passing);
    assert!([7000, 7000, 7000].into_iter().all(|ready_after| world.start(ready_after)));
    assert_eq!(world.ignoring, [Arc::from("n1")]);
    assert!(!world.start(7000) && world.why("30000").contains("bring nothing on its node"));

    // The first trial comes after a minute, in case the kubelet was only busy, and then ever fewer.
    assert!(world.run_until(90_000).start(7000) && !world.run_until(200_000).start(7000));
    // A hit may be chance, so the next start is tried too.
    assert_eq!(
        [100, 7000, 100].map(|after| world.run_until(700_000.max(millis(world.now))).start(after)),
        [true, true, false]
    );
    world.run_until(1_400_000);
    assert!([100; 3].into_iter().all(|after| !world.ignoring.is_empty() && world.start(after)));
    assert!(world.ignoring.is_empty());
}

#[test]
fn a_node_is_blamed_only_for_what_a_nudge_should_have_done_and_not_for_ever() {
    // The kubelet's probes failed for more than a period; the probe is an exec; the period is short.
    for (gates, ready_after) in [
        (vec![gate(READINESS)], 15_000),
        (vec![gate(READINESS).exec(), gate(CONNECT)], 6000),
        (vec![gate(READINESS).period(4)], 5000),
    ] {
        let mut world = World::nudging(gates, passing);
        assert!((0..6).all(|_| world.start(ready_after)) && world.ignoring.is_empty());
    }
    let mut world = World::nudging([gate(READINESS)], passing);
    assert!((0..3).all(|_| world.start(7000)) && !world.run_until(3_000_000).ignoring.is_empty());
    assert!(
        world.run_until(4_300_000).ignoring.is_empty() && world.tracker.next_deadline().is_none()
    );
}
