//! A cluster with the EndpointSlice component installed, and ways to look at its slices.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::{
    core::v1::Pod,
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use readyline_integration::{
    Launcher, Readyline,
    cluster::{Change, Cluster, copy_of_deploy, follow, kustomize, workload_pod},
    eventually,
};
use readyline_proto::v1::{
    ListWorkloadsRequest, Problem, ProblemReason, backend_tracker_client::BackendTrackerClient,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub(crate) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub(crate) const OURS: &str = "readyline.dev";
pub(crate) const BUILT_IN: &str = "endpointslice-controller.k8s.io";

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    /// Of the tracker's ServiceAccount, which has the rights of the base and the component alone.
    kubeconfig: PathBuf,
    manifests: String,
}

impl Rig {
    pub(crate) async fn start() -> Self {
        let (cluster, copy) = (Cluster::start().await, copy_of_deploy().await);
        let overlay = copy.path().join("overlays/slices");
        fs::create_dir(&overlay).unwrap();
        let text = "{resources: [../../base], components: [../../components/endpointslices]}";
        fs::write(overlay.join("kustomization.yaml"), text).unwrap();
        let manifests = kustomize(&overlay).await;
        assert!(manifests.contains("- --endpoint-slices\n"));
        cluster.apply(&manifests).await;
        let kubeconfig = cluster.kubeconfig_for("readyline", "backend-tracker").await;
        Self { cluster, kubeconfig, manifests }
    }

    pub(crate) async fn restore_rights(&self) {
        self.cluster.apply(&self.manifests).await;
    }

    /// Replaces the verbs that the tracker may use on EndpointSlices.
    pub(crate) async fn allow_on_slices(&self, verbs: &[&str]) {
        let patch = json!([
            {"op": "test", "path": "/rules/1/resources", "value": ["endpointslices"]},
            {"op": "replace", "path": "/rules/1/verbs", "value": verbs},
        ]);
        let line = format!("patch clusterrole readyline-endpointslices --type json -p {patch}");
        self.cluster.kubectl(&line).await.ok();
    }

    /// Starts `readyline up` as a candidate called `holder`, with these further flags.
    pub(crate) async fn writer(&self, holder: &str, flags: &str) -> Readyline {
        let mut up = Launcher::up();
        up.with_admin_port();
        up.kubernetes(&self.kubeconfig).env("READYLINE_LEASE_HOLDER", holder);
        up.flags("--endpoint-slices --lease-namespace readyline").flags(flags).start().await
    }

    pub(crate) async fn held_by(&self, holder: Option<&str>) {
        eventually(&format!("the Lease's holder is {holder:?}"), async || {
            self.cluster.lease_holder("readyline").await.as_deref() == holder
        })
        .await;
    }

    pub(crate) fn api(&self) -> Api<EndpointSlice> {
        Api::default_namespaced(self.cluster.client.clone())
    }

    /// The slices of `service` that `manager` keeps, in the order of their names.
    pub(crate) async fn slices(&self, service: &str, manager: &str) -> Vec<EndpointSlice> {
        let labels = format!("kubernetes.io/service-name={service},{MANAGED_BY}={manager}");
        self.api().list(&ListParams::default().labels(&labels)).await.unwrap().items
    }

    /// The version of each of our slices of `service`, which any write changes.
    pub(crate) async fn versions(&self, service: &str) -> BTreeMap<String, String> {
        let slices = self.slices(service, OURS).await;
        slices.iter().map(|s| (s.name_any(), s.resource_version().unwrap())).collect()
    }

    pub(crate) async fn endpoints(&self, service: &str) -> Vec<Endpoint> {
        self.slices(service, OURS).await.into_iter().flat_map(|s| s.endpoints).flatten().collect()
    }

    /// Waits until the endpoints of `service` are these, each as its address and true conditions.
    pub(crate) async fn lists(&self, service: &str, expected: &[&str]) {
        eventually(&format!("{service} lists {expected:?}"), async || {
            let mut lines: Vec<String> = self.endpoints(service).await.iter().map(line).collect();
            lines.sort();
            lines == expected
        })
        .await;
    }

    pub(crate) async fn has_no_slice(&self, service: &str) {
        eventually(&format!("{service} has no slice of ours"), async || {
            self.slices(service, OURS).await.is_empty()
        })
        .await;
    }

