//! The rules, by scenario and in seeded random histories.

mod declared;
mod nudges;
mod pace;
mod pods;
mod random;
mod simulation;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use readyline_proto::v1::{self, GateKind, Reason};

use crate::{testing::*, *};
