//! A running server, and the ways to talk to it.

use std::net::{IpAddr, SocketAddr};

use readyline_proto::{
    WorkloadName,
    v1::{
        DeclareBackendRequest, ExplainWorkloadRequest, GateStatus, ManifestFile,
        RegisterRevisionRequest, backend_tracker_client::BackendTrackerClient,
        manifest_file::Source, revision_state_client::RevisionStateClient,
    },
};
use tokio::process::Command;
use tonic::transport::{Channel, Endpoint};

use crate::{
    app::App,
    cluster::get,
    process::{Finished, Process, binary, run},
    router::Router,
    wait::eventually,
};

/// A Pod manifest with one container, `app`, that serves on 8080 and has these further fields.
pub fn pod(name: &str, fields: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [\
         {{name: app, image: app, ports: [{{containerPort: 8080}}], {fields}}}]}}}}"
    )
}

/// A server at `address`, without TLS.
pub fn endpoint(address: SocketAddr) -> Endpoint {
    Endpoint::from_shared(format!("http://{address}")).expect("an address makes a URL")
}

/// `readyline up`, or one service, as a process of its own.
#[derive(Debug)]
pub struct Readyline {
    /// The process.
    pub process: Process,
    /// Where it listens.
    pub address: SocketAddr,
    /// Its admin port, if its launcher gave it one.
    pub admin: Option<SocketAddr>,
    /// A connection to it.
    pub channel: Channel,
}

impl Readyline {
    /// Starts a command that a [`Launcher`](crate::Launcher) cannot make, and has it listen at
    /// `address`.
    pub async fn serve(command: &mut Command, address: SocketAddr) -> Self {
        let server = Self::at(Process::spawn(command.arg(format!("--listen={address}"))), address);
        server.listening().await;
        server
    }

    /// Wraps a server that listens at `address`, or soon will.
    pub fn at(process: Process, address: SocketAddr) -> Self {
        Self { process, address, admin: None, channel: endpoint(address).connect_lazy() }
    }

    pub(crate) async fn listening(&self) {
        self.process.printed("listening on ").await;
    }

    /// Runs a `readyline` command, given as words between spaces, against it.
    pub async fn cli(&self, line: &str) -> Finished {
        let mut command = Command::new(binary("readyline"));
        run(command.args(line.split(' ')).args(["--server", &self.address.to_string()])).await
    }

    /// Runs such a command again and again, until its standard output holds `text`.
    pub async fn shows(&self, line: &str, text: &str) {
        let what = format!("{line} shows {text}");
        eventually(&what, async || self.cli(line).await.stdout.contains(text)).await;
    }

    /// The same for standard error, where commands put their notes and warnings.
    pub async fn notes(&self, line: &str, text: &str) {
        let what = format!("{line} notes {text}");
        eventually(&what, async || self.cli(line).await.stderr.contains(text)).await;
    }

    /// What its admin port gives Prometheus.
    pub async fn metrics(&self) -> String {
        get(self.admin.expect("it has an admin port"), "/metrics").await.expect("it has metrics")
    }

    /// The value of `series`, written as it is scraped but without `readyline_`.
    pub async fn value(&self, series: &str) -> Option<f64> {
        let prefix = format!("readyline_{series} ");
        self.metrics().await.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    /// Waits until that value is as `wanted`.
    pub async fn reaches(&self, series: &str, wanted: impl Fn(f64) -> bool) {
        eventually(series, async || self.value(series).await.is_some_and(&wanted)).await;
    }

    /// A client of its store.
    pub fn state(&self) -> RevisionStateClient<Channel> {
        RevisionStateClient::new(self.channel.clone())
    }

    /// Stores the workloads in `manifest`.
    pub async fn apply(&self, manifest: &str) {
        let file =
            ManifestFile { source: Some(Source::Text(manifest.into())), ..Default::default() };
        let request = RegisterRevisionRequest { files: vec![file], options: None };
        self.state().register_revision(request).await.expect("the manifest is accepted");
    }

    /// Declares a backend. An empty `instance` names none.
    pub async fn declare(&self, workload: &str, address: IpAddr, instance: &str) {
        let request = DeclareBackendRequest {
            parent: workload.parse::<WorkloadName>().expect("a workload's name").resource_name(),
            address: address.to_string(),
            instance: instance.into(),
            ..Default::default()
        };
        self.state().declare_backend(request).await.expect("the backend is accepted");
    }

    /// Waits until this many seconds have passed for the tracker of `readyline up`, going by its
    /// probes of a sentinel backend. Whatever else it would do in that time, it has then had its
    /// chance to, however slow the machine. The sentinel's revision stays in the store.
    pub async fn tracker_runs_for(&self, seconds: usize) {
        const SENTINEL: &str = "default/sentinel";
        let probe = "readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 60}";
        self.apply(&pod("sentinel", probe)).await;
        let app = App::default();
        self.declare(SENTINEL, app.listen(8080).ip, "").await;
        eventually("the sentinel is probed", async || app.seen("/").len() > seconds).await;
        self.cli(&format!("backend remove {SENTINEL} {}", app.ip)).await.ok();
    }

    /// A router that follows `workload`.
    pub fn router(&self, workload: &str) -> Router {
        Router::follow(self.address, workload)
    }

    /// The state of a gate of the workload's first backend. Empty while it has none.
    pub async fn gate(&self, workload: &str, gate: &str) -> GateStatus {
        let request = ExplainWorkloadRequest { workload: workload.into(), ..Default::default() };
        let answer =
            BackendTrackerClient::new(self.channel.clone()).explain_workload(request).await;
        let backends = answer.expect("the tracker answers").into_inner().backends;
        let mut gates = backends.into_iter().take(1).flat_map(|backend| backend.gates);
        gates.find(|status| status.gate == gate).unwrap_or_default()
    }
}
