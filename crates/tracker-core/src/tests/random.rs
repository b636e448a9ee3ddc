//! Seeded random plans, apps and owners, checked against what must hold for all of them.

use std::{cell::RefCell, collections::HashSet, rc::Rc};

use fastrand::Rng;

use super::*;

fn random_plan(rng: &mut Rng) -> Vec<GateSpec> {
    let ids = ["a/startup", "a/readiness", "a/connect", "a/liveness", "b/startup", "b/readiness"];
    let mut specs = Vec::new();
    for id in ids {
        let spec = gate(id).delay(rng.i32(0..3)).period(rng.i32(1..3)).failures(rng.i32(1..4));
        let spec = if id.ends_with("readiness") { spec.successes(rng.i32(1..3)) } else { spec };
        match rng.u8(0..6) {
            0 => specs.push(spec.exec()),
            1..=3 => specs.push(spec),
            _ => {}
        }
    }
    specs
}

#[test]
fn no_backend_is_ready_before_every_gate_has_passed_for_its_instance() {
    let mut ready_steps = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut declared = Declaration {
            instance: "x".repeat(rng.usize(0..2)),
            ..declaration(random_plan(&mut rng))
        };
        let passed = Rc::new(RefCell::new(HashSet::<String>::new()));
        let (mut app_rng, seen) = (rng.fork(), passed.clone());
        let mut world = World::of(&declared, move |gate, _| {
            let others = [REFUSED, BUSY, HANG, Outcome::BrokenBody, Outcome::NoSocket];
            let outcome = others.get(app_rng.usize(0..12)).copied().unwrap_or(PASS);
            seen.borrow_mut().extend(outcome.is_pass().then(|| gate.to_owned()));
            outcome
        });

        for _ in 0..60 {
            let now = millis(world.now) + rng.u64(1..1500);
            world.run_until(now);
            let gates = declared.plan.gates.clone();
            if world.status().is_ready() {
                ready_steps += 1;
                for gate in gates.iter().filter(|gate| gate.kind != GateKind::Liveness) {
                    let reported = declared.reports.iter().any(|r| r.gate == gate.id && r.passed);
                    let probed = passed.borrow().contains(&gate.id)
                        && world.now >= declared.declared_at + gate.timing.delay;
                    let ok = if gate.action.is_some() { probed } else { reported };
                    assert!(ok, "seed {seed}: ready at {now} without {}", gate.id);
                }
            }
            match (rng.u8(0..12), rng.choice(&gates)) {
                (0, _) => {
                    declared.generation.0 += 1;
                    (declared.declared_at, declared.reports) = (world.now, Vec::new());
                    passed.borrow_mut().clear();
                }
                (1..=6, Some(gate)) => {
                    declared.reports.retain(|report| report.gate != gate.id);
                    let passed = rng.u8(0..8) > 0;
                    declared.reports.push(Report { gate: gate.id.clone(), passed, at: world.now });
                }
                _ => {}
            }
            world.declare(&declared);
        }
        world.tracker.handle_removal(&declared.identity.uid, world.now);
        assert!(world.run_until(1_000_000).tracker.is_empty(), "seed {seed} leaks");
    }
    assert!(ready_steps > 2000, "only {ready_steps} steps were ready, so little was checked");
}
