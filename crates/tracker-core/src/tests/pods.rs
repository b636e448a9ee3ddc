//! The five rules for Pods, each against the mistakes that other readiness systems have made.

use readyline_proto::v1::GateState;

use super::*;

pub(super) const STARTUP: &str = "app/startup";
pub(super) const READINESS: &str = "app/readiness";
const BLOCKED: Outcome = Outcome::Failed(Failure::ConnectTimeout);

mod never_too_soon {
    use super::*;

    #[test]
    fn a_direct_pass_does_not_wait_for_the_kubelet_and_ends_the_fast_pace() {
        let mut world = World::cluster([gate(READINESS)], |_, _, time| opening_at(300, time));
        assert_eq!(world.see(&pod("a")).run_until(3500).turns(), [(300, true)]);
        assert!(world.view().is_early() && world.sentence().contains("direct probes"));
        assert_eq!(after(world.probes(READINESS), 300), [1300, 2300, 3300]);

        world.see(&ready(&pod("a"))).run_until(60_000);
        assert_eq!((world.reason(), world.view().is_early()), (Reason::KubernetesReady, false));
        assert_eq!(
            (world.probes(READINESS).last(), world.tracker.next_deadline()),
            (Some(&3300), None)
        );
        let [startup] = &world.startups[..] else { panic!() };
        assert_eq!(
            (startup.routable_after.as_millis(), startup.ready_after.as_millis()),
            (300, 3500)
        );
    }

    #[test]
    fn the_delay_counts_from_when_the_tracker_first_saw_the_instance() {
        let mut world = World::cluster([gate(READINESS).delay(60)], passing);
        assert_eq!(
            world.run_until(1500).see(&pod("a")).run_until(61_499).probes(READINESS),
            [0; 0]
        );
        assert_eq!(world.run_until(62_000).turns(), [(61_500, true)]);
    }

    #[test]
    fn queue_proxys_delay_counts_from_the_newest_container() {
        let mut world = World::cluster([gate("queue-proxy/readiness").delay(5)], passing);
        let containers = |app| [container("app", app, 0), container("queue-proxy", 9, 0)].into();
        world.see(&Pod { containers: containers(1), ..pod("a") }).run_until(3000);
        world.see(&Pod { containers: containers(2), ..pod("a") });
        assert_eq!(world.run_until(9000).turns(), [(8000, true)]);
    }

    #[test]
    fn queue_proxys_old_pass_does_not_cover_a_restarted_container() {
        let gates = [gate(STARTUP), gate("queue-proxy/readiness").period(1).successes(2)];
        let app =
            |_: &str, gate: &str, time| if gate == STARTUP { opening_at(1500, time) } else { PASS };
        let mut world = World::cluster(gates, app);
        let queue_proxy =
            Container { started: true, ready: true, ..container("queue-proxy", 9, 0) };
        world.see(&Pod { containers: [container("app", 2, 0), queue_proxy].into(), ..pod("a") });
        assert_eq!(world.run_until(3000).turns(), [(2500, true)]);
        assert_eq!(world.probes("queue-proxy/readiness"), [1500, 2500]);
    }

    #[test]
    fn a_check_that_only_the_kubelet_can_see_is_waited_for() {
        for id in ["side/readiness", "side/startup"] {
            let mut world = World::cluster([gate(READINESS), gate(id).exec()], passing);
            let waiting = Pod {
                containers: [container("app", 1, 0), container("side", 2, 0)].into(),
                ..pod("a")
            };
            world.see(&waiting).run_until(5000);
            assert_eq!(world.sentence(), format!("{id} (exec) waits for the kubelet"));
            let passed = changed(&waiting, |pod| {
                (pod.containers[1].started, pod.containers[1].ready) = (true, true)
            });
            assert_eq!(world.see(&passed).turns(), [(5000, true)]);
        }
    }

    #[test]
    fn the_kubelets_pass_counts_for_a_probe_that_never_gets_through() {
        let app = |_: &str, gate: &str, _| if gate == READINESS { PASS } else { BLOCKED };
        let mut world = World::cluster([gate(READINESS), gate("side/readiness")], app);
        let side = Container { started: true, ready: true, ..container("side", 2, 0) };
        world.see(&Pod { containers: [container("app", 1, 0), side].into(), ..pod("a") });
        assert_eq!(world.run_until(8000).turns(), [(0, true)]);
    }

