//! The planner through its public calls, in one test binary.

mod conformance;
mod dependencies;
mod diagnoses;
mod diagnoses_knative;
mod gates;
mod properties;
mod reading;
#[cfg(feature = "server")]
mod server;
mod support;
mod timeline;
mod versions;
