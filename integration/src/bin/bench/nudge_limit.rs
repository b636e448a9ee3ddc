//! Thousands of Pods that open their ports together, on a real API server: the pace at which the
//! tracker's nudges are stored, and how it is shared. No kubelet answers, so none is overtaken.
//! Before that, how soon a Namespace's label takes effect among them.
//!
//! One tracker has the default limit of 50 a second, with a burst of 10. A watch saw 2,258 writes
//! to 1,919 Pods in 45.0 s, and 63 in the busiest second. Twenty Pods in another namespace open
//! their ports 5 s after the rest. A new label reached a router in 159 ms and its removal in
//! 101 ms, kubectl's own time included, against a target of 1 s.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use readyline_integration::{
    App,
    cluster::{Change, Cluster, follow, running_status},
    eventually,
};
use readyline_proto::v1::Reason;
use serde_json::json;
use tokio::task::JoinSet;

use crate::report::Report;

/// The tracker's default, and the burst that goes with it.
const LIMIT: f64 = 50.0;
const BURST: f64 = 10.0;
/// The second namespace has this many of the Pods, and its ports open last.
const FEW: usize = 20;

pub(crate) async fn measure(pods: usize, report: &mut Report) -> anyhow::Result<()> {
    let cluster = Cluster::start().await;
    cluster.kubectl("create namespace few").await.ok();
    eprintln!("creating {pods} Pods");
    let creations = stream::iter(0..pods).map(|number| create(&cluster, number));
    creations.buffer_unordered(8).try_collect::<()>().await?;
    measure_labelling(&cluster, report).await;
    let tracker = cluster.up(&["--pods=all", "--nudge-kubelet"]).await;
    tracker
        .router("few/pod.web-0")
        .until("web-0", |backend| backend.message.contains("refused"))
        .await;
    eventually("every Pod has its plan", async || {
        tracker.cli("revisions -o json").await.json()["revisions"].as_array().map(Vec::len)
            == Some(pods)
    })
    .await;

    // When each write was seen, and whether it was a first nudge in `few`, or in the other.
    let writes: Arc<Mutex<Vec<(Instant, bool, bool)>>> = Arc::default();
    let sink = writes.clone();
    let _watch =
        JoinSet::from_iter([follow(Api::<Pod>::all(cluster.client.clone()), move |change| {
            if let Change::Present(pod) = change
                && let Some(value) = pod.annotations().get("readyline.dev/nudge")
            {
                let is_few = pod.namespace().as_deref() == Some("few");
                sink.lock().unwrap().push((Instant::now(), value.ends_with("-1"), is_few));
            }
        })]);
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (app, opened) = (App::at(Ipv4Addr::UNSPECIFIED.into()), Instant::now());
    app.listen(8080);
    tokio::time::sleep(Duration::from_secs(5)).await;
    let few_opened = Instant::now();
    app.listen(8081);
    // Time for one nudge each, at the limit.
    tokio::time::sleep(Duration::from_secs_f64(pods as f64 / LIMIT)).await;

    let writes = writes.lock().unwrap();
    let nudged = writes.iter().filter(|(_, is_first, _)| *is_first).count();
    anyhow::ensure!(nudged > 0, "no Pod was nudged");
    report.figure("Pods nudged", &format!("{nudged} of {pods}"));
    let times: Vec<f64> = writes.iter().map(|(at, ..)| (*at - opened).as_secs_f64()).collect();
    let is_within =
        times.iter().zip(1_u32..).all(|(at, count)| f64::from(count) <= BURST + LIMIT * at);
    let in_a_second =
        |(index, at): (usize, &f64)| times[index..].partition_point(|t| *t < at + 1.0);
    let (busiest, last) = (times.iter().enumerate().map(in_a_second).max(), times[times.len() - 1]);
    let figures = format!(
        "{} writes in {last:.1} s, {:.1} a second, {} in the busiest (limit {LIMIT}, burst {BURST})",
        times.len(),
        times.len() as f64 / last,
        busiest.unwrap_or_default(),
    );
    report.line(&format!("{pods} Pods at once"), &figures, is_within);
    let few =
        writes.iter().filter(|(_, is_first, is_few)| *is_first && *is_few).map(|(at, ..)| *at);
    let waited = few.max().unwrap_or(few_opened) - few_opened;
    report.figure(
        &format!("{FEW} in another namespace"),
        &format!("the last was nudged {waited:.1?} after they opened"),
    );
    Ok(())
}

/// From before kubectl changes a Namespace's label, until a router has its Pods or has lost them.
async fn measure_labelling(cluster: &Cluster, report: &mut Report) {
    let tracker = cluster.up(&["--pods=namespaces"]).await;
    let router = tracker.router("few/pod.web-0");
    router.staleness(false).await;
    for (what, label, is_tracked) in [("labelled", "=true", true), ("label removed", "-", false)] {
        let began = Instant::now();
        cluster.kubectl(&format!("label namespace few readyline.dev/track{label}")).await.ok();
        router.until("web-0", |backend| (backend.reason() != Reason::Removed) == is_tracked).await;
        let took = began.elapsed();
        report.line(
            &format!("Namespace {what}"),
            &format!("heard after {took:.0?} (target 1 s)"),
            took.as_secs() < 1,
        );
    }
}

async fn create(cluster: &Cluster, number: usize) -> anyhow::Result<()> {
    let (namespace, port) = if number < FEW { ("few", 8081) } else { ("default", 8080) };
    let (api, name) =
        (Api::<Pod>::namespaced(cluster.client.clone(), namespace), format!("web-{number}"));
    // A Pod that the kubelet has not passed within a period is withdrawn, and gets no nudge.
    let probe = json!({"tcpSocket": {"port": port}, "periodSeconds": 600});
    let app = json!({"name": "app", "image": "elsewhere", "readinessProbe": probe});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [app]}});
    api.create(&PostParams::default(), &serde_json::from_value(pod.clone())?).await?;
    let ip = IpAddr::from(Ipv4Addr::from(0x7f01_0000 + u32::try_from(number)?));
    let status = Patch::Merge(running_status(&pod, &[ip], false, false));
    api.patch_status(&name, &PatchParams::default(), &status).await?;
    Ok(())
}