    #[test]
    fn a_startup_pass_counts_only_before_the_kubelets_earliest_kill() {
        for (opens, turns) in [(1900, vec![(1900, true)]), (2000, vec![])] {
            let gates = [gate(STARTUP).period(1), gate(READINESS)];
            let mut world = World::cluster(gates, move |_, _, time| opening_at(opens, time));
            assert_eq!(world.see(&pod("a")).run_until(5000).turns(), turns);
            world.see(&changed(&pod("a"), |pod| pod.containers[0].started = true));
            assert!(world.run_until(5001).status().is_ready());
            assert_eq!(after(world.probes(STARTUP), 2000), [0; 0]);
        }
    }

    #[test]
    fn a_start_that_seems_too_long_ago_says_so() {
        let mut world = World::cluster([gate(STARTUP)], passing);
        world.run_until(30_000).see(&pod("a")).run_until(31_000);
        assert!(world.sentence().contains("compare the clocks"), "{}", world.sentence());
    }

    #[test]
    fn a_nodes_clock_is_corrected_only_where_the_pod_proves_it_wrong() {
        let correction =
            |acknowledged, newest| node_clock_correction(99, acknowledged, newest, 120);
        assert_eq!([correction(69, 90), correction(129, 150)], [29, -31]);
        // Set right between the two.
        assert_eq!(correction(39, 100), 0);
        assert_eq!([correction(98, 120), correction(99, 121), correction(110, 120)], [0; 3]);
    }

    #[test]
    fn only_the_kubelet_passes_the_startup_probe_of_a_restarted_container() {
        let mut world = World::cluster([gate(STARTUP), gate(READINESS)], passing);
        let restarted = changed(&pod("a"), |pod| pod.containers[0].has_restarted = true);
        assert_eq!(world.see(&restarted).run_until(900).status().detail, Some(Detail::Restarted));
        world.see(&changed(&restarted, |pod| pod.containers[0].started = true));
        assert_eq!(world.run_until(1000).turns(), [(900, true)]);
    }

    #[test]
    fn a_pod_that_is_partly_read_or_has_too_many_gates_waits_for_kubernetes() {
        let mut world = World::cluster([gate(READINESS)], passing);
        let partly = Pod { is_partly_read: true, containers: Box::default(), ..pod("a") };
        world.see(&pod("a")).run_until(100).see(&partly).run_until(900);
        assert_eq!(world.status().detail, Some(Detail::PartlyRead));
        assert_eq!(world.see(&ready(&partly)).turns(), [(0, true), (100, false), (900, true)]);

        let mut world = World::cluster(vec![gate(READINESS); 200], passing);
        assert_eq!(world.see(&pod("a")).run_until(900).status().detail, Some(Detail::TooManyGates));
        assert_eq!(world.see(&ready(&pod("a"))).turns(), [(900, true)]);
    }

    #[test]
    fn an_older_planners_plan_for_knative_keeps_queue_proxys_rules_and_a_namesake_has_none() {
        let is_queue_proxy = |port: &str| {
            let gates = vec![v1::Gate { queue_proxy: false, ..gate("queue-proxy/readiness").0 }];
            let traffic_ports = vec![v1::Port { name: port.into(), number: 8012 }];
            Plan::from(v1::Plan { gates, traffic_ports, ..Default::default() }).gates[0]
                .is_queue_proxy
        };
        assert_eq!(["queue-port", "http"].map(is_queue_proxy), [true, false]);
    }

    #[test]
    fn a_brief_listener_is_never_published() {
        let app = |_: &str, _: &str, time| if time < 200 { PASS } else { REFUSED };
        let mut world = World::cluster([gate(READINESS).period(1).successes(3)], app);
        assert_eq!(world.see(&pod("a")).run_until(10_000).turns(), []);
    }

