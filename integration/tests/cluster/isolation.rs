//! One odd Pod, a pause or a change of labels costs no other Pod anything.

use readyline_integration::{
    Readyline,
    cluster::{Cluster, app_container, running_status, workload_pod},
    eventually,
};
use readyline_proto::v1::Reason;
use serde_json::{Value, json};

use crate::{OPEN, SLOW_PERIOD, WEB, probed, switched_app};

/// A Pod whose image the stand-in kubelet leaves alone, so that only the test writes its status.
fn pod_without_kubelet(name: &str) -> Value {
    let mut pod = workload_pod("web", name, &[app_container(&[], 1)]);
    pod["spec"]["containers"][0]["image"] = "elsewhere".into();
    pod
}

/// Makes the Pod Ready, with whatever else `change` does to its status.
async fn make_ready(cluster: &Cluster, pod: &Value, change: impl FnOnce(&mut Value)) {
    let mut patch = running_status(pod, &[[127, 9, 9, 9].into()], true, true);
    change(&mut patch["status"]);
    let name = pod["metadata"]["name"].as_str().unwrap();
    cluster
        .kubectl(&format!("patch pod {name} --subresource status --type merge -p {patch}"))
        .await
        .ok();
}

async fn problems(server: &Readyline) -> Value {
    server.cli("status -o json").await.json()["problems"].take()
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_pod_with_an_unreadable_time_is_named_follows_ready_and_stops_no_list() {
    let cluster = Cluster::start().await;
    let (first, odd) = (cluster.up(&[]).await, pod_without_kubelet("odd"));
    cluster.apply(&odd).await;
    make_ready(&cluster, &odd, |status| {
        status["conditions"][0]["lastTransitionTime"] = "9999-12-31T23:59:59Z".into();
        status["podIP"] = "127.22.2.077".into();
        status["podIPs"] = json!([{"ip": "127.22.2.077"}]);
    })
    .await;
    let plain = pod_without_kubelet("plain");
    cluster.apply(&plain).await;
    make_ready(&cluster, &plain, |_| {}).await;

    let second = cluster.up(&[]).await;
    for server in [&first, &second] {
        let router = server.router(WEB);
        assert_eq!(router.ready("odd").await.addresses, ["127.22.2.77"]);
        router.ready("plain").await;
        server.process.printed("Pod default/odd: cannot read status.conditions[0]").await;
        assert_eq!(problems(server).await[0]["reason"], "PROBLEM_REASON_UNREADABLE");
    }
    let text = first.cli("status").await.ok();
    println!("{text}");
    assert!(
        text.lines().any(|row| row.starts_with("Pod") && row.contains("default/odd")),
        "{text}"
    );

    cluster.kubectl("delete pod odd --force").await.ok();
    eventually("the problem goes with its Pod", async || problems(&first).await.is_null()).await;
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn after_a_pause_a_deleted_pod_is_not_admitted_and_a_ready_one_is_not_withdrawn() {
    let cluster = Cluster::start().await;
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    cluster.kubelet.pause_probes();
    for pod in ["early", "deleted"] {
        cluster.apply(workload_pod("web", pod, &[switched_app(SLOW_PERIOD)])).await;
        probed(&server, WEB, pod, false).await;
    }
    cluster.kubelet.create_file("early", OPEN);
    assert!(router.ready("early").await.early);

    server.process.pause();
    // The app outlives SIGTERM, so its address answers when the tracker runs again.
    cluster.kubectl("delete pod deleted --wait=false").await.ok();
    cluster.kubelet.create_file("deleted", OPEN);
    cluster.kubelet.resume_probes();
    // Past the 16 s that the kubelet has to agree.
    tokio::time::sleep(std::time::Duration::from_secs(17)).await;
    eventually("the kubelet agrees", async || cluster.is_ready("early").await).await;
    server.process.resume();

    server.process.printed("the tracker did not run for").await;
    router.told("deleted", Reason::Terminating, "").await;
    router.told("early", Reason::KubernetesReady, "").await;
    router.staleness(false).await;
    assert_eq!((router.turns("deleted"), router.turns("early")), (vec![], vec![true]));
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_ready_pod_that_moves_between_feeds_is_never_withdrawn() {
    let cluster = Cluster::start().await;
    let server = cluster.up(&["--knative"]).await;
    let (router, mut pod) = (server.router(WEB), pod_without_kubelet("moves"));
    pod["metadata"]["labels"]["serving.knative.dev/revision"] = "web".into();
    cluster.apply(&pod).await;
    make_ready(&cluster, &pod, |_| {}).await;
    router.ready("moves").await;
    for change in ["-", "=web"].repeat(5) {
        cluster.kubectl(&format!("label pod moves readyline.dev/workload{change}")).await.ok();
    }
    cluster.kubectl("delete pod moves --force").await.ok();
    eventually("it is gone", async || router.routable().is_empty()).await;
    assert_eq!(router.turns("moves"), [true, false]);
}
