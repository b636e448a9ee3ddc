//! Registers a workload, declares a backend of it, starts that, and deletes both again.

use std::{
    net::SocketAddr,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use fastrand::Rng;
use readyline_integration::{Answer, App, WAIT_TIMEOUT, endpoint};
use readyline_proto::{
    WorkloadName,
    v1::{
        DeclareBackendRequest, DeleteDeclaredBackendRequest, DeleteRevisionRequest, ManifestFile,
        RegisterRevisionRequest, manifest_file::Source, revision_state_client::RevisionStateClient,
    },
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tonic::{Code, Response, Status, transport::Channel};

use super::pace::{RETRY_PAUSE, pause};
use crate::history::{Change, Event, History};

pub(crate) const NAMESPACE: &str = "declared";
/// The value of a revision, which never changes.
pub(super) const REGISTERED: &str = "registered";
/// Where every backend serves.
pub(crate) const PORT: u16 = 8080;
/// Short, so that writes are abandoned in flight. It doubles, so a slow machine gets there too.
const FIRST_DEADLINE: Duration = Duration::from_millis(700);

type Client = RevisionStateClient<Channel>;

pub(crate) struct Writer {
    replicas: [Client; 2],
    rng: Rng,
    history: History,
    deadline: Duration,
}

/// A backend that is declared.
pub(crate) struct Running {
    pub(crate) workload: WorkloadName,
    revision: String,
    pub(crate) app: App,
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A writer learns a revision's name only from the answer, so it goes by its workload's.
pub(super) fn revision_key(workload: &str) -> String {
    format!("{workload}/revisions")
}

impl Writer {
    pub(crate) fn new(stores: [SocketAddr; 2], rng: Rng, history: History) -> Self {
        let replicas = stores.map(|store| Client::new(endpoint(store).connect_lazy()));
        Self { replicas, rng, history, deadline: FIRST_DEADLINE }
    }

    /// Starts and ends one backend after another, each serving for some of `life_millis`.
    pub(crate) async fn start_backends(mut self, life_millis: Range<u64>) {
        loop {
            let running = self.start().await;
            pause(&mut self.rng, life_millis.clone()).await;
            self.end(running).await;
        }
    }

    /// Declares one instance after another at the same address, to contend for the log.
    pub(crate) async fn churn(mut self) {
        loop {
            let running = self.start().await;
            self.history.record(Event::Ending(running.app.ip.to_string()));
            for _ in 0..30 {
                self.declare(&running.workload, &running.app).await;
                pause(&mut self.rng, 0..400).await;
            }
            self.end(running).await;
        }
    }

    pub(crate) async fn start(&mut self) -> Running {
        let ((workload, revision), app) = (self.register(Value::Null).await, App::default());
        let is_listening = self.rng.bool();
        if is_listening {
            app.answer("/ready", Answer::Status(503)).listen(PORT);
        }
        // An abandoned declaration may yet replace the one that was acknowledged.
        if self.declare(&workload, &app).await {
            self.history.record(Event::Steady(app.ip.to_string()));
        } else {
            while !self.declare(&workload, &app).await {}
        }
        pause(&mut self.rng, 100..1_000).await;
        self.history.record(Event::Opening(app.ip.to_string()));
        app.answer("/ready", Answer::Status(200));
        if !is_listening {
            app.listen(PORT);
        }
        Running { workload, revision, app }
    }

    /// Declares `app`, whose port is closed, with an instance that has `allowance` to start in.
    pub(crate) async fn declare_with_startup_probe(
        &mut self,
        app: App,
        allowance: Duration,
    ) -> Running {
        let probe = json!({
            "httpGet": {"path": "/ready", "port": PORT},
            "periodSeconds": 1,
            "timeoutSeconds": 120,
            "failureThreshold": allowance.as_secs(),
        });
        let (workload, revision) = self.register(probe).await;
        while !self.declare(&workload, &app).await {}
        Running { workload, revision, app }
    }

    pub(crate) async fn end(&mut self, Running { workload, revision, app }: Running) {
        self.history.record(Event::Ending(app.ip.to_string()));
        let name = workload.backend_name(app.ip);
        let request = DeleteDeclaredBackendRequest { name: name.clone() };
        self.delete(name, |mut client| {
            let request = request.clone();
            async move { client.delete_declared_backend(request).await }
        })
        .await;
        // The force removes a backend that an abandoned declaration has brought back.
        let request = DeleteRevisionRequest { name: revision, force: true };
        self.delete(revision_key(&workload.resource_name()), |mut client| {
            let request = request.clone();
            async move { client.delete_revision(request).await }
        })
        .await;
    }

    /// Returns a new workload, and the name of its revision. `startup_probe` may be null.
    async fn register(&mut self, startup_probe: Value) -> (WorkloadName, String) {
        let workload = WorkloadName::new(NAMESPACE, &unique("app")).expect("a workload's name");
        // No probe may time out on a paused tracker, which would be cause to withdraw.
        let probe = json!({"httpGet": {"path": "/ready", "port": PORT}, "periodSeconds": 2, "timeoutSeconds": 120});
        let ports = json!([{"containerPort": PORT}]);
        let container = json!({
            "name": "app",
            "image": "app",
            "ports": ports,
            "readinessProbe": probe,
            "startupProbe": startup_probe,
        });
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": NAMESPACE, "name": workload.name()},
            "spec": {"containers": [container]},
        });
        let source = Some(Source::Text(manifest.to_string()));
        let files = vec![ManifestFile { source, ..Default::default() }];
        let name = revision_key(&workload.resource_name());
        let change = Change { name, value: Some(REGISTERED.to_owned()) };
        loop {
            let request = RegisterRevisionRequest { files: files.clone(), options: None };
            let call = |mut client: Client| async move { client.register_revision(request).await };
            if let Ok(mut answer) = self.attempt(&change, call).await {
                let revision = answer.registrations.remove(0).revision.expect("it has a revision");
                return (workload, revision.name);
            }
        }
    }

    /// Declares a new instance, and returns whether that was acknowledged.
    async fn declare(&mut self, workload: &WorkloadName, app: &App) -> bool {
        let instance = unique("instance");
        let change = Change { name: workload.backend_name(app.ip), value: Some(instance.clone()) };
        let (parent, address) = (workload.resource_name(), app.ip.to_string());
        let request = DeclareBackendRequest { parent, address, instance, ..Default::default() };
        let call = |mut client: Client| async move { client.declare_backend(request).await };
        self.attempt(&change, call).await.is_ok()
    }

    async fn delete<T, F>(&mut self, name: String, call: impl Fn(Client) -> F)
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let change = Change { name, value: None };
        loop {
            match self.attempt(&change, &call).await {
                Ok(_) => return,
                // It was stored, so this says that an earlier attempt took effect.
                Err(Code::NotFound) => return self.history.record(Event::Acknowledged(change)),
                Err(_) => {}
            }
        }
    }

    async fn attempt<T, F>(
        &mut self,
        change: &Change,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Code>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let client = self.replicas[self.rng.usize(..2)].clone();
        self.history.record(Event::Writing(change.clone()));
        match timeout(self.deadline, call(client)).await {
            Ok(Ok(answer)) => {
                self.history.record(Event::Acknowledged(change.clone()));
                self.deadline = FIRST_DEADLINE;
                Ok(answer.into_inner())
            }
            Ok(Err(status)) => {
                assert_ne!(status.code(), Code::InvalidArgument, "{status}");
                sleep(RETRY_PAUSE).await;
                Err(status.code())
            }
            Err(_) => {
                self.deadline = WAIT_TIMEOUT.min(self.deadline * 2);
                Err(Code::DeadlineExceeded)
            }
        }
    }
}
