//! The Pods that are tracked, from the Kubernetes API server.

mod address;
mod cause;
mod convert;
mod feed;
mod interner;
mod namespaces;
mod object;
mod page;
mod partial;
mod reader;
#[cfg(test)]
mod reading_tests;
mod selection;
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
