//! The three services as separate processes, and what each does while the others are down.

use std::net::SocketAddr;

use readyline_client::{Scope, Subscription, Update};
use readyline_integration::{
    Answer, App, Finished, Launcher, Process, Router, eventually, example, free_address,
};
use readyline_proto::v1::Reason;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::transport::Endpoint;

use crate::readyline;

const HELLO: &str = "default/hello";

/// Where the services listen, for tests that start and stop them one by one.
struct Addresses {
    planner: SocketAddr,
    state: SocketAddr,
    tracker: SocketAddr,
    admin: SocketAddr,
    data: TempDir,
}

impl Addresses {
    fn new() -> Self {
        let [planner, state, tracker, admin] = std::array::from_fn(|_| free_address());
        Self { planner, state, tracker, admin, data: tempfile::tempdir().unwrap() }
    }

    async fn planner(&self) -> Process {
        Launcher::planner().at(self.planner).start().await.process
    }

    async fn state(&self) -> Process {
        let mut state = Launcher::state(self.planner);
        state.at(self.state).allow_loopback_backends().arg("--data").arg(self.data.path());
        state.start().await.process
    }

    async fn tracker_with(&self, flags: &str) -> Process {
        let mut tracker = Launcher::tracker(self.state);
        tracker.at(self.tracker).arg(format!("--admin-listen={}", self.admin));
        tracker.flags(flags).start().await.process
    }

    async fn tracker(&self) -> Process {
        self.tracker_with("--declared-cidrs 127.0.0.0/8").await
    }

    async fn cli(&self, line: &str) -> Finished {
        readyline(&format!("{line} --state {} --tracker {}", self.state, self.tracker)).await
    }

    async fn admin_get(&self, path: &str) -> String {
        let mut socket = tokio::net::TcpStream::connect(self.admin).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        answer
    }
}

#[tokio::test]
async fn a_manifest_becomes_streamed_readiness_of_a_real_process() {
    let services = Addresses::new();
    let mut processes =
        [services.tracker().await, services.state().await, services.planner().await];
    services.cli(&format!("apply -f {}", example("hello.yaml"))).await.ok();
    let (ip, router) = (free_address().ip(), Router::follow(services.tracker, HELLO));
    services.cli(&format!("backend add {HELLO} {ip}")).await.ok();
    router.told(ip, Reason::Probing, "connection refused").await;

    let _backend = Process::start("test-backend", &[&format!("{ip}:8080"), "--delay-ms", "300"]);
    assert_eq!(services.cli(&format!("wait {HELLO}")).await.ok(), format!("{ip}:8080\n"));
    assert!(router.ready(ip).await.revision_id.starts_with("hello-"));
    for service in &mut processes {
        assert!(service.stop(Signal::TERM).await.success());
    }
}

#[tokio::test]
async fn the_tracker_carries_on_without_the_others_and_catches_up() {
    let services = Addresses::new();
    let (mut planner, mut state) = (services.planner().await, services.state().await);
    let _tracker = services.tracker().await;
    let [slow, leaving, late] = std::array::from_fn(|_| App::default());
    let router = Router::follow(services.tracker, HELLO);
    let apply = format!("apply -f {}", example("hello.yaml"));
    services.cli(&apply).await.ok();
    planner.stop(Signal::KILL).await;
    services.cli(&apply).await.fails(2, &["planner"]);
    for app in [&slow, leaving.listen(8080)] {
        services.cli(&format!("backend add {HELLO} {}", app.ip)).await.ok();
    }
    router.ready(leaving.ip).await;

    state.stop(Signal::KILL).await;
    router.staleness(true).await;
    router.ready(slow.listen(8080).ip).await;
    assert!(
        services.cli(&format!("why {HELLO}")).await.ok().contains("no watch on revision-state")
    );

    // These changes are made where the tracker cannot see them.
    let hidden = Addresses { state: free_address(), ..services };
    let mut state = hidden.state().await;
    hidden.cli(&format!("backend add {HELLO} {}", late.listen(8080).ip)).await.ok();
    hidden.cli(&format!("backend remove {HELLO} {}", leaving.ip)).await.ok();
    state.stop(Signal::KILL).await;
    let services = Addresses { state: services.state, ..hidden };
    let _state = services.state().await;
    router.ready(late.ip).await;
    router.told(leaving.ip, Reason::Removed, "").await;
    router.staleness(false).await;
    assert_eq!(router.turns(slow.ip), [true]);
}

