//! Starts and deletes Pods, and records what the API server says of them.

use std::{collections::HashMap, ops::Range, sync::Arc};

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use readyline_integration::cluster::{self, app_container, workload_pod};
use serde_json::json;
use tokio::time::sleep;

use super::pace::{RETRY_PAUSE, pause};
use crate::{
    history::{Event, History, State},
    system::System,
};

pub(crate) const WORKLOAD: &str = "web";
/// The file that opens the app's port.
const OPEN: &str = "open";
/// The file that the sidecar's exec probe looks for.
const WARM: &str = "warm";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Usual,
    /// A spec that no tracker has a plan for.
    Novel,
    /// With a sidecar that the kubelet judges, and that passes after the app does.
    Sidecar,
    /// Once it is admitted early, the kubelet has only 8 s to agree.
    ShortDeadline,
}

#[derive(Clone)]
pub(crate) struct Pods {
    api: Api<Pod>,
    system: Arc<System>,
    history: History,
}

impl Pods {
    pub(crate) fn new(system: Arc<System>, history: History) -> Self {
        Self { api: Api::default_namespaced(system.client.clone()), system, history }
    }

    /// Starts and deletes one Pod after another, each serving for some of `life_millis`.
    pub(crate) async fn start_pods(self, worker: usize, life_millis: Range<u64>, mut rng: Rng) {
        for name in (0_u64..).map(|number| format!("pod-{worker}-{number}")) {
            let shape = [Shape::Usual, Shape::Usual, Shape::Novel, Shape::Sidecar][rng.usize(..4)];
            self.create(&name, shape).await;
            pause(&mut rng, 500..2_500).await;
            if shape == Shape::Sidecar {
                self.system.kubelet.create_file(&name, OPEN);
                pause(&mut rng, 300..1_000).await;
            }
            self.open(&name);
            pause(&mut rng, life_millis.clone()).await;
            self.delete(&name).await;
        }
    }

    pub(crate) async fn create(&self, name: &str, shape: Shape) {
        let mut containers = vec![app_container(&["--while", OPEN], 1)];
        if shape == Shape::Novel {
            containers[0]["readinessProbe"]["httpGet"]["path"] = json!(format!("/{name}"));
        } else if shape == Shape::Sidecar {
            containers.push(json!({
                "name": "sidecar",
                "image": "local/sidecar",
                "command": ["sleep", "3600"],
                "readinessProbe": {"exec": {"command": ["test", "-f", WARM]}, "periodSeconds": 1},
            }));
        }
        // A slow machine must not make the kubelet take a Pod's Ready back.
        containers.iter_mut().for_each(|c| c["readinessProbe"]["timeoutSeconds"] = json!(120));
        if shape == Shape::ShortDeadline {
            // The timeout counts towards that deadline, and the threshold does not.
            containers[0]["readinessProbe"]["timeoutSeconds"] = json!(2);
            containers[0]["readinessProbe"]["failureThreshold"] = json!(1000);
        }
        let pod = serde_json::from_value(workload_pod(WORKLOAD, name, &containers)).expect("a Pod");
        self.history.record(Event::Steady(name.to_owned()));
        let params = PostParams::default();
        retry(409, || self.api.create(&params, &pod)).await;
    }

    pub(crate) fn open(&self, name: &str) {
        self.history.record(Event::Opening(name.to_owned()));
        [OPEN, WARM].iter().for_each(|file| self.system.kubelet.create_file(name, file));
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.history.record(Event::Ending(name.to_owned()));
        let params = DeleteParams::default();
        retry(404, || self.api.delete(name, &params)).await;
    }

    pub(crate) async fn observe(self) {
        let mut names_by_uid = HashMap::new();
        cluster::follow(self.api, |change| match change {
            cluster::Change::Present(pod) => {
                names_by_uid.insert(pod.uid().expect("a stored Pod has a UID"), pod.name_any());
                let mut conditions = pod.status.iter().flat_map(|s| s.conditions.iter().flatten());
                let is_ready = pod.metadata.deletion_timestamp.is_none()
                    && conditions.any(|c| c.type_ == "Ready" && c.status == "True");
                let state = if is_ready { State::Ready } else { State::Waiting };
                self.history.record(Event::Pod(pod.name_any(), state));
            }
            cluster::Change::Gone(uid) => {
                if let Some(name) = names_by_uid.remove(&uid) {
                    self.history.record(Event::Pod(name, State::Gone));
                }
            }
        })
        .await;
    }
}

/// Repeats a write until it is made. `done` is the status that says that it already has been.
async fn retry<T, F: Future<Output = kube::Result<T>>>(done: u16, write: impl Fn() -> F) {
    loop {
        match write().await {
            Ok(_) => return,
            Err(kube::Error::Api(status)) if status.code == done => return,
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => panic!("{status}"),
            Err(_) => {}
        }
        sleep(3 * RETRY_PAUSE).await;
    }
}
