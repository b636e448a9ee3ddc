//! Steady requests through a real router on each of the three outlets, while things change under
//! them. None of the routers holds or retries a request, so one that saw an empty set would fail it.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, ResourceExt};
use readyline_integration::{
    Readyline,
    cluster::{
        Change, Cluster, Traefik, app_container, deployment, follow, in_own_network,
        service_of_workload,
    },
    eventually, free_address,
    routers::{ExampleRouter, GrpcClient, Steady, Tally},
};
use rustix::process::Signal;
use tokio::task::JoinSet;

use crate::{WEB, WEB_PODS};

const REPLICAS: u32 = 2;

/// `version` only makes the template differ.
async fn deploy(cluster: &Cluster, version: u32) {
    let delay = (300 + version).to_string();
    let app = app_container(&["--delay-ms", &delay, "--drain-ms", "8000"], 1);
    cluster.apply(deployment("web", REPLICAS, &[app])).await;
}

/// Replaces every Pod, and waits until the old ones have exited.
async fn roll(cluster: &Cluster, version: u32) {
    let old = cluster.pods(WEB_PODS, REPLICAS as usize).await;
    deploy(cluster, version).await;
    for pod in old {
        let find = format!("get pod {pod} --ignore-not-found --output=name");
        eventually("an old Pod is gone", async || cluster.kubectl(&find).await.ok().is_empty())
            .await;
    }
}

async fn tracker(cluster: &Cluster, address: SocketAddr) -> Readyline {
    let mut up = cluster.launcher();
    up.flags("--endpoint-slices --lease-namespace=default --lease-seconds=5");
    up.arg(format!("--lease-holder={address}")).at(address).start().await
}

async fn until_holder(cluster: &Cluster, tracker: &Readyline) {
    let holder = Some(tracker.address.to_string());
    eventually("it holds the Lease", async || cluster.lease_holder("default").await == holder)
        .await;
}

struct Traffic {
    example: (ExampleRouter, Steady),
    traefik: (Traefik, Steady),
    grpc: GrpcClient,
    /// The ready endpoints in all slices, after each change.
    ready_counts: Arc<Mutex<Vec<usize>>>,
    _watch: JoinSet<()>,
}

impl Traffic {
    async fn start(cluster: &Cluster, trackers: &[SocketAddr]) -> Self {
        deploy(cluster, 1).await;
        cluster.apply(service_of_workload("web", "web")).await;
        let traefik = Traefik::start(cluster).await;
        traefik.expose(cluster, "web").await;
        let example = ExampleRouter::start(WEB, trackers, &["--hold-requests=0"]).await;
        let grpc = GrpcClient::start(trackers).await;
        grpc.call_steadily(WEB).await;
        grpc.first_answer(WEB).await;
        let through_example = Steady::start(example.address, "web").await;
        let through_traefik = Steady::start(traefik.address, "web").await;
        cluster.kubectl("rollout status deployment/web").await.ok();

        let ready_counts = Arc::new(Mutex::new(Vec::new()));
        let (counts, mut by_slice) = (ready_counts.clone(), HashMap::new());
        let slices = Api::<EndpointSlice>::default_namespaced(cluster.client.clone());
        let watch = follow(slices, move |change| {
            match change {
                Change::Present(slice) => {
                    let all = slice.endpoints.iter().flatten().flat_map(|e| &e.conditions);
                    by_slice.insert(slice.uid(), all.filter(|c| c.ready == Some(true)).count())
                }
                Change::Gone(uid) => by_slice.remove(&Some(uid)),
            };
            counts.lock().unwrap().push(by_slice.values().sum());
        });
        Self {
            example: (example, through_example),
            traefik: (traefik, through_traefik),
            grpc,
            ready_counts,
            _watch: JoinSet::from_iter([watch]),
        }
    }

    /// Lets each router take some more requests, and checks all that it has taken.
    async fn assert_flawless(&self, stage: &str) {
        let tallies = [
            ("the example router", Tally::after(30, || self.example.1.tally()).await),
            ("Traefik", Tally::after(30, || self.traefik.1.tally()).await),
            ("grpcio", Tally::after(30, || self.grpc.tally()).await),
        ];
        for (router, Tally { answered, failures }) in tallies {
            println!("{stage}: {router} has had {answered} answers");
            assert_eq!(failures, [""; 0], "{router}, {stage}");
        }
        let counts = self.ready_counts.lock().unwrap().clone();
        assert!(!counts.is_empty() && !counts.contains(&0), "{stage}: {counts:?}");
    }
}

#[tokio::test]
#[ignore = "needs etcd, Kubernetes, traefik, unshare, and a python3 with grpcio, on PATH"]
async fn a_rolling_update_fails_no_request() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let tracker = tracker(&cluster, free_address()).await;
        let traffic = Traffic::start(&cluster, &[tracker.address]).await;
        roll(&cluster, 2).await;
        traffic.assert_flawless("after the update").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, Kubernetes, traefik, unshare, and a python3 with grpcio, on PATH"]
async fn killing_one_tracker_and_then_the_lease_holder_fails_no_request() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let mut holder = tracker(&cluster, free_address()).await;
        until_holder(&cluster, &holder).await;
        let mut other = tracker(&cluster, free_address()).await;
        // The routers use whichever comes first, so each kill takes their tracker away.
        let traffic = Traffic::start(&cluster, &[other.address, holder.address]).await;

        other.process.stop(Signal::KILL).await;
        traffic.assert_flawless("without the first tracker").await;
        let other = tracker(&cluster, other.address).await;
        other.router(WEB).staleness(false).await;

        assert_eq!(cluster.lease_holder("default").await, Some(holder.address.to_string()));
        holder.process.stop(Signal::KILL).await;
        traffic.assert_flawless("without the Lease holder").await;
        until_holder(&cluster, &other).await;

        // A router that had not found the survivor would now be left with Pods that are gone.
        roll(&cluster, 2).await;
        traffic.assert_flawless("after an update on the survivor").await;
    })
    .await;
}
