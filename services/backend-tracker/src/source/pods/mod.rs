//! The Pods that are tracked, from the Kubernetes API server.

mod address;
mod cause;
mod convert;
mod feed;
mod fingerprints;
mod interner;
mod json;
mod namespaces;
mod object;
mod protobuf;
mod reader;
#[cfg(test)]
mod reading_tests;
mod requests;
mod selection;
mod template;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod traces;
mod wire;
mod workload;

pub(crate) use self::{
    feed::{Feed, FeedContext},
    namespaces::NamespaceFeeds,
    selection::{Pods, Selection},
};
