//! The Pods that are tracked, from the Kubernetes API server.

mod convert;
mod feed;
mod namespaces;
mod object;
mod page;
mod selection;
mod sharing;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod traces;
mod wire;
mod workload;

pub(crate) use self::{
    feed::Feed,
    namespaces::NamespaceFeeds,
    selection::{Pods, Selection},
};
