//! Runs a feed for each Namespace that has our label, for as long as it has it.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    mem,
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, runtime::watcher::Event};
use readyline_model::labels::TRACKED_NAMESPACES_SELECTOR as TRACKED;
use readyline_tracker_core::{FeedId, Source};
use tokio::{
    sync::watch,
    task::{AbortHandle, Id, JoinSet},
};

use super::{
    feed::{Feed, FeedContext},
    selection::Selection,
};
use crate::{
    kubernetes::{MetadataOnly, Recovery, Watch},
    source::input::Input,
    tasks::output_unless_cancelled,
};

/// The labelled Namespaces, or why they are not watched. Meanwhile the same ones stay tracked.
type Labelled = Result<BTreeSet<String>, String>;

pub(crate) struct NamespaceFeeds {
    pub(crate) context: FeedContext,
    /// The tracker's `--namespace`. Empty means all.
    pub(crate) allowed: Vec<String>,
    pub(crate) knative: bool,
    /// No other feed has this ID, or a higher one.
    pub(crate) first_id: FeedId,
}

impl NamespaceFeeds {
    pub(crate) async fn run(self) {
        tracing::info!("tracking every Pod in the Namespaces labelled {TRACKED}");
        let (labelled, changes) = watch::channel(Err(String::new()));
        tokio::select! {
            never = self.watch_namespaces(&labelled) => match never {},
            never = self.run_feeds(changes) => match never {},
        }
    }

    async fn watch_namespaces(&self, labelled: &watch::Sender<Labelled>) -> Infallible {
        let mut listed: BTreeSet<String> = BTreeSet::new();
        let mut namespaces: Watch<MetadataOnly<Namespace>> =
            Watch::new(&self.context.server, None, Some(TRACKED), Recovery::Relist);
        loop {
            let event = namespaces.next().await;
            labelled.send_modify(|labelled| match (event, labelled) {
                (Ok(Event::Init), _) => listed.clear(),
                (Ok(Event::InitApply(namespace)), _) => _ = listed.insert(namespace.name_any()),
                (Ok(Event::InitDone), labelled) => *labelled = Ok(mem::take(&mut listed)),
                (Ok(Event::Apply(namespace)), Ok(names)) => _ = names.insert(namespace.name_any()),
                (Ok(Event::Delete(namespace)), Ok(names)) => {
                    _ = names.remove(&namespace.name_any())
                }
                (Err(cause), labelled) => *labelled = Err(cause),
                _ => {}
            });
        }
    }

    async fn run_feeds(&self, mut changes: watch::Receiver<Labelled>) -> Infallible {
        let mut feeds = Feeds { next_id: self.first_id, ..Feeds::default() };
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => {
                    let labelled = changes.borrow_and_update().clone();
                    match labelled {
                        Ok(names) => self.reconcile(&mut feeds, names).await,
                        Err(cause) if cause.is_empty() => {}
                        Err(cause) => self.tell(Input::Lost(Source::Namespaces, cause)).await,
                    }
                }
                // Told only now, so that none of the feed's Pods can follow the news of its end.
                Some(ended) = feeds.tasks.join_next_with_id() => {
                    let task = ended.as_ref().map_or_else(|error| error.id(), |(task, ())| *task);
                    output_unless_cancelled(ended);
                    if let Some(id) = feeds.ids_by_task.remove(&task) {
                        self.tell(Input::FeedEnded(id)).await;
                    }
                }
            }
        }
    }

    async fn reconcile(&self, feeds: &mut Feeds, mut names: BTreeSet<String>) {
        names.retain(|name| self.allowed.is_empty() || self.allowed.contains(name));
        for (name, task) in feeds.by_namespace.extract_if(|name, _| !names.contains(name)) {
            tracing::info!("the namespace {name} no longer has the label {TRACKED}");
            task.abort();
        }
        names.retain(|name| !feeds.by_namespace.contains_key(name));
        for name in names {
            let (id, selection) = (feeds.next_id, Selection::rest_of(&name, self.knative));
            feeds.next_id += 1;
            self.tell(Input::FeedStarted(id, name.clone())).await;
            let feed = Feed::new(id, selection, self.context.clone());
            let task = feeds.tasks.spawn(feed.run());
            feeds.ids_by_task.insert(task.id(), id);
            feeds.by_namespace.insert(name, task);
        }
        self.tell(Input::Current(Source::Namespaces, self.context.clock.now())).await;
    }

    async fn tell(&self, input: Input) {
        _ = self.context.inputs.send(input).await;
    }
}

#[derive(Default)]
struct Feeds {
    tasks: JoinSet<()>,
    by_namespace: HashMap<String, AbortHandle>,
    ids_by_task: HashMap<Id, FeedId>,
    next_id: FeedId,
}
