//! What the tracker's sources let it say about a scope: nothing yet, something stale, or the truth.

use std::{collections::BTreeMap, ops::RangeTo};

use readyline_proto::WorkloadName;

use super::hub::Refusal;
use crate::core::FeedId;

/// What a tracker that is starting waits for, as health checks and routers are told.
pub(crate) const FIRST_SYNC: &str = "first sync from revision-state";
pub(crate) const FIRST_LIST: &str = "first list of Pods";
const FIRST_NAMESPACES: &str = "first list of Namespaces";

/// What a router asks about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Workload(WorkloadName),
    Namespace(String),
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Store,
    Pods(FeedId),
    /// The Namespaces whose Pods are all tracked, with `--pods namespaces`.
    Namespaces,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Standing {
    /// Its first attempt is under way.
    #[default]
    Starting,
    /// It has never synced, for this reason.
    Failing(String),
    Current,
    Lost(String),
}

#[derive(Debug, Default)]
pub(crate) struct Coverage {
    /// The namespaces that the tracker follows. Empty means all.
    namespaces: Vec<String>,
    /// Each watch on Pods, with its namespace if it has only one.
    feeds: BTreeMap<FeedId, (Option<String>, Standing)>,
    /// `None` unless Namespaces are watched. Until they are listed, more feeds may be to come.
    namespace_watch: Option<Standing>,
    /// The feeds with lower IDs run from start to end. The others come and go with a label.
    permanent_feeds: usize,
    store: Standing,
    /// Whether any address may be declared. If not, the store has no backend to give.
    allows_declared: bool,
}

impl Scope {
    pub(super) fn namespace(&self) -> Option<&str> {
        match self {
            Self::Workload(workload) => Some(workload.namespace()),
            Self::Namespace(namespace) => Some(namespace),
            Self::Everything => None,
        }
    }

    /// The least name that it could contain. `None` for everything.
    pub(super) fn first(&self) -> Option<WorkloadName> {
        match self {
            Self::Workload(workload) => Some(workload.clone()),
            // A name begins with a letter or a digit, and no such character sorts before "0".
            _ => WorkloadName::new(self.namespace()?, "0").ok(),
        }
    }

    pub(super) fn contains(&self, workload: &WorkloadName) -> bool {
        match self {
            Self::Workload(own) => own == workload,
            _ => self.namespace().is_none_or(|namespace| namespace == workload.namespace()),
        }
    }
}

impl Standing {
    /// Whether the source is stale, or why it has nothing to say.
    fn staleness(&self, what: &str) -> Result<bool, Refusal> {
        match self {
            Self::Starting => Err(Refusal::NotSynced(what.to_owned())),
            Self::Failing(cause) => Err(Refusal::NotSynced(format!("{what}: {cause}"))),
            Self::Current => Ok(false),
            Self::Lost(_) => Ok(true),
        }
    }
}

impl Coverage {
    /// `feeds` has the namespace of each watch on Pods, in the order of their IDs.
    pub(crate) fn new(
        namespaces: Vec<String>,
        feeds: impl IntoIterator<Item = Option<String>>,
        allows_declared: bool,
    ) -> Self {
        let feeds = feeds.into_iter().map(|namespace| (namespace, Standing::Starting));
        let (feeds, store): (BTreeMap<_, _>, _) = (feeds.enumerate().collect(), Standing::Starting);
        Self {
            namespaces,
            permanent_feeds: feeds.len(),
            feeds,
            namespace_watch: None,
            store,
            allows_declared,
        }
    }

    pub(crate) fn watching_namespaces(self, is_watching: bool) -> Self {
        Self { namespace_watch: is_watching.then(Standing::default), ..self }
    }

    /// A Namespace that is labelled while routers are being answered must not end their streams,
    /// so its feed starts as stale.
    pub(super) fn add_feed(&mut self, feed: FeedId, namespace: String) {
        let standing = match self.namespace_watch {
            Some(Standing::Current | Standing::Lost(_)) => {
                Standing::Lost(format!("{namespace} is being listed"))
            }
            _ => Standing::Starting,
        };
        self.feeds.insert(feed, (Some(namespace), standing));
    }

    pub(super) fn remove_feed(&mut self, feed: FeedId) {
        self.feeds.remove(&feed);
    }

    /// Notes that `source` is current, or why not. Returns whether routers may care.
    pub(super) fn set(&mut self, source: Source, outcome: Result<(), String>) -> bool {
        let standing = match source {
            Source::Store => Some(&mut self.store),
            Source::Pods(feed) => self.feeds.get_mut(&feed).map(|(_, standing)| standing),
            Source::Namespaces => self.namespace_watch.as_mut(),
        };
        let Some(standing) = standing else { return false };
        let next = match (outcome, &standing) {
            (Ok(()), _) => Standing::Current,
            (Err(cause), Standing::Starting | Standing::Failing(_)) => Standing::Failing(cause),
            (Err(cause), _) => Standing::Lost(cause),
        };
        std::mem::replace(standing, next) != *standing
    }

    pub(super) fn has_current_pods(&self, namespace: Option<&str>) -> bool {
        self.are_current(..FeedId::MAX, namespace)
    }

    /// The same, leaving out the feeds of labelled Namespaces, each of which bears on one alone.
    pub(super) fn has_current_permanent_feeds(&self, namespace: Option<&str>) -> bool {
        self.are_current(..self.permanent_feeds, namespace)
    }

