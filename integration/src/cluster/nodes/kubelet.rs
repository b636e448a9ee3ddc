//! What a kubelet does to stay in the cluster: every 10 s it renews its Lease, and puts right the
//! status of its Node and its Pods.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, interval_at},
};

use crate::cluster::manifests::is_ready;

const PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Kubelet {
    pub(super) lives: Arc<AtomicBool>,
    _task: JoinSet<()>,
}

impl Kubelet {
    pub(super) async fn start(client: Client, name: String) -> Self {
        let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
        let node = Node { metadata, ..Default::default() };
        Api::all(client.clone()).create(&PostParams::default(), &node).await.unwrap();
        report(&client, &name).await.unwrap();

        let lives = Arc::new(AtomicBool::new(true));
        let (shared, first) = (lives.clone(), Instant::now() + PERIOD.mul_f64(fastrand::f64()));
        let task = JoinSet::from_iter([async move {
            let mut turns = interval_at(first, PERIOD);
            loop {
                turns.tick().await;
                if shared.load(Ordering::Relaxed) {
                    // A failure is put right at the next turn.
                    _ = report(&client, &name).await;
                }
            }
        }]);
        Self { lives, _task: task }
    }
}

async fn report(client: &Client, name: &str) -> kube::Result<()> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
    });
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    leases.patch(name, &PatchParams::apply("kubelet"), &Patch::Apply(lease)).await?;

    let ready = json!({"type": "Ready", "status": "True", "reason": null, "message": null});
    let mut patch = json!({"status": {"conditions": [ready]}});
    let (params, nodes) = (PatchParams::default(), Api::<Node>::all(client.clone()));
    nodes.patch_status(name, &params, &Patch::Strategic(&patch)).await?;

    patch["status"]["conditions"][0]["lastTransitionTime"] = json!(Time(Timestamp::now()));
    let own = ListParams::default().fields(&format!("spec.nodeName={name}"));
    for pod in Api::<Pod>::all(client.clone()).list(&own).await? {
        let is_running = pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
        if is_running && !is_ready(&pod) {
            let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
            pods.patch_status(&pod.name_any(), &params, &Patch::Strategic(&patch)).await?;
        }
    }
    Ok(())
}
