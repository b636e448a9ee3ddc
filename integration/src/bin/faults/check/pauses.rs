//! What a tracker promises after a long pause.

use std::collections::{HashMap, HashSet};

use super::verdict::Verdict;
use crate::history::{Entry, Event, State};

const TURNED_READY: &str = "early Pods that turned Ready";
const REPLACED: &str = "starting Pods whose address was taken";
const CAME_UP: &str = "declared backends that came up in time";

/// No deleted Pod is admitted, no Ready Pod is withdrawn, and no declared backend that came up
/// within its startup allowance is held. Each backend counts once for each tracker that knew it.
pub(super) fn catches_up_first(history: &[Entry]) -> Verdict {
    let promise = "after a long pause, a tracker catches up before it judges";
    let mut verdict = Verdict::new(promise, &[TURNED_READY, REPLACED, CAME_UP]);
    let mut states: HashMap<(usize, &String), State> = HashMap::new();
    let (mut ready, mut replaced, mut up) = (HashSet::new(), HashSet::new(), HashSet::new());
    for entry in history {
        let mut examine = |subject, name, state| {
            let known = [0, 1].map(|tracker| (tracker, name)).into_iter();
            let known: Vec<_> = known.filter(|key| states.get(key) == Some(&state)).collect();
            known.iter().for_each(|_| verdict.count(subject));
            known
        };
        match &entry.event {
            Event::ReadyInPause(name) => ready.extend(examine(TURNED_READY, name, State::Early)),
            Event::ReplacedInPause(name) => {
                replaced.extend(examine(REPLACED, name, State::Waiting))
            }
            Event::UpInPause(name) => up.extend(examine(CAME_UP, name, State::Waiting)),
            Event::Streamed { tracker, name, state } => {
                let (key, is_routed) =
                    ((*tracker, name), matches!(state, State::Early | State::Ready));
                states.insert(key, *state);
                if is_routed && replaced.contains(&key) {
                    verdict.violate(
                        entry,
                        format!("tracker {tracker} admits {name}, which is deleted"),
                    );
                } else if !is_routed && ready.contains(&key) {
                    verdict.violate(
                        entry,
                        format!("tracker {tracker} withdraws {name}, which is Ready"),
                    );
                } else if *state == State::Held && up.remove(&key) {
                    verdict.violate(
                        entry,
                        format!("tracker {tracker} holds {name}, which came up in time"),
                    );
                } else if is_routed {
                    up.remove(&key);
                }
            }
            Event::CaughtUp => {
                for (tracker, name) in up.drain() {
                    verdict.violate(entry, format!("tracker {tracker} never admits {name}"));
                }
                ready.clear();
            }
            _ => {}
        }
    }
    verdict
}
