//! The life of a declared backend.

use readyline_proto::v1::GateState;

use super::*;

const STARTUP: &str = "app/startup";
const READINESS: &str = "app/readiness";
const LIVENESS: &str = "app/liveness";
const CONNECT: &str = "app/connect";

fn named(declared: Declaration) -> Declaration {
    Declaration { instance: "one".into(), ..declared }
}

fn next_instance(declared: &Declaration, time: u64) -> Declaration {
    let generation = (declared.generation.0 + 1, declared.generation.1);
    Declaration { generation, declared_at: at(time), reports: Vec::new(), ..declared.clone() }
}

fn reporting(declared: &Declaration, gate: &str, passed: bool) -> Declaration {
    Declaration {
        reports: vec![Report { gate: gate.into(), passed, at: at(0) }],
        ..declared.clone()
    }
}

#[test]
fn fast_until_ready_then_once_a_period() {
    let declared = declaration([gate("app/running"), gate(READINESS)]);
    let mut world = World::of(&declared, |_, time| opening_at(301, time));
    world.run_until(30_000);
    assert_eq!(world.turns(), [(302, true)]);
    assert_eq!(after(world.probes(READINESS), 302), [10_302, 20_302]);
    // Unprobed, refused, ready: 150 refusals in a row are one change.
    assert_eq!(world.views.len(), 3);
}

#[test]
fn the_initial_delay_is_a_floor() {
    let mut world =
        World::of(&declaration([gate(READINESS).delay(60)]), |_, t| opening_at(1000, t));
    assert_eq!(world.run_until(59_999).reason(), Reason::InitialDelay);
    assert_eq!(world.probes(READINESS), [0; 0]);
    assert_eq!(world.run_until(61_000).turns(), [(60_000, true)]);
}

#[test]
fn a_brief_listener_is_never_ready_and_a_failure_resets_the_count() {
    let declared = declaration([gate(READINESS).period(1).successes(3)]);
    let listens = |time| (100..300).contains(&time) || (2000..3500).contains(&time) || time >= 4800;
    let mut world = World::of(&declared, move |_, t| if listens(t) { PASS } else { REFUSED });
    let turns = world.run_until(8000).turns();
    assert!(matches!(turns[..], [(6800..=6805, true)]), "{turns:?}");
}

#[test]
fn knatives_period_zero_spaces_passes_at_the_fast_pace() {
    let declared = declaration([gate(READINESS).successes(3).fast_passes()]);
    let mut world = World::of(&declared, |_, _| PASS);
    assert_eq!(world.run_until(15_000).turns(), [(40, true)]);
    assert_eq!(world.probes(READINESS), [0, 20, 40, 10_040]);
}

#[test]
fn three_failures_withdraw_and_two_do_not() {
    let declared = declaration([gate(READINESS).period(1).successes(2)]);
    let fails = |time| matches!(time, 2000 | 3000 | 5000 | 6000 | 7000);
    let mut world = World::of(&declared, move |_, t| if fails(t) { BUSY } else { PASS });
    assert_eq!(world.run_until(7000).reason(), Reason::ReadinessFailed);
    assert_eq!(world.sentence(), "app/readiness (TCP :8080) failed: HTTP 503");
    assert_eq!(world.run_until(12_000).turns(), [(1000, true), (7000, false), (9000, true)]);
}

#[test]
fn a_new_instance_faces_the_delay_the_startup_probe_and_the_count_again() {
    let first =
        named(declaration([gate(STARTUP).delay(2), gate(READINESS).period(1).successes(2)]));
    let mut world = World::of(&first, |_, _| PASS);
    world.run_until(10_500).declare(&next_instance(&first, 10_500));
    assert_eq!(world.run_until(20_000).turns(), [(3000, true), (10_500, false), (13_500, true)]);
    assert_eq!(world.probes(STARTUP), [2000, 12_500]);
}