    pub(crate) async fn warned(&self, service: &str, reason: &str) -> String {
        let line = format!("events --for service/{service} --types Warning");
        let mut events = String::new();
        eventually(&format!("{service} has the Event {reason}"), async || {
            events = self.cluster.kubectl(&line).await.ok();
            events.contains(reason)
        })
        .await;
        events
    }

    /// Creates a Pod from [`idle_pod`], and reports it Ready at `ips`.
    pub(crate) async fn add(&self, pod: Value, ips: &[&str]) {
        let pod: Pod = serde_json::from_value(pod).unwrap();
        self.pods().create(&PostParams::default(), &pod).await.unwrap();
        if let Some(primary) = ips.first() {
            let all: Vec<Value> = ips.iter().map(|ip| json!({"ip": ip})).collect();
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status =
                json!({"phase": "Running", "podIP": primary, "podIPs": all, "conditions": ready});
            self.report(&pod.name_any(), status).await;
        }
    }

    pub(crate) async fn set_ready(&self, pod: &str, ready: bool) {
        let status = if ready { "True" } else { "False" };
        self.report(pod, json!({"conditions": [{"type": "Ready", "status": status}]})).await;
    }

    pub(crate) async fn report(&self, pod: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.pods().patch_status(pod, &PatchParams::default(), &patch).await.unwrap();
    }

    fn pods(&self) -> Api<Pod> {
        Api::default_namespaced(self.cluster.client.clone())
    }
}

/// Follows the slices of `service`, whoever writes them, and keeps the fewest ready addresses that
/// they have listed together since they first listed `expected`.
pub(crate) fn fewest_ready(
    rig: &Rig,
    service: &str,
    expected: usize,
) -> (Arc<Mutex<Option<usize>>>, JoinSet<()>) {
    let (fewest, service) = (Arc::new(Mutex::new(None::<usize>)), service.to_owned());
    let (sink, mut by_uid) = (fewest.clone(), HashMap::<String, EndpointSlice>::new());
    let task = follow(rig.api(), move |change| {
        match change {
            Change::Present(slice) => by_uid.insert(slice.uid().unwrap(), slice),
            Change::Gone(uid) => by_uid.remove(&uid),
        };
        let own = by_uid.values().filter(|s| s.labels()["kubernetes.io/service-name"] == service);
        let endpoints = own.flat_map(|slice| slice.endpoints.iter().flatten());
        let ready = endpoints.filter(|e| e.conditions.as_ref().unwrap().ready == Some(true));
        let count = ready.map(|e| &e.addresses[0]).collect::<HashSet<_>>().len();
        let mut fewest = sink.lock().unwrap();
        *fewest = fewest.map(|fewest| fewest.min(count)).or((count == expected).then_some(count));
    });
    (fewest, JoinSet::from_iter([task]))
}

/// The rows that `readyline status` would show. None while the tracker does not answer.
pub(crate) async fn problems(tracker: &Readyline) -> Option<Vec<Problem>> {
    let mut client = BackendTrackerClient::new(tracker.channel.clone());
    Some(client.list_workloads(ListWorkloadsRequest::default()).await.ok()?.into_inner().problems)
}

/// Waits until the rows are just these, each as its object and its reason.
pub(crate) async fn has_problems(tracker: &Readyline, expected: &[(&str, ProblemReason)]) {
    eventually(&format!("the problems are {expected:?}"), async || {
        let Some(rows) = problems(tracker).await else { return false };
        let object = |row: &Problem| format!("{} {}/{}", row.kind, row.namespace, row.name);
        let expected = expected.iter().map(|(object, reason)| ((*object).to_owned(), *reason));
        rows.iter().map(|row| (object(row), row.reason())).eq(expected)
    })
    .await;
}

/// A Pod that the stand-in kubelet leaves alone, and that the tracker never probes.
pub(crate) fn idle_pod(workload: &str, name: &str) -> Value {
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    let mut pod =
        workload_pod(workload, name, &[json!({"name": "app", "image": "none", "ports": ports})]);
    pod["metadata"]["annotations"] = json!({"readyline.dev/early-routing": "off"});
    pod["spec"]["nodeName"] = "node".into();
    pod
}

fn line(endpoint: &Endpoint) -> String {
    let conditions = endpoint.conditions.as_ref().unwrap();
    let flags = [conditions.ready, conditions.serving, conditions.terminating];
    let words = flags.iter().zip([" ready", " serving", " terminating"]);
    let words = words.filter(|(flag, _)| flag.expect("all three conditions are set"));
    words.fold(endpoint.addresses.join(","), |line, (_, word)| line + word)
}
