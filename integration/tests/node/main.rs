//! The product against a real kubelet, containerd and kube-proxy, in an emulated machine.
//!
//! Booting it takes minutes, so one test runs every scene in turn. None has a stopwatch: the
//! kubelet's period is a minute, and each app opens its port just after a probe.

mod manual;

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use readyline_integration::{
    App, Readyline,
    cluster::{
        Cluster, Lifecycle, Nodes, get,
        guest::{BUSYBOX, Guest, SWITCHED_PERIOD, build_disk, open_port, switched_container},
        in_own_network, is_ready, nft, ordinary_deployment, service_of_workload, workload_pod,
    },
    eventually,
};
use readyline_proto::v1::{GateState, Reason};
use serde_json::{Value, json};

/// The namespace of the tracker that nudges. The other tracker has `default`.
const NUDGED: &str = "nudged";
/// Two emulators at once would starve each other.
static ONE_MACHINE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[tokio::test]
#[ignore = "needs root once, QEMU, nft, etcd, CoreDNS and all of Kubernetes' programs on PATH"]
async fn on_a_real_kubelet() {
    let _alone = ONE_MACHINE.lock().await;
    build_disk();
    in_own_network(async {
        let cluster = Cluster::with_real_node(&[], 1).await;
        cluster.kubectl(&format!("create namespace {NUDGED}")).await.ok();
        let plain = cluster.up(&["--namespace=default", "--endpoint-slices"]).await;
        let nudging = cluster.up(&["--namespace", NUDGED, "--pods=all", "--nudge-kubelet"]).await;

        a_crash_withdraws_a_pod_and_is_reported_as_the_stand_in_does(&cluster, &plain).await;
        cluster.wait_until_older_than(SWITCHED_PERIOD).await;
        a_pod_is_admitted_early_and_kube_proxy_follows_our_slice(&cluster, &plain).await;
        a_nudge_makes_an_unchanged_deployment_ready_for_kube_proxy(&cluster, &nudging).await;
        an_exec_sidecar_holds_a_nudged_pod_back_until_it_passes(&cluster, &nudging).await;
        a_native_sidecars_probe_is_waited_for_and_nudged(&cluster, &nudging).await;
        the_kubelet_overrules_a_mark_once(&cluster).await;
    })
    .await;
}

async fn is_answered(service: SocketAddr) {
    eventually("kube-proxy passes a request on", async || {
        let answer = tokio::time::timeout(std::time::Duration::from_secs(2), get(service, "/"));
        answer.await.is_ok_and(|body| body.is_ok_and(|body| body == App::BODY))
    })
    .await;
}

async fn apply_nudged(cluster: &Cluster<Guest>, name: &str, spec: Value) -> String {
    cluster.apply(ordinary_deployment(NUDGED, name, 1, spec)).await;
    format!("app={name}")
}

async fn a_crash_withdraws_a_pod_and_is_reported_as_the_stand_in_does(
    cluster: &Cluster<Guest>,
    tracker: &Readyline,
) {
    let (router, mut app) = (tracker.router("default/crash"), switched_container("app", 8080));
    app["readinessProbe"]["periodSeconds"] = 2.into();
    let lifecycle = Lifecycle::record(&cluster.client, "crash").await;
    cluster.apply(workload_pod("crash", "crash", &[app])).await;
    let pod = cluster.pod_between_probes("default", "pod=crash").await;
    open_port(&pod, 8080).await;
    router.told("crash", Reason::KubernetesReady, "").await;

    open_port(&pod, 8080).await;
    lifecycle.reaches("Running addressed running again").await;
    router.told("crash", Reason::Probing, "connection refused").await;
    assert_eq!(router.turns("crash"), [true, false]);
    open_port(&pod, 8080).await;
    router.told("crash", Reason::KubernetesReady, "").await;

    cluster.kubectl("delete pod crash --wait=false").await.ok();
    assert_eq!(lifecycle.end().await, Lifecycle::WITH_ONE_CRASH);
    assert_eq!(router.turns("crash"), [true, false, true, false]);
}

async fn a_pod_is_admitted_early_and_kube_proxy_follows_our_slice(
    cluster: &Cluster<Guest>,
    tracker: &Readyline,
) {
    let (router, mut service) =
        (tracker.router("default/early"), service_of_workload("early", "early"));
    service["spec"]["ports"][0]["targetPort"] = 8080.into();
    cluster.apply(service).await;
    cluster.apply(workload_pod("early", "early", &[switched_container("app", 8080)])).await;
    let pod = cluster.pod_between_probes("default", "pod=early").await;
    assert_eq!(router.turns("early"), [false; 0]);

    open_port(&pod, 8080).await;
    assert!(router.ready("early").await.early);
    is_answered(cluster.service_address("default", "early").await).await;
    assert!(!cluster.is_ready("early").await, "it was Ready without a nudge");
    cluster.kubectl("delete pod early --wait=false").await.ok();
}

