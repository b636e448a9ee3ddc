//! Follows a Readyline tracker's stream of backends.
//!
//! ```no_run
//! use readyline_client::{Scope, Subscription, Update};
//!
//! # async fn route() -> Result<(), Box<dyn std::error::Error>> {
//! let tracker = tonic::transport::Endpoint::from_static("http://127.0.0.1:7470");
//! let mut subscription = Subscription::new([tracker], Scope::Workload("default/hello".parse()?));
//! loop {
//!     if let Update::Changed(_) = subscription.next().await? {
//!         let routable = subscription.backends().filter(|backend| backend.ready()).count();
//!         println!("{routable} backends can take traffic");
//!     }
//! }
//! # }
//! ```

mod subscription;
mod view;

pub use readyline_proto::{WorkloadName, v1::Backend};
pub use subscription::{Refused, Scope, Subscription, Update};
