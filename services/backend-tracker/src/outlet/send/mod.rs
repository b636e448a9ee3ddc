//! Bounds the memory that waits for clients to read it, over all calls together.
//!
//! hyper stops polling a response whose client does not read, and keeps what it already has. So
//! each frame is charged to its call until the transport drops it, and a call gets its next frame
//! only when little of its own is waiting. The hub bounds backlogs against the same budget.

mod account;
mod body;
mod budget;
mod ledger;
mod service;
#[cfg(test)]
mod socket_tests;
#[cfg(test)]
mod tests;

pub(super) use account::Account;
pub(super) use body::{Streamed, streamed};
pub(crate) use budget::{DEFAULT_BUDGET_MIB, SendBudget};
pub(crate) use service::Budgeted;
