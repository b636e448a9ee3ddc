//! Pods on a real control plane: from a port opening to a subscriber hearing of it, beside the same
//! Pod's way into the built-in EndpointSlice.
//!
//! Pods with an HTTP probe start 10 at a time. Each has its own Service and the controller's rate
//! limit is lifted, which favours the baseline. The baseline's median moves by a fifth from run to
//! run. The slowest of 60 starts took 7.28 ms against 1,003 ms with a period of 1 s, 6.03 ms
//! against 9,610 ms with one of 10 s, and 1,039 ms against 1,047 ms for an app that is up at once.
//!
//! A deletion is timed from its receipt to a subscriber, the parsing of the Pod included. A bare
//! tonic message took 0.179 ms. The same deletion wakes the controller manager and the kubelet on
//! the same two cores, while the baseline's messages go at random moments.

use std::{
    collections::HashMap,
    net::SocketAddr,
    ops::Range,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Context;
use futures_util::future::try_join_all;
use k8s_openapi::api::{
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client,
    api::{DeleteParams, PostParams},
};
use readyline_integration::{
    Process, Services,
    cluster::{Change, Cluster, app_container, follow, service_of_pod, workload_pod},
    eventually, free_address,
};
use readyline_proto::{
    time::from_timestamp,
    v1::{
        Backend, WatchBackendsRequest, backend_tracker_client::BackendTrackerClient,
        watch_backends_response::Event,
    },
};
use serde_json::from_value;
use tokio::{runtime, task::JoinSet, time::sleep};

use crate::report::{Report, percentile};

/// Few enough that the control plane is mostly idle, as the baseline would like it.
const AT_ONCE: usize = 10;

struct Case {
    name: &'static str,
    period_seconds: u32,
    opens_after_ms: Range<u64>,
    /// How many times sooner the median must be.
    target: Option<f64>,
}

const CASES: [Case; 3] = [
    Case { name: "period 1 s", period_seconds: 1, opens_after_ms: 3000..5000, target: Some(100.0) },
    Case { name: "period 10 s", period_seconds: 10, opens_after_ms: 3000..5000, target: None },
    Case { name: "up at once", period_seconds: 1, opens_after_ms: 0..1, target: None },
];

/// What the observers have seen. Times are the wall clock's, which the apps share.
#[derive(Default)]
struct Observed {
    heard_by_pod: HashMap<String, SystemTime>,
    in_slice_by_pod: HashMap<String, SystemTime>,
    /// How old each Pod's withdrawal was when it arrived.
    withdrawal_by_pod: HashMap<String, Duration>,
    /// The same for each message of the bare stream.
    bare_ages: Vec<Duration>,
}

type Shared = Arc<Mutex<Observed>>;

pub(crate) async fn measure(pods: usize, report: &mut Report) -> anyhow::Result<()> {
    let (cluster, bare) = (Cluster::start().await, free_address());
    let kubeconfig = cluster.control_plane.admin_kubeconfig();
    let services = Services::with_tracker(|tracker| _ = tracker.kubernetes(kubeconfig)).await;
    let bare_server = Process::start("bench", &["bare-server", &bare.to_string()]);
    bare_server.printed("listening on").await;

    let observed = Shared::default();
    let _slices = JoinSet::from_iter([watch_slices(cluster.client.clone(), observed.clone())]);
    subscribe(services.tracker.address, observed.clone(), |observed, backend, now, age| {
        if backend.ready() {
            observed.heard_by_pod.entry(backend.name).or_insert(now);
        } else if backend.terminating() {
            observed.withdrawal_by_pod.entry(backend.name).or_insert(age);
        }
    });
    subscribe(bare, observed.clone(), |observed, _, _, age| observed.bare_ages.push(age));

    for case in &CASES {
        eprintln!("{}: {pods} Pods, {AT_ONCE} at once", case.name);
        let workers = (0..AT_ONCE).map(async |worker| {
            let mut samples = Vec::new();
            for _ in (worker..pods).step_by(AT_ONCE) {
                // Keeps the workers out of step.
                sleep(Duration::from_millis(fastrand::u64(..2000))).await;
                samples.push(start_one(&cluster, case, &observed).await?);
            }
            anyhow::Ok(samples)
        });
        let (heard, in_slice): (Vec<_>, Vec<_>) =
            try_join_all(workers).await?.into_iter().flatten().unzip();
        for percent in [50, 99] {
            let (heard, slice) = (percentile(&heard, percent), percentile(&in_slice, percent));
            let (sooner, what) =
                (slice / heard, format!("{}, open to heard, p{percent}", case.name));
            let figures =
                format!("{heard:.2} ms; EndpointSlice {slice:.0} ms; {sooner:.1}x sooner");
            match case.target.filter(|_| percent == 50) {
                Some(target) => {
                    report.line(&what, &format!("{figures} (target {target}x)"), sooner >= target);
                }
                None => report.figure(&what, &figures),
            }
        }
    }

    let observed = observed.lock().unwrap();
    let withdrawals: Vec<Duration> = observed.withdrawal_by_pod.values().copied().collect();
    for percent in [50, 99] {
        let [ours, bare] = [&withdrawals, &observed.bare_ages].map(|all| percentile(all, percent));
        let (ratio, what) = (ours / bare, format!("deletion seen to heard, p{percent}"));
        let figures = format!("{ours:.3} ms; a bare tonic stream {bare:.3} ms; {ratio:.2}x");
        if percent == 50 {
            report.line(&what, &format!("{figures} (target 1.5x)"), ratio <= 1.5);
        } else {
            report.figure(&what, &figures);
        }
    }
    Ok(())
}

/// Runs a Pod and deletes it. Returns how long after its port opened the subscriber heard, and its
/// endpoint turned ready. It has a Service of its own, so that no other Pod's update delays its own.
async fn start_one(
    cluster: &Cluster,
    case: &Case,
    observed: &Shared,
) -> anyhow::Result<(Duration, Duration)> {
    let name = format!("web-{:x}", fastrand::u64(..));
    let delay = fastrand::u64(case.opens_after_ms.clone()).to_string();
    let app = app_container(&["--delay-ms", &delay], case.period_seconds);
    let services = Api::<Service>::default_namespaced(cluster.client.clone());
    let pods = Api::<Pod>::default_namespaced(cluster.client.clone());
    services.create(&PostParams::default(), &from_value(service_of_pod(&name))?).await?;
    pods.create(&PostParams::default(), &from_value(workload_pod("web", &name, &[app]))?).await?;

    let heard = wait_for(observed, |observed| observed.heard_by_pod.get(&name).copied()).await;
    let in_slice =
        wait_for(observed, |observed| observed.in_slice_by_pod.get(&name).copied()).await;
    let opened = opened_at(cluster, &name)?;

    // Lets the control plane finish with Ready, as it has long done when a real Pod is deleted.
    sleep(Duration::from_millis(200)).await;
    pods.delete(&name, &DeleteParams::default()).await?;
    wait_for(observed, |observed| observed.withdrawal_by_pod.get(&name).copied()).await;
    Ok((heard.duration_since(opened).context("routed too soon")?, in_slice.duration_since(opened)?))
}

/// When the app in `pod` opened its port.
pub(crate) fn opened_at(cluster: &Cluster, pod: &str) -> anyhow::Result<SystemTime> {
    let log = cluster.kubelet.log(pod, "app");
    let micros =
        log.trim().strip_prefix("opened at ").context("the app has not opened its port")?;
    Ok(UNIX_EPOCH + Duration::from_micros(micros.parse()?))
}

async fn wait_for<T>(observed: &Shared, find: impl Fn(&Observed) -> Option<T>) -> T {
    eventually("a Pod's change is seen", async || find(&observed.lock().unwrap()).is_some()).await;
    find(&observed.lock().unwrap()).expect("it was just found")
}

async fn watch_slices(client: Client, observed: Shared) {
    follow(Api::<EndpointSlice>::default_namespaced(client), |change| {
        let (Change::Present(slice), now) = (change, SystemTime::now()) else { return };
        let ready = slice.endpoints.into_iter().flatten().filter(|endpoint| {
            endpoint.conditions.as_ref().is_some_and(|conditions| conditions.ready == Some(true))
        });
        for pod in ready.filter_map(|endpoint| endpoint.target_ref?.name) {
            observed.lock().unwrap().in_slice_by_pod.entry(pod).or_insert(now);
        }
    })
    .await;
}

/// Passes each change to `record`, with the time of its arrival and its age then, until the server
/// ends. It has a thread of its own, so that it does not queue behind the kubelet's tasks.
fn subscribe(
    address: SocketAddr,
    observed: Shared,
    record: fn(&mut Observed, Backend, SystemTime, Duration),
) {
    let read = async move {
        let mut client = BackendTrackerClient::connect(format!("http://{address}")).await?;
        let mut stream = client.watch_backends(WatchBackendsRequest::default()).await?.into_inner();
        while let Ok(Some(message)) = stream.message().await {
            let now = SystemTime::now();
            let Some(Event::Changes(changes)) = message.event else { continue };
            for backend in changes.updated {
                let cause = backend.update_time.as_ref().and_then(from_timestamp);
                let age = now.duration_since(cause.context("a change has no time")?)?;
                record(&mut observed.lock().unwrap(), backend, now, age);
            }
        }
        anyhow::Ok(())
    };
    std::thread::spawn(|| {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(read).expect("the subscriber follows its stream");
    });
}