    fn are_current(&self, feeds: RangeTo<FeedId>, namespace: Option<&str>) -> bool {
        !matches!(self.namespace_watch, Some(Standing::Starting | Standing::Failing(_)))
            && self.feeds.range(feeds).all(|(_, (own, standing))| {
                *standing == Standing::Current
                    || own.as_deref().zip(namespace).is_some_and(|(own, asked)| own != asked)
            })
    }

    /// Whether there may be declared backends that the tracker has never been told of.
    pub(super) fn lacks_declared(&self) -> bool {
        self.allows_declared && matches!(self.store, Standing::Starting | Standing::Failing(_))
    }

    /// The first source that is not current, and why.
    pub(super) fn stale_reason(&self) -> String {
        let pods = self.feeds.values().map(|(_, standing)| ("Pods", standing));
        let reason =
            pods.chain([("revision-state", &self.store)]).find_map(|(source, standing)| {
                match standing {
                    Standing::Current => None,
                    Standing::Starting => Some(format!("no watch on {source} yet")),
                    Standing::Failing(cause) | Standing::Lost(cause) => {
                        Some(format!("no watch on {source}: {cause}"))
                    }
                }
            });
        reason.unwrap_or_default()
    }

    /// Whether what is known of `scope` is stale. `None` if an answer may come at any moment, and
    /// a router should be kept waiting for it. `has_pods` says that `scope` is a workload of Pods.
    pub(super) fn staleness(&self, scope: &Scope, has_pods: bool) -> Result<Option<bool>, Refusal> {
        let namespace = scope.namespace();
        if let Some(namespace) = namespace
            && !self.namespaces.is_empty()
            && !self.namespaces.iter().any(|watched| watched == namespace)
        {
            return Err(Refusal::NotWatched(namespace.to_owned()));
        }
        let store = || self.store.staleness(FIRST_SYNC);
        if self.feeds.is_empty() {
            return store().map(Some);
        }
        let namespaces = self.namespace_watch.as_ref();
        // Once they are listed, losing their watch leaves what is known of each Pod current.
        namespaces.map(|own| own.staleness(FIRST_NAMESPACES)).transpose()?;
        let mut stale = false;
        for (own, standing) in self.feeds.values() {
            if own.as_deref().zip(namespace).is_none_or(|(own, asked)| own == asked) {
                stale |= standing.staleness(FIRST_LIST)?;
            }
        }
        // Pods never wait for the store, and no declared backend joins them.
        Ok(match (&self.store, scope) {
            _ if has_pods || !self.allows_declared => Some(stale),
            (Standing::Current, _) => Some(stale),
            (Standing::Starting, _) | (Standing::Failing(_), Scope::Workload(_)) => None,
            (Standing::Failing(_) | Standing::Lost(_), _) => Some(true),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn web(namespace: &str) -> Scope {
        Scope::Workload(WorkloadName::new(namespace, "web").unwrap())
    }

    #[test]
    fn each_namespace_stands_on_its_own_watch() {
        let namespaces = ["shop".to_owned(), "blog".to_owned()];
        let mut coverage = Coverage::new(namespaces.to_vec(), namespaces.map(Some), false);
        coverage.set(Source::Pods(0), Ok(()));
        coverage.set(Source::Pods(1), Err("forbidden".into()));
        let not_synced = Err(Refusal::NotSynced("first list of Pods: forbidden".into()));
        assert_eq!(coverage.staleness(&web("shop"), false), Ok(Some(false)));
        assert_eq!(coverage.staleness(&web("blog"), false), not_synced);
        assert_eq!(coverage.staleness(&Scope::Everything, false), not_synced);
        assert_eq!(
            coverage.staleness(&web("news"), false),
            Err(Refusal::NotWatched("news".into()))
        );

        coverage.set(Source::Pods(0), Err("silent".into()));
        assert_eq!(coverage.staleness(&web("shop"), true), Ok(Some(true)));
    }

    #[test]
    fn a_namespace_labelled_at_start_up_is_waited_for_and_a_later_one_is_only_stale() {
        let mut coverage = Coverage::new(Vec::new(), [None], false).watching_namespaces(true);
        coverage.set(Source::Pods(0), Ok(()));
        assert!(coverage.staleness(&web("shop"), false).is_err());
        coverage.add_feed(1, "shop".into());
        coverage.set(Source::Namespaces, Ok(()));
        assert!(coverage.staleness(&web("shop"), false).is_err());
        coverage.set(Source::Pods(1), Ok(()));

        coverage.add_feed(2, "blog".into());
        assert_eq!(coverage.staleness(&web("shop"), false), Ok(Some(false)));
        assert_eq!(coverage.staleness(&Scope::Everything, false), Ok(Some(true)));
        assert!(
            !coverage.has_current_pods(Some("blog")) && coverage.has_current_permanent_feeds(None)
        );
        coverage.remove_feed(2);
        coverage.set(Source::Namespaces, Err("forbidden".into()));
        assert_eq!(coverage.staleness(&Scope::Everything, false), Ok(Some(false)));
    }

    #[test]
    fn pods_do_not_wait_for_the_store_but_what_may_be_declared_does() {
        let mut coverage = Coverage::new(Vec::new(), [None], true);
        coverage.set(Source::Pods(0), Ok(()));
        assert_eq!(coverage.staleness(&Scope::Everything, false), Ok(None));
        coverage.set(Source::Store, Err("refused".into()));
        assert_eq!(coverage.staleness(&web("shop"), true), Ok(Some(false)));
        assert_eq!(coverage.staleness(&web("shop"), false), Ok(None));
        assert_eq!(coverage.staleness(&Scope::Everything, false), Ok(Some(true)));
    }
}
