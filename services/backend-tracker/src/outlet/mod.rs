//! How the core's verdicts reach routers: a hub that holds the latest state, and the outlets
//! that read from it. Nudges and marks reach the routers that read only Kubernetes.

mod encode;
mod encode_nodes;
mod hub;
mod mark;
mod nudge;
mod pod_writer;
mod scope;
mod send;
mod service;
mod size;
mod slices;
mod stream;
#[cfg(test)]
mod tests;
mod turns;
mod xds;

pub(crate) use hub::Hub;
pub(crate) use mark::warn_without_right;
pub(crate) use pod_writer::{PodWriter, WriteOutcome};
pub(crate) use send::{DEFAULT_BUDGET_MIB, SendBudget};
pub(crate) use service::{QUESTION_QUEUE, Question, Service};
pub(crate) use slices::{SliceOptions, SliceWriter};
pub(crate) use xds::Ads;
