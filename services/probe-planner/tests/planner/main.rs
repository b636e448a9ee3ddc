//! The planner through its public calls, in one test binary.

mod conformance;
mod diagnoses;
mod diagnoses_knative;
mod gates;
mod properties;
mod reading;
mod server;
mod support;
mod timeline;
mod versions;
