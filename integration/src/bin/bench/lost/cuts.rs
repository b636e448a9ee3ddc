//! From the death of a node to the last request that is sent to it, through each outlet.
//!
//! No router here retries or ejects, so the requests that fail are those sent to a dead node.
//!
//! Requests time out after 1 s. All five paths see the same cuts: three of one node, and three of
//! two. A run takes 10 minutes.
//!
//! ```text
//!                             one node         failed       two nodes        failed
//! the stream, round robin     2.03 to 2.48 s   34 to 42     2.10 to 2.35 s   70 to 75
//! xDS, grpcio                 2.07 to 2.46 s   35 to 41     2.11 to 2.37 s   71 to 75
//! our slices, Traefik         2.04 to 2.45 s   34 to 42     2.12 to 2.31 s   72 to 76
//! mark, Traefik               2.09 to 2.45 s   36 to 42     2.01 to 2.42 s   67 to 81
//! Kubernetes alone, Traefik   48.6 to 52.7 s   811 to 879   50.1 to 53.2 s   1,670 to 1,707
//! ```
//!
//! With `withdraw`, a node that returned was routable after 72 ms at the median of 10, and 172 ms
//! at most.

use std::{
    net::SocketAddr,
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};
use readyline_client::{LiveView, Scope, Subscription};
use readyline_integration::{
    Readyline,
    cluster::{Cluster, Nodes, Traefik, get, is_ready, service_of_pod, service_of_workload},
    endpoint, eventually, eventually_within,
    routers::{GrpcClient, status_of},
};
use serde_json::json;
use tokio::time::sleep;

use super::load::{Load, TIMEOUT};
use crate::report::{Report, percentile};

const NODES: usize = 6;
/// One for each tracker, and one that none watches.
const NAMESPACES: [&str; 3] = ["withdraw", "mark", "built-in"];
const WORKLOAD: &str = "withdraw/web";
/// The baseline comes last.
const PATHS: [&str; 5] =
    ["stream", "xDS, grpcio", "our slices, Traefik", "mark, Traefik", "built-in, Traefik"];
const TARGET: f64 = 15.0;
const RETURNS: usize = 10;
/// Kubernetes needs up to 55 s.
const PATIENCE: Duration = Duration::from_secs(120);

struct Stage {
    nodes: Nodes,
    cluster: Cluster,
    view: LiveView,
    grpcio: GrpcClient,
    /// Of every path but grpcio's, in order.
    loads: Vec<Load>,
    _trackers: [Readyline; 2],
    _traefik: Traefik,
}

/// What one path made of one cut.
#[derive(Clone, Copy)]
struct Sample {
    last_request: Duration,
    failed: usize,
}

pub(super) async fn measure(rounds: u8, report: &mut Report) -> anyhow::Result<()> {
    let stage = Stage::start().await?;
    for (what, count) in [("one node", 1), ("a third", NODES / 3)] {
        let mut samples: Vec<[Sample; PATHS.len()]> = Vec::new();
        for round in 0..usize::from(rounds) {
            eprintln!("{what}, round {} of {rounds}", round + 1);
            let first = round * count % NODES;
            samples.push(stage.kill(first..first + count).await?);
        }
        for (index, path) in PATHS.iter().enumerate() {
            let each = |figure: &dyn Fn(Sample) -> String| {
                Vec::from_iter(samples.iter().map(|all| figure(all[index]))).join(", ")
            };
            let seconds = each(&|own| format!("{:.2}", own.last_request.as_secs_f64()));
            let figures = format!("{seconds} s; {} failed", each(&|own| own.failed.to_string()));
            let sooner = samples.iter().map(|all @ [.., built_in]| {
                built_in.last_request.div_duration_f64(all[index].last_request)
            });
            let (name, least) = (format!("{what}: {path}"), sooner.fold(f64::MAX, f64::min));
            if index == PATHS.len() - 1 {
                report.figure(&name, &figures);
            } else {
                let figures = format!("{figures}; at least {least:.1}x sooner (target {TARGET}x)");
                report.line(&name, &figures, least >= TARGET);
            }
        }
    }

    let mut returns: Vec<Duration> = Vec::new();
    for round in 0..RETURNS {
        returns.push(stage.cut_and_restore(round % NODES).await);
    }
    let [median, most] = [50, 100].map(|percent| percentile(&returns, percent));
    let figures = format!("p50 {median:.0} ms, most {most:.0} ms of {RETURNS} (target 1000)");
    report.line("a node's return to routable", &figures, most <= 1000.0);
    Ok(())
}

