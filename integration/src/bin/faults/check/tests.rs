//! Each check on a small history that keeps its promise, and on that history with one flaw.

use std::time::Duration;

use super::*;
use crate::{
    history::{Change, Event::*, Router, State},
    schedule::Target,
};

/// The events, a second apart.
fn timed(events: &[Event]) -> Vec<Entry> {
    let entry =
        |(event, second): (&Event, u64)| Entry { millis: second * 1000, event: event.clone() };
    events.iter().zip(0..).map(entry).collect()
}

/// Asserts that `check` passes `good`, and reports `expected` once the event at each index is
/// replaced by the one given, or left out.
#[track_caller]
fn catches(
    check: impl Fn(&[Entry]) -> Verdict,
    good: &[Event],
    flaws: &[(usize, Option<Event>, &str)],
) {
    let verdict = check(&timed(good));
    assert!(verdict.holds(), "{:?} {:?}", verdict.violations, verdict.examined);
    for (index, flaw, expected) in flaws {
        let mut events = good.to_vec();
        events.splice(*index..=*index, flaw.clone());
        let found = check(&timed(&events)).violations;
        assert!(found.iter().any(|v| v.contains(expected)), "not {expected:?}: {found:?}");
    }
}

fn put(name: &str, value: &str) -> Change {
    let name = format!("namespaces/declared/workloads/app/backends/{name}");
    Change { name, value: Some(value.to_owned()) }
}

fn deletion(name: &str) -> Change {
    Change { value: None, ..put(name, "") }
}

fn batch(watcher: usize, changes: &[(i64, Change)]) -> Event {
    Batch { watcher, changes: changes.to_vec(), has_token: true }
}

fn heard(tracker: usize, name: &str, state: State) -> Event {
    let router = Router { tracker, of_pods: name.starts_with("pod") };
    Heard { router, name: name.to_owned(), uid: name.to_owned(), state }
}

#[test]
fn no_check_passes_on_an_empty_history() {
    assert!(all(&[], None).iter().all(|verdict| !verdict.holds()));
}

#[test]
fn an_acknowledged_write_is_in_the_log_in_its_turn_and_an_abandoned_one_may_be() {
    let [abandoned, never, first, second] = ["1", "2", "3", "4"].map(|value| put("a", value));
    let log = |changes: &[&Change]| {
        batch(0, &(1..).zip(changes.iter().copied().cloned()).collect::<Vec<_>>())
    };
    let good = [
        Writing(abandoned.clone()),
        Writing(never),
        Writing(first.clone()),
        Acknowledged(first.clone()),
        Writing(second.clone()),
        Acknowledged(second.clone()),
        log(&[&first, &second, &abandoned]),
    ];
    let flaws = [
        (6, Some(log(&[&first])), "is not in the log"),
        (6, Some(log(&[&second, &first])), "is at 1, but began after 2"),
        (0, None, "nobody wrote"),
    ];
    catches(store::writes, &good, &flaws);
}

#[test]
fn a_watch_neither_skips_nor_repeats_nor_differs_from_another() {
    let changes = [put("a", "1"), put("b", "2"), deletion("a"), put("b", "3")];
    let at = |watcher, sequences: &[i64]| {
        let event = |&sequence: &i64| (sequence, changes[sequence as usize - 1].clone());
        batch(watcher, &sequences.iter().map(event).collect::<Vec<_>>())
    };
    let good = [
        Listing { watcher: 0 },
        at(0, &[]),
        at(0, &[1, 2]),
        Resumed { watcher: 0, replica: 1 },
        at(0, &[3, 4]),
        Listing { watcher: 1 },
        at(1, &[2]),
        at(1, &[4]),
    ];
    let flaws = [
        (4, Some(at(0, &[4])), "got 4 after 2"),
        (4, Some(at(0, &[2, 3, 4])), "got 2 after 2"),
        (4, Some(at(0, &[4, 3])), "got 3 after 4"),
        (3, Some(TokenRefused { watcher: 0, replica: 1 }), "refused"),
        (6, Some(at(1, &[1, 2])), "differ on namespaces/declared/workloads/app/backends/a"),
        (6, Some(at(1, &[])), "differ on namespaces/declared/workloads/app/backends/b"),
        (7, Some(batch(1, &[(4, put("b", "other"))])), "4 is"),
    ];
    catches(store::watches, &good, &flaws);
}

