//! The order in which specs are registered, and how long their plans are kept.

use super::{pods::READINESS, *};

fn of_spec(key: u8, pod: Pod) -> Pod {
    let spec =
        Spec { key: [key; 16], workload: pod.identity.workload.clone(), json: String::new() };
    Pod { spec: Arc::new(spec), ..pod }
}

#[test]
fn a_failed_registration_holds_back_no_other_and_ends_with_its_pods() {
    let mut world = World::new(passing);
    let fail_all = |world: &mut World| -> Vec<u8> {
        let specs: Vec<_> = std::iter::from_fn(|| world.tracker.poll_spec()).collect();
        for spec in &specs {
            world.tracker.handle_no_plan(spec, Some(Duration::from_secs(2)), world.now);
        }
        specs.iter().map(|spec| spec.key[0]).collect()
    };
    assert_eq!(
        fail_all(world.see(&of_spec(1, pod("a"))).see(&of_spec(2, ready(&pod("b"))))),
        [1, 2]
    );
    assert_eq!(fail_all(world.run_until(1000).see(&of_spec(3, pod("c")))), [3]);
    assert_eq!(fail_all(world.run_until(2000)), [1]);
    // Only Ready Pods had the second spec, so it was to wait for 30 s.
    assert_eq!(fail_all(world.see(&of_spec(2, pod("d")))), [2]);
    assert_eq!(world.relist(&[]).tracker.next_deadline(), None);
}

#[test]
fn each_spec_is_registered_once_and_starting_pods_go_first() {
    let mut world = World::new(passing);
    world
        .see(&of_spec(1, ready(&pod("a"))))
        .see(&of_spec(1, ready(&pod("b"))))
        .see(&of_spec(2, pod("c")));
    let specs: Vec<_> = std::iter::from_fn(|| world.tracker.poll_spec()).collect();
    assert_eq!(specs.iter().map(|spec| spec.key[0]).collect::<Vec<_>>(), [2, 1]);

    // The plan outlives its last Pod.
    let planned = Planned { revision_id: "web-2".into(), plan: plan([gate(READINESS)]) };
    world.tracker.handle_plan(&specs[0], &planned, world.now);
    world.relist(&[]).see(&of_spec(2, pod("d")));
    assert_eq!(&*world.view().identity.revision_id, "web-2");
    assert!(world.tracker.poll_spec().is_none());
    world.tracker.refresh_specs(world.now);
    assert_eq!(std::iter::from_fn(|| world.tracker.poll_spec()).count(), 1);
}

#[test]
fn a_ready_pod_that_has_not_opted_in_costs_no_probe_and_no_registration() {
    let unlabelled = |pod: Pod| Pod { opted_in: false, ..pod };
    let mut world = World::new(passing);
    world.relist(&[&unlabelled(ready(&pod("a")))]).run_until(5000).tracker.refresh_specs(at(5000));
    assert_eq!((world.turns(), world.probes.len()), (vec![(0, true)], 0));
    assert!(world.see(&unlabelled(pod("a"))).tracker.poll_spec().is_none());
    assert!(world.see(&unlabelled(pod("b"))).tracker.poll_spec().is_some());
}

#[test]
fn a_first_attempt_goes_before_any_number_of_retries() {
    let mut world = World::new(passing);
    for key in 0..50 {
        let spec = world.see(&of_spec(key, pod(&key.to_string()))).tracker.poll_spec().unwrap();
        world.tracker.handle_no_plan(&spec, Some(Duration::from_secs(1)), world.now);
    }
    let next = world.run_until(1000).see(&of_spec(99, pod("new"))).tracker.poll_spec();
    assert_eq!(next.unwrap().key[0], 99);
}

/// Whether a new Pod of this spec has its plan at once, with the store down.
fn is_cached(world: &mut World, key: u8) -> bool {
    world.store = None;
    world.see(&of_spec(key, pod("probe")));
    let is_planned = world.status().detail != Some(Detail::NoPlan);
    world.delete("probe");
    is_planned
}

#[test]
fn unused_plans_are_bounded_in_bytes_and_the_oldest_go_first() {
    let mut world = World::cluster([gate(READINESS)], passing);
    for key in 0..100 {
        let mut large = of_spec(key, pod("a"));
        Arc::get_mut(&mut large.spec).unwrap().json = "x".repeat(1 << 20);
        world.run_until(key.into()).see(&large).delete("a");
    }
    let cached: Vec<u8> = (0..100).filter(|&key| is_cached(&mut world, key)).collect();
    assert_eq!(cached, Vec::from_iter(69..100));
}

#[test]
fn an_unused_plan_lasts_a_day_through_any_refresh_and_is_renewed_when_next_used() {
    const DAY: u64 = 24 * 3_600_000;
    let mut world = World::cluster([gate(READINESS)], passing);
    world.see(&of_spec(1, pod("a"))).delete("a").see(&of_spec(2, pod("a"))).delete("a");
    world.run_until(DAY).tracker.refresh_specs(at(DAY));
    assert!(world.tracker.poll_spec().is_none());

    world.store = None;
    assert_eq!(world.see(&of_spec(1, pod("b"))).reason(), Reason::Probing);
    assert_eq!(world.tracker.poll_spec().unwrap().key[0], 1);
    world.delete("b").run_until(DAY + 1).tracker.refresh_specs(at(DAY + 1));
    assert_eq!([1, 2].map(|key| is_cached(&mut world, key)), [true, false]);
}
