//! One Pod's life on the node, reported in a real kubelet's order: scheduled; containers waiting;
//! running, with the Pod's address; ready; and once deleted, stopped, then gone.

use std::{
    fs, mem,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};

use super::{container::Container, status::Status};
use crate::{cluster::network::fresh_pod_ip, wait::WAIT_TIMEOUT};

pub(super) const NODE: &str = "node";
/// A kubelet learns of starts and exits by listing the containers this often.
const RELIST_PERIOD: Duration = Duration::from_secs(1);
/// So kubelet 1.34 probes a new container three times, a second apart, and counts the period from
/// the last.
const SYNCS_AFTER_START: u8 = 2;
/// A file that appears in the Pod's folder a listing after the last of those probes.
pub(super) const FIRST_PROBES_DONE: &str = ".first-probes-done";
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn run(
    client: Client,
    mut latest: watch::Receiver<Pod>,
    folder: PathBuf,
    probing: watch::Receiver<bool>,
    ignores_nudges: Arc<AtomicBool>,
) {
    let (object, spec) = {
        let pod = latest.borrow();
        (Object::of(&pod, client), pod.spec.clone().expect("a Pod has a spec"))
    };
    assert!(spec.init_containers.is_none() && spec.readiness_gates.is_none(), "not modelled");
    assert_eq!(spec.restart_policy.as_deref(), Some("Always"), "not modelled");
    _ = fs::remove_file(folder.join(FIRST_PROBES_DONE));
    object.bind().await;

    let (ip, (wake, mut verdicts)) = (fresh_pod_ip(), mpsc::unbounded_channel());
    let new = |spec| Container::new(spec, ip, folder.clone(), probing.clone(), wake.clone());
    let mut containers: Vec<Container> = spec.containers.into_iter().map(new).collect();
    let mut status = Status::new(ip);
    let mut written = status.compute(&containers, false);
    object.write_status(&written).await;
    containers.iter_mut().for_each(Container::launch);

    // The listing keeps its own time, whenever a container happens to start.
    let first_relist = Instant::now() + RELIST_PERIOD.mul_f64(fastrand::f64());
    let mut relist = interval_at(first_relist, RELIST_PERIOD);
    relist.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut kill_at: Option<Instant> = None;
    let (mut updates, mut syncs) = (latest.clone(), Syncs::default());
    let metadata = |pod: &Pod| (pod.labels().clone(), pod.annotations().clone());
    let mut known = metadata(&latest.borrow());
    loop {
        tokio::select! {
            _ = relist.tick() => {
                if syncs.pending == 0 && containers.iter().all(Container::has_run) {
                    _ = fs::write(folder.join(FIRST_PROBES_DONE), "");
                }
                for container in &mut containers {
                    if kill_at.is_some_and(|deadline| deadline <= Instant::now()) {
                        container.signal(Signal::KILL);
                    }
                    container.relist(kill_at.is_none());
                }
                syncs.has_run_since_relist = false;
            }
            Ok(()) = updates.changed() => {
                if mem::replace(&mut known, metadata(&updates.borrow())) != known {
                    syncs.queue(1);
                }
            }
            _ = verdicts.recv() => {}
            Some(grace) = deletion(&mut latest), if kill_at.is_none() => {
                kill_at = Some(Instant::now() + grace);
                containers.iter().for_each(|container| container.signal(Signal::TERM));
            }
        }
        let finished = kill_at.is_some() && containers.iter().all(Container::has_ended);
        let current = status.compute(&containers, finished);
        if current != written {
            object.write_status(&current).await;
            written = current;
            syncs.has_run_since_relist = true;
            syncs.queue(1);
        }
        if syncs.take() && !ignores_nudges.load(Ordering::Relaxed) {
            containers.iter().for_each(Container::nudge);
        }
        if finished {
            return object.remove().await;
        }
        for container in &mut containers {
            if container.supervise() {
                syncs.queue(SYNCS_AFTER_START);
            }
        }
    }
}

/// A kubelet syncs a Pod after a change to its metadata or its status, at most once for each
/// listing of containers. Each sync runs the pending readiness probes.
#[derive(Default)]
struct Syncs {
    pending: u8,
    has_run_since_relist: bool,
}

impl Syncs {
    fn queue(&mut self, count: u8) {
        self.pending = self.pending.max(count);
    }

    fn take(&mut self) -> bool {
        let is_due = self.pending > 0 && !self.has_run_since_relist;
        if is_due {
            *self = Self { pending: self.pending - 1, has_run_since_relist: true };
        }
        is_due
    }
}

/// Waits until the Pod is deleted, and returns its grace period.
async fn deletion(latest: &mut watch::Receiver<Pod>) -> Option<Duration> {
    let pod = latest.wait_for(|pod| pod.metadata.deletion_timestamp.is_some()).await.ok()?;
    let seconds = pod.metadata.deletion_grace_period_seconds.unwrap_or_default();
    Some(Duration::from_secs(seconds.unsigned_abs()))
}

/// The Pod in the API server. Each write names its UID, so none reaches a successor.
struct Object {
    api: Api<Pod>,
    name: String,
    uid: Option<String>,
}

impl Object {
    fn of(pod: &Pod, client: Client) -> Self {
        let api = Api::namespaced(client, &pod.namespace().expect("a Pod has a namespace"));
        Self { api, name: pod.name_any(), uid: pod.uid() }
    }

    async fn bind(&self) {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": self.name, "uid": self.uid},
            "target": {"name": NODE},
        });
        let params = PostParams::default();
        retry(|| self.api.create_subresource::<_, Value>("binding", &self.name, &params, &binding))
            .await;
    }

    async fn write_status(&self, status: &Value) {
        let patch = Patch::Merge(json!({"metadata": {"uid": self.uid}, "status": status}));
        let params = PatchParams::default();
        retry(|| self.api.patch_status(&self.name, &params, &patch)).await;
    }

    async fn remove(&self) {
        let preconditions = Preconditions { uid: self.uid.clone(), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
        retry(|| self.api.delete(&self.name, &params)).await;
    }
}

/// Repeats a write through an outage, until it is made or no longer applies.
async fn retry<T, F: Future<Output = kube::Result<T>>>(write: impl Fn() -> F) {
    let deadline = Instant::now() + 3 * WAIT_TIMEOUT;
    loop {
        match write().await {
            Ok(_) => return,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return,
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
                panic!("the kubelet's write is refused: {status}")
            }
            Err(error) => assert!(Instant::now() < deadline, "the kubelet cannot write: {error}"),
        }
        sleep(RETRY_PAUSE).await;
    }
}
