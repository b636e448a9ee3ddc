//! What revision-state promises its writers and watchers.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use super::verdict::Verdict;
use crate::{
    clients::writer::NAMESPACE,
    history::{Change, Entry, Event},
};

const WRITES: &str = "acknowledged writes";
const EVENTS: &str = "events";
const RESUMES: &str = "resumptions";
const LISTINGS: &str = "listings";

type Objects<'a> = BTreeMap<&'a str, &'a str>;

fn apply<'a>(objects: &mut Objects<'a>, change: &'a Change) {
    match &change.value {
        Some(value) => objects.insert(&change.name, value),
        None => objects.remove(&*change.name),
    };
}

/// The change that was first seen at each sequence, by any watcher.
fn log(history: &[Entry]) -> BTreeMap<i64, (&Entry, &Change)> {
    let mut log = BTreeMap::new();
    for entry in history {
        if let Event::Batch { changes, .. } = &entry.event {
            for (sequence, change) in changes {
                log.entry(*sequence).or_insert((entry, change));
            }
        }
    }
    log
}

/// Every acknowledged write is in the log, after all that were acknowledged before it began, and
/// the log has nothing that was not written. `watches` ties the log to what is stored.
pub(super) fn writes(history: &[Entry]) -> Verdict {
    let mut verdict = Verdict::new("no acknowledged write is lost", &[WRITES]);
    let log = log(history);
    // A registration or deletion that was sent again may take effect again.
    let first_sequences: HashMap<&Change, i64> =
        log.iter().rev().map(|(&sequence, &(_, change))| (change, sequence)).collect();
    let (mut floors, mut acknowledged) = (HashMap::new(), 0);
    for entry in history {
        match &entry.event {
            Event::Writing(change) => _ = floors.entry(change).or_insert(acknowledged),
            Event::Acknowledged(change) => {
                verdict.count(WRITES);
                match first_sequences.get(change) {
                    Some(&sequence) => acknowledged = sequence.max(acknowledged),
                    None => verdict.violate(entry, format!("{change:?} is not in the log")),
                }
            }
            _ => {}
        }
    }
    for (&sequence, &(entry, change)) in &log {
        match floors.get(change) {
            Some(&floor) if sequence <= floor => {
                verdict.violate(
                    entry,
                    format!("{change:?} is at {sequence}, but began after {floor}"),
                );
            }
            // The others are the trackers' revisions of Pods.
            None if change.name.split('/').nth(1) == Some(NAMESPACE) => {
                verdict.violate(entry, format!("nobody wrote {change:?}"));
            }
            _ => {}
        }
    }
    verdict
}

enum Stage<'a> {
    Listing(Objects<'a>),
    /// The next event will say which state of the store this should be.
    Listed(Objects<'a>),
    After(i64),
}

/// Each watcher gets consecutive sequences across replicas and resumptions, all get the same
/// change at each, and a listing is what the log before its next event adds up to.
pub(super) fn watches(history: &[Entry]) -> Verdict {
    let promise = "watches are ordered, unique, gapless and resumable";
    let mut verdict = Verdict::new(promise, &[EVENTS, RESUMES, LISTINGS]);
    let (log, mut stages, mut listings) = (log(history), HashMap::new(), Vec::new());
    for entry in history {
        match &entry.event {
            Event::Listing { watcher } => {
                _ = stages.insert(watcher, Stage::Listing(Objects::new()))
            }
            Event::Resumed { .. } => verdict.count(RESUMES),
            // No watcher falls anywhere near as far behind as compaction reaches.
            Event::TokenRefused { watcher, replica } => {
                verdict
                    .violate(entry, format!("replica {replica} refused watcher {watcher}'s token"));
            }
            Event::Batch { watcher, changes, has_token } => {
                let stage = stages.entry(watcher).or_insert(Stage::After(0));
                for (sequence, change) in changes {
                    verdict.count(EVENTS);
                    let (_, first) = log[sequence];
                    if first != change {
                        verdict.violate(entry, format!("{sequence} is {first:?} and {change:?}"));
                    }
                    if let Stage::Listing(objects) = stage {
                        apply(objects, change);
                        continue;
                    }
                    match mem::replace(stage, Stage::After(*sequence)) {
                        Stage::Listed(objects) => listings.push((*sequence, entry, objects)),
                        Stage::After(last) if *sequence != last + 1 => {
                            verdict.violate(
                                entry,
                                format!("watcher {watcher} got {sequence} after {last}"),
                            );
                        }
                        _ => {}
                    }
                }
                if let (Stage::Listing(objects), true) = (&mut *stage, has_token) {
                    *stage = Stage::Listed(mem::take(objects));
                }
            }
            _ => {}
        }
    }

    listings.sort_by_key(|&(next, ..)| next);
    let (mut stored, mut log) = (Objects::new(), log.into_iter().peekable());
    for (next, entry, listed) in listings {
        while let Some((_, (_, change))) = log.next_if(|&(sequence, _)| sequence < next) {
            apply(&mut stored, change);
        }
        verdict.count(LISTINGS);
        let mut names = stored.keys().chain(listed.keys());
        if let Some(name) = names.find(|&name| stored.get(name) != listed.get(name)) {
            verdict
                .violate(entry, format!("the listing before {next} and the log differ on {name}"));
        }
    }
    verdict
}
