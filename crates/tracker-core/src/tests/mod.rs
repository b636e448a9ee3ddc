//! The rules, by scenario and in seeded random histories.

mod declared;
mod feeds;
mod forecasts;
mod lost;
mod nudges;
mod pace;
mod pauses;
mod pods;
mod random;
mod simulation;
mod specs;
mod startups;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use readyline_proto::v1::{self, GateKind, Reason};

use crate::{testing::*, *};

/// The seeds of a simulation, and how many they are. `READYLINE_HISTORIES` asks for more than
/// `usual`, and `READYLINE_FIRST_SEED` for other ones.
fn seeds(usual: u64) -> (std::ops::Range<u64>, u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let (first, count) =
        (setting("READYLINE_FIRST_SEED", 0), setting("READYLINE_HISTORIES", usual));
    (first..first + count, count)
}