    #[test]
    fn a_restart_or_a_new_address_voids_everything() {
        let restarted = Pod { containers: [container("app", 2, 3)].into(), ..pod("a") };
        for next in [restarted, with_addresses(&pod("a"), &["127.0.0.2"])] {
            let mut world = World::cluster([gate(READINESS).period(1).successes(2)], passing);
            world.see(&pod("a")).run_until(3500).see(&next);
            assert_eq!(world.run_until(6000).turns(), [(1000, true), (3500, false), (4500, true)]);
        }
    }

    #[test]
    fn a_reused_address_inherits_nothing_in_either_order() {
        for old_goes_first in [true, false] {
            let mut world = World::cluster([gate(READINESS)], passing);
            // The first Pod's probe is in flight, and will be answered by the second.
            world.see(&pod("a"));
            if !old_goes_first {
                assert_eq!(world.see(&pod("b")).run_until(1000).turns_of("b"), []);
            }
            world.delete("a");
            world.see(&pod("b")).run_until(2000);
            assert_eq!((world.turns_of("a"), world.turns_of("b").len()), (vec![], 1));
        }
    }

    #[test]
    fn a_plan_that_gives_the_tracker_nothing_to_judge_admits_nothing() {
        let mut world = World::cluster([], passing);
        let gates = world
            .store
            .as_ref()
            .unwrap()
            .gates
            .iter()
            .chain(&plan([gate(READINESS)]).gates)
            .cloned()
            .collect();
        world.store = Some(Arc::new(Plan::new(gates, Arc::default(), false)));
        assert_eq!(world.see(&pod("a")).run_until(5000).reason(), Reason::AwaitingReport);
        assert!(world.probes.is_empty());
    }

    #[test]
    fn the_address_may_arrive_late() {
        let mut world = World::cluster([gate(READINESS)], passing);
        assert_eq!(
            world.see(&with_addresses(&pod("a"), &[])).run_until(3000).reason(),
            Reason::AwaitingAddress
        );
        assert!(world.probes.is_empty());
        assert_eq!(world.see(&pod("a")).run_until(3001).turns(), [(3000, true)]);
    }

    #[test]
    fn a_second_address_is_published_only_once_ready() {
        let dual = with_addresses(&pod("a"), &["::1", "127.0.0.1"]);
        let mut world = World::cluster([gate(READINESS)], passing);
        assert_eq!(world.see(&dual).run_until(1).view().addresses(), &dual.identity.addresses[..1]);
        assert_eq!(world.see(&ready(&dual)).view().addresses(), &dual.identity.addresses[..]);
    }

    #[test]
    fn a_link_local_address_is_never_dialled() {
        let mut world = World::cluster([gate(READINESS)], passing);
        world.see(&Pod { dialable: false, ..pod("a") }).run_until(1000);
        assert_eq!((world.status().detail, world.probes.len()), (Some(Detail::LinkLocal), 0));
    }
}

mod never_later_than_kubernetes {
    use super::*;

    #[test]
    fn a_ready_pod_needs_no_plan_no_probe_and_no_watch() {
        let mut world = World::new(passing);
        assert_eq!(world.see(&pod("a")).status().detail, Some(Detail::NoPlan));
        assert_eq!(
            world.run_until(500).see(&ready(&pod("a"))).lose_watch().run_until(9000).turns(),
            [(500, true)]
        );
    }

    #[test]
    fn blocked_probes_are_reported_and_the_next_pod_is_probed_all_the_same() {
        let mut world =
            World::cluster([gate(READINESS)], |uid, _, _| if uid == "a" { BLOCKED } else { PASS });
        assert_eq!(
            world.see(&pod("a")).run_until(2000).see(&ready(&pod("a"))).turns(),
            [(2000, true)]
        );
        assert!(world.status().warning.as_ref().unwrap().to_string().contains("never got through"));
        world.see(&with_addresses(&pod("b"), &["127.0.0.2"]));
        assert_eq!(world.run_until(2001).turns_of("b"), [(2000, true)]);
    }

    #[test]
    fn a_serving_port_that_refuses_is_only_a_warning() {
        let app = |_: &str, gate: &str, _| if gate == READINESS { PASS } else { REFUSED };
        let mut world = World::cluster([gate(READINESS), gate("app/connect")], app);
        assert_eq!(
            world.see(&pod("a")).run_until(900).see(&ready(&pod("a"))).turns(),
            [(900, true)]
        );
        assert_eq!(world.status().warning, Some(Warning::ServingPortRefused(8080)));
    }

