//! The manifests in `deploy/`, so that they cannot drift from the binaries or the API server.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{PodSpec, Service},
};
use kube::{Api, ResourceExt, api::ListParams};
use readyline_integration::{
    Process, Readyline, binary,
    cluster::{Cluster, Target, workload_pod},
    eventually, free_address, repository, run,
};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{SLOW_PERIOD, WEB, open_and_see_routed_early, switched_app};

const NAMESPACE: &str = "readyline";
const SERVICES: [&str; 3] = ["probe-planner", "revision-state", "backend-tracker"];

/// A copy of `deploy/` with two more overlays: the manual's, and the base with Knative.
async fn copy_of_deploy() -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    run(Command::new("cp").arg("-R").arg(repository().join("deploy/.")).arg(copy.path()))
        .await
        .ok();
    let page = fs::read_to_string(repository().join("docs/kubernetes.md")).unwrap();
    let manual = page.split("```").find_map(|block| block.strip_prefix("yaml\n# deploy/overlays/"));
    let manual = manual.expect("the manual shows an overlay").split_once('\n').unwrap().1;
    let knative = "{resources: [../../base], components: [../../components/knative]}";
    for (name, text) in [("manual", manual), ("knative", knative)] {
        let folder = copy.path().join("overlays").join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("kustomization.yaml"), text).unwrap();
    }
    copy
}

