//! What a tracker promises each router.

use std::collections::HashSet;

use super::verdict::Verdict;
use crate::history::{Entry, Event, Router, State};

const DECLARED: &str = "admissions of declared backends";
const EARLY: &str = "early admissions of Pods";
const READY: &str = "admissions of Ready Pods";
const HELD_PODS: &str = "Pods held through a blackout";
const HELD_DECLARED: &str = "declared backends held through a blackout";
const NEW_PODS: &str = "Pods started in a blackout";

/// No backend is routed before all of its gates can pass, or again after it was removed.
pub(super) fn never_too_soon(history: &[Entry]) -> Verdict {
    let mut verdict = Verdict::new("nothing is routed too soon", &[DECLARED, EARLY, READY]);
    let (mut open, mut routed, mut removed) = (HashSet::new(), HashSet::new(), HashSet::new());
    for entry in history {
        match &entry.event {
            Event::Opening(name) => _ = open.insert(name),
            Event::Heard { router, name, uid, state: state @ (State::Early | State::Ready) } => {
                if !routed.insert((router, uid)) {
                    continue;
                }
                verdict.count(match state {
                    State::Early => EARLY,
                    _ if router.of_pods => READY,
                    _ => DECLARED,
                });
                if !open.contains(name) {
                    verdict.violate(entry, format!("{router:?} routes to {name} before it opened"));
                } else if removed.remove(&(router, uid)) {
                    verdict
                        .violate(entry, format!("{router:?} routes to {name} after its removal"));
                }
            }
            Event::Heard { router, uid, state, .. } => {
                routed.remove(&(router, uid));
                removed.extend((*state == State::Gone).then_some((router, uid)));
            }
            _ => {}
        }
    }
    verdict
}

/// No fault withdraws a Ready Pod or a healthy declared backend, and a Pod that turns Ready while
/// the planner and the stores are down is routed before they are back.
pub(super) fn stays_routable(history: &[Entry]) -> Verdict {
    let promise = "Ready Pods and healthy backends stay routable";
    let mut verdict = Verdict::new(promise, &[HELD_PODS, HELD_DECLARED, NEW_PODS]);
    let (mut steady, mut ready, mut ready_before) =
        (HashSet::new(), HashSet::new(), HashSet::new());
    for entry in history {
        match &entry.event {
            Event::Steady(name) => _ = steady.insert(name),
            Event::Ending(name) => _ = steady.remove(name),
            Event::Stopping => break,
            Event::Heard { router, name, state: State::Ready, .. } => {
                ready.insert((*router, name));
            }
            Event::Heard { router, name, state, .. } => {
                let was_ready = ready.remove(&(*router, name));
                if was_ready && steady.contains(name) {
                    verdict.violate(entry, format!("{router:?} hears that {name} is {state:?}"));
                }
            }
            Event::BlackoutBegan => ready_before.clone_from(&ready),
            Event::BlackoutEnding(new_pod) => {
                for (router, _) in ready.intersection(&ready_before) {
                    verdict.count(if router.of_pods { HELD_PODS } else { HELD_DECLARED });
                }
                verdict.count(NEW_PODS);
                for router in Router::all().filter(|r| r.of_pods && !ready.contains(&(*r, new_pod)))
                {
                    verdict.violate(entry, format!("{router:?} does not route to {new_pod}"));
                }
            }
            _ => {}
        }
    }
    verdict
}