    #[test]
    fn observing_publishes_kubernetes_verdict_and_records_the_saving() {
        let mut world = World::cluster([gate(READINESS)], |_, _, time| opening_at(300, time));
        world.tracker = tracker(budgets(20_000, 500), EarlyRouting::Observe);
        assert_eq!(
            world.relist(&[]).see(&pod("a")).run_until(4000).status().detail,
            Some(Detail::Observing)
        );
        assert_eq!(world.see(&ready(&pod("a"))).turns(), [(4000, true)]);
        let [startup] = &world.startups[..] else { panic!() };
        assert_eq!((startup.observed, startup.routable_after.as_millis()), (true, 300));
    }
}

mod the_kubelets_no_wins {
    use super::*;

    #[test]
    fn deletion_is_final_whatever_a_probe_in_flight_says() {
        let mut world = World::cluster([gate(READINESS)], passing);
        world.see(&pod("a")).see(&Pod { terminating: true, ..pod("a") }).run_until(2000);
        assert_eq!(world.see(&ready(&pod("a"))).run_until(4000).turns(), []);
    }

    #[test]
    fn a_mirror_pod_that_leaves_a_terminal_phase_follows_ready_as_on_a_fresh_replica() {
        let mut world = World::cluster([gate(READINESS)], passing);
        world.see(&Pod { finished: true, ..pod("a") }).see(&pod("a")).run_until(2000);
        assert_eq!(world.see(&ready(&pod("a"))).turns(), [(2000, true)]);
    }

    #[test]
    fn draining_is_its_own_state() {
        let mut world = World::cluster([gate(READINESS)], passing);
        world.see(&ready(&pod("a"))).see(&Pod { terminating: true, ..ready(&pod("a")) });
        assert!(!world.status().is_ready() && world.status().is_serving());
        assert!(!world.see(&Pod { terminating: true, ..pod("a") }).status().is_serving());
    }

    #[test]
    fn ready_turning_false_withdraws_it_on_an_old_and_a_fresh_replica() {
        let unready = Pod { ready: ReadyCondition::False(Some(5)), ..pod("a") };
        let mut old = World::cluster([gate(READINESS)], passing);
        old.see(&ready(&pod("a")))
            .run_until(5000)
            .see(&unready)
            .run_until(9000)
            .see(&ready(&pod("a")));
        assert_eq!(old.turns(), [(0, true), (5000, false), (9000, true)]);

        let mut fresh = World::cluster([gate(READINESS)], passing);
        fresh.run_until(6000).see(&unready).run_until(9000).see(&ready(&pod("a")));
        assert_eq!(fresh.turns(), [(9000, true)]);
    }

    #[test]
    fn a_lost_node_is_seen_even_if_the_clocks_disagree() {
        let lost = Pod { ready: ReadyCondition::False(Some(-60)), ..ready(&pod("a")) };
        let mut fresh = World::cluster([gate(READINESS)], passing);
        assert_eq!(fresh.see(&lost).run_until(9000).reason(), Reason::KubernetesNotReady);
        assert_eq!(fresh.turns(), []);
    }

    #[test]
    fn a_stopped_container_withdraws_it_until_there_is_a_new_instance() {
        let mut world = World::cluster([gate(READINESS)], passing);
        world
            .see(&pod("a"))
            .run_until(500)
            .see(&changed(&pod("a"), |pod| pod.containers[0].running = None));
        assert!(world.sentence().starts_with("app/running"));
        world.run_until(3000).see(&Pod { containers: [container("app", 2, 3)].into(), ..pod("a") });
        assert_eq!(world.run_until(3001).turns(), [(0, true), (500, false), (3000, true)]);
    }
}

mod early_is_a_loan {
    use super::*;

