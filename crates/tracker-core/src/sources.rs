//! How fresh each of the tracker's sources is, and so what it may say about a namespace.

use std::{collections::BTreeMap, sync::Arc};

use crate::Time;

/// What a tracker that is starting waits for, as health checks and routers are told.
pub const FIRST_SYNC: &str = "first sync from revision-state";
pub const FIRST_LIST: &str = "first list of Pods";
const FIRST_NAMESPACES: &str = "first list of Namespaces";

/// Names one list and watch of Pods.
pub type FeedId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Pods(FeedId),
    Store,
    /// The Namespaces whose Pods are all tracked, with `--pods namespaces`.
    Namespaces,
}

/// How far a source, or an answer that rests on several, can be trusted. Each text is the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Nothing is known yet, and may be at any moment.
    Syncing,
    /// Nothing is known yet, because an attempt to sync has failed.
    Failing(Arc<str>),
    /// Nothing is known, and will not be until someone grants the tracker a right.
    Forbidden(Arc<str>),
    Current,
    /// The source is reachable as far as is known, and changes that were missed are on their way.
    CatchingUp(Arc<str>),
    /// The watch is lost. What was known is kept.
    Lost(Arc<str>),
}

impl Freshness {
    pub fn is_current(&self) -> bool {
        *self == Self::Current
    }

    /// Whether anything is known, however old.
    pub fn has_synced(&self) -> bool {
        matches!(self, Self::Current | Self::CatchingUp(_) | Self::Lost(_))
    }

    fn cause(&self) -> Option<&Arc<str>> {
        match self {
            Self::Syncing | Self::Current => None,
            Self::Failing(cause)
            | Self::Forbidden(cause)
            | Self::CatchingUp(cause)
            | Self::Lost(cause) => Some(cause),
        }
    }
}

/// What a question is about, as far as that decides which sources must answer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    Everything,
    Namespace(&'a str),
    /// One workload of this namespace, which is known to have Pods or not.
    Workload {
        namespace: &'a str,
        has_pods: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    freshness: Freshness,
    /// When it last stopped being current, or was added.
    since: Time,
    /// The only namespace that a feed has Pods of, if there is just one.
    namespace: Option<Arc<str>>,
    /// A feed that was added after start-up, and has yet to list.
    is_new: bool,
}

/// The core owns the one copy that changes. Outlets and metrics read snapshots of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sources {
    /// The namespaces that the tracker follows. Empty means all.
    namespaces: Arc<[String]>,
    by_source: BTreeMap<Source, Entry>,
    /// The feeds with lower IDs run from start to end. The others come and go with a label.
    permanent_feeds: usize,
    /// Whether any address may be declared. If not, the store has no backend to give.
    allows_declared: bool,
}

/// The store alone.
impl Default for Sources {
    fn default() -> Self {
        Self::new(Vec::new(), [], true, Time::default())
    }
}

impl Sources {
    /// `feeds` has the namespace of each watch on Pods, in the order of their IDs.
    pub fn new(
        namespaces: Vec<String>,
        feeds: impl IntoIterator<Item = Option<String>>,
        allows_declared: bool,
        now: Time,
    ) -> Self {
        let entry = |namespace: Option<String>| Entry {
            freshness: Freshness::Syncing,
            since: now,
            namespace: namespace.map(Arc::from),
            is_new: false,
        };
        let feeds = feeds.into_iter().enumerate().map(|(id, own)| (Source::Pods(id), entry(own)));
        let mut by_source: BTreeMap<Source, Entry> = feeds.collect();
        let permanent_feeds = by_source.len();
        by_source.insert(Source::Store, entry(None));
        Self { namespaces: namespaces.into(), by_source, permanent_feeds, allows_declared }
    }

    /// Until the Namespaces are listed, more feeds may be to come.
    pub fn with_namespace_watch(mut self, now: Time) -> Self {
        let entry =
            Entry { freshness: Freshness::Syncing, since: now, namespace: None, is_new: false };
        self.by_source.insert(Source::Namespaces, entry);
        self
    }

