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
