//! Nudges: changing a Pod's annotation makes its kubelet run the pending readiness probes at once.
//!
//! A Pod's own rules (`pod::nudges`) say when it is due. It then waits in the `queue` until the
//! driver may write, and `nodes` keeps track of the kubelets on which nudges bring nothing.
//!
//! An exec probe with a `successThreshold` above 1 gets no nudge, since nudges would bring its
//! passes closer together than its author asked.

mod nodes;
mod queue;
mod report;

use std::{sync::Arc, time::Duration};

pub use self::report::{NudgeEffect, NudgeProgress, NudgeResponse, NudgeView};
pub(super) use self::{
    nodes::Nodes,
    queue::{Queue, Ticket},
};
use super::Identity;

/// A kubelet that acts on a nudge has reported the result by then. It may first wait for up to a
/// second, for its next listing of containers.
pub(super) const RESPONSE_TIME: Duration = Duration::from_secs(2);

/// The value of the annotation. Every replica makes the same one, so a second patch stores nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NudgeValue {
    /// A digest of the IDs of the Pod's containers.
    pub instances: u64,
    /// Counted from 1.
    pub attempt: u8,
}

/// Write `value` to the Pod, and hand the order back with the outcome.
#[derive(Clone, Debug)]
pub struct NudgeOrder {
    pub identity: Arc<Identity>,
    pub value: NudgeValue,
}

impl NudgeValue {
    pub fn parse(text: &str) -> Option<Self> {
        let (instances, attempt) = text.split_once('-')?;
        let instances = u64::from_str_radix(instances, 16).ok()?;
        Some(Self { instances, attempt: attempt.parse().ok()? })
    }
}

impl std::fmt::Display for NudgeValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}-{}", self.instances, self.attempt)
    }
}
