//! The tracker's metrics and spans, all worked out from what passes through the driver. The core
//! knows nothing of them, and the driver reports a change only once the hub has it.
//!
//! Nothing is kept for a backend that is routable, and nothing here has a timer.

mod counts;
mod health;
mod instruments;
mod nodes;
mod nudges;
mod recorder;
mod routers;
mod start;
#[cfg(test)]
mod tests;

pub(crate) use recorder::Telemetry;
