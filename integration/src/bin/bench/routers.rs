//! Scale from zero with real requests: from a port opening to the first answer through each router,
//! beside the same router fed by the built-in EndpointSlices.
//!
//! Workloads start 4 at a time. The example router and grpcio hold one request. Traefik cannot, so
//! it is asked every 5 ms; it has no throttling, and a default certificate. The slowest of 60 took
//! 11, 16 and 35 ms in that order, against 996 to 999 ms.

use std::{
    future::ready,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use anyhow::ensure;
use futures_util::{
    StreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher},
};
use readyline_integration::{
    Services,
    cluster::{Cluster, Traefik, app_container, service_of_pod, service_of_workload, workload_pod},
    free_address,
    routers::{ExampleRouter, GrpcClient, status_of},
};
use readyline_proto::v1::{
    Backend, Port, SnapshotChunk, WatchBackendsRequest, watch_backends_request::Scope,
    watch_backends_response::Event,
};
use tokio::time::sleep;

use crate::{
    bare,
    cluster::opened_at,
    report::{Report, percentile},
};

/// Few enough that two starts seldom meet, since five routers wake for each.
const AT_ONCE: usize = 4;
/// Traefik does not hold requests, so it is asked again at this pace.
const POLL: Duration = Duration::from_millis(5);
const MOST_POLLS: usize = 6000;

/// From the port opening to the first answer.
struct Sample {
    example: Duration,
    example_built_in: Duration,
    grpcio: Duration,
    traefik: Duration,
    traefik_built_in: Duration,
}

struct Stage {
    cluster: Cluster,
    tracker: SocketAddr,
    /// Gives the example router the built-in EndpointSlices, in the tracker's own messages.
    built_in: SocketAddr,
    grpcio: GrpcClient,
    traefik: Traefik,
}

pub(crate) async fn measure(pods: usize, report: &mut Report) -> anyhow::Result<()> {
    let cluster = Cluster::start().await;
    let services = Services::with_tracker(|tracker| {
        tracker.kubernetes(cluster.control_plane.admin_kubeconfig());
        tracker.flags("--endpoint-slices --lease-namespace=default");
    })
    .await;
    let (built_in, client) = (free_address(), cluster.client.clone());
    tokio::spawn(bare::serve_streams(built_in, move |request| slices(client.clone(), request))?);
    let stage = Stage {
        tracker: services.tracker.address,
        built_in,
        grpcio: GrpcClient::start(&[services.tracker.address]).await,
        traefik: Traefik::start(&cluster).await,
        cluster,
    };

    eprintln!("{pods} workloads from zero, {AT_ONCE} at once");
    let workers = (0..AT_ONCE).map(async |worker| {
        let mut samples: Vec<Sample> = Vec::new();
        for number in (worker..pods).step_by(AT_ONCE) {
            samples.push(stage.start_one(&format!("web-{number}")).await?);
            eprint!(".");
        }
        anyhow::Ok(samples)
    });
    let samples: Vec<Sample> = try_join_all(workers).await?.into_iter().flatten().collect();
    eprintln!();

    type Pick = fn(&Sample) -> Duration;
    let rows: [(&str, Pick, Pick, Option<f64>); 3] = [
        ("example router", |s| s.example, |s| s.example_built_in, Some(50.0)),
        ("grpcio, against that router", |s| s.grpcio, |s| s.example_built_in, None),
        ("Traefik", |s| s.traefik, |s| s.traefik_built_in, None),
    ];
    for (router, ours, built_in, target) in rows {
        for percent in [50, 99] {
            let [ours, built_in] = [ours, built_in]
                .map(|pick| percentile(&Vec::from_iter(samples.iter().map(pick)), percent));
            let (what, sooner) = (format!("{router}, p{percent}"), built_in / ours);
            let figures = format!("{ours:.2} ms; built-in {built_in:.0} ms; {sooner:.1}x sooner");
            match target.filter(|_| percent == 50) {
                Some(target) => {
                    report.line(&what, &format!("{figures} (target {target}x)"), sooner >= target);
                }
                None => report.figure(&what, &figures),
            }
        }
    }
    Ok(())
}

