//! What the sources tell the driver.

use std::collections::HashSet;

use crate::core::{Declaration, FeedId, Pod, Source, Time, Uid};

/// Senders wait when it is full; none of them is on the way from a probe to a router.
pub(crate) const INPUT_QUEUE: usize = 64;

#[derive(Debug)]
pub(crate) enum Input {
    /// Every declared backend, after a full listing of the store.
    Listed(Vec<Declaration>),
    /// The store's changes, up to its latest.
    CaughtUp {
        declared: Vec<Declaration>,
        removed: Vec<Uid>,
    },
    /// The store's revisions of Pods may no longer be those that the tracker was given.
    PlansOutdated,
    /// The latest states of some Pods, and when they were received.
    Pods(Vec<Pod>, Time),
    PodGone(FeedId, Uid, Time),
    /// The feed has sent all of its Pods, which are these, and is watching.
    PodsListed(FeedId, HashSet<Uid>),
    /// The feed has replayed what it missed while it was throttled, and is watching.
    PodsResumed(FeedId),
    /// A Namespace has been labelled, and this feed is about to list its Pods.
    FeedStarted(FeedId, String),
    /// The feed's Namespace has lost its label, and the feed will send no more.
    FeedEnded(FeedId),
    /// Every labelled Namespace has a feed.
    NamespacesListed,
    /// A source has no watch, for this reason.
    Lost(Source, String),
}
