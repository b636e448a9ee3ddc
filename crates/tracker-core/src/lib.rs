//! The tracker's rules, without I/O.
//!
//! Declarations, Pods, probe results and the time go in through the `handle_*` methods of [`Tracker`].
//! Changes for routers and probe orders come out of [`Tracker::poll_output`], and
//! [`Tracker::next_deadline`] says when to call [`Tracker::handle_timeout`]. Each turn begins
//! with [`Tracker::handle_wake`], by which the core notices that its process was paused.
//!
//! This crate serves `readyline-backend-tracker`, and makes no promise to other programs.

#![allow(missing_docs, reason = "an item that its name explains gets no comment")]

mod budget;
mod check;
mod context;
mod declared;
mod forecast;
mod lost;
mod messages;
mod nudge;
mod outcome;
mod pace;
mod plan;
mod pod;
mod sources;
mod specs;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod time;
mod tracker;
mod view;

pub use budget::Budgets;
use context::Context;
pub use context::{Output, ProbeId, ProbeOrder};
pub use declared::{Declaration, Report};
pub use lost::{
    Guard, Heartbeat, Loss, LossOutcome, LostNodesMode, LostNodesSettings, MarkOrder, MarkProgress,
    MarkResult, NodeCounts, NodeEvent, NodeReport, NodeState, NodeView, PodOnNode, Reply,
};
pub use nudge::{NudgeEffect, NudgeOrder, NudgeProgress, NudgeResponse, NudgeValue, NudgeView};
pub use outcome::{Failure, Outcome, Redirect};
pub use plan::{Action, Gate, HttpGet, Plan, Protocol};
pub use pod::{
    Cause, Container, Exit, Obstacles, Origin, Pod, ReadyCondition, Startup, node_clock_correction,
};
pub use sources::{FIRST_LIST, FIRST_SYNC, FeedId, Freshness, Source, Sources, Subject};
pub use specs::{Planned, Spec, SpecKey};
pub use time::Time;
pub use tracker::{Departure, EarlyRouting, Tracker};
pub use view::{
    BackendView, Detail, Explanation, GateView, Hostname, Identity, NamedPort, RevisionId,
    Routability, Status, Uid, Warning,
};
