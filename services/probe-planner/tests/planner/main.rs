//! The planner through its public calls, in one test binary.

mod commands;
mod conformance;
mod dependencies;
mod diagnoses;
mod diagnoses_knative;
mod embedded;
mod field;
mod fixes;
mod folders;
mod gates;
mod properties;
mod reading;
#[cfg(feature = "server")]
mod server;
mod services;
mod settings;
mod support;
mod timeline;
mod versions;