    /// A Namespace that is labelled while routers are being answered must not end their streams,
    /// so its feed starts as stale.
    pub(crate) fn add_feed(&mut self, feed: FeedId, namespace: &str, now: Time) {
        let freshness = match self.get(Source::Namespaces).is_some_and(Freshness::has_synced) {
            true => Freshness::Lost(format!("{namespace} is being listed").into()),
            false => Freshness::Syncing,
        };
        let is_new = freshness.has_synced();
        let entry = Entry { freshness, since: now, namespace: Some(namespace.into()), is_new };
        self.by_source.insert(Source::Pods(feed), entry);
    }

    pub(crate) fn remove_feed(&mut self, feed: FeedId) {
        self.by_source.remove(&Source::Pods(feed));
    }

    /// `None` for a source that this tracker does not have.
    pub fn get(&self, source: Source) -> Option<&Freshness> {
        self.by_source.get(&source).map(|entry| &entry.freshness)
    }

    pub fn set(&mut self, source: Source, freshness: Freshness, now: Time) {
        if let Some(entry) = self.by_source.get_mut(&source) {
            if entry.freshness.is_current() {
                entry.since = now;
            }
            entry.is_new &= matches!(freshness, Freshness::Lost(_));
            entry.freshness = freshness;
        }
    }

    /// After a pause, what was current may be far behind. The Namespaces bear on no verdict.
    pub(crate) fn start_catching_up(&mut self, cause: &Arc<str>, now: Time) {
        for (source, entry) in &mut self.by_source {
            if entry.freshness.is_current() && *source != Source::Namespaces {
                (entry.freshness, entry.since) = (Freshness::CatchingUp(cause.clone()), now);
            }
        }
    }

    pub(crate) fn has_several_feeds(&self) -> bool {
        self.feeds(None).nth(1).is_some()
    }

    /// Each source, and since when it has not been current, unless it is.
    pub fn stale_since(&self) -> impl Iterator<Item = (Source, Option<Time>)> {
        let since = |entry: &Entry| (!entry.freshness.is_current()).then_some(entry.since);
        self.by_source.iter().map(move |(source, entry)| (*source, since(entry)))
    }

