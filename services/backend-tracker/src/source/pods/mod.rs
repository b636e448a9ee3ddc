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
mod wire;
mod workload;

#[cfg(test)]
pub(crate) use self::object::PodObject;
pub(crate) use self::{
    feed::Feed,
    namespaces::NamespaceFeeds,
    selection::{Pods, Selection},
};