async fn a_nudge_makes_an_unchanged_deployment_ready_for_kube_proxy(
    cluster: &Cluster<Guest>,
    tracker: &Readyline,
) {
    let spec = json!({"containers": [switched_container("app", 8080)]});
    let selector = apply_nudged(cluster, "web", spec).await;
    let pod = cluster.pod_between_probes(NUDGED, &selector).await;
    assert!(!pod.annotations().contains_key("readyline.dev/nudge"));

    open_port(&pod, 8080).await;
    cluster.pod_ready_by_nudge(NUDGED, &selector).await;
    is_answered(cluster.service_address(NUDGED, "web").await).await;
    let why = tracker.cli("why nudged/deployment.web").await.ok();
    assert!(why.contains("nudge: the kubelet passed it"), "{why}");
}

async fn an_exec_sidecar_holds_a_nudged_pod_back_until_it_passes(
    cluster: &Cluster<Guest>,
    tracker: &Readyline,
) {
    let sidecar = json!({
        "name": "sidecar",
        "image": BUSYBOX,
        "command": ["sh", "-c", "nc -l -p 9001; touch /tmp/synced; sleep 3600"],
        "readinessProbe": {
            "exec": {"command": ["test", "-f", "/tmp/synced"]},
            "periodSeconds": SWITCHED_PERIOD,
            "timeoutSeconds": 10,
        },
    });
    let spec = json!({"containers": [switched_container("app", 8080), sidecar]});
    let selector = apply_nudged(cluster, "exec", spec).await;
    let router = tracker.router("nudged/deployment.exec");
    let pod = cluster.pod_between_probes(NUDGED, &selector).await;

    open_port(&pod, 8080).await;
    cluster
        .pod_when(NUDGED, &selector, |pod| {
            let containers =
                pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
            containers.map(|container| container.ready).eq([true, false])
        })
        .await;
    assert_eq!(router.turns(pod.name_any()), [false; 0]);
    open_port(&pod, 9000).await;
    cluster.pod_ready_by_nudge(NUDGED, &selector).await;
    router.ready(pod.name_any()).await;
}

async fn a_native_sidecars_probe_is_waited_for_and_nudged(
    cluster: &Cluster<Guest>,
    tracker: &Readyline,
) {
    const WORKLOAD: &str = "nudged/deployment.native";
    let mut sidecar = switched_container("sidecar", 9000);
    sidecar["restartPolicy"] = "Always".into();
    let spec =
        json!({"initContainers": [sidecar], "containers": [switched_container("app", 8080)]});
    let selector = apply_nudged(cluster, "native", spec).await;
    let (router, pod) =
        (tracker.router(WORKLOAD), cluster.pod_between_probes(NUDGED, &selector).await);

    open_port(&pod, 8080).await;
    eventually("the tracker has passed the app", async || {
        tracker.gate(WORKLOAD, "app/readiness").await.state() == GateState::Passed
    })
    .await;
    let why = tracker.cli(&format!("why {WORKLOAD}")).await.ok();
    assert!(why.contains("nudge: waits until sidecar/readiness would pass"), "{why}");
    assert_eq!(router.turns(pod.name_any()), [false; 0]);

    open_port(&pod, 9000).await;
    cluster.pod_ready_by_nudge(NUDGED, &selector).await;
    assert_eq!(router.ready(pod.name_any()).await.ports[0].number, 8080);
}

async fn the_kubelet_overrules_a_mark_once(cluster: &Cluster<Guest>) {
    const MARKED: &str = "marked";
    cluster.kubectl(&format!("create namespace {MARKED}")).await.ok();
    eventually("it can have Pods", async || {
        cluster.kubectl(&format!("get -n {MARKED} serviceaccount default")).await.status == 0
    })
    .await;
    // A tracker that hears one node alone takes its silence for a fault of its own.
    let mut others = Nodes::start(&cluster.client, 1, None).await;
    others.add_pod(MARKED, "web", 0).await;
    let command = ["httpd", "-f", "-p", "8080", "-h", "/www"];
    let app = json!({"name": "app", "image": BUSYBOX, "command": command, "ports": [{"containerPort": 8080}]});
    let mut pod = workload_pod("web", "real", &[app]);
    (pod["metadata"]["namespace"], pod["spec"]["nodeName"]) = (MARKED.into(), "node".into());
    cluster.apply(pod).await;
    let ip = cluster.pod_when(MARKED, "pod=real", is_ready).await.status.unwrap().pod_ip.unwrap();

    let tracker = cluster.up(&["--namespace", MARKED, "--lost-nodes=mark"]).await;
    let router = tracker.router("marked/web");
    tracker.shows("status", "2 answering").await;
    nft(&format!("table ip path {{ chain input {{ type filter hook input priority 0; ip saddr {ip} drop; }}; }}")).await;
    tracker.shows("why marked/web", "its kubelet is alive, so it is not marked").await;

    // Two more of the kubelet's turns, in which a second mark would show.
    tokio::time::sleep(std::time::Duration::from_secs(20)).await;
    let ours = ListParams::default().fields("reason=ReadylineNodeLost");
    let events = Api::<Event>::namespaced(cluster.client.clone(), MARKED).list(&ours).await;
    let marks = router.history("real").into_iter().filter(|b| b.message.contains("set its Ready"));
    assert_eq!((events.unwrap().items.len(), marks.count()), (1, 1));
    assert_eq!(router.turns("real"), [true, false]);
    cluster.pod_when(MARKED, "pod=real", is_ready).await;

    nft("delete table ip path").await;
    router.ready("real").await;
}