impl Stage {
    async fn start() -> anyhow::Result<Self> {
        let mut cluster = Cluster::start().await;
        cluster.control_plane.start_node_controller();
        let mut nodes = Nodes::start(&cluster.client, NODES, None).await;
        let traefik = Traefik::start(&cluster).await;
        for namespace in NAMESPACES {
            cluster.kubectl(&format!("create namespace {namespace}")).await.ok();
            for node in 0..NODES {
                nodes.add_pod(namespace, "web", node).await;
            }
            let mut service = service_of_workload(namespace, "web");
            if namespace != "withdraw" {
                service = service_of_pod(namespace);
                service["spec"]["selector"] = json!({"app": "web"});
            }
            service["metadata"]["namespace"] = namespace.into();
            cluster.apply(service).await;
        }
        let mut withdraw = cluster.launcher();
        withdraw.flags("--namespace=withdraw --lost-nodes=withdraw --endpoint-slices");
        let withdraw = withdraw.arg("--lease-namespace=default").start().await;
        let mark = cluster.up(&["--namespace=mark", "--lost-nodes=mark"]).await;

        let scope = Scope::Workload(WORKLOAD.parse()?);
        let view = LiveView::new(Subscription::new([endpoint(withdraw.address)], scope));
        view.wait().await?;
        let mut loads = vec![round_robin(view.clone())];
        for host in NAMESPACES {
            traefik.expose_in(&cluster, host, host).await;
            eventually("Traefik has endpoints", async || traefik.get(host).await.is_ok()).await;
            loads.push(through(traefik.address, host));
        }
        let grpcio = GrpcClient::start(&[withdraw.address]).await;
        grpcio.call_at_a_pace(WORKLOAD).await;
        let _trackers = [withdraw, mark];
        Ok(Self { nodes, cluster, view, grpcio, loads, _trackers, _traefik: traefik })
    }

    /// For each path, when the requests were sent that have failed since `since`.
    fn failed_since(&self, since: SystemTime) -> Vec<Vec<SystemTime>> {
        let mut all: Vec<Vec<SystemTime>> = self.loads.iter().map(Load::failed).collect();
        all.insert(1, self.grpcio.failed_calls());
        all.iter_mut().for_each(|own| own.retain(|sent| *sent >= since));
        all
    }

    async fn until_unready(&self, count: usize) {
        let pods = Api::<Pod>::all(self.cluster.client.clone());
        eventually_within(PATIENCE, &format!("{count} Pods are unready"), async || {
            sleep(Duration::from_millis(500)).await;
            let all = pods.list(&ListParams::default()).await.unwrap();
            all.iter().filter(|pod| !is_ready(pod)).count() == count
        })
        .await;
    }

    async fn kill(&self, nodes: Range<usize>) -> anyhow::Result<[Sample; PATHS.len()]> {
        // At any point between two renewals of a Lease.
        sleep(Duration::from_secs(10).mul_f64(fastrand::f64())).await;
        let calm = SystemTime::now();
        sleep(5 * TIMEOUT).await;
        let failed = self.failed_since(calm);
        ensure!(failed.iter().all(Vec::is_empty), "requests fail with no node dead: {failed:?}");

        let cut = SystemTime::now();
        self.nodes.kill(nodes.clone()).await;
        self.until_unready(nodes.len() * NAMESPACES.len()).await;
        sleep(4 * TIMEOUT).await;
        let sample = |failed: Vec<SystemTime>| {
            let last = failed.iter().max().context("no request went to the dead node")?;
            Ok(Sample { last_request: last.duration_since(cut)?, failed: failed.len() })
        };
        let samples = self.failed_since(cut - TIMEOUT).into_iter().map(sample);
        let samples: Vec<Sample> = samples.collect::<anyhow::Result<_>>()?;

        self.nodes.restore().await;
        self.until_unready(0).await;
        sleep(5 * TIMEOUT).await;
        Ok(std::array::from_fn(|index| samples[index]))
    }

    /// The cut lasts for up to 20 s, which is too short for Kubernetes to notice.
    async fn cut_and_restore(&self, node: usize) -> Duration {
        self.nodes.cut(node..node + 1).await;
        eventually("it is withdrawn", async || self.view.routable().len() < NODES).await;
        sleep(Duration::from_secs(17).mul_f64(fastrand::f64())).await;
        let restored = Instant::now();
        self.nodes.restore().await;
        eventually("it is routable", async || self.view.routable().len() == NODES).await;
        restored.elapsed()
    }
}

fn round_robin(view: LiveView) -> Load {
    Load::start(move |number| {
        let routable = view.routable();
        let backend = routable.get(number % routable.len().max(1)).copied();
        async move {
            let Some(backend) = backend else { return false };
            get(backend, "/").await.is_ok()
        }
    })
}

fn through(router: SocketAddr, host: &'static str) -> Load {
    Load::start(move |_| async move { status_of(router, host).await.is_ok_and(|s| s.is_success()) })
}
