//! The manifests in `deploy/`, so that they cannot drift from the binaries or the API server.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PodSpec, Secret, Service, Volume},
};
use kube::{Api, ResourceExt, api::ListParams};
use readyline_client::{Credentials, LiveView, Scope, Subscription};
use readyline_integration::{
    Authority, Postgres, Process, Readyline, WAIT_TIMEOUT, binary,
    cluster::{Cluster, Target, copy_of_deploy, kustomize, workload_pod},
    eventually, free_address, repository, run,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::{process::Command, time::timeout};

use crate::{OPEN, SLOW_PERIOD, WEB, open_and_see_routed_early, switched_app};

const NAMESPACE: &str = "readyline";
const SERVICES: [&str; 3] = ["probe-planner", "revision-state", "backend-tracker"];

/// A copy of `deploy/` with more overlays: the manual's two, the base with Knative, and production
/// with the webhook.
async fn deploy_with_overlays() -> TempDir {
    let copy = copy_of_deploy().await;
    let [manual, secured] = ["kubernetes", "access"].map(|name| {
        let page = fs::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap();
        let block =
            page.split("```").find_map(|block| block.strip_prefix("yaml\n# deploy/overlays/"));
        block.expect("the manual shows an overlay").split_once('\n').unwrap().1.to_owned()
    });
    let knative = "{resources: [../../base], components: [../../components/knative]}";
    let webhook = "{resources: [../production], components: [../../components/webhook]}";
    for (name, text) in [
        ("manual", manual.as_str()),
        ("secured", &secured),
        ("knative", knative),
        ("webhook", webhook),
    ] {
        let folder = copy.path().join("overlays").join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("kustomization.yaml"), text).unwrap();
    }
    let roles = fs::read_to_string(copy.path().join("overlays/production/roles.yaml")).unwrap();
    let router = "  - {role: reader, namespaces: [default], serviceAccounts: [default/router]}\n";
    fs::write(copy.path().join("overlays/secured/roles.yaml"), roles + router).unwrap();
    copy
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn every_overlay_builds_plans_cleanly_and_is_admitted_as_restricted() {
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    let overlays = fs::read_dir(deploy.path().join("overlays")).unwrap();
    let mut folders: Vec<PathBuf> = overlays.map(|entry| entry.unwrap().path()).collect();
    folders.push(deploy.path().join("base"));

    for folder in folders {
        let (manifests, file) = (kustomize(&folder).await, deploy.path().join("built.yaml"));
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
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    cluster.apply(kustomize(&deploy.path().join("overlays/manual")).await).await;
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

    async fn secret(&self, name: &str) -> BTreeMap<String, String> {
        let secrets = Api::<Secret>::namespaced(self.cluster.client.clone(), NAMESPACE);
        let data = secrets.get(name).await.unwrap().data.into_iter().flatten();
        data.map(|(key, bytes)| (key, String::from_utf8(bytes.0).unwrap())).collect()
    }

    /// What the kubelet would put in a volume of a Pod that runs as `account`.
    async fn files(&self, volume: &Volume, account: &str) -> BTreeMap<String, String> {
        if let Some(secret) = &volume.secret {
            return self.secret(secret.secret_name.as_ref().unwrap()).await;
        }
        if let Some(map) = &volume.config_map {
            let maps = Api::<ConfigMap>::namespaced(self.cluster.client.clone(), NAMESPACE);
            return maps.get(&map.name).await.unwrap().data.unwrap();
        }
        let sources = volume.projected.iter().flat_map(|projected| &projected.sources).flatten();
        let mut files = BTreeMap::new();
        for token in sources.filter_map(|source| source.service_account_token.as_ref()) {
            let audience = token.audience.as_ref().unwrap();
            let line = format!("create token -n {NAMESPACE} {account} --audience {audience}");
            files.insert(token.path.clone(), self.cluster.kubectl(&line).await.ok());
        }
        files
    }

    /// Starts one, and waits until its own probes pass.
    async fn start(&self, name: &str) -> Process {
        let (ip, pod) = &self.pods_by_name[name];
        let container = &pod.containers[0];
        let mut words = container.command.iter().chain(&container.args).flatten();
        let mut command = Command::new(binary(words.next().unwrap()));
        let (account, volumes) =
            (pod.service_account_name.as_ref().unwrap(), self.volumes.path().join(name));
        for volume in pod.volumes.iter().flatten() {
            let folder = volumes.join(&volume.name);
            fs::create_dir_all(&folder).unwrap();
            for (file, text) in self.files(volume, account).await {
                fs::write(folder.join(file), text).unwrap();
            }
        }
        for word in words {
            let mut word = word.replace("0.0.0.0", &ip.to_string());
            for (service, address) in &self.addresses_by_service {
                word = word.replace(&format!("={service}"), &format!("={address}"));
            }
            for mount in container.volume_mounts.iter().flatten() {
                if let Some((flag, rest)) = word.split_once(&format!("={}", mount.mount_path)) {
                    word = format!("{flag}={}{rest}", volumes.join(&mount.name).display());
                }
            }
            command.arg(word);
        }
        let mounts = format!("get sa -n {NAMESPACE} {account} -o json");
        command.env_clear();
        for variable in container.env.iter().flatten() {
            if let Some(from) =
                variable.value_from.as_ref().and_then(|from| from.secret_key_ref.as_ref())
            {
                command.env(&variable.name, &self.secret(&from.name).await[&from.key]);
            }
        }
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
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    // The manual's overlay tracks Knative too, and only observes.
    cluster.apply(kustomize(&deploy.path().join("overlays/manual")).await).await;
    drop(Installed::read(&cluster).await.start("backend-tracker").await);

    cluster.apply(kustomize(&deploy.path().join("overlays/knative")).await).await;
    let installed = Installed::read(&cluster).await;
    let _others = [installed.start("probe-planner").await, installed.start("revision-state").await];
    let process = installed.start("backend-tracker").await;
    let tracker = Readyline::at(process, installed.addresses_by_service["backend-tracker:7473"]);
    let router = tracker.router(WEB);

    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    open_and_see_routed_early(&cluster, &tracker, &router, "web").await;
    assert!(!tracker.process.stderr().contains("may not"), "{}", tracker.process.stderr());
}

#[tokio::test]
#[ignore = "needs PostgreSQL, etcd and the Kubernetes control plane"]
async fn the_production_overlay_routes_a_pod_early_for_a_router_with_a_token_and_no_other() {
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    let manifests = kustomize(&deploy.path().join("overlays/secured")).await;
    assert!(!manifests.contains("--insecure") && !manifests.contains("ersistentVolumeClaim"));
    cluster.apply(manifests).await;
    let (installed, authority) = (Installed::read(&cluster).await, Authority::default());
    let secret = async |name: &str, data| {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        cluster.apply(secret).await;
    };
    let postgres = Postgres::start().await;
    secret("readyline-database", json!({"url": postgres.url()})).await;
    let mut processes: Vec<Process> = Vec::new();
    for name in SERVICES {
        let issued = authority.issue(&[&installed.pods_by_name[name].0.to_string()], None);
        let data = json!({"tls.crt": issued.certificate, "tls.key": issued.key, "ca.crt": authority.pem()});
        secret(&format!("{name}-tls"), data).await;
        processes.push(installed.start(name).await);
    }

    let follow = async |account: &str| {
        cluster.kubectl(&format!("create serviceaccount {account}")).await.ok();
        let token = cluster.kubectl(&format!("create token {account} --audience readyline")).await;
        let ca = installed.volumes.path().join("backend-tracker/tls/ca.crt");
        let credentials = Credentials::default().server_ca(ca).token(token.ok());
        let tracker = format!("https://{}", installed.addresses_by_service["backend-tracker:7473"]);
        let scope = Scope::Workload(WEB.parse().unwrap());
        LiveView::new(Subscription::with_credentials(
            [tracker.parse().unwrap()],
            scope,
            credentials,
        ))
    };
    let (router, stranger) = (follow("router").await, follow("stranger").await);
    let refused = timeout(WAIT_TIMEOUT, stranger.wait()).await.unwrap().unwrap_err();
    assert_eq!(refused.status().code(), tonic::Code::PermissionDenied);

    // Only with a plan, which crosses all three services, is a Pod routed before it is Ready.
    cluster.kubelet.pause_probes();
    cluster.kubelet.create_file("web", OPEN);
    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    timeout(WAIT_TIMEOUT, router.wait()).await.unwrap().unwrap();
    assert!(router.backends()[0].early && !cluster.is_ready("web").await);
}
