//! The stand-in kubelet, which every other test here relies on.

use std::sync::{Arc, Mutex};

use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};
use kube::{
    Api,
    api::{ListParams, WatchEvent, WatchParams},
};
use readyline_integration::{
    App,
    cluster::{Cluster, app_container, get, in_own_network, service_of_pod, workload_pod},
    eventually,
};
use tokio::task::JoinSet;
use tokio_stream::StreamExt;

use crate::OPEN;

/// The parts of a Pod that bear on routing, in a line.
fn summary(pod: &Pod) -> String {
    let status = serde_json::to_value(&pod.status).unwrap();
    let container = &status["containerStatuses"][0];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let words = [
        status["phase"].as_str(),
        status.get("podIP").and(Some("addressed")),
        container["state"].as_object().and_then(|state| Some(state.keys().next()?.as_str())),
        (container["restartCount"] == 1).then_some("again"),
        conditions.any(|c| c["type"] == "Ready" && c["status"] == "True").then_some("Ready"),
        pod.metadata.deletion_timestamp.as_ref().and(Some("deleted")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_pod_is_reported_in_the_order_of_a_real_kubelet() {
    let cluster = Cluster::start().await;
    let pods = Api::<Pod>::default_namespaced(cluster.client.clone());
    let version = pods.list(&ListParams::default()).await.unwrap().metadata.resource_version;
    let events = pods.watch(&WatchParams::default(), &version.unwrap()).await.unwrap();
    let (seen, mut events) = (Arc::new(Mutex::new(Vec::new())), Box::pin(events));
    let sink = seen.clone();
    let mut recorder = JoinSet::from_iter([async move {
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
    let reaches = async |line: &str| {
        eventually(line, async || seen.lock().unwrap().iter().any(|seen| seen == line)).await;
    };

    cluster.kubelet.create_file("web", OPEN);
    cluster.apply(workload_pod("web", "web", &[app_container(&["--while", OPEN], 1)])).await;
    reaches("Running addressed running Ready").await;
    cluster.kubelet.pause_probes();
    cluster.kubelet.remove_file("web", OPEN);
    reaches("Running addressed terminated").await;
    cluster.kubelet.create_file("web", OPEN);
    cluster.kubelet.resume_probes();
    reaches("Running addressed running again Ready").await;
    cluster.kubectl("delete pod web").await.ok();
    recorder.join_next().await.unwrap().unwrap();

    let mut seen = seen.lock().unwrap().clone();
    seen.dedup();
    // As kubelet 1.34 reports a container that crashes once.
    let expected = [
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
    assert_eq!(seen, expected);
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn in_its_own_network_a_ready_pod_reaches_an_endpoint_slice() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        cluster.apply(service_of_pod("web")).await;
        cluster.apply(workload_pod("web", "web", &[app_container(&[], 1)])).await;

        let slices = Api::<EndpointSlice>::default_namespaced(cluster.client.clone());
        let mut ready = None;
        eventually("the slice has a ready endpoint", async || {
            let slices = slices.list(&ListParams::default()).await.unwrap();
            let mut endpoints = slices.into_iter().flat_map(|slice| slice.endpoints).flatten();
            ready = endpoints.find(|e| e.conditions.as_ref().unwrap().ready == Some(true));
            ready.is_some()
        })
        .await;
        let address = format!("{}:8080", ready.unwrap().addresses[0]).parse().unwrap();
        assert_eq!(get(address, "/").await.unwrap(), App::BODY);
    })
    .await;
}
