//! Pods that start, crash and are replaced.

use std::{cell::Cell, collections::HashSet, time::Duration};

use readyline_integration::{
    App, binary,
    cluster::{Cluster, deployment, get, workload_pod},
    eventually, run,
};
use readyline_proto::v1::{BackendSource, Reason};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    OPEN, SLOW_PERIOD, WEB, WEB_PODS, address, open_and_see_routed_early, probed, switched_app,
};

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_deployment_scales_from_zero_and_back() {
    let cluster = Cluster::start().await;
    cluster.apply(deployment("web", 0, &[switched_app(SLOW_PERIOD)])).await;
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    router.staleness(false).await;
    assert_eq!(router.changes(), []);

    cluster.kubectl("scale deployment/web --replicas 1").await.ok();
    let pod = &cluster.pods(WEB_PODS, 1).await[0];
    let backend = open_and_see_routed_early(&cluster, &server, &router, pod).await;
    assert_eq!((backend.source(), backend.node.as_str()), (BackendSource::Pod, "node"));
    assert!(backend.revision_id.starts_with("web-"), "{backend:?}");
    assert!(server.cli("status").await.ok().contains("web"));

    // It is withdrawn while Kubernetes still calls it Ready, and can still finish its work.
    cluster.kubectl("scale deployment/web --replicas 0").await.ok();
    let leaving = router.told(pod, Reason::Terminating, "").await;
    assert!(!leaving.ready() && leaving.serving() && leaving.terminating(), "{leaving:?}");
    assert!(cluster.is_ready(pod).await);
    cluster.kubelet.remove_file(pod, OPEN);
    router.told(pod, Reason::Removed, "").await;
    assert_eq!(router.turns(pod), [true, false]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_rolling_update_fails_no_request() {
    let cluster = Cluster::start().await;
    let server = cluster.up(&[]).await;
    let (router, mut app) = (server.router(WEB), switched_app(SLOW_PERIOD));
    cluster.apply(deployment("web", 2, &[app.clone()])).await;
    let old = cluster.pods(WEB_PODS, 2).await;
    old.iter().for_each(|pod| cluster.kubelet.create_file(pod, OPEN));
    for pod in &old {
        router.told(pod, Reason::KubernetesReady, "").await;
    }

    let (done, mut served_by) = (Cell::new(false), HashSet::new());
    let requests = async {
        while !done.get() {
            let backends = router.routable();
            assert!(!backends.is_empty(), "the router was left with no backend");
            for backend in backends {
                assert_eq!(get(address(&backend), "/").await.unwrap(), App::BODY);
                served_by.insert(backend.name);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let update = async {
        app["readinessProbe"]["httpGet"]["path"] = "/healthy".into();
        cluster.apply(deployment("web", 2, &[app])).await;
        let mut known = old.clone();
        for count in [3, 4] {
            let pods = cluster.pods(WEB_PODS, count).await;
            let new = pods.iter().find(|pod| !known.contains(pod)).unwrap();
            let backend = open_and_see_routed_early(&cluster, &server, &router, new).await;
            assert_ne!(backend.revision_id, router.history(&old[0]).pop().unwrap().revision_id);
            known = pods;
        }
        for pod in &old {
            router.told(pod, Reason::Terminating, "").await;
        }
        // Requests go on while the old Pods are still Ready and answering.
        server.tracker_runs_for(1).await;
        for pod in &old {
            cluster.kubelet.remove_file(pod, OPEN);
            router.told(pod, Reason::Removed, "").await;
            assert_eq!(router.turns(pod), [true, false]);
        }
        done.set(true);
    };
    tokio::join!(requests, update);
    assert_eq!((served_by.len(), router.routable().len()), (4, 2));
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_sidecars_exec_probe_holds_a_pod_back_until_the_kubelet_passes_it() {
    let cluster = Cluster::start().await;
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    let sidecar = json!({
        "name": "sidecar",
        "image": "local/sidecar",
        "command": ["sleep", "600"],
        "readinessProbe": {"exec": {"command": ["test", "-f", "synced"]}, "periodSeconds": 1},
    });
    // The kubelet looks at the app once, before its port is open, and not again in this test.
    cluster.kubelet.ignore_nudges(true);
    cluster.apply(workload_pod("web", "web", &[switched_app(600), sidecar])).await;
    probed(&server, WEB, "web", false).await;
    cluster.kubelet.first_probes_done("web").await;

    cluster.kubelet.create_file("web", OPEN);
    probed(&server, WEB, "web", true).await;
    server.tracker_runs_for(1).await;
    assert_eq!(router.turns("web"), [false; 0]);
    let why = server.cli(&format!("why {WEB}")).await.ok();
    assert!(why.lines().any(|l| l.contains("sidecar/readiness") && l.contains("kubelet")), "{why}");

    cluster.kubelet.create_file("web", "synced");
    assert!(router.ready("web").await.early);
    assert!(!cluster.is_ready("web").await);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_crash_withdraws_a_pod_and_its_next_instance_starts_afresh() {
    let cluster = Cluster::start().await;
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    open_and_see_routed_early(&cluster, &server, &router, "web").await;

    cluster.kubelet.remove_file("web", OPEN);
    router.until("web", |backend| !backend.ready()).await;
    let restarts = "jsonpath={.status.containerStatuses[0].restartCount}=1";
    cluster.kubectl(&format!("wait pod/web --timeout 60s --for {restarts}")).await.ok();
    open_and_see_routed_early(&cluster, &server, &router, "web").await;
    assert_eq!(router.turns("web"), [true, false, true]);
}

/// The Pod that Knative would make for a Service called `hello`, with the stand-in queue-proxy.
async fn knative_pod() -> Value {
    let mut app = switched_app(0);
    app["ports"] = json!([{"containerPort": 8080}]);
    app["readinessProbe"] = json!({"httpGet": {"path": "/ready"}});
    let service = json!({
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": "hello"},
        "spec": {"template": {"spec": {"containers": [app]}}},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &service).unwrap();
    let mut render = Command::new(binary("readyline"));
    let mut pod = run(render.args(["render", "-o", "json", "-f"]).arg(file.path())).await.json();
    let queue_proxy = &mut pod["spec"]["containers"][1];
    assert_eq!(queue_proxy["name"], "queue-proxy");
    queue_proxy["image"] = "local/test-queue-proxy".into();
    pod
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_knative_pod_is_routed_through_its_queue_proxy_under_its_revisions_name() {
    const REVISION: &str = "default/hello-00001";
    let cluster = Cluster::start().await;
    let (server, without_knative) = (cluster.up(&["--knative"]).await, cluster.up(&[]).await);
    let (router, other_router) = (server.router(REVISION), without_knative.router(REVISION));
    // queue-proxy holds a probe open, so one that began before the pause could pass during it.
    cluster.kubelet.pause_probes();
    cluster.apply(knative_pod().await).await;

    let backend = open_and_see_routed_early(&cluster, &server, &router, "hello").await;
    assert_eq!(backend.ports.iter().map(|port| port.number).collect::<Vec<_>>(), [8012]);
    assert_eq!(get(address(&backend), "/").await.unwrap(), App::BODY);
    other_router.staleness(false).await;
    assert_eq!(other_router.changes(), []);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn observing_routes_nothing_early_and_records_what_it_would_have_saved() {
    let cluster = Cluster::start().await;
    let server = cluster.up(&["--early-routing", "observe"]).await;
    let router = server.router(WEB);
    cluster.kubelet.pause_probes();
    cluster.kubelet.create_file("web", OPEN);
    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    probed(&server, WEB, "web", true).await;
    server.tracker_runs_for(1).await;
    assert_eq!(router.turns("web"), [false; 0]);

    cluster.kubelet.resume_probes();
    let backend = router.ready("web").await;
    assert_eq!(backend.reason(), Reason::KubernetesReady);
    assert!(router.changes().iter().all(|backend| !backend.early));

    let mut startup = Value::Null;
    eventually("the start-up is recorded", async || {
        startup = server.cli(&format!("history {WEB} -o json")).await.json()["startups"][0].clone();
        !startup.is_null()
    })
    .await;
    let [routable, ready, saved] = ["routableAfter", "readyAfter", "saved"].map(|field| {
        startup[field].as_str().unwrap().trim_end_matches('s').parse::<f64>().unwrap()
    });
    assert!(saved > 0.0 && (ready - routable - saved).abs() < 0.01, "{startup}");
    assert_eq!((&startup["backend"], &startup["observed"]), (&json!("web"), &json!(true)));
    assert_eq!(startup["revisionId"], backend.revision_id);
}