impl Stage {
    /// The workload, its one Pod and its built-in Service all have the same name.
    async fn start_one(&self, name: &str) -> anyhow::Result<Sample> {
        let Self { cluster, traefik, .. } = self;
        let (workload, early) = (format!("default/{name}"), format!("{name}-early"));
        cluster.apply(service_of_pod(name)).await;
        cluster.apply(service_of_workload(&early, name)).await;
        traefik.expose(cluster, name).await;
        traefik.expose(cluster, &early).await;
        let ours = ExampleRouter::start(&workload, &[self.tracker], &[]).await;
        let theirs = ExampleRouter::start(&workload, &[self.built_in], &[]).await;
        self.grpcio.hold(&workload).await;

        let delay = Duration::from_millis(fastrand::u64(3000..5000));
        let app = app_container(&["--delay-ms", &delay.as_millis().to_string()], 1);
        let run = async {
            cluster.apply(workload_pod(name, name, &[app])).await;
            // The port cannot open before its delay, less the time that kubectl took to end.
            sleep(delay - Duration::from_millis(200)).await;
            tokio::try_join!(polled(traefik.address, &early), polled(traefik.address, name))
        };
        let (example, example_built_in, (through_traefik, traefik_built_in)) =
            tokio::try_join!(held(&ours), held(&theirs), run)?;
        let grpcio = self.grpcio.first_answer(&workload).await;

        let opened = opened_at(cluster, name)?;
        // Traefik reads all of its objects again at each change, so none is left behind.
        cluster.kubectl(&format!("delete ingress,service {name} {early}")).await.ok();
        Ok(Sample {
            example: example.duration_since(opened)?,
            example_built_in: example_built_in.duration_since(opened)?,
            grpcio: grpcio.duration_since(opened)?,
            traefik: through_traefik.duration_since(opened)?,
            traefik_built_in: traefik_built_in.duration_since(opened)?,
        })
    }
}

async fn held(router: &ExampleRouter) -> anyhow::Result<SystemTime> {
    let status = status_of(router.address, "web").await?;
    ensure!(status.is_success(), "the example router answered {status}");
    Ok(SystemTime::now())
}

async fn polled(router: SocketAddr, host: &str) -> anyhow::Result<SystemTime> {
    for _ in 0..MOST_POLLS {
        if status_of(router, host).await?.is_success() {
            return Ok(SystemTime::now());
        }
        sleep(POLL).await;
    }
    anyhow::bail!("Traefik never reached {host}")
}

/// A snapshot for each state of the one slice of the Service that is named as the workload.
fn slices(client: Client, request: WatchBackendsRequest) -> BoxStream<'static, Event> {
    let Some(Scope::Workload(workload)) = request.scope else { return stream::empty().boxed() };
    let labels = workload.replace("default/", "kubernetes.io/service-name=");
    let api = Api::<EndpointSlice>::default_namespaced(client);
    let states = watcher(api, watcher::Config::default().labels(&labels)).default_backoff();
    let snapshot = |slice: EndpointSlice| {
        let numbers = slice.ports.into_iter().flatten().filter_map(|port| port.port);
        let ports: Vec<Port> = numbers.map(|number| Port { number, ..Port::default() }).collect();
        let backends = slice.endpoints.into_iter().flatten().map(|endpoint| Backend {
            uid: endpoint.addresses.concat(),
            ready: endpoint.conditions.and_then(|conditions| conditions.ready),
            addresses: endpoint.addresses,
            ports: ports.clone(),
            ..Backend::default()
        });
        Event::Snapshot(SnapshotChunk {
            backends: backends.collect(),
            end: true,
            ..Default::default()
        })
    };
    states.applied_objects().filter_map(move |slice| ready(slice.ok().map(snapshot))).boxed()
}
