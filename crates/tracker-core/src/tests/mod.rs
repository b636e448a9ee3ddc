//! The rules, by scenario and in seeded random histories.

mod declared;
mod feeds;
mod lost;
mod nudges;
mod pace;
mod pauses;
mod pods;
mod random;
mod simulation;
mod specs;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use readyline_proto::v1::{self, GateKind, Reason};

use crate::{testing::*, *};
