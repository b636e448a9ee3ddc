//! Pods whose status the test writes itself, for states that the stand-in kubelet never reaches.

use std::net::{IpAddr, Ipv6Addr, TcpListener};

use readyline_integration::{
    App, Launcher, Router,
    cluster::{Cluster, ShortWatches, running_status, workload_pod},
    eventually,
};
use readyline_proto::v1::Reason;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{WEB, linger};

/// A container of an image that the stand-in kubelet leaves alone.
pub(crate) fn container(name: &str, port: u16, probe: &str) -> Value {
    json!({
        "name": name,
        "image": "elsewhere",
        "ports": [{"containerPort": port}],
        "readinessProbe": {probe: {"port": port}, "periodSeconds": 600},
    })
}

/// Reports the containers of `pod` running at `ips`, ready or not, and the Pod Ready or not.
pub(crate) async fn report(
    cluster: &Cluster,
    pod: &Value,
    ips: &[IpAddr],
    containers_ready: bool,
    ready: bool,
) {
    let patch = running_status(pod, ips, containers_ready, ready);
    let name = pod["metadata"]["name"].as_str().unwrap();
    cluster
        .kubectl(&format!("patch pod {name} --subresource=status --type=merge -p {patch}"))
        .await
        .ok();
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_mesh_or_an_annotation_keeps_an_open_port_from_admitting_a_pod() {
    let (cluster, apps) =
        (Cluster::start().await, std::array::from_fn::<_, 4, _>(|_| App::default()));
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    let app = [container("app", 8080, "tcpSocket")];
    let proxy = json!({"name": "istio-proxy", "image": "elsewhere"});
    let mut pods = [
        workload_pod("web", "plain", &app),
        workload_pod("web", "sidecar", &[app[0].clone(), proxy]),
        workload_pod("web", "ambient", &app),
        workload_pod("web", "off", &app),
    ];
    pods[2]["metadata"]["annotations"] = json!({"ambient.istio.io/redirection": "enabled"});
    pods[3]["metadata"]["annotations"] = json!({"readyline.dev/early-routing": "false"});
    for (pod, app) in pods.iter().zip(&apps) {
        cluster.apply(pod).await;
        report(&cluster, pod, &[app.listen(8080).ip], false, false).await;
    }

    assert!(router.ready("plain").await.early);
    for (name, app) in ["sidecar", "ambient", "off"].iter().zip(&apps[1..]) {
        router.told(name, Reason::AwaitingReport, "app/readiness").await;
        assert_eq!((app.connections(), router.turns(name)), (0, vec![]));
    }
    let status = &server.cli("status -o json").await.json()["workloads"][0];
    assert_eq!([&status["routable"], &status["early"], &status["waiting"]], [1, 1, 3]);
    assert!(server.cli("status").await.ok().contains("default/web  1         1      3"));
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH, and IPv6 on loopback"]
async fn a_dual_stack_pod_is_early_on_its_primary_address_alone() {
    let (cluster, app) = (Cluster::start().await, App::at(Ipv6Addr::LOCALHOST.into()));
    let port = TcpListener::bind((app.ip, 0)).unwrap().local_addr().unwrap().port();
    let (ips, server) = ([app.listen(port).ip, App::default().ip], cluster.up(&[]).await);
    let (pod, router) =
        (workload_pod("web", "web", &[container("app", port, "httpGet")]), server.router(WEB));
    cluster.apply(&pod).await;
    report(&cluster, &pod, &ips, false, false).await;
    assert_eq!(router.ready("web").await.addresses, ["::1"]);
    assert_eq!(app.seen("/")[0].headers["host"], format!("[::1]:{port}"));
    assert_eq!(server.cli("wait default/web").await.ok(), format!("[::1]:{port}\n"));

    report(&cluster, &pod, &ips, true, true).await;
    assert_eq!(
        router.told("web", Reason::KubernetesReady, "").await.addresses,
        ips.map(|ip| ip.to_string())
    );
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_restart_keeps_ready_pods_and_admits_none_from_a_lost_node() {
    let (cluster, apps) =
        (Cluster::start().await, std::array::from_fn::<_, 4, _>(|_| App::default()));
    let mut server = cluster.up(&[]).await;
    let router = server.router(WEB);
    let names = ["a", "b", "blocked", "lost"];
    let pods = names.map(|name| workload_pod("web", name, &[container("app", 8080, "httpGet")]));
    for ((name, pod), app) in names.iter().zip(&pods).zip(&apps) {
        cluster.apply(pod).await;
        report(&cluster, pod, &[app.ip], false, false).await;
        router.told(name, Reason::Probing, "refused").await;
        report(&cluster, pod, &[app.ip], true, true).await;
        router.ready(name).await;
    }
    assert!(server.cli("why default/web").await.ok().contains("direct probes never got through"));
    report(&cluster, &pods[3], &[apps[3].listen(8080).ip], true, false).await;
    router.told("lost", Reason::KubernetesNotReady, "").await;

    server.process.stop(Signal::KILL).await;
    router.staleness(true).await;
    let server = cluster.launcher().at(server.address).start().await;
    router.staleness(false).await;
    server.tracker_runs_for(1).await;
    assert_eq!(
        names.map(|name| router.turns(name)),
        [vec![true], vec![true], vec![true], vec![true, false]]
    );
    assert_eq!(apps[3].connections(), 0);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_quiet_watch_is_renewed_without_going_stale() {
    let cluster = Cluster::start().await;
    let relay = ShortWatches::start(cluster.client.clone()).await;
    let server = Launcher::up().kubernetes(relay.kubeconfig()).start().await;
    let router = server.router(WEB);
    router.staleness(false).await;
    let (lists, watches) = relay.pod_lists_and_watches();
    eventually("a watch has had its bookmark, ended and been renewed", async || {
        relay.pod_lists_and_watches().1 > watches.max(1)
    })
    .await;
    cluster.apply(workload_pod("web", "web", &[container("app", 8080, "httpGet")])).await;
    router.told("web", Reason::AwaitingAddress, "").await;
    assert_eq!((relay.pod_lists_and_watches().0, router.times_gone_stale()), (lists, 0));
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_declared_backend_is_renewed_beside_a_stray_pod_and_returns_when_that_is_gone() {
    let (cluster, app) = (Cluster::start().await, App::default());
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    server.apply(&readyline_integration::pod("web", "")).await;
    let add = format!("backend add {WEB} {} --ttl 10m", app.listen(8080).ip);
    server.cli(&add).await.ok();
    router.ready(app.ip).await;

    cluster.apply(workload_pod("web", "stray", &[container("app", 8080, "httpGet")])).await;
    router.told(app.ip, Reason::WorkloadHasPods, "").await;
    eventually("the Pod's revision is stored", async || {
        server.cli("revisions -o json").await.ok().contains("REVISION_ORIGIN_POD")
    })
    .await;
    assert!(server.cli(&add).await.ok().contains("renewed"));
    let late = App::default();
    server.declare(WEB, late.listen(8080).ip, "").await;
    router.told(late.ip, Reason::WorkloadHasPods, "").await;
    assert_eq!((late.connections(), router.turns(late.ip)), (0, vec![]));

    cluster.kubectl("delete pod stray").await.ok();
    router.ready(late.ip).await;
    router.ready(app.ip).await;
    assert_eq!(router.turns(app.ip), [true, false, true]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn running_out_of_sockets_is_the_trackers_fault_and_passes() {
    let (cluster, app) = (Cluster::start().await, App::default());
    let server = cluster.launcher().max_open_files(64).start().await;
    let (pod, router) = (
        workload_pod("web", "web", &[container("app", 8080, "httpGet")]),
        Router::follow(server.address, WEB),
    );
    cluster.apply(&pod).await;
    report(&cluster, &pod, &[app.listen(8080).ip], false, false).await;
    router.ready("web").await;

    let hogs: Vec<_> =
        (0..80).map(|_| std::net::TcpStream::connect(server.address).unwrap()).collect();
    server.process.printed("cannot accept").await;
    // Longer than `failureThreshold` of the probes that an early Pod gets every second.
    for _ in 0..3 {
        linger().await;
    }
    drop(hogs);
    let probes = app.seen("/").len();
    eventually("it is probed again", async || app.seen("/").len() > probes).await;
    assert_eq!(router.turns("web"), [true]);
}
