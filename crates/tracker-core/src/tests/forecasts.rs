//! The pace for an app that fails its probe for about as long at every start.

use std::{cell::Cell, rc::Rc};

use super::{pods::READINESS, *};

/// An app that refuses connections until the first time, and answers 503 until the second.
struct Starts {
    world: World,
    turns: Rc<Cell<(u64, u64)>>,
    period: i32,
}

impl Starts {
    fn new(period: i32) -> Self {
        let turns = Rc::new(Cell::new((0, 0)));
        let own = turns.clone();
        let world = World::new(move |_, _, time| match own.get() {
            (opens, _) if time < opens => REFUSED,
            (_, passes) if time < passes => BUSY,
            _ => PASS,
        });
        Self { world, turns, period }
    }

    /// How late it was heard, how many requests it got, and the last gap between two of them.
    fn start(&mut self, opens: u64, passes: u64) -> (u64, usize, u64) {
        let began = millis(self.world.now);
        let uid = began.to_string();
        self.turns.set((began + opens, began + passes));
        self.world.declare(&Declaration {
            identity: identity("default/web", &uid),
            declared_at: at(began),
            ..declaration([gate(READINESS).period(self.period)])
        });
        let heard = self.world.run_until(began + passes + 10_000).turns_of(&uid)[0].0;
        self.world.tracker.handle_removal(&uid.as_str().into(), self.world.now);
        let mut requests = self.world.probes_of(&uid, READINESS);
        requests.retain(|time| (began + opens..=heard).contains(time));
        let gap = heard - requests.iter().nth_back(1).unwrap_or(&heard);
        (heard - began - passes, requests.len(), gap)
    }
}

#[test]
fn from_the_second_start_it_is_heard_within_a_short_gap() {
    let (mut starts, mut random) = (Starts::new(10), fastrand::Rng::with_seed(1));
    assert!(starts.start(0, 60_000).2 > 590);
    let mut late: Vec<u64> =
        (0..41).map(|_| starts.start(0, random.u64(57_000..63_000)).0).collect();
    late.sort_unstable();
    // One that is slower than all before it may fall outside the window.
    assert!(late[20] <= 20 && late[38] <= 50, "{late:?}");
}

#[test]
fn no_start_gets_more_requests_or_is_heard_three_times_later() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let (period, usual) = (random.choice([1, 10]).unwrap(), random.u64(3000..200_000));
        let opens = random.choice([0, usual / 2]).unwrap();
        let passes = random.u64(opens..usual * 5 / 4);
        let mut learned = Starts::new(period);
        learned.start(opens, usual);
        let (ours, plain) =
            (learned.start(opens, passes), Starts::new(period).start(opens, passes));
        let case = format!("{usual} {opens} {passes}: {ours:?}, {plain:?}");
        // The last request is the one that passes, wherever it falls.
        assert!(ours.1 <= plain.1 + 1, "{case}");
        assert!(ours.2 <= 3 * plain.2 && ours.2 <= 1000 * period as u64, "{case}");
    }
}

#[test]
fn the_fast_pace_takes_only_what_the_budget_has_to_spare() {
    let mut starts = Starts::new(10);
    starts.start(0, 60_000);
    let (world, began) = (&mut starts.world, 70_000);
    starts.turns.set((0, u64::MAX));
    let declare = |world: &mut World, workload: &str, uid: &str| {
        let (identity, declared_at) = (identity(workload, uid), world.now);
        world.declare(&Declaration { identity, declared_at, ..declaration([gate(READINESS)]) });
    };
    (0..100).for_each(|n| declare(world, "default/web", &n.to_string()));
    declare(world.run_until(began + 59_000), "default/other", "new");
    world.run_until(began + 61_000);
    let sent = world.probes.iter().filter(|(time, ..)| *time > began + 60_000).count();
    assert!((400..=520).contains(&sent), "{sent}");
    assert!(after(world.probes_of("new", READINESS), began + 60_000).len() >= 48);
}

#[test]
fn a_start_that_the_kubelet_passed_first_counts_too() {
    let mut world = World::cluster([gate(READINESS)], |_, _, _| BUSY);
    world.see(&pod("a")).run_until(60_000).see(&ready(&pod("a"))).delete("a");
    let mut second = pod("b");
    second.containers[0].running = Some((60, at(60_000)));
    let later = after(world.see(&second).run_until(121_000).probes_of("b", READINESS), 120_000);
    assert!(later[1] - later[0] <= 50, "{later:?}");
}

#[test]
fn a_start_after_a_restart_teaches_nothing() {
    let mut world = World::cluster([gate(READINESS)], |_, _, _| BUSY);
    let mut first = pod("a");
    first.containers[0].has_restarted = true;
    world.see(&first).run_until(60_000).see(&ready(&first)).delete("a");
    let mut second = pod("b");
    second.containers[0].running = Some((60, at(60_000)));
    let later = after(world.see(&second).run_until(122_000).probes_of("b", READINESS), 120_000);
    assert!(later[1] - later[0] >= 590, "{later:?}");
}