async fn build(folder: &Path) -> String {
    let built = run(Command::new("kubectl").arg("kustomize").arg(folder)).await;
    assert_eq!(built.stderr, "", "Kustomize warns of {}", folder.display());
    built.ok()
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn every_overlay_builds_plans_cleanly_and_is_admitted_as_restricted() {
    let (cluster, deploy) = (Cluster::start().await, copy_of_deploy().await);
    let overlays = fs::read_dir(deploy.path().join("overlays")).unwrap();
    let mut folders: Vec<PathBuf> = overlays.map(|entry| entry.unwrap().path()).collect();
    folders.push(deploy.path().join("base"));

    for folder in folders {
        let (manifests, file) = (build(&folder).await, deploy.path().join("built.yaml"));
        fs::write(&file, &manifests).unwrap();
        let mut plan = Command::new(binary("readyline"));
        let plan = run(plan.args(["plan", "--strict", "-o", "json", "-f"]).arg(&file)).await.json();
        assert_eq!(plan["workloads"].as_array().unwrap().len(), SERVICES.len());

        // Pod Security judges Pods, so the proof is that the controllers can make them.
        cluster.apply(manifests).await;
        let deployments = Api::<Deployment>::namespaced(cluster.client.clone(), NAMESPACE);
        eventually(&format!("{} has its Pods", folder.display()), async || {
            let all = deployments.list(&ListParams::default()).await.unwrap().items;
            let has_pods = |deployment: &Deployment| {
                let replicas = deployment.spec.replicas;
                deployment.status.as_ref().is_some_and(|s| s.updated_replicas == replicas)
            };
            all.len() == SERVICES.len() && all.iter().all(has_pods)
        })
        .await;
        cluster.kubectl("delete deployments --all -n readyline").await.ok();
    }
    let unrestricted = cluster.kubectl("run plain -n readyline --image plain").await;
    unrestricted.fails(1, &["violates PodSecurity \"restricted"]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn only_the_tracker_has_rights_and_only_to_list_and_watch_pods() {
    let (cluster, deploy) = (Cluster::start().await, copy_of_deploy().await);
    cluster.apply(build(&deploy.path().join("overlays/manual")).await).await;
    let rights = async |account: &str, namespace: &str| -> BTreeSet<String> {
        let user = format!("system:serviceaccount:readyline:{account}");
        let line = format!("auth can-i --list --no-headers -n {namespace} --as {user}");
        let table = cluster.kubectl(&line).await.ok();
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    for namespace in ["default", NAMESPACE] {
        let anyones = rights("nobody", namespace).await;
        for (account, own) in SERVICES.iter().zip(["", "", "pods [] [] [list watch]"]) {
            let granted = Vec::from_iter(&rights(account, namespace).await - &anyones);
            assert_eq!(granted.join("\n"), own, "{account} in {namespace}");
        }
    }
}

/// The services as their stored Deployments describe them, each on an address of its own.
struct Installed<'a> {
    cluster: &'a Cluster,
    pods_by_name: HashMap<String, (IpAddr, PodSpec)>,
    /// What is replaced in arguments: each Service's `NAME:PORT`, by where it leads.
    addresses_by_service: HashMap<String, SocketAddr>,
    volumes: TempDir,
}

impl<'a> Installed<'a> {
    async fn read(cluster: &'a Cluster) -> Self {
        let (client, all) = (&cluster.client, ListParams::default());
        let deployments = Api::<Deployment>::namespaced(client.clone(), NAMESPACE).list(&all).await;
        let services = Api::<Service>::namespaced(client.clone(), NAMESPACE).list(&all).await;
        let (services, mut pods_by_name, mut addresses_by_service) =
            (services.unwrap(), HashMap::new(), HashMap::new());
        for deployment in deployments.unwrap() {
            let (name, ip) = (deployment.name_any(), free_address().ip());
            let template = deployment.spec.template;
            let (labels, pod) =
                (template.metadata.unwrap().labels.unwrap(), template.spec.unwrap());
            for service in &services {
                let spec = service.spec.as_ref().unwrap();
                if spec.selector.iter().flatten().all(|(k, v)| labels.get(k) == Some(v)) {
                    let port = &spec.ports.as_ref().unwrap()[0];
                    let address = target(ip, &pod).address(port.target_port.as_ref().unwrap());
                    let service = format!("{}:{}", service.name_any(), port.port);
                    addresses_by_service.insert(service, address.unwrap());
                }
            }
            pods_by_name.insert(name, (ip, pod));
        }
        Self { cluster, pods_by_name, addresses_by_service, volumes: tempfile::tempdir().unwrap() }
    }

    /// Starts one, and waits until its own probes pass.
    async fn start(&self, name: &str) -> Process {
        let (ip, pod) = &self.pods_by_name[name];
        let container = &pod.containers[0];
        let mut words = container.command.iter().chain(&container.args).flatten();
        let mut command = Command::new(binary(words.next().unwrap()));
        for word in words {
            let mut word = word.replace("0.0.0.0", &ip.to_string());
            for (service, address) in &self.addresses_by_service {
                word = word.replace(&format!("={service}"), &format!("={address}"));
            }
            for mount in container.volume_mounts.iter().flatten() {
                if let Some(flag) = word.strip_suffix(&format!("={}", mount.mount_path)) {
                    word = format!("{flag}={}", self.volumes.path().join(&mount.name).display());
                }
            }
            command.arg(word);
        }
        let account = pod.service_account_name.as_ref().unwrap();
        let mounts = format!("get sa -n {NAMESPACE} {account} -o json");
        command.env_clear();
        if self.cluster.kubectl(&mounts).await.json()["automountServiceAccountToken"] != false {
            command.env("KUBECONFIG", self.cluster.kubeconfig_for(NAMESPACE, account).await);
        }

        let (process, target) = (Process::spawn(&mut command), target(*ip, pod));
        let probes =
            [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
        for probe in probes.into_iter().flatten() {
            eventually(&format!("{name} passes {probe:?}"), async || target.passes(probe).await)
                .await;
        }
        process
    }
}

fn target(ip: IpAddr, pod: &PodSpec) -> Target {
    Target { ip, ports: pod.containers[0].ports.clone().unwrap(), folder: PathBuf::new() }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn the_manifests_own_arguments_and_tokens_route_a_pod_early() {
    let (cluster, deploy) = (Cluster::start().await, copy_of_deploy().await);
    // The manual's overlay has every component, and only observes.
    cluster.apply(build(&deploy.path().join("overlays/manual")).await).await;
    drop(Installed::read(&cluster).await.start("backend-tracker").await);

    cluster.apply(build(&deploy.path().join("overlays/knative")).await).await;
    let installed = Installed::read(&cluster).await;
    let _others = [installed.start("probe-planner").await, installed.start("revision-state").await];
    let process = installed.start("backend-tracker").await;
    let tracker = Readyline::at(process, installed.addresses_by_service["backend-tracker:7473"]);
    let router = tracker.router(WEB);

    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    open_and_see_routed_early(&cluster, &tracker, &router, "web").await;
    assert!(!tracker.process.stderr().contains("may not"), "{}", tracker.process.stderr());
}