#[tokio::test]
async fn the_tracker_lists_again_when_the_store_is_another() {
    let mut services = Addresses::new();
    let (_planner, mut state, _tracker) =
        (services.planner().await, services.state().await, services.tracker().await);
    let (app, router) = (App::default(), Router::follow(services.tracker, HELLO));
    services.cli(&format!("apply -f {}", example("hello.yaml"))).await.ok();
    services.cli(&format!("backend add {HELLO} {}", app.listen(8080).ip)).await.ok();
    router.ready(app.ip).await;

    state.stop(Signal::KILL).await;
    services.data = tempfile::tempdir().unwrap();
    let _state = services.state().await;
    router.told(app.ip, Reason::Removed, "").await;
}

#[tokio::test]
async fn restarting_a_tracker_withdraws_no_healthy_backend() {
    let services = Addresses::new();
    let (_planner, mut state, mut tracker) =
        (services.planner().await, services.state().await, services.tracker().await);
    let (healthy, broken, router) =
        (App::default(), App::default(), Router::follow(services.tracker, HELLO));
    let manifest = services.data.path().join("hello.yaml");
    let probe = "readinessProbe: {httpGet: {port: 8080}, initialDelaySeconds: 1, periodSeconds: 1, successThreshold: 2}";
    std::fs::write(&manifest, readyline_integration::pod("hello", probe)).unwrap();
    services.cli(&format!("apply -f {}", manifest.display())).await.ok();
    for app in [&healthy, &broken] {
        services.cli(&format!("backend add {HELLO} {}", app.listen(8080).ip)).await.ok();
    }
    router.ready(healthy.ip).await;
    router.ready(broken.ip).await;

    // With the store down too, the new tracker knows nothing, and must say nothing.
    tracker.stop(Signal::KILL).await;
    state.stop(Signal::KILL).await;
    broken.answer("/", Answer::Status(500));
    let _tracker = services.tracker().await;
    services.cli(&format!("why {HELLO}")).await.fails(2, &["first sync"]);
    assert!(
        services.admin_get("/readyz").await.contains("not ready: first sync from revision-state")
    );
    assert!(services.admin_get("/livez").await.starts_with("HTTP/1.0 200"));
    eventually("the router has asked the new tracker", async || {
        let metrics = services.admin_get("/metrics").await;
        let mut watches = metrics.lines().filter(|line| line.contains("WatchBackends"));
        watches.any(|line| !line.ends_with(" 0"))
    })
    .await;

    let _state = services.state().await;
    router.told(broken.ip, Reason::Probing, "HTTP 500").await;
    assert_eq!(router.turns(healthy.ip), [true]);
    eventually("it is ready", async || {
        services.admin_get("/readyz").await.starts_with("HTTP/1.0 200")
    })
    .await;
}

#[tokio::test]
async fn a_tracker_dials_nothing_by_default_and_its_admin_port_serves_no_api() {
    let services = Addresses::new();
    let _services =
        (services.planner().await, services.state().await, services.tracker_with("").await);
    let app = App::default();
    services.cli(&format!("apply -f {}", example("hello.yaml"))).await.ok();
    services.cli(&format!("backend add {HELLO} {}", app.listen(8080).ip)).await.ok();
    Router::follow(services.tracker, HELLO)
        .told(app.ip, Reason::AddressNotAllowed, "--declared-cidrs")
        .await;
    assert_eq!(app.connections(), 0);

    readyline(&format!("why {HELLO} --server {}", services.admin))
        .await
        .fails(2, &["is not backend-tracker"]);
    assert!(services.admin_get("/").await.starts_with("HTTP/1.0 404"));
}

#[tokio::test]
async fn a_subscription_moves_to_another_tracker_and_loses_no_backend() {
    let services = Addresses::new();
    let (_planner, _state, mut first) =
        (services.planner().await, services.state().await, services.tracker().await);
    let (lost, other) = (
        services.tracker,
        Addresses { tracker: free_address(), admin: free_address(), ..services },
    );
    let (_second, app) = (other.tracker().await, App::default());
    other.cli(&format!("apply -f {}", example("hello.yaml"))).await.ok();
    other.cli(&format!("backend add {HELLO} {}", app.listen(8080).ip)).await.ok();
    for tracker in [lost, other.tracker] {
        Router::follow(tracker, HELLO).ready(app.ip).await;
    }

    let trackers =
        [lost, other.tracker].map(|at| Endpoint::from_shared(format!("http://{at}")).unwrap());
    let mut subscription = Subscription::new(trackers, Scope::Workload(HELLO.parse().unwrap()));
    assert!(matches!(subscription.next().await, Ok(Update::Changed(_))));
    first.stop(Signal::KILL).await;
    assert!(matches!(subscription.next().await, Ok(Update::Interrupted(_))));
    assert!(subscription.is_stale());
    assert!(
        matches!(subscription.next().await, Ok(Update::Changed(changed)) if changed.is_empty())
    );
    assert!(!subscription.is_stale() && subscription.backends().map(|b| b.ready()).eq([true]));
}
