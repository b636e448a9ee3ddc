//! What a tracker may conclude when its process has been stopped for a while.

use super::{pods::*, *};

const PODS: Source = Source::Pods(0);

#[test]
fn only_a_timer_that_is_over_half_a_second_late_is_a_pause() {
    for (end, is_current) in [(1000, true), (1001, false)] {
        let mut world = World::cluster([], passing);
        assert_eq!(world.pause_until(end).tracker.sources().has_current_feed(), is_current);
    }
}

#[test]
fn a_pod_deleted_in_a_pause_is_not_admitted_when_another_answers_at_its_address() {
    let mut world = World::cluster([gate(READINESS)], |_, _, time| opening_at(5000, time));
    world.see(&pod("a")).run_until(1000).pause_until(20_000).run_until(20_008);
    assert_eq!(
        world.tracker.sources().stale_reason(),
        "catching up with Pods after a pause of 19.0 s"
    );
    assert_eq!(world.delete("a").catch_up(PODS, 20_000).turns(), []);
}

#[test]
fn evidence_from_before_the_pause_does_not_end_the_catching_up() {
    let mut world = World::cluster([gate(READINESS)], |_, _, time| opening_at(5000, time));
    world.see(&pod("a")).run_until(1000).pause_until(20_000).catch_up(PODS, 900);
    assert_eq!(world.run_until(21_000).catch_up(PODS, 20_000).turns(), [(21_000, true)]);
}

#[test]
fn a_pass_from_before_the_pause_admits_nothing() {
    let app = |_: &str, _: &str, time| if time < 5000 { PASS } else { HANG };
    let mut world = World::cluster([gate(READINESS), gate("side/readiness").exec()], app);
    let containers = [container("app", 1, 0), container("side", 2, 0)].into();
    let waiting = Pod { containers, ..pod("a") };
    world.see(&waiting).run_until(500).pause_until(20_000).catch_up(PODS, 20_000);
    world.see(&changed(&waiting, |pod| pod.containers[1].ready = true));
    assert_eq!(world.run_until(25_000).turns(), []);
}

#[test]
fn a_pause_is_no_part_of_a_loan() {
    let mut world = World::cluster([gate(READINESS)], passing);
    world.see(&pod("a")).run_until(1500).pause_until(60_000).run_until(61_000);
    // Of 16 s, 1.5 were used.
    let turns = world.catch_up(PODS, 60_000).run_until(99_000).turns();
    assert_eq!(turns, [(0, true), (61_000 + 14_500, false)]);
}

#[test]
fn a_probe_that_timed_out_in_the_pause_fails_nothing() {
    let app = |_: &str, _: &str, time| if time == 1000 { HANG } else { PASS };
    let strict = gate(READINESS).period(1).failures(1);
    let mut pods = World::cluster([strict.clone()], app);
    pods.see(&pod("a"));
    let declared = World::of(&declaration([strict]), move |gate, time| app("", gate, time));
    for mut world in [pods, declared] {
        assert_eq!(world.run_until(1500).pause_until(5000).run_until(6000).turns(), [(0, true)]);
    }
}

#[test]
fn ready_waits_a_moment_for_the_rest_of_the_replay() {
    let other = ready(&with_addresses(&pod("b"), &["127.0.0.2"]));
    let mut world = World::cluster([gate(READINESS)], |_, _, _| REFUSED);
    world.see(&pod("a")).pause_until(20_000).see(&ready(&pod("a"))).see(&other);
    world.run_until(20_003).delete("a").run_until(21_000);
    assert_eq!((world.turns(), world.turns_of("b")), (vec![], vec![(20_253, true)]));
}

#[test]
fn a_pause_spends_no_startup_allowance() {
    for (opens, turns) in
        [(1000, vec![(8500, true)]), (13_000, vec![(13_000, true)]), (15_000, vec![])]
    {
        let gates = [gate(STARTUP).period(2)];
        let declared = Declaration { instance: "one".into(), ..declaration(gates) };
        let mut world = World::of(&declared, move |_, time| opening_at(opens, time));
        world.run_until(500).pause_until(8500).run_until(30_000);
        let seconds =
            |turns: Vec<(u64, bool)>| Vec::from_iter(turns.iter().map(|turn| turn.0 / 100));
        assert_eq!(seconds(world.turns()), seconds(turns));
    }
}

#[test]
fn no_declared_backend_is_admitted_until_the_store_has_caught_up_or_is_lost() {
    for is_lost in [false, true] {
        let mut world = World::of(&declaration([gate(READINESS)]), |_, t| opening_at(1000, t));
        world.catch_up(Source::Store, 0).run_until(500).pause_until(8000).run_until(9000);
        match is_lost {
            true => world.tracker.handle_source_lost(Source::Store, "down", world.now),
            false => _ = world.catch_up(Source::Store, 8000),
        }
        assert_eq!(world.run_until(9001).turns(), [(9000, true)]);
    }
}

#[test]
fn a_pause_in_the_first_list_keeps_no_ready_pod_out_of_the_first_snapshot() {
    let mut world = World::new(passing);
    assert_eq!(world.pause_until(20_000).see(&ready(&pod("a"))).turns(), [(20_000, true)]);
}

#[test]
fn a_replacement_is_never_held_past_the_last_withdrawal_or_the_end_of_the_replay() {
    let new = ready(&with_addresses(&pod("b"), &["127.0.0.2"]));
    let mut world = World::cluster([], passing);
    world.see(&ready(&pod("a"))).pause_until(20_000).see(&new).run_until(20_005).delete("a");
    let last_two = world.views.iter().rev().take(2).map(|view| view.status.reason);
    assert_eq!(Vec::from_iter(last_two), [Reason::Removed, Reason::KubernetesReady]);

    let mut world = World::cluster([], passing);
    world.pause_until(20_000).see(&new).run_until(20_005).catch_up(PODS, 20_000);
    assert_eq!(world.turns_of("b"), [(20_005, true)]);
}

#[test]
fn the_hold_prolongs_no_withdrawal() {
    let (a, b) = (pod("a"), with_addresses(&pod("b"), &["127.0.0.2"]));
    let mut flapped = World::cluster([], passing);
    flapped.see(&ready(&a)).see(&ready(&b)).pause_until(20_000).see(&a).see(&ready(&a));
    assert_eq!(flapped.turns(), [(0, true), (20_000, false), (20_000, true)]);

    let mut emptied = World::cluster([], passing);
    emptied.see(&ready(&a)).pause_until(20_000).delete("a").see(&ready(&b));
    assert_eq!(emptied.turns_of("b"), [(20_000, true)]);

    let mut twice = World::cluster([], passing);
    twice.see(&ready(&a)).pause_until(20_000).delete("a").pause_until(25_000).see(&ready(&b));
    assert_eq!(twice.turns_of("b"), [(25_000, true)]);
}

#[test]
fn ready_waits_while_a_long_replay_goes_on_but_for_two_seconds_at_most() {
    let other = ready(&with_addresses(&pod("b"), &["127.0.0.2"]));
    let mut world = World::cluster([], passing);
    world.pause_until(20_000).see(&ready(&pod("a")));
    for time in (20_000..23_000).step_by(200) {
        world.run_until(time).see(&other);
        if time == 21_800 {
            world.delete("a");
        }
    }
    assert_eq!((world.turns(), world.turns_of("b")), (vec![], vec![(22_000, true)]));
}