#[test]
fn a_backend_is_routed_only_between_its_opening_and_its_removal() {
    let good = [
        heard(0, "vm", State::Waiting),
        Opening("vm".into()),
        heard(0, "vm", State::Ready),
        Opening("pod".into()),
        heard(0, "pod", State::Early),
        heard(0, "pod", State::Gone),
        heard(1, "pod", State::Ready),
    ];
    let flaws = [
        (0, Some(heard(0, "vm", State::Ready)), "vm before it opened"),
        (3, None, "pod before it opened"),
        (6, Some(heard(0, "pod", State::Ready)), "after its removal"),
    ];
    catches(routing::never_too_soon, &good, &flaws);
}

#[test]
fn only_its_ending_withdraws_a_ready_backend_and_a_blackout_holds_no_pod_back() {
    let good = [
        Steady("pod".into()),
        Steady("vm".into()),
        heard(0, "pod", State::Early),
        heard(0, "pod", State::Waiting),
        heard(0, "pod", State::Ready),
        heard(0, "vm", State::Ready),
        BlackoutBegan,
        heard(0, "pod-new", State::Ready),
        heard(1, "pod-new", State::Ready),
        BlackoutEnding("pod-new".into()),
        Ending("pod".into()),
        heard(0, "pod", State::Waiting),
    ];
    let flaws = [
        (10, None, "pod is Waiting"),
        (11, Some(heard(0, "vm", State::Gone)), "vm is Gone"),
        (8, None, "does not route to pod-new"),
    ];
    catches(routing::stays_routable, &good, &flaws);
}

#[test]
fn after_a_pause_nothing_is_judged_on_old_evidence() {
    let sent = |name: &str, state| Streamed { tracker: 1, name: name.to_owned(), state };
    let good = [
        sent("early", State::Early),
        sent("deleted", State::Waiting),
        sent("vm", State::Waiting),
        UpInPause("vm".into()),
        ReadyInPause("early".into()),
        ReplacedInPause("deleted".into()),
        sent("deleted", State::Gone),
        sent("early", State::Ready),
        sent("vm", State::Ready),
        CaughtUp,
        sent("early", State::Gone),
    ];
    let flaws = [
        (6, Some(sent("deleted", State::Early)), "admits deleted"),
        (7, Some(sent("early", State::Waiting)), "withdraws early"),
        (8, Some(sent("vm", State::Held)), "holds vm"),
        (8, None, "never admits vm"),
    ];
    catches(pauses::catches_up_first, &good, &flaws);

    // Without any one kind of backend, or a tracker that knew it, too little was examined.
    for missing in 0..6 {
        let mut events = good.to_vec();
        events.remove(missing);
        assert!(!pauses::catches_up_first(&timed(&events)).holds(), "{:?}", good[missing]);
    }
}

#[test]
fn trackers_agree_with_each_other_and_their_sources_early_pods_aside() {
    let mut good = vec![
        batch(0, &[(1, put("vm", "1"))]),
        Opening("vm".into()),
        Pod("pod".into(), State::Waiting),
        heard(0, "pod", State::Early),
        heard(1, "pod", State::Waiting),
        heard(0, "vm", State::Ready),
        heard(0, "pod-old", State::Ready),
        Healed,
    ];
    good.extend(Router::all().map(|router| Stale(router, false)));
    good.extend([heard(1, "vm", State::Ready), heard(0, "pod-old", State::Gone)]);
    good.push(Pod("pod".into(), State::Gone));
    good.extend([0, 1].map(|tracker| heard(tracker, "pod", State::Gone)));
    good.push(batch(0, &[(2, deletion("vm"))]));
    good.extend([0, 1].map(|tracker| heard(tracker, "vm", State::Gone)));
    let flaws = [
        (13, None, r#"never agreed on {"pod-old"}"#),
        (19, None, r#"never agreed on {"vm"}"#),
        (14, Some(Pod("pod".into(), State::Ready)), r#"never agreed on {"pod"}"#),
        (12, Some(heard(1, "vm", State::Waiting)), "took 8000 ms"),
        (17, None, "stood still"),
        (8, None, "stayed stale"),
    ];
    let within = |seconds| {
        move |history: &[Entry]| {
            agreement::trackers_agree(history, Some(Duration::from_secs(seconds)))
        }
    };
    catches(within(2), &good, &flaws);
    assert_eq!(within(1)(&timed(&good)).violations, ["at 19000 ms: they took 2000 ms"]);
}

#[test]
fn a_crash_is_a_violation() {
    let crash = Crashed(Target::Planner, "exit status: 101".into());
    assert_eq!(no_crash(&timed(&[crash])).violations, ["at 0 ms: Planner: exit status: 101"]);
}
