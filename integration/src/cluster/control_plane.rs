//! etcd, kube-apiserver and kube-controller-manager, each on a loopback address of its own.
//! For a real node, also the scheduler and cluster DNS.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::guest_network::{HOST, SERVICES};
use crate::{
    process::{Process, free_address},
    wait::eventually,
};

/// The real part of a test cluster.
#[derive(Debug)]
pub struct ControlPlane {
    api_server: Option<Process>,
    /// etcd, the controller manager and the like.
    others: Vec<Process>,
    api_address: SocketAddr,
    etcd_address: SocketAddr,
    /// The flags of the API server that depend on the kind of node.
    api_flags: String,
    folder: TempDir,
}

impl ControlPlane {
    pub(super) async fn start() -> Self {
        let api_flags = "--endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
                         --disable-admission-plugins=ServiceAccount";
        let mut plane = Self::start_api(free_address(), api_flags.to_owned()).await;
        // With its default rate limit, a benchmark would measure the limit.
        plane.others.push(plane.spawn(
            "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false \
             --secure-port=0 --kube-api-qps=1000 --kube-api-burst=1000 \
             --controllers=deployment,replicaset,endpointslice,garbagecollector,namespace",
        ));
        plane
    }

    /// With every controller at its defaults, where the guest can reach it.
    pub(super) async fn start_for_real_node() -> Self {
        let api_flags = format!(
            "--service-cluster-ip-range={SERVICES} --kubelet-preferred-address-types=InternalIP"
        );
        let mut plane = Self::start_api((HOST, 6443).into(), api_flags).await;
        plane.write(
            "Corefile",
            ".:53 {\nkubernetes cluster.local {\nkubeconfig admin.kubeconfig test\n}\n}\n",
        );
        for line in [
            "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false \
             --secure-port=0 --root-ca-file=certificates/apiserver.crt \
             --service-account-private-key-file=accounts.key",
            "kube-scheduler --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0",
            "coredns",
        ] {
            plane.others.push(plane.spawn(line));
        }
        plane
    }

    async fn start_api(api_address: SocketAddr, api_flags: String) -> Self {
        let ([etcd_address, peer], folder) =
            (std::array::from_fn(|_| free_address()), tempfile::tempdir().unwrap());
        let mut plane = Self {
            api_server: None,
            others: Vec::new(),
            api_address,
            etcd_address,
            api_flags,
            folder,
        };
        plane.write_credentials();
        plane.others.push(plane.spawn(&format!(
            "etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls=http://{etcd_address} \
             --advertise-client-urls=http://{etcd_address} --listen-peer-urls=http://{peer} \
             --initial-advertise-peer-urls=http://{peer} --initial-cluster=default=http://{peer}"
        )));
        plane.start_api_server().await;
        plane
    }

    /// Also runs the controllers that write Endpoints, and mirror them to EndpointSlices.
    pub fn start_endpoints_controllers(&mut self) {
        self.start_controllers("endpoint,endpointslicemirroring");
    }

    /// Also runs the node lifecycle controller, with its default times.
    pub fn start_node_controller(&mut self) {
        self.start_controllers("nodelifecycle");
    }

    fn start_controllers(&mut self, names: &str) {
        self.others.push(self.spawn(&format!(
            "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false \
             --secure-port=0 --controllers={names}"
        )));
    }

    /// The API server's process ID, and where it listens.
    pub fn api_server(&self) -> (u32, SocketAddr) {
        (self.api_server.as_ref().expect("the API server runs").id(), self.api_address)
    }

    /// Kills the API server. What it has stored stays in etcd.
    pub async fn kill_api_server(&mut self) {
        self.api_server.take().expect("the API server runs").stop(Signal::KILL).await;
    }

    /// Signals the API server, as to pause or resume it.
    pub fn signal_api_server(&self, signal: Signal) {
        self.api_server.as_ref().expect("the API server runs").signal(signal);
    }

    /// Where the API server listens. Its certificate is for that IP address.
    pub fn api_address(&self) -> SocketAddr {
        self.api_address
    }

    /// For the API server's next start.
    pub fn add_api_flags(&mut self, flags: &str) {
        self.api_flags += &format!(" {flags}");
    }

    /// Starts the API server, always at the same address, and waits until it is ready.
    pub async fn start_api_server(&mut self) {
        let (ip, port, etcd) = (self.api_address.ip(), self.api_address.port(), self.etcd_address);
        let process = self.spawn(&format!(
            "kube-apiserver --etcd-servers=http://{etcd} --bind-address={ip} --secure-port={port} \
             --advertise-address={ip} --cert-dir=certificates --authorization-mode=RBAC \
             --token-auth-file=tokens.csv --service-account-issuer=https://cluster.invalid \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
             {}", self.api_flags
        ));
        // By then it has written the certificate that clients trust.
        self.api_server.insert(process).printed("Serving securely").await;

        let client = self.client().await;
        let namespaces = Api::<Namespace>::all(client.clone());
        eventually("the API server is ready", async || {
            let readyz = http::Request::get("/readyz").body(Vec::new()).unwrap();
            client.request_text(readyz).await.is_ok() && namespaces.get("default").await.is_ok()
        })
        .await;
    }

    /// The kubeconfig of a user who may do anything.
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.folder().join("admin.kubeconfig")
    }

    /// The same, naming no file.
    pub(super) fn portable_kubeconfig(&self) -> Value {
        let read = |name: &str| fs::read_to_string(self.folder().join(name)).unwrap();
        let mut config: Value = serde_json::from_str(&read("admin.kubeconfig")).unwrap();
        let server = config["clusters"][0]["cluster"]["server"].take();
        config["clusters"][0]["cluster"] =
            json!({"server": server, "insecure-skip-tls-verify": true});
        config["users"][0]["user"] = json!({"token": read("admin.token")});
        config
    }

    /// The administrator's kubeconfig for a proxy at `address`.
    pub fn kubeconfig_through(&self, address: SocketAddr) -> PathBuf {
        let mut config = self.portable_kubeconfig();
        config["clusters"][0]["cluster"]["server"] = format!("https://{address}").into();
        self.write("proxied.kubeconfig", &config.to_string())
    }

    pub(super) async fn client(&self) -> Client {
        let file = Kubeconfig::read_from(self.admin_kubeconfig()).unwrap();
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        Client::try_from(config.unwrap()).unwrap()
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn write_kubeconfig(&self, user: &str, token: &str) -> PathBuf {
        let cluster = json!({
            "server": format!("https://{}", self.api_address),
            "certificate-authority": self.folder().join("certificates/apiserver.crt"),
        });
        let token_file = self.write(&format!("{user}.token"), token);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"tokenFile": token_file}}],
        });
        self.write(&format!("{user}.kubeconfig"), &config.to_string())
    }

    fn write_credentials(&self) {
        let key = rcgen::KeyPair::generate().unwrap();
        self.write("accounts.key", &key.serialize_pem());
        self.write("accounts.pub", &key.public_key_pem());
        let token = format!("{:x}", fastrand::u128(..));
        self.write("tokens.csv", &format!("{token},admin,admin,system:masters\n"));
        self.write_kubeconfig("admin", &token);
    }

    /// Replaces the file in one step, because a running program may be reading it.
    fn write(&self, name: &str, text: &str) -> PathBuf {
        let (draft, file) = (self.folder().join("draft"), self.folder().join(name));
        fs::write(&draft, text).and_then(|()| fs::rename(&draft, &file)).unwrap();
        file
    }

    fn spawn(&self, line: &str) -> Process {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().expect("a program's name"));
        Process::spawn(command.args(words).current_dir(self.folder()))
    }
}
