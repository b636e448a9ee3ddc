//! The product's real binaries against a real Kubernetes control plane, one cluster a test.
//!
//! No test races the kubelet. An app opens its port when the test says so, and the kubelet's
//! probes are paused while the test looks at what the tracker does on its own.

mod access;
mod check;
mod deploy;
mod encodings;
mod harness;
mod install;
mod installed;
mod isolation;
mod kube;
mod lost_nodes;
mod mutator;
mod nudges;
mod odd_objects;
mod outages;
mod outlets;
mod pods;
mod samples;
mod scenarios;
mod slices;
mod slices_lease;
mod slices_move;
mod slices_rig;
mod tokens;
mod webhook;
mod which_pods;

use std::{net::SocketAddr, time::Duration};

use readyline_integration::{
    Readyline, Router,
    cluster::{Cluster, app_container, get},
    eventually,
};
use readyline_proto::v1::{
    Backend, ExplainWorkloadRequest, GateState, Judge, Reason,
    backend_tracker_client::BackendTrackerClient,
};
use serde_json::Value;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

const WEB: &str = "default/web";
const WEB_PODS: &str = "readyline.dev/workload=web";
/// The file that keeps an app's port open.
const OPEN: &str = "open";
/// Long enough that an early admission outlasts a slow test while the kubelet is paused.
const SLOW_PERIOD: u32 = 10;

/// An app that listens while its Pod has the file [`OPEN`], SIGTERM or not.
fn switched_app(period_seconds: u32) -> Value {
    app_container(&["--while", OPEN, "--drain-ms", "300000"], period_seconds)
}

/// Where a router would send a request.
fn address(backend: &Backend) -> SocketAddr {
    SocketAddr::new(backend.addresses[0].parse().unwrap(), backend.ports[0].number as u16)
}

/// Gives the tracker time to do something that it must not do. A slow machine can only make the
/// check that follows weaker, never make it fail.
async fn linger() {
    tokio::time::sleep(Duration::from_millis(1500)).await;
}

async fn is_serving(server: &Readyline) -> bool {
    let mut client = HealthClient::new(server.channel.clone());
    let answer = client.check(HealthCheckRequest::default()).await.expect("health is answered");
    answer.get_ref().status() == ServingStatus::Serving
}

/// Waits until the tracker's own probes of `pod` have run, and have all passed or not.
async fn probed(tracker: &Readyline, workload: &str, pod: &str, passed: bool) {
    let mut client = BackendTrackerClient::new(tracker.channel.clone());
    eventually(&format!("the tracker has probed {pod}"), async || {
        let request = ExplainWorkloadRequest { workload: workload.into(), ..Default::default() };
        let Ok(answer) = client.explain_workload(request).await else { return false };
        let backends = answer.into_inner().backends.into_iter();
        let of_pod = backends.filter(|b| b.backend.as_ref().is_some_and(|b| b.name == pod));
        let own: Vec<_> =
            of_pod.flat_map(|b| b.gates).filter(|gate| gate.judge() == Judge::Tracker).collect();
        own.iter().any(|gate| gate.last_result.is_some())
            && own.iter().all(|gate| gate.state() == GateState::Passed) == passed
    })
    .await;
}

/// Opens the port of a Pod that is being probed in vain, and sees it routed: not before, then
/// early, then on Kubernetes' word. Leaves the kubelet probing.
async fn open_and_see_routed_early(
    cluster: &Cluster,
    tracker: &Readyline,
    router: &Router,
    pod: &str,
) -> Backend {
    let waiting = router.until(pod, |backend| !backend.addresses.is_empty()).await;
    probed(tracker, &waiting.workload, pod, false).await;
    assert!(!router.history(pod).last().unwrap().ready(), "routed with its port closed");

    cluster.kubelet.pause_probes();
    cluster.kubelet.create_file(pod, OPEN);
    let early = router.ready(pod).await;
    assert!(early.early && early.reason() == Reason::GatesPassed, "{early:?}");
    assert!(!cluster.is_ready(pod).await);
    get(address(&early), "/").await.expect("an early backend answers");

    cluster.kubelet.resume_probes();
    let agreed = router.told(pod, Reason::KubernetesReady, "").await;
    assert!(agreed.ready() && !agreed.early, "{agreed:?}");
    agreed
}
