//! What a tracker costs a real API server, for each Pod event and for each Pod in a list.
//!
//! A write costs the API server far more than a watcher does, so there are ten trackers, and the
//! cost of the same writes with none is taken off. The API server encodes an event once for all
//! watchers of an encoding, and the controller manager already watches in protobuf, as kubelets do.

use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use readyline_integration::{
    Launcher, Readyline, Services,
    cluster::{Cluster, app_container, workload_pod},
};
use serde_json::{from_value, json};
use tokio::time::sleep;

use crate::{
    builds::Build,
    report::Report,
    usage::{Usage, bytes_received},
};

const PODS: usize = 1000;
const TRACKERS: usize = 10;
const ROUNDS: usize = 3;

/// Microseconds of the API server's CPU, and bytes that a tracker receives.
#[derive(Clone, Copy, Default)]
struct Cost {
    micros: f64,
    bytes: f64,
}

pub(crate) async fn measure(baseline: Option<&Build>, report: &mut Report) -> anyhow::Result<()> {
    let (cluster, services) = (Cluster::start().await, Services::with_tracker(|_| {}).await);
    let pods = Api::<Pod>::default_namespaced(cluster.client.clone());
    for number in 0..PODS {
        let mut pod = workload_pod("web", &format!("web-{number}"), &[app_container(&[], 1)]);
        // No kubelet runs it.
        pod["spec"]["nodeName"] = "elsewhere".into();
        pods.create(&PostParams::default(), &from_value(pod)?).await?;
    }

    let builds = [None, Some(&Build::Own)].into_iter().chain(baseline.map(Some));
    let mut sums: Vec<[Cost; 2]> = vec![Default::default(); builds.clone().count()];
    for _ in 0..ROUNDS {
        for (build, [list, event]) in builds.clone().zip(&mut sums) {
            let mut trackers: Vec<Readyline> = Vec::new();
            let before = Cost::now(&cluster, &trackers)?;
            for build in build.iter().cycle().take(TRACKERS) {
                let mut tracker = Launcher::tracker(services.state.address);
                let tracker =
                    build.choose(&mut tracker).kubernetes(cluster.control_plane.admin_kubeconfig());
                trackers.push(tracker.start().await);
            }
            for tracker in &trackers {
                tracker.router("default/web").staleness(false).await;
            }
            let listed = Cost::now(&cluster, &trackers)?;
            annotate_all(&pods).await?;
            list.add(before, listed);
            event.add(listed, Cost::now(&cluster, &trackers)?);
        }
    }

    for (index, what) in ["a Pod in a list", "an event"].into_iter().enumerate() {
        let each = |sum: f64| sum / (ROUNDS * PODS * TRACKERS) as f64;
        let micros = |build: &[Cost; 2]| each(build[index].micros - sums[0][index].micros);
        let bytes = |build: &[Cost; 2]| each(build[index].bytes);
        ensure!(bytes(&sums[1]) > 100.0, "the trackers received nothing");
        report.compare(
            &format!("{what}, API server"),
            micros(&sums[1]),
            sums.get(2).map(micros),
            "us",
            1.0,
        );
        report.compare(
            &format!("{what}, received"),
            bytes(&sums[1]),
            sums.get(2).map(bytes),
            "bytes",
            1.0,
        );
    }
    let write = sums[0][1].micros / (ROUNDS * PODS) as f64;
    report.figure("the write itself, API server", &format!("{write:.0} us"));
    Ok(())
}

async fn annotate_all(pods: &Api<Pod>) -> anyhow::Result<()> {
    let patch = Patch::Merge(
        json!({"metadata": {"annotations": {"round": fastrand::u32(..).to_string()}}}),
    );
    let annotate = async |number: usize| {
        pods.patch(&format!("web-{number}"), &PatchParams::default(), &patch).await.map(drop)
    };
    stream::iter(0..PODS).then(annotate).try_collect::<()>().await?;
    sleep(Duration::from_millis(200)).await;
    Ok(())
}

impl Cost {
    fn now(cluster: &Cluster, trackers: &[Readyline]) -> anyhow::Result<Self> {
        let (process, address) = cluster.control_plane.api_server();
        let ids: Vec<u32> = trackers.iter().map(|tracker| tracker.process.id()).collect();
        let micros = Usage(process).cpu()?.as_secs_f64() * 1e6;
        Ok(Self { micros, bytes: bytes_received(&ids, address)? as f64 })
    }

    fn add(&mut self, before: Self, after: Self) {
        self.micros += after.micros - before.micros;
        self.bytes += after.bytes - before.bytes;
    }
}