    #[test]
    fn one_refusal_or_a_threshold_of_failures_calls_it_in_for_good() {
        for (failure, at) in [(REFUSED, 2000), (BUSY, 4000)] {
            let app = move |_: &str, _: &str, time| {
                if (1500..4500).contains(&time) { failure } else { PASS }
            };
            let mut world = World::cluster([gate(READINESS)], app);
            assert_eq!(world.see(&pod("a")).run_until(9000).turns(), [(0, true), (at, false)]);
            assert_eq!(world.reason(), Reason::ReadinessFailed);
            assert!(world.see(&ready(&pod("a"))).startups[0].withdrawn);
        }
    }

    #[test]
    fn the_kubelet_has_as_long_as_its_slowest_container_needs() {
        let gates =
            [gate(STARTUP).period(2), gate(READINESS).period(3), gate("side/readiness").period(4)];
        let mut world = World::cluster(gates, passing);
        world.see(&Pod {
            containers: [container("app", 1, 0), container("side", 2, 0)].into(),
            ..pod("a")
        });
        // (2 + 1) + (3 + 1) + 5 seconds.
        assert_eq!(world.run_until(30_000).turns(), [(0, true), (12_000, false)]);
        assert_eq!(world.reason(), Reason::KubeletSilent);
    }

    #[test]
    fn its_clock_stops_while_the_watch_is_lost() {
        let mut world = World::cluster([gate(READINESS).period(1)], passing);
        world.see(&pod("a")).run_until(2000).lose_watch().run_until(50_000).relist(&[&pod("a")]);
        assert_eq!(world.run_until(60_000).turns(), [(0, true), (55_000, false)]);
    }
}

mod no_guessing {
    use super::*;

    #[test]
    fn nothing_is_admitted_while_the_watch_is_lost_and_a_relist_finds_deletions() {
        let other = ready(&with_addresses(&pod("b"), &["127.0.0.2"]));
        let mut world = World::cluster([gate(READINESS)], |_, _, time| opening_at(1000, time));
        world.see(&other).see(&pod("a")).lose_watch().run_until(5000);
        assert_eq!(world.status().detail, Some(Detail::Stale));
        assert_eq!(world.relist(&[&pod("a")]).turns(), [(5000, true)]);
        assert_eq!(world.turns_of("b"), [(0, true), (5000, false)]);
        assert_eq!(world.see(&ready(&pod("a"))).startups, []);
    }
}

#[test]
fn one_hung_pod_delays_no_other_and_a_thousand_that_never_start_stay_in_the_budget() {
    let mut world = World::cluster([gate(READINESS)], |uid, _, time| match uid {
        "a" => opening_at(3000, time),
        "0" => HANG,
        _ => REFUSED,
    });
    for n in 0..1000 {
        world.see(&with_addresses(
            &pod(&n.to_string()),
            &[&format!("127.1.{}.{}", n / 256, n % 256)],
        ));
    }
    assert!(matches!(world.see(&pod("a")).run_until(3100).turns()[..], [(3000..=3060, true)]));
    assert!(world.probes.iter().filter(|(time, ..)| (2000..3000).contains(time)).count() <= 20_500);
}

#[test]
fn a_declared_backend_is_never_routed_to_among_pods() {
    let mut world = World::cluster([gate(READINESS)], passing);
    world.declare(&declaration([gate(READINESS)]));
    assert_eq!(world.run_until(1000).see(&pod("b")).turns(), [(0, true), (1000, false)]);
    assert_eq!(world.run_until(30_000).probes(READINESS), [0]);

    world.apps = Box::new(|_, _, time| opening_at(40_000, time));
    let turns = world.relist(&[]).run_until(41_000).turns();
    assert!(matches!(turns[2..], [(40_000.., true)]), "{turns:?}");
}

#[test]
fn an_explanation_shows_who_each_gate_waits_for() {
    let gates = [gate(STARTUP).exec(), gate(READINESS), gate("app/liveness")];
    let mut world = World::cluster(gates, passing);
    world.see(&pod("a")).run_until(100);
    let explanation =
        world.tracker.explain(&pod("a").identity.workload, "", world.now).next().unwrap();
    let states: Vec<_> =
        explanation.gates.iter().map(|gate| (gate.state, gate.is_probed)).collect();
    assert_eq!(
        states,
        [
            (GateState::Passed, false),
            (GateState::AwaitingReport, false),
            (GateState::Blocked, true)
        ]
    );
}
