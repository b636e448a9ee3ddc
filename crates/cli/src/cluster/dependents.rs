//! The Services whose endpoints come from a tracker. They are read from the API server, so that
//! the answer is right while trackers are down.

use std::collections::BTreeMap;

use readyline_model::{annotations, labels};
use serde_json::{Value, json};

use super::{Cluster, items, text};

/// A Service that has no selector and names a workload, or that still has slices of ours.
pub(crate) struct Dependent {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// Its annotation. Empty if it has none.
    pub(crate) workload: String,
    pub(crate) has_selector: bool,
    /// The ready endpoints in our slices.
    pub(crate) ready: usize,
}

/// Of one namespace, or of all.
pub(crate) async fn find(
    cluster: &Cluster,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Dependent>> {
    let within = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let ours = format!("{}={}", labels::SLICE_MANAGER, labels::OUR_SLICE_MANAGER);
    let count = |slice: Value| {
        let service = slice["metadata"]["labels"]["kubernetes.io/service-name"].as_str()?;
        let ready =
            items(&slice, "/endpoints").iter().filter(|it| it["conditions"]["ready"] != false);
        Some(((text(&slice, "/metadata/namespace").to_owned(), service.to_owned()), ready.count()))
    };
    let slices = format!("/apis/discovery.k8s.io/v1{within}/endpointslices");
    let mut ready_by_service: BTreeMap<(String, String), usize> = BTreeMap::new();
    for (service, ready) in cluster.list_with(&slices, ("labelSelector", &ours), count).await? {
        *ready_by_service.entry(service).or_default() += ready;
    }

    let dependent = |service: Value| {
        let key = (
            text(&service, "/metadata/namespace").to_owned(),
            text(&service, "/metadata/name").to_owned(),
        );
        let workload = service["metadata"]["annotations"][annotations::WORKLOAD].as_str();
        let has_selector = service["spec"]["selector"].as_object().is_some_and(|it| !it.is_empty());
        let ready = ready_by_service.get(&key).copied();
        let asks_for_slices =
            workload.is_some() && !has_selector && service["spec"]["type"] != "ExternalName";
        (asks_for_slices || ready.is_some()).then(|| Dependent {
            workload: workload.unwrap_or_default().to_owned(),
            has_selector,
            ready: ready.unwrap_or_default(),
            namespace: key.0,
            name: key.1,
        })
    };
    cluster.list_with(&format!("/api/v1{within}/services"), ("labelSelector", ""), dependent).await
}

impl Dependent {
    /// What makes it independent of Readyline: a command, where one can be worked out.
    pub(crate) async fn way_back(&self, cluster: &Cluster) -> String {
        let (Self { namespace, name, workload, .. }, kubectl) = (self, &cluster.kubectl);
        if self.has_selector || workload.is_empty() {
            let (manager, ours) = (labels::SLICE_MANAGER, labels::OUR_SLICE_MANAGER);
            return format!(
                "A running tracker deletes its slices in a moment. If none runs: {kubectl} -n {namespace} \
                 delete endpointslices -l kubernetes.io/service-name={name},{manager}={ours}"
            );
        }
        let Some(selector) = self.selector(cluster).await else {
            return format!(
                "No selector is known to match its Pods. Give it one and remove the annotation {}, or delete it.",
                annotations::WORKLOAD
            );
        };
        let patch = json!({"metadata": {"annotations": {annotations::WORKLOAD: null}}, "spec": {"selector": selector}});
        let patch = patch.to_string().replace('\'', "");
        format!("{kubectl} -n {namespace} patch service {name} --type merge -p '{patch}'")
    }

    /// A selector that matches the Pods of its workload, and at least one.
    async fn selector(&self, cluster: &Cluster) -> Option<Value> {
        let Self { namespace, workload, .. } = self;
        readyline_proto::WorkloadName::new(namespace, workload).ok()?;
        for label in [labels::WORKLOAD, labels::KNATIVE_REVISION] {
            let path = format!(
                "/api/v1/namespaces/{namespace}/pods?limit=1&labelSelector={label}%3D{workload}"
            );
            if cluster
                .get(&path)
                .await
                .ok()
                .flatten()
                .is_some_and(|pods| !items(&pods, "/items").is_empty())
            {
                return Some(json!({label: workload}));
            }
        }
        let (kind, name) = workload.split_once('.')?;
        let owner = cluster
            .get(&format!("/apis/apps/v1/namespaces/{namespace}/{kind}s/{name}"))
            .await
            .ok()??;
        let selector = &owner["spec"]["selector"];
        // A Service's selector has no expressions, and without them could match other Pods.
        items(selector, "/matchExpressions")
            .is_empty()
            .then(|| selector.get("matchLabels").cloned())?
    }
}
