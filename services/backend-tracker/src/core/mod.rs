//! The tracker's rules, without I/O.
//!
//! Declarations, Pods, probe results and the time go in through the `handle_*` methods of [`Tracker`].
//! Changes for routers and probe orders come out of [`Tracker::poll_output`], and
//! [`Tracker::next_deadline`] says when to call [`Tracker::handle_timeout`].

mod budget;
mod check;
mod context;
mod declared;
mod nudge;
mod outcome;
mod pace;
mod plan;
mod pod;
mod specs;
#[cfg(test)]
pub(crate) mod tests;
mod time;
mod tracker;
mod view;

pub(crate) use budget::Budgets;
use context::Context;
pub(crate) use context::{Output, ProbeId, ProbeOrder};
pub(crate) use declared::{Declaration, Report};
pub(crate) use nudge::{
    NudgeEffect, NudgeOrder, NudgeProgress, NudgeResponse, NudgeValue, NudgeView,
};
pub(crate) use outcome::{Failure, Outcome};
pub(crate) use plan::{Action, Gate, HttpGet, Plan, Protocol};
pub(crate) use pod::{Container, FeedId, Pod, ReadyCondition, Startup};
pub(crate) use specs::{Planned, Spec, SpecKey};
pub(crate) use time::Time;
pub(crate) use tracker::{EarlyRouting, Tracker};
pub(crate) use view::{
    BackendView, Detail, Explanation, GateView, Hostname, Identity, NamedPort, Status, Uid, Warning,
};
