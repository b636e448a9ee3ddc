//! A Kubernetes cluster made of plain processes: real etcd, kube-apiserver and
//! kube-controller-manager, found on `PATH`, and a stand-in [`Kubelet`] or else a real one in a
//! [`guest`].
//!
//! Pods have loopback addresses, which EndpointSlices refuse. Whatever needs slices runs in a
//! network namespace of its own: see [`in_own_network`].

mod control_plane;
pub mod guest;
mod kubeconfig;
mod kubelet;
mod kustomize;
mod lifecycle;
mod network;
mod request;
mod short_watches;
mod traefik;
mod watch;

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::LazyLock,
    time::SystemTime,
};

pub use control_plane::ControlPlane;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Pod, Service},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
pub use kubeconfig::plain_kubeconfig;
pub use kubelet::{Kubelet, Target};
pub use kustomize::{copy_of_deploy, kustomize};
pub use lifecycle::Lifecycle;
pub use network::{enter_own_network, in_own_network};
pub(crate) use request::ask;
pub use request::{get, send};
use serde_json::{Value, json};
pub use short_watches::ShortWatches;
use tokio::process::Command;
pub use traefik::Traefik;
pub use watch::{Change, follow};

use crate::{Finished, Launcher, Readyline, binary, eventually, run};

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

    fn folder(&self) -> &Path {
        self.control_plane.folder()
    }
}

/// Whether Kubernetes calls this Pod Ready.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// A container, `app`, that runs `test-backend` on port 8080 with these flags and is probed there
/// over HTTP.
pub fn app_container(flags: &[&str], period_seconds: u32) -> Value {
    json!({
        "name": "app",
        "image": "local/test-backend",
        "args": ([&["$(POD_IP):8080"], flags].concat()),
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": "http"},
            "periodSeconds": period_seconds,
        },
    })
}

/// A Pod of `workload`, also labelled `pod: NAME`.
pub fn workload_pod(workload: &str, name: &str, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"readyline.dev/workload": workload, "pod": name}},
        "spec": {"containers": containers},
    })
}

/// A patch that reports the containers of `pod` running at `ips`, ready or not, and the Pod Ready
/// or not. It is for Pods that the stand-in kubelet leaves alone.
pub fn running_status(pod: &Value, ips: &[IpAddr], containers_ready: bool, ready: bool) -> Value {
    // The same for every call, since a later patch speaks of the same containers.
    static STARTED: LazyLock<String> =
        LazyLock::new(|| humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    let status = |container: &Value| {
        json!({
            "name": container["name"], "image": "elsewhere", "imageID": "", "restartCount": 0,
            "containerID": "test://1", "started": true, "ready": containers_ready,
            "state": {"running": {"startedAt": *STARTED}},
        })
    };
    json!({"status": {
        "phase": "Running",
        "podIP": ips[0],
        "podIPs": ips.iter().map(|ip| json!({"ip": ip})).collect::<Vec<_>>(),
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": *STARTED}],
        "containerStatuses": pod["spec"]["containers"].as_array().unwrap().iter().map(status).collect::<Vec<_>>(),
    }})
}

/// A Deployment whose Pods are the workload of the same name. It rolls one Pod at a time.
pub fn deployment(name: &str, replicas: u32, containers: &[Value]) -> Value {
    let labels = json!({"readyline.dev/workload": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": containers, "terminationGracePeriodSeconds": 300},
            },
        },
    })
}

/// A Deployment of Pods with this `spec` and a Service that selects them, on port 80 for their
/// 8080. Neither has anything of Readyline's. The Pods are labelled `app: NAME`, and roll one at a
/// time.
pub fn ordinary_deployment(namespace: &str, name: &str, replicas: u32, spec: Value) -> Value {
    let (metadata, labels) = (json!({"name": name, "namespace": namespace}), json!({"app": name}));
    let mut deployment = deployment(name, replicas, &[]);
    deployment["metadata"] = metadata.clone();
    deployment["spec"]["selector"]["matchLabels"] = labels.clone();
    deployment["spec"]["template"] = json!({"metadata": {"labels": labels}, "spec": spec});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]},
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [deployment, service]})
}

/// A Service, for the built-in controller to make EndpointSlices for, that selects the Pod of the
/// same name.
pub fn service_of_pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": {"pod": name}, "ports": [{"port": 80, "targetPort": "http"}]},
    })
}

/// A Service without a selector, for a tracker to write the EndpointSlices of `workload` for.
pub fn service_of_workload(name: &str, workload: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "annotations": {"readyline.dev/workload": workload}},
        "spec": {"ports": [{"port": 80, "targetPort": "http"}]},
    })
}
