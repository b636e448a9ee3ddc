//! All that the tracker needs to talk to the API server, for its sources and its writers alike:
//! the client, its errors, objects that are each read alone, a rate limit, a watch that stays up,
//! and a Lease.

mod client;
mod collection;
mod election;
mod error;
mod lease;
mod lease_object;
mod object;
pub(crate) mod protobuf;
mod rate_limit;
mod response;
mod watch;
mod watch_health;

pub(crate) use self::{
    client::ApiServer,
    collection::Collection,
    election::Fitness,
    error::{ApiError, within},
    lease::{Candidate, Elector, Fence, LeaseConfig},
    lease_object::LEASE_SECONDS,
    object::{Fields, MetadataOnly, Object},
    rate_limit::RateLimit,
    watch::{Recovery, Watch},
    watch_health::WatchHealth,
};

/// The name under which the tracker records Events.
pub(crate) const EVENT_CONTROLLER: &str = "readyline.dev/backend-tracker";

/// What to watch: each of `namespaces` or, if none is named, `None` for all.
pub(crate) fn each_or_all(namespaces: &[String]) -> impl Iterator<Item = Option<String>> {
    let all = namespaces.is_empty().then_some(None);
    namespaces.iter().cloned().map(Some).chain(all)
}
