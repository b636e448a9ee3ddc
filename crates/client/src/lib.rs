//! Follows a Readyline tracker's stream of backends, for routers written in Rust.
//!
//! A [`Subscription`] is the stream itself, kept up across failures. A [`LiveView`] follows one in
//! the background, and tells any number of tasks where to send a request now. A tracker that
//! has roles needs [`Credentials`]: see [`Subscription::with_credentials`].
//!
//! [`LiveView::attempts`], [`LiveView::channel`] and [`LiveView::ejecting`] also pass over a backend
//! that does not accept connections, without waiting for the tracker to withdraw it.
//!
//! ```no_run
//! use readyline_client::{LiveView, Scope, Subscription};
//! use tonic::transport::Endpoint;
//!
//! # async fn route() -> Result<(), Box<dyn std::error::Error>> {
//! let trackers = ["http://tracker-0:7473", "http://tracker-1:7473"].map(Endpoint::from_static);
//! let view = LiveView::new(Subscription::new(trackers, Scope::Workload("default/hello".parse()?)));
//! let routable = view.wait().await?;
//! println!("send the request to {}", routable[0]);
//! # Ok(())
//! # }
//! ```
//!
//! # When a backend fails
//!
//! | To pick with | Ejection | Retry |
//! |---|---|---|
//! | [`LiveView::channel`] | built in | built in |
//! | [`LiveView::attempts`] | report each [`Attempt`] | take the next; see [`Resendable`] |
//! | [`LiveView::discover`] | wrap with [`LiveView::ejecting`] | put `tower::retry` above it |
//! | [`LiveView::routable`], [`LiveView::wait`] | none | none |
//!
//! `tower::retry` does not know which backends were tried. With the other two, a backend that
//! refuses for 30 s is tried at 0.5, 1.5, 3.5, 7.5, 15.5 and 25.5 s, and those six requests are
//! answered by others. One that stops being routable, or changes its address, starts afresh.
//!
//! Only connecting is judged: a request that fails after it was sent ejects nothing, and one on an
//! open connection to a lost node waits for the caller's own timeout or keep-alive. No message is
//! sent twice, but a backend that recovers just as a queued call of `channel` is moved can see the
//! headers of a call that is then reset.
//!
//! # When a tracker fails
//!
//! - If the stream ends, is silent for 12 s or outlives its token, or the tracker has not synced,
//!   the next tracker is tried, after 10 ms at first and 500 ms at most.
//! - If the tracker is stale, the others are asked at each heartbeat. A new stream's stale snapshot
//!   is taken only if no current tracker is found within 1 s.
//! - If the tracker refuses, as for a namespace that it does not watch, [`Subscription::next`]
//!   returns [`Refused`]. A view goes on trying.
//!
//! Only a complete snapshot replaces the view. Until then [`LiveView::is_stale`] is true, and a
//! router should keep routing.

mod attempts;
mod balance;
mod channel;
mod connection;
mod credentials;
mod ejecting;
mod ejections;
mod known;
mod live;
mod resendable;
mod subscription;
#[cfg(test)]
mod tests;

pub use attempts::{Attempt, Attempts};
pub use balance::Discovery;
pub use channel::BalancedChannel;
pub use connection::Connection;
pub use credentials::{Credentials, CredentialsError};
pub use ejecting::Ejecting;
pub use live::LiveView;
pub use readyline_proto::{WorkloadName, v1::Backend};
pub use resendable::Resendable;
pub use subscription::{Refused, Scope, Subscription, Update};
