//! A tracker with an account of its own, and the rights that it has or lacks.

use readyline_integration::{
    Launcher, Readyline,
    cluster::{Cluster, app_container, workload_pod},
    eventually, free_address,
};
use readyline_proto::v1::{
    Reason, WatchBackendsRequest, backend_tracker_client::BackendTrackerClient,
    watch_backends_request::Scope,
};
use serde_json::Value;
use tonic::{Code, Status};

use crate::{WEB, is_serving};

/// Starts a tracker under the new ServiceAccount `default/tracker`, which has no rights.
async fn tracker_with_account(cluster: &Cluster, arguments: &[&str]) -> Readyline {
    cluster.kubectl("create serviceaccount tracker").await.ok();
    let kubeconfig = cluster.kubeconfig_for("default", "tracker").await;
    Launcher::tracker(free_address()).kubernetes(kubeconfig).args(arguments).start().await
}

/// Lets that account do `verbs` to the Pods of one namespace, or of all.
async fn grant(cluster: &Cluster, verbs: &str, namespace: Option<&str>) {
    let name = format!("role-{}", fastrand::u32(..));
    cluster
        .kubectl(&format!("create clusterrole {name} --verb {verbs} --resource pods"))
        .await
        .ok();
    let kind = namespace.map_or("clusterrolebinding".into(), |n| format!("rolebinding -n {n}"));
    let binding = format!("create {kind} {name} --clusterrole {name}");
    cluster.kubectl(&format!("{binding} --serviceaccount default:tracker")).await.ok();
}

async fn refusal(tracker: &Readyline, scope: Scope) -> Status {
    let mut client = BackendTrackerClient::new(tracker.channel.clone());
    let call = client.watch_backends(WatchBackendsRequest { scope: Some(scope) });
    call.await.expect_err("the watch is refused")
}

fn running_pod(namespace: &str, name: &str) -> Value {
    let mut pod = workload_pod("web", name, &[app_container(&[], 1)]);
    pod["metadata"]["namespace"] = namespace.into();
    pod
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_missing_right_is_named_and_granting_it_needs_no_restart() {
    let cluster = Cluster::start().await;
    cluster.apply(running_pod("default", "web")).await;
    let tracker = tracker_with_account(&cluster, &[]).await;
    tracker.process.printed("may not list pods").await;
    eventually("routers are told why", async || {
        let status = refusal(&tracker, Scope::Workload(WEB.into())).await;
        assert_eq!(status.code(), Code::Unavailable);
        status.message().contains("may not list pods")
    })
    .await;
    assert!(!is_serving(&tracker).await);

    grant(&cluster, "list", None).await;
    tracker.process.printed("may not watch pods").await;

    grant(&cluster, "watch", None).await;
    let router = tracker.router(WEB);
    router.ready("web").await;
    router.staleness(false).await;
    assert!(is_serving(&tracker).await);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_token_that_stops_working_is_read_again_from_its_file() {
    let cluster = Cluster::start().await;
    grant(&cluster, "list,watch", None).await;
    let tracker = tracker_with_account(&cluster, &[]).await;
    let router = tracker.router(WEB);
    cluster.apply(running_pod("default", "before")).await;
    router.ready("before").await;

    // A token ends with its account, and does not come back with another of the same name.
    cluster.kubectl("delete serviceaccount tracker").await.ok();
    cluster.kubectl("create serviceaccount tracker").await.ok();
    router.staleness(true).await;
    cluster.apply(running_pod("default", "meanwhile")).await;

    cluster.kubeconfig_for("default", "tracker").await;
    router.told("meanwhile", Reason::KubernetesReady, "").await;
    router.staleness(false).await;
    assert_eq!(router.turns("before"), [true]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn chosen_namespaces_need_rights_there_alone_and_any_other_is_an_error() {
    let cluster = Cluster::start().await;
    for namespace in ["shop", "blog", "other"] {
        cluster.kubectl(&format!("create namespace {namespace}")).await.ok();
        cluster.apply(running_pod(namespace, namespace)).await;
    }
    for namespace in ["shop", "blog"] {
        grant(&cluster, "list,watch", Some(namespace)).await;
    }
    let tracker = tracker_with_account(&cluster, &["--namespace", "shop,blog"]).await;
    for namespace in ["shop", "blog"] {
        let router = tracker.router(&format!("{namespace}/web"));
        router.ready(namespace).await;
        assert!(router.changes().iter().all(|backend| backend.name == namespace));
    }
    for scope in [Scope::Workload("other/web".into()), Scope::Namespace("other".into())] {
        let status = refusal(&tracker, scope).await;
        assert_eq!(status.code(), Code::FailedPrecondition);
        assert!(status.message().contains("other"), "{status}");
    }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_forbidden_namespace_does_not_keep_the_tracker_out_of_its_service() {
    let cluster = Cluster::start().await;
    cluster.apply(running_pod("default", "web")).await;
    grant(&cluster, "list,watch", Some("default")).await;
    let tracker = tracker_with_account(&cluster, &["--namespace", "default,closed"]).await;
    tracker.router(WEB).ready("web").await;
    eventually("the tracker is ready", async || is_serving(&tracker).await).await;
    let status = refusal(&tracker, Scope::Namespace("closed".into())).await;
    assert!(status.message().contains("may not list pods in namespace closed"), "{status}");
    let all = tracker.cli("status -o json").await.json();
    assert_eq!(all["workloads"][0]["workload"], WEB);
    assert!(all["staleReason"].as_str().unwrap().contains("namespace closed"), "{all}");
}
