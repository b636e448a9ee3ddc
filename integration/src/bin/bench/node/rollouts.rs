//! Rolling updates of four replicas, one at a time, under steady requests through kube-proxy.
//!
//! ```text
//! The port opens after    with nudges    without
//! 5 s                          32.2 s     61.0 s
//! 8.3 s                        46.4 s     63.2 s
//! 11.7 s                       59.7 s     81.4 s
//! 15 s                         76.9 s    105.8 s
//! ```
//!
//! No request failed, of 1,235 with nudges and 1,703 without. The mean misses its target. A nudge
//! removes only the wait for the next probe, here 6 s of each Pod's 19.5 s. The rest is the app's
//! own 10 s and over 3 s to make the Pod, so even a nudge that took no time would give less than
//! 1.5x.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use readyline_integration::{
    cluster::{get, guest::GUEST_TIMEOUT, ordinary_deployment},
    eventually_within,
};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{interval, sleep, timeout},
};

use super::{
    observer::Seen,
    rig::{Rig, WAYS},
};
use crate::report::Report;

const REPLICAS: i32 = 4;
/// The gain depends on where the opening falls in the kubelet's period, so the range is covered.
const DELAYS_MS: [u64; 4] = [5000, 8300, 11_700, 15_000];
const TARGET: f64 = 1.7;
/// Longer than kube-proxy takes to drop an endpoint in the guest.
const PRE_STOP_SECONDS: u64 = 5;
const REQUEST_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Rollout {
    took: Duration,
    requests: usize,
    failed: usize,
}

pub(super) async fn measure(rig: &Rig, report: &mut Report) -> anyhow::Result<()> {
    let mut totals: [Rollout; 2] = Default::default();
    for way in WAYS {
        apply(rig, way, 0).await;
    }
    // Each update but the first starts from Pods that the last one made.
    for delay_ms in DELAYS_MS {
        let mut took = [0.0; 2];
        for (way, namespace) in WAYS.into_iter().enumerate() {
            let one = roll(rig, namespace, delay_ms).await;
            took[way] = one.took.as_secs_f64();
            totals[way].took += one.took;
            totals[way].requests += one.requests;
            totals[way].failed += one.failed;
        }
        let what = format!("rolling update, open after {:.1} s", delay_ms as f64 / 1000.0);
        report.figure(&what, &compare(took[0], took[1]));
    }
    let [plain, nudged] =
        totals.each_ref().map(|way| way.took.as_secs_f64() / DELAYS_MS.len() as f64);
    let figures = format!("{} (target {TARGET}x)", compare(plain, nudged));
    report.line("rolling update, mean", &figures, plain / nudged >= TARGET);
    let [plain, nudged] =
        totals.each_ref().map(|way| format!("{} of {}", way.failed, way.requests));
    report.line(
        "failed requests",
        &format!("{nudged}; without nudges {plain}"),
        totals[1].failed == 0,
    );
    rig.clear().await;
    Ok(())
}

fn compare(plain: f64, nudged: f64) -> String {
    format!("{nudged:.1} s; without nudges {plain:.1} s; {:.2}x faster", plain / nudged)
}

/// Returns once the rollout is complete, as `kubectl rollout status` would.
async fn apply(rig: &Rig, namespace: &str, delay_ms: u64) {
    let mut app = rig.app(delay_ms);
    app["lifecycle"] = json!({"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}});
    rig.cluster
        .apply(ordinary_deployment(
            namespace,
            "web",
            REPLICAS.unsigned_abs(),
            json!({"containers": [app]}),
        ))
        .await;
    let deployments = Api::<Deployment>::namespaced(rig.cluster.client.clone(), namespace);
    eventually_within(GUEST_TIMEOUT, "the rollout is complete", async || {
        let deployment = deployments.get("web").await.unwrap();
        let status = deployment.status.unwrap_or_default();
        status.observed_generation == deployment.metadata.generation
            && [status.replicas, status.updated_replicas, status.available_replicas]
                == [Some(REPLICAS); 3]
    })
    .await;
}

async fn roll(rig: &Rig, namespace: &str, delay_ms: u64) -> Rollout {
    eprintln!("rolling {namespace} to an app that opens after {delay_ms} ms");
    let service = rig.cluster.service_address(namespace, "web").await;
    // Lets kube-proxy finish with what came before.
    sleep(Duration::from_secs(3)).await;
    let mut requests: JoinSet<bool> = JoinSet::new();
    let update = async {
        let began = Instant::now();
        apply(rig, namespace, delay_ms).await;
        let took = began.elapsed();
        let is_done =
            |pods: Vec<&Seen>| (pods.len() == WAYS.len() * REPLICAS as usize).then_some(took);
        rig.observer.until("the old Pods are gone", is_done).await
    };
    let send = async {
        let mut ticks = interval(REQUEST_INTERVAL);
        loop {
            ticks.tick().await;
            requests.spawn(async move {
                matches!(timeout(Duration::from_secs(10), get(service, "/")).await, Ok(Ok(_)))
            });
        }
    };
    let took = tokio::select! {
        took = update => took,
        never = send => never,
    };
    let answers = requests.join_all().await;
    Rollout { took, requests: answers.len(), failed: answers.iter().filter(|ok| !**ok).count() }
}
