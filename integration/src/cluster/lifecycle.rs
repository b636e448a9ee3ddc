//! The order in which a kubelet reports a Pod, to hold the stand-in to the real one.

use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ListParams, WatchEvent, WatchParams},
};
use tokio::task::JoinSet;
use tokio_stream::StreamExt;

use super::manifests::is_ready;
use crate::wait::eventually;

/// Records one Pod of the namespace `default`, from before it is created until it is gone.
#[derive(Debug)]
pub struct Lifecycle {
    seen: Arc<Mutex<Vec<String>>>,
    recorder: JoinSet<()>,
}

impl Lifecycle {
    /// A container that turns Ready, crashes, turns Ready again and is deleted.
    pub const WITH_ONE_CRASH: [&str; 9] = [
        "Pending",
        "Pending waiting",
        "Running addressed running",
        "Running addressed running Ready",
        "Running addressed terminated",
        "Running addressed running again",
        "Running addressed running again Ready",
        "Running addressed running again Ready deleted",
        "Succeeded addressed terminated again deleted",
    ];

    /// Starts recording the Pod called `name`.
    pub async fn record(client: &Client, name: &str) -> Self {
        let pods = Api::<Pod>::default_namespaced(client.clone());
        let version = pods.list(&ListParams::default()).await.unwrap().metadata.resource_version;
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let mut events = Box::pin(pods.watch(&params, &version.unwrap()).await.unwrap());
        let seen = Arc::new(Mutex::new(Vec::new()));
        let sink = seen.clone();
        let recorder = JoinSet::from_iter([async move {
            loop {
                match events.next().await.unwrap().unwrap() {
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                        sink.lock().unwrap().push(summary(&pod));
                    }
                    WatchEvent::Deleted(_) => return,
                    _ => {}
                }
            }
        }]);
        Self { seen, recorder }
    }

    /// Waits until it has been in this state.
    pub async fn reaches(&self, state: &str) {
        eventually(state, async || self.seen.lock().unwrap().iter().any(|seen| seen == state))
            .await;
    }

    /// Waits until it is gone, and returns its states.
    pub async fn end(mut self) -> Vec<String> {
        self.recorder.join_next().await.unwrap().unwrap();
        let mut seen = self.seen.lock().unwrap().clone();
        seen.dedup();
        seen
    }
}

/// The parts of a Pod that bear on routing, in a line.
fn summary(pod: &Pod) -> String {
    let status = serde_json::to_value(&pod.status).unwrap();
    let container = &status["containerStatuses"][0];
    let words = [
        status["phase"].as_str(),
        status.get("podIP").and(Some("addressed")),
        container["state"].as_object().and_then(|state| Some(state.keys().next()?.as_str())),
        (container["restartCount"] == 1).then_some("again"),
        is_ready(pod).then_some("Ready"),
        pod.metadata.deletion_timestamp.as_ref().and(Some("deleted")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