#[test]
fn a_renewal_changes_nothing() {
    let declared = declaration([gate(READINESS)]);
    let mut world = World::of(&declared, |_, _| PASS);
    let told = world.run_until(5000).views.len();
    world.declare(&declared);
    assert_eq!((world.run_until(9000).views.len(), world.probes(READINESS)), (told, vec![0]));
}

#[test]
fn a_late_pass_of_the_old_instance_is_void() {
    let first = named(declaration([gate(READINESS)]));
    let mut answers = [PASS].into_iter();
    let mut world = World::of(&first, move |_, _| answers.next().unwrap_or(REFUSED));
    world.declare(&next_instance(&first, 0));
    assert_eq!((world.run_until(1000).turns(), world.cancelled), (vec![], 1));
}

#[test]
fn startup_holds_back_its_own_container_and_is_never_probed_again() {
    let gates = [gate(STARTUP), gate(READINESS), gate(LIVENESS), gate("side/readiness")];
    let app = |gate: &str, time| if gate == STARTUP { opening_at(1500, time) } else { PASS };
    let mut world = World::of(&declaration(gates), app);
    assert_eq!(world.run_until(60_000).turns(), [(1500, true)]);
    assert_eq!(world.probes(STARTUP).last(), Some(&1500));
    assert_eq!(world.probes(READINESS)[0], 1500);
    assert_eq!(world.probes(LIVENESS)[..2], [1500, 11_500]);
    assert_eq!(world.probes("side/readiness")[..3], [0, 1000, 11_000]);
}

#[test]
fn a_pass_does_not_keep_while_other_gates_wait() {
    let app = |gate: &str, time| match (gate, time) {
        (CONNECT, ..500) => PASS,
        (CONNECT, _) => opening_at(1800, time),
        _ => opening_at(1500, time),
    };
    let mut world = World::of(&declaration([gate(READINESS), gate(CONNECT)]), app);
    assert_eq!(world.run_until(3000).turns(), [(1800, true)]);
}

#[test]
fn the_connect_gate_lasts_for_life() {
    let app = |gate: &str, time| if gate == CONNECT && time > 60_000 { REFUSED } else { PASS };
    let mut world = World::of(&declaration([gate(READINESS), gate(CONNECT)]), app);
    assert_eq!(world.run_until(70_000).turns(), [(0, true), (63_000, false)]);
}

#[test]
fn a_spent_startup_allowance_holds_a_named_instance() {
    let first = named(declaration([gate(STARTUP).delay(1).period(1), gate(READINESS)]));
    let mut world = World::of(&first, |_, time| opening_at(5000, time));
    assert_eq!(world.run_until(3999).reason(), Reason::Probing);
    assert_eq!(world.run_until(60_000).reason(), Reason::StartupFailed);
    assert_eq!(world.status().detail, Some(Detail::Held));
    assert_eq!(after(world.probes(STARTUP), 4000), [0; 0]);
    assert_eq!(world.tracker.next_deadline(), None);

    world.declare(&next_instance(&first, 60_000));
    assert_eq!(world.run_until(62_000).turns(), [(61_000, true)]);
}

#[test]
fn a_spent_startup_allowance_starts_an_unnamed_backend_over() {
    let declared = declaration([gate(STARTUP).period(1), gate(READINESS)]);
    let mut world = World::of(&declared, |_, time| opening_at(7000, time));
    assert_eq!(world.run_until(6000).reason(), Reason::StartupFailed);
    assert!(matches!(world.run_until(8000).turns()[..], [(7000..=7007, true)]));
}

#[test]
fn a_failed_liveness_probe_holds_a_named_instance() {
    let declared = named(declaration([gate(READINESS).period(1), gate(LIVENESS).period(1)]));
    let app =
        |gate: &str, t| if gate == LIVENESS && (2000..9000).contains(&t) { BUSY } else { PASS };
    let mut world = World::of(&declared, app);
    assert_eq!(world.run_until(60_000).turns(), [(0, true), (4000, false)]);
    assert_eq!(world.reason(), Reason::LivenessFailed);
    assert!(world.probes.iter().all(|(time, ..)| *time <= 4000));
}

