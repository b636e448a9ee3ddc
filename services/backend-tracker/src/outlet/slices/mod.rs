//! Writes EndpointSlices for the Services that ask for them, while this tracker holds the Lease.
//!
//! ```text
//! every replica:  watches --> monitor --> rows in `status`
//!                        \--> health  --> metrics, and fitness for the Lease
//!
//! the leader:     watches --> dispatcher --> mailbox --> worker --> events --> API server
//!                                   (one for each Service) |
//!                         hub --> workload --> reconciler (backends, layout) --> api --> API server
//! ```
//!
//! `service`, `dispatcher`, `backends` and `layout` do no I/O. A worker is an ordinary subscriber
//! of the hub, so a slow API server delays no router.

mod api;
mod backends;
mod dispatcher;
mod events;
mod hand_over;
mod health;
mod layout;
mod leader;
mod mailbox;
mod model;
mod monitor;
mod options;
mod reconciler;
mod service;
mod shared_failures;
mod stored;
#[cfg(test)]
mod tests;
mod throttle;
mod warning;
mod watches;
mod wire;
mod worker;
mod workload;
mod writer;
mod zones;

pub(crate) use self::{options::SliceOptions, writer::SliceWriter};
