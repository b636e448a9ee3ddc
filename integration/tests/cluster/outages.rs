//! The tracker while what it depends on is down.

use readyline_integration::{
    Launcher,
    cluster::{Cluster, app_container, workload_pod},
    free_address,
};
use readyline_proto::v1::Reason;

use crate::{
    OPEN, SLOW_PERIOD, WEB, address, is_serving, open_and_see_routed_early, probed, switched_app,
};

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn without_the_api_server_it_keeps_what_it_knew_admits_nothing_and_catches_up() {
    let mut cluster = Cluster::start().await;
    let server = cluster.up(&[]).await;
    let router = server.router(WEB);
    let running_pod = |name| workload_pod("web", name, &[app_container(&[], 1)]);
    for pod in ["stays", "goes"] {
        cluster.apply(running_pod(pod)).await;
        router.told(pod, Reason::KubernetesReady, "").await;
    }
    cluster.apply(workload_pod("web", "starting", &[switched_app(1)])).await;
    probed(&server, WEB, "starting", false).await;

    cluster.control_plane.kill_api_server().await;
    router.staleness(true).await;
    cluster.kubelet.create_file("starting", OPEN);
    server.tracker_runs_for(2).await;
    assert_eq!(router.turns("starting"), [false; 0]);
    assert_eq!(router.routable().len(), 2);

    // These changes are made while the tracker cannot see them. The API server's second restart
    // makes it forget the events, so that only a new list can show what is gone.
    server.process.pause();
    cluster.control_plane.start_api_server().await;
    cluster.kubectl("delete pod goes").await.ok();
    cluster.apply(running_pod("comes")).await;
    cluster.control_plane.kill_api_server().await;
    cluster.control_plane.start_api_server().await;
    server.process.resume();

    router.told("goes", Reason::Removed, "").await;
    router.told("comes", Reason::KubernetesReady, "").await;
    router.told("starting", Reason::KubernetesReady, "").await;
    router.staleness(false).await;
    assert_eq!(router.turns("stays"), [true]);

    cluster.apply(workload_pod("web", "later", &[switched_app(SLOW_PERIOD)])).await;
    open_and_see_routed_early(&cluster, &server, &router, "later").await;
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn without_revision_state_pods_are_routed_as_kubernetes_routes_them() {
    let cluster = Cluster::start().await;
    let kubeconfig = cluster.control_plane.admin_kubeconfig();
    let tracker = Launcher::tracker(free_address()).kubernetes(kubeconfig).start().await;
    let router = tracker.router(WEB);

    cluster.apply(workload_pod("web", "web", &[app_container(&[], 1)])).await;
    let backend = router.ready("web").await;
    assert_eq!(backend.reason(), Reason::KubernetesReady);
    assert_eq!(address(&backend).port(), 8080);
    assert!(is_serving(&tracker).await);

    cluster.kubectl("delete pod web").await.ok();
    router.told("web", Reason::Removed, "").await;
    assert!(router.changes().iter().all(|backend| !backend.early));
}