#[test]
fn an_unnamed_backend_returns_only_once_its_failed_liveness_probe_passes() {
    let declared = declaration([gate(STARTUP), gate(READINESS), gate(LIVENESS).period(1)]);
    let app =
        |gate: &str, t| if gate == LIVENESS && (2000..9000).contains(&t) { BUSY } else { PASS };
    let mut world = World::of(&declared, app);
    assert_eq!(world.run_until(8000).reason(), Reason::LivenessFailed);
    let turns = world.run_until(20_000).turns();
    assert!(matches!(turns[..], [(0, true), (4000, false), (9000..=9090, true)]), "{turns:?}");
    assert_eq!(world.probes(STARTUP), [0, 4000]);
    assert_eq!(after(world.probes(LIVENESS), 10_000).len(), 10);
}

#[test]
fn a_gate_that_the_tracker_cannot_judge_waits_for_its_report() {
    let declared = declaration([gate(READINESS), gate("side/readiness").exec()]);
    let mut world = World::of(&declared, |_, time| opening_at(100, time));
    assert_eq!(world.run_until(5000).reason(), Reason::AwaitingReport);
    assert!(world.sentence().starts_with("side/readiness (exec) waits"));
    assert_eq!(world.probes("side/readiness"), [0; 0]);

    world.declare(&reporting(&declared, "side/readiness", true));
    world.run_until(6000).declare(&reporting(&declared, "side/readiness", false));
    assert_eq!(world.turns(), [(5000, true), (6000, false)]);
}

#[test]
fn a_report_cannot_stand_in_for_the_trackers_own_probe() {
    let declared = reporting(&declaration([gate(READINESS)]), READINESS, true);
    assert_eq!(World::of(&declared, |_, _| REFUSED).run_until(1000).turns(), []);
}

#[test]
fn a_reported_liveness_failure_holds_a_named_instance_on_a_fresh_tracker_too() {
    let declared = named(declaration([gate(READINESS), gate(LIVENESS).exec()]));
    assert_eq!(World::of(&declared, |_, _| PASS).run_until(1).turns(), [(0, true)]);
    let mut world = World::of(&reporting(&declared, LIVENESS, false), |_, _| PASS);
    assert_eq!(world.run_until(5000).reason(), Reason::LivenessFailed);
    assert_eq!(world.probes(READINESS), [0; 0]);
}

#[test]
fn errors_and_the_trackers_own_faults_count_neither_way() {
    for neutral in [Outcome::BrokenBody, Outcome::NoSocket] {
        let declared = named(declaration([gate(READINESS).period(1), gate(LIVENESS).period(1)]));
        let mut world = World::of(&declared, move |_, time| if time == 0 { PASS } else { neutral });
        assert_eq!(world.run_until(30_000).turns(), [(0, true)]);

        let declared = named(declaration([gate(STARTUP).period(1)]));
        let mut world = World::of(&declared, move |_, t| if t < 9000 { neutral } else { PASS });
        assert!(matches!(world.run_until(10_000).turns()[..], [(9000.., true)]));
    }
}

#[test]
fn an_error_is_tried_three_times_a_period() {
    let app = |_: &str, time| if time == 0 { PASS } else { Outcome::BrokenBody };
    let mut world = World::of(&declaration([gate(READINESS)]), app);
    assert_eq!(world.run_until(19_000).probes(READINESS), [0, 10_000, 10_020, 10_040]);
}

#[test]
fn an_address_that_is_not_allowed_is_never_dialled() {
    let declared = Declaration { allowed: false, ..declaration([gate(READINESS)]) };
    let mut world = World::of(&declared, |_, _| PASS);
    assert_eq!(world.run_until(5000).reason(), Reason::AddressNotAllowed);
    assert!(world.probes.is_empty());
}

