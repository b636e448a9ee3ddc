//! What the sources tell the driver, and the one thing that it tells them.

use readyline_tracker_core::{Declaration, Departure, FeedId, Pod, Source, Time, Uid};
use tokio::sync::watch;

/// Senders wait when it is full; none of them is on the way from a probe to a router.
pub(crate) const INPUT_QUEUE: usize = 64;

/// A Pod's latest state, or its leaving the feed.
pub(crate) type PodChange = Result<Pod, Departure>;

#[derive(Debug)]
pub(crate) enum Input {
    /// Every declared backend, after a full listing of the store.
    Declarations(Vec<Declaration>),
    /// The store's changes, up to its latest.
    DeclarationsChanged { declared: Vec<Declaration>, removed: Vec<Uid> },
    /// The store's revisions of Pods may no longer be those that the tracker was given.
    PlansOutdated,
    /// Changes to Pods, in order, and when they were received. Empty if the events changed nothing.
    Pods(FeedId, Vec<PodChange>, Time),
    /// The feed is about to send all of its Pods.
    ListStarted(FeedId),
    /// The feed has sent all of its Pods, and is watching. Without `as_of` it is still replaying.
    PodsListed { feed: FeedId, listed: usize, as_of: Option<Time> },
    /// A Namespace has been labelled, and this feed is about to list its Pods.
    FeedStarted(FeedId, String),
    /// The feed's Namespace has lost its label, and the feed will send no more.
    FeedEnded(FeedId),
    /// A source has sent every change from before this time, and follows the later ones.
    Current(Source, Time),
    /// A source has no watch, for this reason.
    Lost(Source, String),
    /// The same, for want of a right.
    Forbidden(Source, String),
}

/// When the process last resumed after a pause.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resumptions(watch::Sender<Time>);

impl Resumptions {
    pub(crate) fn record(&self, now: Time) {
        self.0.send_replace(now);
    }

    /// Resolves once a pause has ended after `time`, which may be at once.
    pub(crate) fn after(&self, time: Time) -> impl Future<Output = ()> + Send + use<> {
        let sender = self.0.clone();
        async move { _ = sender.subscribe().wait_for(|resumed| *resumed > time).await }
    }
}
