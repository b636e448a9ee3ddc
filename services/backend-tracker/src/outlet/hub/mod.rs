//! The latest state of every backend, and who is listening to which.
//!
//! Publishing never waits for a subscriber: it notes the change in each one's backlog and wakes it.
//! A backlog that outgrows a snapshot is dropped, and the subscriber gets a snapshot instead. A
//! snapshot is a cursor into the latest state, so one that is never read costs nothing.

mod audiences;
mod backends;
mod backlog;
mod handle;
mod refusal;
mod state;
mod subscriber;
mod subscribers;
mod subscription;

pub(crate) use handle::Hub;
pub(super) use refusal::Refusal;
pub(super) use subscriber::Batch;
#[cfg(test)]
pub(super) use subscriber::MIN_BACKLOG_LIMIT;
pub(super) use subscription::{Delivery, Subscription};
