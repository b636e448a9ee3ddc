//! A running cluster, and the ways to talk to it.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Pod, Service},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::process::Command;

use super::{control_plane::ControlPlane, kubelet::Kubelet, manifests::is_ready};
use crate::{
    launcher::Launcher,
    process::{Finished, binary, run},
    readyline::Readyline,
    wait::eventually,
};

/// A running cluster with one node. All its processes end on drop.
pub struct Cluster<K = Kubelet> {
    /// The node's kubelet. The stand-in is also the scheduler.
    pub kubelet: K,
    /// The real programs.
    pub control_plane: ControlPlane,
    /// A client that may do anything.
    pub client: Client,
}

impl Cluster {
    /// Starts an empty cluster, and waits until it can run Pods.
    pub async fn start() -> Self {
        // The first call builds, which would stall the kubelet if it were left until then.
        binary("test-backend");
        let control_plane = ControlPlane::start().await;
        let client = control_plane.client().await;
        Self { kubelet: Kubelet::start(client.clone()).await, control_plane, client }
    }
}

impl<K> Cluster<K> {
    /// One of the workspace's binaries, with `KUBECONFIG` naming this cluster's administrator.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(binary(name));
        command.env("KUBECONFIG", self.control_plane.admin_kubeconfig());
        command
    }

    /// `readyline up --kubernetes`, as this cluster's administrator.
    pub fn launcher(&self) -> Launcher {
        Launcher::up().kubernetes(self.control_plane.admin_kubeconfig()).clone()
    }

    /// Starts that with these further arguments.
    pub async fn up(&self, arguments: &[&str]) -> Readyline {
        self.launcher().args(arguments).start().await
    }

    /// Runs a kubectl command, given as words between spaces, as the administrator.
    pub async fn kubectl(&self, line: &str) -> Finished {
        let mut kubectl = Command::new("kubectl");
        kubectl.env("KUBECONFIG", self.control_plane.admin_kubeconfig());
        kubectl.env("KUBECACHEDIR", self.folder().join("cache"));
        run(kubectl.args(line.split(' ')).current_dir(self.folder())).await
    }

    /// Applies YAML or JSON. A warning from the API server counts as a refusal.
    pub async fn apply(&self, manifest: impl ToString) {
        let file = format!("manifest-{}", fastrand::u64(..));
        fs::write(self.folder().join(&file), manifest.to_string()).unwrap();
        self.kubectl(&format!("apply --server-side --warnings-as-errors -f {file}")).await.ok();
    }

    /// Waits until exactly `count` Pods of any namespace match `selector`, and returns their names.
    pub async fn pods(&self, selector: &str, count: usize) -> Vec<String> {
        let (api, mut names) = (Api::<Pod>::all(self.client.clone()), Vec::new());
        eventually(&format!("{count} Pods have {selector}"), async || {
            let pods = api.list(&ListParams::default().labels(selector)).await.unwrap();
            names = pods.iter().map(Pod::name_any).collect();
            names.len() == count
        })
        .await;
        names
    }

    /// Whether Kubernetes calls this Pod of the namespace `default` Ready.
    pub async fn is_ready(&self, pod: &str) -> bool {
        is_ready(&Api::<Pod>::default_namespaced(self.client.clone()).get(pod).await.unwrap())
    }

    /// A Service's cluster IP and first port.
    pub async fn service_address(&self, namespace: &str, name: &str) -> SocketAddr {
        let service = Api::<Service>::namespaced(self.client.clone(), namespace).get(name).await;
        let spec = service.unwrap().spec.unwrap();
        SocketAddr::new(
            spec.cluster_ip.unwrap().parse().unwrap(),
            spec.ports.unwrap()[0].port as u16,
        )
    }

    /// Writes a new token for a ServiceAccount, and returns a kubeconfig that reads it from its
    /// file, as a Pod would. A later call for the same account replaces the token in that file.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.kubectl(&format!("create token -n {namespace} {account}")).await.ok();
        self.control_plane.write_kubeconfig(&format!("{namespace}.{account}"), token.trim())
    }

    /// Who holds the EndpointSlice writers' Lease in `namespace`, by its `--lease-holder`.
    pub async fn lease_holder(&self, namespace: &str) -> Option<String> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), namespace);
        leases.get_opt("readyline-endpointslices").await.unwrap()?.spec?.holder_identity
    }

    pub(super) fn folder(&self) -> &Path {
        self.control_plane.folder()
    }
}
