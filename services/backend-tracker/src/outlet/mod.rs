//! How the core's verdicts reach routers: a hub that holds the latest state, and the gRPC service
//! that streams from it.

mod backlog;
mod coverage;
mod encode;
mod hub;
mod service;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use coverage::{Coverage, FIRST_LIST, FIRST_SYNC, Source};
pub(crate) use hub::Hub;
pub(crate) use service::Service;
