//! How a start is divided into phases.

use super::*;

/// The last four phases in milliseconds, of a Pod that runs at 0 and is Ready at 20 s.
fn phases(gates: Vec<GateSpec>, app: fn(u64) -> Outcome) -> Vec<u128> {
    let mut world = World::cluster(gates, move |_, _, time| app(time));
    world.see(&pod("a")).run_until(20_000).see(&ready(&pod("a")));
    world.startups[0].phases.iter().map(|(_, took)| took.as_millis()).collect()
}

#[test]
fn the_delay_the_closed_port_the_warm_up_and_the_kubelet_each_get_their_time() {
    let app = |time| match time {
        ..5000 => REFUSED,
        5000..9000 => BUSY,
        _ => PASS,
    };
    let took = phases(vec![gate("app/readiness").delay(3)], app);
    let tenths: Vec<u128> = took.iter().map(|millis| (millis + 50) / 100).collect();
    assert_eq!((tenths, took.iter().sum::<u128>().div_ceil(10)), (vec![30, 20, 40, 110], 2000));
}

#[test]
fn a_pod_that_only_the_kubelet_can_pass_waits_for_no_probe_of_ours() {
    let gates = vec![gate("app/readiness").exec(), gate("app/connect")];
    assert_eq!(phases(gates, |_| PASS), [0, 0, 20_000, 0]);
}

#[test]
fn warming_up_under_a_startup_probe_is_not_a_closed_port() {
    let gates = vec![gate("app/startup"), gate("app/readiness")];
    let took = phases(gates, |time| if time < 9000 { BUSY } else { PASS });
    assert_eq!((took[1], took[2] / 100), (0, 90));
}
