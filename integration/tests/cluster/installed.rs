//! An installation whose services run as local processes, and the commands that reach it.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, PodSpec, Secret, Service, Volume},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use readyline_integration::{
    Finished, Process, WAIT_TIMEOUT, binary,
    cluster::{Cluster, Target, running_status},
    eventually, free_address, run,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{process::Command, time::Instant};

pub(crate) const NAMESPACE: &str = "readyline";
pub(crate) const SERVICES: [&str; 3] = ["probe-planner", "revision-state", "backend-tracker"];

/// Runs a command, given as words between spaces, as the administrator.
pub(crate) async fn readyline(cluster: &Cluster, line: &str) -> Finished {
    readyline_as(&cluster.control_plane.admin_kubeconfig(), line).await
}

pub(crate) async fn readyline_as(kubeconfig: &Path, line: &str) -> Finished {
    run(Command::new(binary("readyline")).args(line.split(' ')).env("KUBECONFIG", kubeconfig)).await
}

/// Applies what `readyline install` prints for these flags.
pub(crate) async fn apply_install(cluster: &Cluster, flags: &str) {
    let manifests = tempfile::NamedTempFile::new().unwrap();
    fs::write(&manifests, readyline(cluster, &format!("install {flags}")).await.ok()).unwrap();
    cluster.kubectl(&format!("apply -f {}", manifests.path().display())).await.ok();
}

/// Applies that, and runs the services, in the order of [`SERVICES`].
pub(crate) async fn install(cluster: &Cluster, flags: &str) -> (Vec<Process>, TempDir) {
    apply_install(cluster, flags).await;
    let (installed, mut processes) = (Installed::read(cluster).await, Vec::new());
    for name in SERVICES {
        processes.push(installed.run(name).await);
    }
    (processes, installed.volumes)
}

pub(crate) async fn apply_secret(cluster: &Cluster, name: &str, data: Value) {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    cluster
        .apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
}

/// Repeats a `readyline check` until it has this finding. Any but a pass must have a remedy, and
/// the exit status must agree with the report.
pub(crate) async fn finds(cluster: &Cluster, line: &str, check: &str, status: &str, text: &str) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let done = readyline(cluster, &format!("{line} -o json")).await;
        let report: Value =
            serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
        let findings = report["checks"].as_array().unwrap();
        let has_failure = findings.iter().any(|it| it["status"] == "failure");
        assert_eq!((done.status, &report["passed"]), (has_failure.into(), &json!(!has_failure)));
        assert!(
            findings.iter().all(|it| it["remedy"].is_null() == (it["status"] == "ok")),
            "{report:#}"
        );
        let is_wanted = |it: &Value| {
            it["check"] == check
                && it["status"] == status
                && it["message"].as_str().unwrap().contains(text)
        };
        if findings.iter().any(is_wanted) {
            return;
        }
        assert!(Instant::now() < deadline, "no {status} of {check} says {text}: {report:#}");
    }
}

/// The services as their stored Deployments describe them, each on an address of its own.
pub(crate) struct Installed<'a> {
    cluster: &'a Cluster,
    pods_by_name: HashMap<String, (IpAddr, PodSpec)>,
    /// What is replaced in arguments: each Service's `NAME:PORT`, by where it leads.
    pub(crate) addresses_by_service: HashMap<String, SocketAddr>,
    pub(crate) volumes: TempDir,
}

impl<'a> Installed<'a> {
    pub(crate) async fn read(cluster: &'a Cluster) -> Self {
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

    pub(crate) fn ip(&self, name: &str) -> IpAddr {
        self.pods_by_name[name].0
    }

    /// Starts one, and has each Pod of its Deployment say that it runs at that process's address.
    pub(crate) async fn run(&self, name: &str) -> Process {
        let (process, cluster) = (self.start(name).await, self.cluster);
        let replicas =
            cluster.kubectl(&format!("get deployment -n {NAMESPACE} {name} -o json")).await.json()
                ["spec"]["replicas"]
                .take();
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), NAMESPACE);
        let selector = format!("app.kubernetes.io/name={name}");
        for name in cluster.pods(&selector, replicas.as_u64().unwrap() as usize).await {
            let pod = json!(pods.get(&name).await.unwrap());
            if pod["spec"]["nodeName"].is_null() {
                let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node"}});
                let request = http::Request::post(format!(
                    "/api/v1/namespaces/{NAMESPACE}/pods/{name}/binding"
                ));
                let request = request
                    .header("content-type", "application/json")
                    .body(binding.to_string().into_bytes());
                cluster.client.request_text(request.unwrap()).await.unwrap();
            }
            let service = pod["spec"]["containers"][0]["name"].as_str().unwrap();
            let status = running_status(&pod, &[self.ip(service)], true, true);
            pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
        }
        process
    }

    /// Starts one, and waits until its own probes pass.
    pub(crate) async fn start(&self, name: &str) -> Process {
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
        if container.args.iter().flatten().any(|word| word == "--endpoint-slices") {
            // In a Pod, this is the default.
            command.env("READYLINE_LEASE_NAMESPACE", NAMESPACE);
        }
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
