//! Who writes EndpointSlices, and what happens while nobody may.

use readyline_integration::{
    Readyline,
    cluster::{get, in_own_network, service_of_workload},
    eventually,
};
use readyline_proto::v1::ProblemReason;
use rustix::process::Signal;

use crate::{
    is_serving, linger,
    slices_rig::{Rig, has_problems, idle_pod},
};

const READY: &str = "10.244.1.1 ready serving";
const NOT_READY: &str = "10.244.1.1";
/// Outlasts any test, so only a release can explain a take-over.
const LONG_LEASE: &str = "--lease-seconds 3600";
const SHORT_LEASE: &str = "--lease-seconds 6";

async fn rig_with_service() -> Rig {
    let rig = Rig::start().await;
    rig.cluster.kubectl("label node node topology.kubernetes.io/zone=north").await.ok();
    rig.cluster.apply(service_of_workload("web", "web")).await;
    rig.add(idle_pod("web", "web"), &["10.244.1.1"]).await;
    rig
}

/// Waits for a line of metrics that begins with the first of `parts`, and has them all.
async fn reports(tracker: &Readyline, parts: &[&str]) {
    eventually(&format!("a metric has {parts:?}"), async || {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        get(tracker.admin.unwrap(), "/metrics")
            .await
            .unwrap()
            .lines()
            .any(|line| line.starts_with(parts[0]) && has_all(line))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn a_successor_rewrites_nothing_and_a_writer_that_cannot_renew_stops() {
    in_own_network(async {
        let rig = rig_with_service().await;
        let mut first = rig.writer("first", LONG_LEASE).await;
        rig.lists("web", &[READY]).await;
        let mut second = rig.writer("second", SHORT_LEASE).await;
        linger().await;
        rig.held_by(Some("first")).await;
        assert!(!second.process.stderr().contains("writing EndpointSlices"));

        let versions = rig.versions("web").await;
        assert!(first.process.stop(Signal::TERM).await.success());
        rig.held_by(Some("second")).await;
        linger().await;
        assert_eq!(rig.versions("web").await, versions);

        rig.cluster.apply(service_of_workload("dropped", "web")).await;
        rig.lists("dropped", &[READY]).await;
        second.process.stop(Signal::KILL).await;
        rig.cluster.kubectl("annotate service dropped readyline.dev/workload-").await.ok();
        let third = rig.writer("third", SHORT_LEASE).await;
        rig.held_by(Some("third")).await;
        rig.has_no_slice("dropped").await;
        reports(&third, &["readyline_slices_leader 1"]).await;
        reports(
            &third,
            &["readyline_slices_writes_total{", r#"outcome="ok""#, r#"verb="delete""#, "} 1"],
        )
        .await;
        assert_eq!(rig.versions("web").await, versions);

        // It keeps the right to write slices, so only its own restraint can stop it.
        let revoke = "delete rolebinding -n readyline readyline-endpointslices-lease";
        rig.cluster.kubectl(revoke).await.ok();
        third.process.printed("forbidden").await;
        third.process.printed("the Lease could not be renewed in time").await;
        reports(&third, &["readyline_slices_leader 0"]).await;
        rig.set_ready("web", false).await;
        linger().await;
        assert_eq!(rig.versions("web").await, versions);
        rig.restore_rights().await;
        rig.lists("web", &[NOT_READY]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn a_writer_without_a_watch_on_pods_empties_nothing_and_makes_way() {
    in_own_network(async {
        let rig = rig_with_service().await;
        let _stale = rig.writer("stale", LONG_LEASE).await;
        rig.lists("web", &[READY]).await;
        let versions = rig.versions("web").await;

        // The watch that is open lasts for up to 30 s more.
        rig.cluster.kubectl("delete clusterrolebinding readyline-backend-tracker").await.ok();
        rig.held_by(None).await;
        let blind = rig.writer("blind", LONG_LEASE).await;
        blind.process.printed("may not list pods").await;
        rig.set_ready("web", false).await;
        linger().await;
        assert_eq!(rig.cluster.lease_holder("readyline").await, None);
        assert_eq!(rig.versions("web").await, versions);

        let flags = "--endpoint-slices --lease-namespace readyline --lease-holder healthy";
        let _healthy = rig.cluster.up(&flags.split(' ').collect::<Vec<_>>()).await;
        rig.held_by(Some("healthy")).await;
        rig.lists("web", &[NOT_READY]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn trackers_that_split_the_namespaces_each_write_their_own() {
    in_own_network(async {
        let rig = rig_with_service().await;
        let kubectl = async |line: &str| rig.cluster.kubectl(line).await.ok();
        kubectl("create namespace shop").await;
        let mut elsewhere = service_of_workload("web", "web");
        elsewhere["metadata"]["namespace"] = "shop".into();
        rig.cluster.apply(elsewhere).await;
        for role in ["readyline-backend-tracker", "readyline-endpointslices"] {
            kubectl(&format!("delete clusterrolebinding {role}")).await;
            let to = "--serviceaccount readyline:backend-tracker";
            kubectl(&format!("create rolebinding {role} --clusterrole {role} {to}")).await;
        }
        let in_shop = async || kubectl("get endpointslices --namespace shop --output name").await;

        let _confined = rig.writer("confined", "--namespace default").await;
        rig.lists("web", &[READY]).await;
        let versions = rig.versions("web").await;
        assert_eq!(in_shop().await, "");

        // This one has every right, so only its own restraint keeps it out of `default`.
        let flags =
            "--namespace shop --endpoint-slices --lease-namespace shop --lease-holder other";
        let _other = rig.cluster.up(&flags.split(' ').collect::<Vec<_>>()).await;
        eventually("shop has its slice", async || in_shop().await.contains("web-readyline")).await;
        linger().await;
        assert_eq!(rig.versions("web").await, versions);
        rig.set_ready("web", false).await;
        rig.lists("web", &[NOT_READY]).await;
        rig.held_by(Some("confined")).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn a_writer_that_may_not_watch_slices_says_so_and_makes_way_and_still_serves_routers() {
    in_own_network(async {
        let rig = rig_with_service().await;
        // Its lists succeed, so it takes the Lease.
        rig.allow_on_slices(&["get", "list", "create", "update", "delete"]).await;
        let stalled = rig.writer("stalled", LONG_LEASE).await;
        rig.held_by(Some("stalled")).await;
        has_problems(&stalled, &[("EndpointSlice /*", ProblemReason::WriteFailed)]).await;
        rig.held_by(None).await;
        reports(&stalled, &["readyline_slices_leader 0"]).await;
        reports(&stalled, &["readyline_slices_stalled 1"]).await;
        assert!(is_serving(&stalled).await);

        let flags = "--endpoint-slices --lease-namespace readyline --lease-holder healthy";
        let mut healthy = rig.cluster.up(&flags.split(' ').collect::<Vec<_>>()).await;
        rig.held_by(Some("healthy")).await;
        rig.allow_on_slices(&["*"]).await;
        has_problems(&stalled, &[]).await;
        assert!(healthy.process.stop(Signal::TERM).await.success());
        rig.set_ready("web", false).await;
        rig.lists("web", &[NOT_READY]).await;
        reports(&stalled, &["readyline_slices_leader 1"]).await;
        reports(&stalled, &["readyline_slices_stalled 0"]).await;
    })
    .await;
}
