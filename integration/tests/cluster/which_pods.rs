//! `--pods`: tracking Pods that have no label of ours.

use readyline_integration::{
    App, Readyline,
    cluster::{Cluster, ordinary_deployment, workload_pod},
    eventually,
};
use readyline_proto::v1::Reason;
use serde_json::{Value, json};

use crate::{
    OPEN, SLOW_PERIOD, WEB, is_serving, linger,
    nudges::installed_tracker,
    open_and_see_routed_early,
    scenarios::{container, report},
    switched_app,
};

const CART: &str = "default/deployment.cart";

async fn workloads(tracker: &Readyline) -> Vec<String> {
    let status = tracker.cli("status -o json").await.json();
    let all = status["workloads"].as_array().into_iter().flatten();
    all.map(|one| one["workload"].as_str().unwrap().to_owned()).collect()
}

async fn start_cart(cluster: &Cluster) -> String {
    let spec = json!({"containers": [switched_app(SLOW_PERIOD)]});
    cluster.apply(ordinary_deployment("default", "cart", 1, spec)).await;
    cluster.pods("app=cart", 1).await.remove(0)
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn labelling_a_namespace_starts_tracking_its_running_pods_and_removing_the_label_ends_it() {
    let cluster = Cluster::start().await;
    let tracker =
        installed_tracker(&cluster, &["labelled-namespaces"], &["--pods=namespaces"]).await;
    let (cart, web, pod) = (tracker.router(CART), tracker.router(WEB), start_cart(&cluster).await);
    cluster.kubelet.create_file("web", OPEN);
    cluster.apply(workload_pod("web", "web", &[switched_app(1)])).await;
    web.told("web", Reason::KubernetesReady, "").await;
    assert_eq!(workloads(&tracker).await, [WEB]);

    cluster.kubectl("label namespace default readyline.dev/track=true").await.ok();
    open_and_see_routed_early(&cluster, &tracker, &cart, &pod).await;
    assert_eq!(workloads(&tracker).await, [CART, WEB]);
    // A replica that starts now has them in its first answer.
    let second = cluster.up(&["--pods=namespaces"]).await;
    eventually("it has synced", async || is_serving(&second).await).await;
    assert_eq!(workloads(&second).await, [CART, WEB]);

    cluster.kubectl("label namespace default readyline.dev/track-").await.ok();
    cart.told(&pod, Reason::Removed, "").await;
    assert_eq!((workloads(&tracker).await, web.turns("web")), (vec![WEB.to_owned()], vec![true]));
    web.staleness(false).await;
    cluster.kubectl("label namespace default readyline.dev/track=true").await.ok();
    cart.ready(&pod).await;
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_tracker_that_may_not_list_namespaces_says_so_and_answers_nothing() {
    let cluster = Cluster::start().await;
    let tracker = installed_tracker(&cluster, &[], &["--pods=namespaces"]).await;
    tracker.process.printed("no watch on namespaces").await;
    eventually("the cause is named", async || {
        tracker.cli("status").await.stderr.contains(r#"cannot list resource "namespaces""#)
    })
    .await;
    assert!(!is_serving(&tracker).await);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn with_all_a_ready_pod_costs_no_probe_and_no_write_and_a_jobs_is_left_out() {
    let (cluster, apps) = (Cluster::start().await, [App::default(), App::default()]);
    let job = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "once", "uid": "1", "controller": true}]);
    // The garbage collector would take a Pod whose owner does not exist, were it not for a finalizer.
    for (name, owners, app) in [("old", Value::Null, &apps[0]), ("once", job, &apps[1])] {
        let mut pod = workload_pod("", name, &[container("app", 8080, "httpGet")]);
        pod["metadata"] =
            json!({"name": name, "ownerReferences": owners, "finalizers": ["example.com/keep"]});
        cluster.apply(&pod).await;
        report(&cluster, &pod, &[app.listen(8080).ip], true, true).await;
    }
    let tracker =
        installed_tracker(&cluster, &["all-pods"], &["--pods=all", "--namespace=default"]).await;
    assert_eq!(tracker.router("default/pod.old").ready("old").await.revision_id, "");
    linger().await;
    assert_eq!(workloads(&tracker).await, ["default/pod.old"]);
    assert_eq!(tracker.cli("revisions -o json").await.json(), json!({}));
    assert_eq!(apps.each_ref().map(App::connections), [0, 0]);

    let pod = start_cart(&cluster).await;
    let backend = open_and_see_routed_early(&cluster, &tracker, &tracker.router(CART), &pod).await;
    assert!(backend.revision_id.starts_with("deployment.cart-"), "{backend:?}");
}
