//! The promises, each a pure function of a history.
//!
//! A check that had nothing to examine fails. Each has been seen to catch a bug in the product,
//! planted or real.

mod agreement;
mod pauses;
mod routing;
mod store;
#[cfg(test)]
mod tests;
mod verdict;

use std::time::Duration;

pub(crate) use self::{agreement::Agreement, verdict::Verdict};
use crate::history::{Entry, Event};

pub(crate) fn all(history: &[Entry], agree_within: Option<Duration>) -> [Verdict; 7] {
    [
        store::writes(history),
        store::watches(history),
        routing::never_too_soon(history),
        routing::stays_routable(history),
        pauses::catches_up_first(history),
        agreement::trackers_agree(history, agree_within),
        no_crash(history),
    ]
}

fn no_crash(history: &[Entry]) -> Verdict {
    let mut verdict = Verdict::new("no service crashes", &["faults"]);
    for entry in history {
        match &entry.event {
            Event::Injected(_) => verdict.count("faults"),
            Event::Crashed(target, how) => verdict.violate(entry, format!("{target:?}: {how}")),
            _ => {}
        }
    }
    verdict
}
