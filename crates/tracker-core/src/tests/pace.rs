//! How often backends are probed, alone and in a crowd.

use super::*;

const READINESS: &str = "app/readiness";

fn gap_near(world: &World, time: u64) -> u64 {
    let later = after(world.probes(READINESS), time);
    later[1] - later[0]
}

/// Declares `count` backends named `namespace`-N.
fn crowd(world: &mut World, namespace: &str, count: usize, declared_at: u64) {
    for n in 0..count {
        world.declare(&Declaration {
            identity: identity(&format!("{namespace}/web"), &format!("{namespace}-{n}")),
            declared_at: at(declared_at),
            ..declaration([gate(READINESS)])
        });
    }
}

/// Attempts from `start` on, by backends whose name begins with `prefix`.
fn attempts(world: &World, prefix: &str, start: u64) -> usize {
    world.probes.iter().filter(|(time, uid, _)| *time > start && uid.starts_with(prefix)).count()
}

#[test]
fn retries_slow_with_age_but_never_below_the_period() {
    let declared = declaration([gate(READINESS).period(1)]);
    let mut refusing = World::of(&declared, |_, _| REFUSED);
    refusing.run_until(1_300_000);
    let gaps = [0, 1000, 60_000, 1_200_000].map(|time| gap_near(&refusing, time));
    assert!(matches!(gaps, [2, 2, 60..=61, 1000]), "{gaps:?}");

    let mut busy = World::of(&declared, |_, _| BUSY);
    busy.run_until(210_000);
    let gaps = [0, 1000, 10_000, 200_000].map(|time| gap_near(&busy, time));
    assert!(matches!(gaps, [20, 20, 100..=102, 1000]), "{gaps:?}");
}

#[test]
fn timer_rounding_does_not_add_up() {
    let mut world = World::of(&declaration([gate(READINESS)]), |_, _| REFUSED);
    world.timer_lateness = Duration::from_micros(1900);
    assert_eq!(world.run_until(1002).probes(READINESS).len(), 501);
}

#[test]
fn a_stall_is_not_followed_by_a_burst() {
    let mut world = World::of(&declaration([gate(READINESS)]), |_, _| BUSY);
    world.run_until(10).now = at(500);
    assert_eq!(world.run_until(550).probes(READINESS), [0, 500, 518, 538]);
}

#[test]
fn a_hung_backend_gets_one_request_at_a_time_and_delays_no_other() {
    let mut world =
        World::new(|uid, _, time| if uid == "x-0" { HANG } else { opening_at(300, time) });
    crowd(&mut world, "x", 2, 0);
    world.run_until(2500);
    assert_eq!(world.probes_of("x-0", READINESS), [0, 1000, 2000]);
    assert_eq!(world.turns_of("x-1"), [(300, true)]);
}

#[test]
fn each_budget_caps_its_own_retries() {
    let mut world = World::new(|uid, _, _| if uid.starts_with("closed") { REFUSED } else { BUSY });
    crowd(&mut world, "closed", 200, 0);
    crowd(&mut world, "busy", 50, 0);
    world.run_until(1500);
    let counts = (attempts(&world, "closed", 500), attempts(&world, "busy", 500));
    assert!(matches!(counts, (19_500..=20_200, 480..=520)), "{counts:?}");
}

#[test]
fn namespaces_share_a_budget_fairly() {
    let mut world = World::new(|_, _, _| BUSY);
    crowd(&mut world, "modest", 2, 0);
    crowd(&mut world, "large", 20, 0);
    crowd(&mut world, "huge", 100, 0);
    world.run_until(2000);
    let counts = ["modest", "large", "huge"].map(|namespace| attempts(&world, namespace, 1000));
    assert!(matches!(counts, [100, 190..=210, 190..=210]), "{counts:?}");
}

#[test]
fn old_backends_that_never_pass_leave_room_for_a_new_one() {
    let mut world = World::new(|_, _, _| BUSY);
    world.now = at(60_000);
    crowd(&mut world, "default", 500, 0);
    world.run_until(63_000);
    world.declare(&Declaration { declared_at: at(63_000), ..declaration([gate(READINESS)]) });
    world.run_until(64_000);
    assert!(gap_near(&world, 63_100) < 40);
}

#[test]
fn no_crowd_makes_a_probe_slower_than_its_period() {
    let mut world = World::new(|_, _, _| BUSY);
    crowd(&mut world, "default", 2000, 0);
    world.declare(&declaration([gate(READINESS).period(1)]));
    assert_eq!(world.run_until(3000).probes(READINESS), [0, 1000, 2000, 3000]);
}

#[test]
fn a_declared_backend_with_hundreds_of_gates_is_probed_once_a_period() {
    let gates = (0..201).map(|n| gate(&format!("c{n}/readiness")));
    let mut world = World::of(&declaration(gates), |_, _| REFUSED);
    assert_eq!(world.run_until(25_000).probes("c0/readiness"), [0, 10_000, 20_000]);
}
