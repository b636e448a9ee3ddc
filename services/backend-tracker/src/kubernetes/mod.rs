//! All that the tracker needs to talk to the API server, for its sources and its writers alike:
//! the client, its errors, a rate limit, a watch that stays up, and a Lease.

mod client;
mod election;
mod error;
mod lease;
mod rate_limit;
mod watch;

pub(crate) use self::{
    client::ApiServer,
    error::{ApiError, within},
    lease::{Elector, Fence, LeaseConfig},
    rate_limit::RateLimit,
    watch::{Recovery, follow},
};

/// What to watch: each of `namespaces` or, if none is named, `None` for all.
pub(crate) fn each_or_all(namespaces: &[String]) -> impl Iterator<Item = Option<String>> {
    let all = namespaces.is_empty().then_some(None);
    namespaces.iter().cloned().map(Some).chain(all)
}
