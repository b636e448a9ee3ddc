//! The zone of each Node, from a watch on their metadata alone.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    mem,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, runtime::watcher::Event};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::kubernetes::{ApiServer, MetadataOnly, Object, Recovery, Watch};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Every Service looks at all its backends after a change, so Nodes that join together share one.
const ANNOUNCEMENT_GAP: Duration = Duration::from_secs(1);

type NodeObject = Object<MetadataOnly<Node>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Zones(Arc<RwLock<HashMap<String, Arc<str>>>>);

impl Zones {
    /// Empty if it is not known.
    pub(super) fn of(&self, node: &str) -> Arc<str> {
        let by_node = self.0.read().unwrap_or_else(PoisonError::into_inner);
        by_node.get(node).cloned().unwrap_or_default()
    }

    /// Sends on `changes` after the first list, and after each change. A failure to list counts
    /// too: endpoints without a zone are better than none.
    pub(super) async fn follow(
        &self,
        server: &ApiServer,
        changes: &watch::Sender<()>,
    ) -> Infallible {
        let (changed, mut listed) = (Notify::new(), HashSet::<String>::new());
        let mut nodes = Watch::new(server, None, Some(ZONE_LABEL), Recovery::Resume);
        let record = async {
            loop {
                let event = nodes.next().await;
                if event.map_or(true, |event| self.apply(event, &mut listed)) {
                    changed.notify_one();
                }
            }
        };
        let announce = async {
            loop {
                changed.notified().await;
                changes.send_replace(());
                sleep(ANNOUNCEMENT_GAP).await;
            }
        };
        tokio::select! {
            never = record => never,
            never = announce => never,
        }
    }

    /// `listed` has the Nodes of the list that is under way. Returns whether to announce a change.
    fn apply(&self, event: Event<NodeObject>, listed: &mut HashSet<String>) -> bool {
        let mut by_node = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let zone = |node: &NodeObject| -> Arc<str> {
            node.labels().get(ZONE_LABEL).map_or("", String::as_str).into()
        };
        match event {
            Event::Init => {
                listed.clear();
                false
            }
            Event::InitApply(node) => {
                listed.insert(node.name_any());
                by_node.insert(node.name_any(), zone(&node));
                false
            }
            Event::InitDone => {
                let listed = mem::take(listed);
                by_node.retain(|node, _| listed.contains(node));
                true
            }
            Event::Apply(node) => by_node.insert(node.name_any(), zone(&node)) != Some(zone(&node)),
            Event::Delete(node) => by_node.remove(&node.name_any()).is_some(),
        }
    }
}
