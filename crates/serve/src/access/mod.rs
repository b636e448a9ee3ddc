//! Who may do what.
//!
//! ```text
//! call --> layer --> guard: who is it (certificate, token)? has it the method's role? within limits?
//!            |
//!            +--> handler: Caller::check(namespace)
//! ```
//!
//! The guard also checks the open streams every second, and ends those that have lost their right.
//! A lost binding gives `PERMISSION_DENIED`, and a token or certificate that is not valid any more
//! `UNAUTHENTICATED`. Such a certificate's connection is closed too, so that its client presents a
//! new one.

mod caller;
mod guard;
mod layer;
mod methods;
mod options;
mod proof;
mod quota;
mod review;
mod roles;
mod streams;
mod token_cache;
mod tokens;

pub use caller::Caller;
pub(crate) use guard::Guard;
pub(crate) use layer::Admission;
pub(crate) use options::{AccessOptions, LimitOptions};
pub use quota::{Permits, Quota};
pub use roles::check_roles;