#[test]
fn a_recompiled_plan_keeps_what_has_passed() {
    let declared = declaration([gate(STARTUP), gate(READINESS)]);
    let mut world = World::of(&declared, |_, _| PASS);
    let reordered = plan([gate("app/running"), gate(READINESS), gate(STARTUP)]);
    world.run_until(1000).declare(&Declaration { plan: reordered, ..declared.clone() });
    assert_eq!(world.run_until(2000).turns(), [(0, true)]);

    let stricter = plan([gate(STARTUP), gate(READINESS), gate("side/readiness").exec()]);
    world.declare(&Declaration { plan: stricter, ..declared });
    assert_eq!((world.reason(), world.probes(STARTUP)), (Reason::AwaitingReport, vec![0]));
}

#[test]
fn a_restarted_tracker_gives_no_snapshot_until_it_knows() {
    let backend = |workload, uid, spec: GateSpec| Declaration {
        identity: identity(workload, uid),
        ..declaration([spec])
    };
    let mut world = World::new(|uid, _, _| match uid {
        "hung" => HANG,
        "down" => REFUSED,
        "dead" => BUSY,
        "undialable" => Outcome::NoSocket,
        _ => PASS,
    });
    world.now = at(100_000);
    let listing = vec![
        backend("default/web", "down", gate(READINESS)),
        backend("default/web", "patient", gate(READINESS).delay(60).period(1).successes(3)),
        backend("default/dead", "dead", gate(LIVENESS)),
        backend("default/undialable", "undialable", gate(READINESS)),
        backend("default/hung", "hung", gate(READINESS)),
        backend("default/delayed", "delayed", gate(READINESS).delay(500)),
    ];
    world.tracker.handle_listing(listing, world.now);
    world.run_until(110_000);
    assert_eq!(world.turns_of("patient"), [(102_000, true)]);
    assert_eq!(world.settled_at["default/web"], Some(102_000));
    assert_eq!((world.turns_of("dead"), world.settled_at["default/dead"]), (vec![], Some(100_000)));
    assert_eq!(world.settled_at["default/undialable"], Some(104_900));
    assert_eq!(world.settled_at["default/hung"], Some(101_000));
    assert_eq!(world.settled_at["default/delayed"], Some(100_000));
}

#[test]
fn a_later_listing_removes_what_is_gone_and_disturbs_nothing_else() {
    let kept = declaration([gate(READINESS)]);
    let gone = Declaration { identity: identity("default/web", "b"), ..kept.clone() };
    let mut world = World::new(|_, _, _| PASS);
    world.tracker.handle_listing(vec![kept.clone(), gone], at(0));
    world.run_until(1000).tracker.handle_listing(vec![kept], at(1000));
    assert_eq!(world.run_until(2000).turns_of("a"), [(0, true)]);
    assert_eq!(world.turns_of("b"), [(0, true), (1000, false)]);
    assert_eq!(world.reason(), Reason::Removed);
}

#[test]
fn an_explanation_has_every_gate_with_its_last_result() {
    let gates =
        [gate(READINESS), gate(STARTUP), gate("b/readiness").delay(9), gate("c/startup").exec()];
    let mut world = World::of(&declaration(gates), |_, _| BUSY);
    world.run_until(100);
    let workload = "default/web".parse().unwrap();
    let explanation = world.tracker.explain(&workload, "", world.now).next().unwrap();
    let states: Vec<GateState> = explanation.gates.iter().map(|gate| gate.state).collect();
    use GateState::{AwaitingReport, Blocked, Delayed, Probing};
    assert_eq!(states, [Blocked, Probing, Delayed, AwaitingReport]);
    assert_eq!(explanation.gates[1].last, Some((BUSY, at(100))));
    assert_eq!(explanation.view.status.gate.as_ref().unwrap().id, STARTUP);
    assert_eq!(world.tracker.explain(&workload, "a", world.now).count(), 0);
}
