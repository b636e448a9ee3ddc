//! A stand-in for the scheduler and the kubelet, whose containers are local processes. It shares
//! no code with the tracker, so that it can be the tracker's check.
//!
//! It takes the Pods whose images all begin with `local/`, and leaves others Pending. A container
//! runs its `command`, or else the workspace's binary that its image names, in a folder that the
//! Pod's containers share. `$POD_IP` is its address, and `$(POD_IP)` in an argument too.
//! Init containers, hooks, readiness gates, volumes and crash back-off are not modelled.
//!
//! Like kubelets 1.22 to 1.37, it runs pending readiness probes when a Pod's metadata or status
//! changes. It forwards ports to any Pod of its node.

mod container;
mod forward;
mod pod;
mod probe;
mod status;
mod time;

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt, api::PostParams};
pub use probe::Target;
use serde_json::json;
use tempfile::TempDir;
use tokio::{sync::watch, task::JoinSet};

use self::{container::IMAGE_PREFIX, pod::NODE};
use super::watch::{Change, follow};
use crate::{process::free_address, wait::eventually};

/// Runs Pods until it is dropped.
#[derive(Debug)]
pub struct Kubelet {
    _task: JoinSet<()>,
    probing: watch::Sender<bool>,
    ignores_nudges: Arc<AtomicBool>,
    folder: TempDir,
}

impl Kubelet {
    pub(super) async fn start(client: Client) -> Self {
        // The EndpointSlice controller skips a Pod whose Node does not exist.
        let address = free_address();
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": address.ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": address.port()}},
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        });
        let node: Node =
            serde_json::from_value(json!({"metadata": {"name": NODE}, "status": status})).unwrap();
        Api::all(client.clone()).create(&PostParams::default(), &node).await.unwrap();

        let (folder, probing) = (tempfile::tempdir().unwrap(), watch::Sender::new(true));
        let (mut task, ignores_nudges) = (JoinSet::new(), Arc::<AtomicBool>::default());
        let root = folder.path().to_owned();
        task.spawn(forward::serve(address, client.clone()));
        task.spawn(run_pods(client, root, probing.subscribe(), ignores_nudges.clone()));
        Self { _task: task, probing, ignores_nudges, folder }
    }

    /// Puts off every probe, so that a test can show what happens before the kubelet's verdict
    /// without racing it. Starts and exits are still reported.
    pub fn pause_probes(&self) {
        self.probing.send_replace(false);
    }

    /// Makes the probes that are due, and goes on at the usual pace.
    pub fn resume_probes(&self) {
        self.probing.send_replace(true);
    }

    /// Makes probes by their timers alone, as a kubelet with `ContainerScopedProbes` does.
    pub fn ignore_nudges(&self, ignores: bool) {
        self.ignores_nudges.store(ignores, Ordering::Relaxed);
    }

    /// Waits until it has made the probes that follow a Pod's start, so that the next is a full
    /// period away.
    pub async fn first_probes_done(&self, pod: &str) {
        let marker = pod_folder(self.folder.path(), pod).join(pod::FIRST_PROBES_DONE);
        eventually(&format!("{pod} has had its first probes"), async || marker.exists()).await;
    }

    /// Creates a file in a Pod's folder, for an exec probe or `test-backend --while` to find.
    pub fn create_file(&self, pod: &str, name: &str) {
        fs::write(pod_folder(self.folder.path(), pod).join(name), "").unwrap();
    }

    /// Removes such a file.
    pub fn remove_file(&self, pod: &str, name: &str) {
        fs::remove_file(pod_folder(self.folder.path(), pod).join(name)).unwrap();
    }

    /// What a container's latest instance has printed on standard output.
    pub fn log(&self, pod: &str, container: &str) -> String {
        let file = container::log_file(&pod_folder(self.folder.path(), pod), container);
        fs::read_to_string(file).expect("the container has run")
    }
}

/// Pods of the same name share one, whatever their namespace.
fn pod_folder(root: &Path, pod: &str) -> PathBuf {
    let folder = root.join(pod);
    fs::create_dir_all(&folder).unwrap();
    folder
}

async fn run_pods(
    client: Client,
    root: PathBuf,
    probing: watch::Receiver<bool>,
    ignores_nudges: Arc<AtomicBool>,
) {
    // Dropping a Pod's task kills its processes.
    let mut workers_by_uid: HashMap<String, (watch::Sender<Pod>, JoinSet<()>)> = HashMap::new();
    follow(Api::<Pod>::all(client.clone()), |change| match change {
        Change::Present(pod) if is_local(&pod) => {
            let uid = pod.uid().expect("a stored Pod has a UID");
            let (latest, _) = workers_by_uid.entry(uid).or_insert_with(|| {
                let (latest, mut task) = (watch::Sender::new(pod.clone()), JoinSet::new());
                let folder = pod_folder(&root, &pod.name_any());
                task.spawn(pod::run(
                    client.clone(),
                    latest.subscribe(),
                    folder,
                    probing.clone(),
                    ignores_nudges.clone(),
                ));
                (latest, task)
            });
            latest.send_replace(pod);
        }
        Change::Present(_) => {}
        Change::Gone(uid) => _ = workers_by_uid.remove(&uid),
    })
    .await;
}

fn is_local(pod: &Pod) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.all(|c| c.image.as_ref().is_some_and(|image| image.starts_with(IMAGE_PREFIX)))
}