    pub fn watches(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|watched| watched == namespace)
    }

    /// The feeds that may have Pods of `namespace`, or all feeds.
    fn feeds(&self, namespace: Option<&str>) -> impl Iterator<Item = (FeedId, &Freshness)> {
        self.by_source.iter().filter_map(move |(source, entry)| {
            let Source::Pods(feed) = *source else { return None };
            let own = entry.namespace.as_deref();
            own.zip(namespace)
                .is_none_or(|(own, asked)| own == asked)
                .then_some((feed, &entry.freshness))
        })
    }

    pub(crate) fn namespace_of(&self, feed: FeedId) -> Option<&str> {
        self.by_source.get(&Source::Pods(feed))?.namespace.as_deref()
    }

    pub fn is_catching_up(&self, source: Source) -> bool {
        matches!(self.get(source), Some(Freshness::CatchingUp(_)))
    }

    /// Whether a Pod that the tracker knows may have changed. A namespace that it has never been
    /// able to list does not count.
    pub(crate) fn has_stale_pods(&self) -> bool {
        self.by_source.iter().any(|(source, entry)| {
            let is_fine = matches!(entry.freshness, Freshness::Current | Freshness::Forbidden(_));
            matches!(source, Source::Pods(_)) && !is_fine && !entry.is_new
        })
    }

    pub fn has_current_feed(&self) -> bool {
        self.feeds(None).any(|(_, freshness)| freshness.is_current())
    }

    /// Whether every watch on the Pods of `namespace`, or of all namespaces, is current.
    pub fn has_current_pods(&self, namespace: Option<&str>) -> bool {
        self.knows_all_feeds() && self.feeds(namespace).all(|(_, own)| own.is_current())
    }

    /// The same, leaving out the feeds of labelled Namespaces, each of which bears on one alone.
    pub fn has_current_permanent_feeds(&self, namespace: Option<&str>) -> bool {
        let mut permanent = self.feeds(namespace).filter(|(feed, _)| *feed < self.permanent_feeds);
        self.knows_all_feeds() && permanent.all(|(_, own)| own.is_current())
    }

    fn knows_all_feeds(&self) -> bool {
        self.get(Source::Namespaces).is_none_or(Freshness::has_synced)
    }

    /// Whether the tracker has listed all the Pods that it may. A namespace that is forbidden to
    /// it must not keep it out of its Service, and so keep routers from all the others.
    pub fn has_listed_pods(&self) -> bool {
        let is_forbidden = |own: &Freshness| matches!(own, Freshness::Forbidden(_));
        let has_any = self.permanent_feeds == 0 || self.feeds(None).any(|(_, f)| f.has_synced());
        self.knows_all_feeds()
            && has_any
            && self.feeds(None).all(|(_, own)| own.has_synced() || is_forbidden(own))
    }

    pub fn has_synced_store(&self) -> bool {
        self.store().has_synced()
    }

    fn store(&self) -> &Freshness {
        self.get(Source::Store).unwrap_or(&Freshness::Syncing)
    }

    /// Whether there may be declared backends that the tracker has never been told of.
    pub fn lacks_declared(&self) -> bool {
        self.allows_declared && !self.has_synced_store()
    }

    /// The first source that is not current and why, and the namespaces that could never be listed
    /// if there are several. Empty if all are current.
    pub fn stale_reason(&self) -> String {
        let forbidden: Vec<&str> = (self.by_source.values())
            .filter(|entry| matches!(entry.freshness, Freshness::Forbidden(_)))
            .filter_map(|entry| entry.namespace.as_deref())
            .collect();
        match forbidden.len() {
            0 | 1 => self.first_stale_reason(),
            _ => format!(
                "{}. Never allowed to list: {}",
                self.first_stale_reason(),
                forbidden.join(", ")
            ),
        }
    }

    fn first_stale_reason(&self) -> String {
        let pods = self.feeds(None).map(|(_, freshness)| ("Pods", freshness));
        let mut stale = pods.chain([("revision-state", self.store())]);
        match stale.find(|(_, freshness)| !freshness.is_current()) {
            None => String::new(),
            Some((name, Freshness::CatchingUp(cause))) => {
                format!("catching up with {name} {cause}")
            }
            Some((name, freshness)) => match freshness.cause() {
                Some(cause) => format!("no watch on {name}: {cause}"),
                None => format!("no watch on {name} yet"),
            },
        }
    }

    /// The freshness of an answer about `subject`. With `Syncing` a router should be kept waiting.
    /// With `Failing` or `Forbidden` it should be refused, and the text names the sync that is missing.
    pub fn freshness_of(&self, subject: Subject<'_>) -> Freshness {
        let missing = |what: &str, source: &Freshness| {
            Freshness::Failing(match source.cause() {
                Some(cause) => format!("{what}: {cause}").into(),
                None => what.into(),
            })
        };
        let store = self.store();
        if self.feeds(None).next().is_none() {
            return if store.has_synced() { store.clone() } else { missing(FIRST_SYNC, store) };
        }
        // Once they are listed, losing their watch leaves what is known of each Pod current.
        if let Some(namespaces) = self.get(Source::Namespaces).filter(|own| !own.has_synced()) {
            return missing(FIRST_NAMESPACES, namespaces);
        }
        let namespace = match subject {
            Subject::Everything => None,
            Subject::Namespace(namespace) | Subject::Workload { namespace, .. } => Some(namespace),
        };
        let mut pods = Freshness::Current;
        for (_, feed) in self.feeds(namespace).filter(|(_, feed)| !feed.is_current()) {
            pods = match feed {
                _ if feed.has_synced() => feed.clone(),
                // The other namespaces are served without it.
                Freshness::Forbidden(cause) if namespace.is_none() && self.has_listed_pods() => {
                    Freshness::Lost(cause.clone())
                }
                Freshness::Forbidden(cause) => {
                    return Freshness::Forbidden(format!("{FIRST_LIST}: {cause}").into());
                }
                _ => return missing(FIRST_LIST, feed),
            };
        }
        // Pods never wait for the store, and no declared backend joins them.
        match (store, subject) {
            _ if !self.allows_declared => pods,
            (Freshness::Current, _) | (_, Subject::Workload { has_pods: true, .. }) => pods,
            (Freshness::CatchingUp(_) | Freshness::Lost(_), _) => store.clone(),
            (Freshness::Syncing, _) | (_, Subject::Workload { .. }) => Freshness::Syncing,
            (Freshness::Failing(cause) | Freshness::Forbidden(cause), _) => {
                Freshness::Lost(cause.clone())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Freshness::*, *};

    fn web(namespace: &str) -> Subject<'_> {
        Subject::Workload { namespace, has_pods: false }
    }

    fn set(sources: &mut Sources, source: Source, freshness: Freshness) {
        sources.set(source, freshness, Time::default());
    }

    #[test]
    fn a_forbidden_namespace_keeps_routers_from_no_other() {
        let names = ["shop".to_owned(), "blog".to_owned()];
        let mut sources = Sources::new(names.to_vec(), names.map(Some), false, Time::default());
        set(&mut sources, Source::Pods(1), Forbidden("403".into()));
        assert!(!sources.has_listed_pods());
        set(&mut sources, Source::Pods(0), Current);
        assert!(sources.has_listed_pods() && sources.watches("blog") && !sources.watches("news"));

        let missing = Forbidden("first list of Pods: 403".into());
        assert_eq!(sources.freshness_of(web("shop")), Current);
        assert_eq!(sources.freshness_of(web("blog")), missing);
        assert_eq!(sources.freshness_of(Subject::Everything), Lost("403".into()));

        set(&mut sources, Source::Pods(1), Failing("429".into()));
        assert!(!sources.has_listed_pods());
        set(&mut sources, Source::Pods(0), Lost("silent".into()));
        assert_eq!(sources.freshness_of(web("shop")), Lost("silent".into()));
    }

    #[test]
    fn several_forbidden_namespaces_are_all_named() {
        let names = ["shop", "blog", "news"].map(str::to_owned);
        let mut sources = Sources::new(names.to_vec(), names.map(Some), false, Time::default());
        set(&mut sources, Source::Pods(0), Current);
        set(&mut sources, Source::Pods(1), Forbidden("403".into()));
        set(&mut sources, Source::Pods(2), Forbidden("403".into()));
        assert_eq!(
            sources.stale_reason(),
            "no watch on Pods: 403. Never allowed to list: blog, news"
        );
    }

    #[test]
    fn a_namespace_labelled_at_start_up_is_waited_for_and_a_later_one_is_only_stale() {
        let now = Time::default();
        let mut sources = Sources::new(Vec::new(), [None], false, now).with_namespace_watch(now);
        set(&mut sources, Source::Pods(0), Current);
        assert!(!sources.freshness_of(web("shop")).has_synced());
        sources.add_feed(1, "shop", now);
        set(&mut sources, Source::Namespaces, Current);
        assert!(!sources.freshness_of(web("shop")).has_synced() && !sources.has_listed_pods());
        set(&mut sources, Source::Pods(1), Current);

        sources.add_feed(2, "blog", now);
        assert_eq!(sources.freshness_of(web("shop")), Current);
        assert!(matches!(sources.freshness_of(Subject::Everything), Lost(_)));
        assert!(!sources.has_current_pods(Some("blog")));
        set(&mut sources, Source::Pods(2), Lost("403".into()));
        assert!(!sources.has_stale_pods());
        set(&mut sources, Source::Pods(2), Current);
        set(&mut sources, Source::Pods(2), Lost("silent".into()));
        assert!(sources.has_stale_pods());
        assert!(sources.has_current_permanent_feeds(None) && sources.has_listed_pods());
        sources.remove_feed(2);
        set(&mut sources, Source::Namespaces, Lost("forbidden".into()));
        assert_eq!(sources.freshness_of(Subject::Everything), Current);
    }

    #[test]
    fn pods_do_not_wait_for_the_store_but_what_may_be_declared_does() {
        let mut sources = Sources::new(Vec::new(), [None], true, Time::default());
        set(&mut sources, Source::Pods(0), Current);
        assert_eq!(sources.freshness_of(Subject::Everything), Syncing);
        set(&mut sources, Source::Store, Failing("refused".into()));
        let of_pods = Subject::Workload { namespace: "shop", has_pods: true };
        assert_eq!(sources.freshness_of(of_pods), Current);
        assert_eq!(sources.freshness_of(web("shop")), Syncing);
        assert_eq!(sources.freshness_of(Subject::Everything), Lost("refused".into()));
    }
}
