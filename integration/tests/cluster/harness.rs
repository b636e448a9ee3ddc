//! The stand-in kubelet, which every other test here relies on.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, api::ListParams};
use readyline_integration::{
    App,
    cluster::{
        Cluster, Lifecycle, app_container, get, in_own_network, service_of_pod, workload_pod,
    },
    eventually,
};

use crate::OPEN;

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_pod_is_reported_in_the_order_of_a_real_kubelet() {
    let cluster = Cluster::start().await;
    let lifecycle = Lifecycle::record(&cluster.client, "web").await;
    cluster.kubelet.create_file("web", OPEN);
    cluster.apply(workload_pod("web", "web", &[app_container(&["--while", OPEN], 1)])).await;
    lifecycle.reaches("Running addressed running Ready").await;
    cluster.kubelet.pause_probes();
    cluster.kubelet.remove_file("web", OPEN);
    lifecycle.reaches("Running addressed terminated").await;
    cluster.kubelet.create_file("web", OPEN);
    cluster.kubelet.resume_probes();
    lifecycle.reaches("Running addressed running again Ready").await;
    cluster.kubectl("delete pod web").await.ok();
    assert_eq!(lifecycle.end().await, Lifecycle::WITH_ONE_CRASH);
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
