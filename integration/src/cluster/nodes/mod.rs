//! Nodes that can be lost: each is a network namespace behind a bridge, in which one `test-backend`
//! serves all of its Pods. Use them inside [`super::in_own_network`]. They need `nft` and `nsenter`.

mod kubelet;
mod network;

use std::{net::Ipv4Addr, ops::Range, sync::atomic::Ordering};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

pub use self::network::{Noise, nft};
use self::{kubelet::Kubelet, network::Network};
use super::manifests::{running_status, workload_pod};

/// Nodes called `node-0`, `node-1` and so on. All of them end on drop.
pub struct Nodes {
    client: Client,
    network: Network,
    kubelets: Vec<Kubelet>,
    pods_on: Vec<u8>,
}

impl Nodes {
    /// Starts and registers `count` nodes. Any `noise` lies between them and this namespace.
    pub async fn start(client: &Client, count: usize, noise: Option<Noise>) -> Self {
        let network = Network::start(count, noise).await;
        let mut kubelets: Vec<Kubelet> = Vec::new();
        for node in 0..count {
            kubelets.push(Kubelet::start(client.clone(), Self::name(node)).await);
        }
        Self { client: client.clone(), network, kubelets, pods_on: vec![0; count] }
    }

    /// The name of a node.
    pub fn name(node: usize) -> String {
        format!("node-{node}")
    }

    /// Creates a Ready Pod of `workload` that serves on port 8080, and returns its address. It is
    /// called `WORKLOAD-NODE`, and also labelled `app: WORKLOAD`.
    pub async fn add_pod(&mut self, namespace: &str, workload: &str, node: usize) -> Ipv4Addr {
        self.pods_on[node] += 1;
        let (name, ip) = (format!("{workload}-{node}"), network::pod_ip(node, self.pods_on[node]));
        let ports = json!([{"name": "http", "containerPort": 8080}]);
        let app = json!({"name": "app", "image": "elsewhere", "ports": ports});
        let mut pod = workload_pod(workload, &name, &[app]);
        pod["metadata"]["labels"]["app"] = workload.into();
        pod["spec"]["nodeName"] = Self::name(node).into();

        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let status = Patch::Merge(running_status(&pod, &[ip.into()], true, true));
        pods.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        pods.patch_status(&name, &PatchParams::default(), &status).await.unwrap();
        ip
    }

    /// Drops every frame to and from these nodes. Their kubelets still reach the API server.
    pub async fn cut(&self, nodes: Range<usize>) {
        self.network.cut(nodes).await;
    }

    /// Cuts them off, and silences their kubelets too.
    pub async fn kill(&self, nodes: Range<usize>) {
        self.kubelets[nodes.clone()]
            .iter()
            .for_each(|own| own.lives.store(false, Ordering::Relaxed));
        self.cut(nodes).await;
    }

    /// Has every kubelet go on, at its next turn. The cuts stay.
    pub fn revive_kubelets(&self) {
        self.kubelets.iter().for_each(|own| own.lives.store(true, Ordering::Relaxed));
    }

    /// Undoes every cut and kill.
    pub async fn restore(&self) {
        self.revive_kubelets();
        self.network.restore().await;
    }
}
