//! How the core's verdicts reach routers: a hub that holds the latest state, and the outlets
//! that read from it. The nudger reaches the routers that read only Kubernetes.

mod encode;
mod hub;
mod nudger;
mod scope;
mod send;
mod service;
mod size;
mod slices;
mod stream;
#[cfg(test)]
mod tests;
mod xds;

pub(crate) use hub::Hub;
pub(crate) use nudger::{NudgeOutcome, Nudger};
pub(crate) use send::{DEFAULT_BUDGET_MIB, SendBudget};
pub(crate) use service::{QUESTION_QUEUE, Question, Service};
pub(crate) use slices::{SliceOptions, SliceWriter};
pub(crate) use xds::Ads;
