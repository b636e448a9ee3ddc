//! The largest cluster at rest: the first sync, memory, and the cost of one change.
//!
//! The peak of memory is that of two relists. Every feature has its flag, but there are no routers
//! and no Services to write slices for. With `--pods all` and no labels the tracker held 172 MB at
//! rest, against 181 MB with labels. CPU at rest is taken over 35 s. On a large node the tracker
//! has a thread for each core, and 64 of them add about 20 MB.
//!
//! The first sync runs from the process's start to a router's current view, as the median of 5.
//! kube took 3.50 s to list the same Pods in JSON, which is all that it reads, into the same type.
//!
//! One change in a workload of 5,000 among 150,000 Pods took 0.232 ms and 179 µs of CPU, as the
//! median of 1,500. In one of 10 among 15,000 it took 0.221 ms and 170 µs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use kube::{Client, api::ListParams, core::Request};
use readyline_integration::{Launcher, binary, eventually, run};
use tokio::{process::Command, time::sleep};

use super::{
    api::FakeApi,
    pod::{Label, Pod, State},
    rig::{PODS_IN_WORKLOAD, Rig, Subscribers, ready_pods, workloads},
};
use crate::{
    builds::Build,
    report::{Report, percentile},
};

/// The tracker's own type for a Pod, so that the baseline parses exactly what it does.
#[allow(dead_code, unreachable_pub)]
#[path = "../../../../../services/backend-tracker/src/source/pods/object.rs"]
mod object;

const MAX_MEGABYTES: f64 = 200.0;
/// `mark` would take less memory than `withdraw`, since the feed then remembers nothing of a Pod.
const EVERY_FEATURE: [&str; 5] = [
    "--lease-namespace=default",
    "--pods=all",
    "--nudge-kubelet",
    "--lost-nodes=withdraw",
    "--endpoint-slices",
];
const QUIET: Duration = Duration::from_secs(35);
const SYNCS: usize = 5;
const ROUNDS: u32 = 5;
const CHANGES_IN_ROUND: u32 = 300;

pub(super) async fn memory(
    pods: u32,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (at_rest, peak) = relisted_megabytes(&Build::Own, pods, &EVERY_FEATURE).await?;
    let figures = format!("{at_rest:.0} MB at rest, {peak:.0} MB at the peak of two relists");
    report.line(&format!("{pods} Pods, every feature"), &figures, peak <= MAX_MEGABYTES);
    for (name, build) in
        [("default flags", &Build::Own)].into_iter().chain(baseline.map(|it| ("the baseline", it)))
    {
        let (at_rest, peak) = relisted_megabytes(build, pods, &[]).await?;
        report.figure(
            &format!("  {name}"),
            &format!("{at_rest:.0} MB at rest, {peak:.0} MB at the peak"),
        );
    }
    Ok(())
}

/// At rest, and at the peak.
async fn relisted_megabytes(
    build: &Build,
    pods: u32,
    flags: &[&str],
) -> anyhow::Result<(f64, f64)> {
    let names = workloads(pods / PODS_IN_WORKLOAD);
    let rig = Rig::spawn(build, ready_pods(&names, pods), flags).await?;
    // Heartbeats never let it rest, so this waits for the last plan to be asked for.
    let last = rig.services.tracker.router(&names[names.len() - 1]);
    eventually("it has its plans", async || {
        last.routable().iter().any(|it| !it.revision_id.is_empty())
    })
    .await;
    sleep(Duration::from_secs(3)).await;
    let at_rest = rig.tracker.resident_megabytes()?;

    let router = rig.services.tracker.router(&names[0]);
    for _ in 0..2 {
        router.staleness(false).await;
        rig.api.expire_watch();
        router.staleness(true).await;
    }
    router.staleness(false).await;
    let planned = router.routable().iter().filter(|b| !b.revision_id.is_empty()).count();
    ensure!(planned >= PODS_IN_WORKLOAD as usize, "only {planned} Pods of a workload have a plan");
    Ok((at_rest, rig.tracker.peak_megabytes()?))
}

pub(super) async fn rest(pods: u32, report: &mut Report) -> anyhow::Result<()> {
    let rig = Rig::start(ready_pods(&workloads(pods / PODS_IN_WORKLOAD), pods), &[]).await?;
    let percent = rig.percent_over(QUIET).await?;
    report.line(&format!("{pods} Pods, idle"), &format!("{percent:.3}% of a core"), percent < 1.0);
    Ok(())
}

/// The same Pods with our label, and with `--pods all` in its place.
pub(super) async fn all_pods(pods: u32, report: &mut Report) -> anyhow::Result<()> {
    let names = workloads(pods / PODS_IN_WORKLOAD);
    let labelled = Rig::start(ready_pods(&names, pods), &[]).await?.tracker_megabytes()?;
    let unlabelled = ready_pods(&names, pods).map(|pod| Pod { label: Label::None, ..pod });
    let rig = Rig::start(unlabelled, &["--pods=all", "--nudge-kubelet"]).await?;
    let all = rig.tracker_megabytes()?;
    let router = rig.services.tracker.router("team-0/deployment.service-0");
    router.staleness(false).await;
    ensure!(router.routable().len() >= PODS_IN_WORKLOAD as usize, "the Pods are not tracked");
    let figures =
        format!("{all:.0} MB; labelled {labelled:.0} MB; {:.2}x (target 1.1x)", all / labelled);
    report.line(&format!("{pods} Pods, --pods all"), &figures, all <= 1.1 * labelled);
    Ok(())
}

pub(super) async fn first_sync(
    pods: u32,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let rig = Rig::start([], &[]).await?;
    let api = FakeApi::start(ready_pods(&workloads(pods / PODS_IN_WORKLOAD), pods)).await?;
    let sync = async |build: &Build| {
        let (watches, began) = (api.pod_watches(), Instant::now());
        let mut tracker = Launcher::tracker(rig.services.state.address);
        let tracker = build.choose(&mut tracker).kubernetes(api.kubeconfig.path()).spawn();
        // A router that asked all along would be backing off by now.
        eventually("the tracker watches", async || api.pod_watches() > watches).await;
        tracker.router("team-0/service-0").staleness(false).await;
        began.elapsed()
    };
    let [mut ours, mut theirs, mut bare]: [Vec<Duration>; 3] = Default::default();
    for _ in 0..SYNCS {
        let mut list = Command::new(binary("bench"));
        let began = Instant::now();
        let listed = run(list.arg("bare-list").env("KUBECONFIG", api.kubeconfig.path())).await.ok();
        bare.push(began.elapsed());
        ensure!(listed.trim() == pods.to_string(), "kube listed {listed}");
        ours.push(sync(&Build::Own).await);
        if let Some(baseline) = baseline {
            theirs.push(sync(baseline).await);
        }
    }
    let (ours, bare) = (percentile(&ours, 50), percentile(&bare, 50));
    let mut figures = format!(
        "{ours:.0} ms; kube alone, in JSON, {bare:.0} ms; {:.2}x (target 0.7x)",
        ours / bare
    );
    figures.extend(baseline.map(|_| format!("; baseline {:.2}x", percentile(&theirs, 50) / bare)));
    report.line(&format!("{pods} Pods, first sync"), &figures, ours <= 0.7 * bare);
    Ok(())
}

#[derive(serde::Deserialize)]
struct PodList {
    metadata: object::ListMetadata,
    items: Option<Vec<object::PodObject<'static>>>,
}

/// The baseline: lists every Pod in pages of the tracker's size, and drops them.
pub(crate) async fn bare_list() -> anyhow::Result<()> {
    let (client, request) = (Client::try_default().await?, Request::new("/api/v1/pods"));
    let (mut params, mut count) = (ListParams::default().limit(500), 0);
    loop {
        let page: PodList = client.request(request.list(&params)?).await?;
        count += page.items.map_or(0, |items| items.len());
        if page.metadata.r#continue.is_empty() {
            println!("{count}");
            return Ok(());
        }
        params.continue_token = Some(page.metadata.r#continue);
    }
}

/// One workload of one tracker, whose Pods are withdrawn and brought back one at a time.
struct Case<'a> {
    name: String,
    rig: &'a Rig,
    subscriber: Subscribers,
    numbers: std::ops::Range<u32>,
    waits: Vec<Duration>,
    cpu: Duration,
}

impl Case<'_> {
    async fn round(&mut self) -> anyhow::Result<()> {
        let meter = self.rig.meter()?;
        for _ in 0..CHANGES_IN_ROUND {
            let pod = self.rig.api.pod(fastrand::u32(self.numbers.clone()));
            let state = if pod.state == State::Ready { State::Running } else { State::Ready };
            let began = Instant::now();
            self.rig.api.put(pod.turn(state));
            self.waits.push(self.subscriber.next().await?.at - began);
            sleep(Duration::from_millis(1)).await;
        }
        self.cpu += meter.tracker_time()?;
        Ok(())
    }
}

pub(super) async fn one_change(pods: u32, report: &mut Report) -> anyhow::Result<()> {
    let [small, large]: [Arc<str>; 2] = ["team-0/small".into(), "team-0/large".into()];
    let (first, sizes) = (pods, [(&small, pods..pods + 10), (&large, pods + 10..pods + 5010)]);
    let mut rigs: Vec<(u32, Rig)> = Vec::new();
    for total in [first / 10, first] {
        let others = total.saturating_sub(5010).max(PODS_IN_WORKLOAD);
        let names = workloads(others / PODS_IN_WORKLOAD);
        let measured = sizes.iter().flat_map(|(workload, numbers)| {
            numbers.clone().map(|number| Pod::new(number, workload, State::Ready))
        });
        rigs.push((total, Rig::start(ready_pods(&names, others).chain(measured), &[]).await?));
    }

    let mut cases: Vec<Case<'_>> = Vec::new();
    for (total, rig) in &rigs {
        for (workload, numbers) in sizes.clone() {
            let name = format!("one change, {} of {total}", numbers.len());
            let subscriber = Subscribers::open(rig.address(), [&**workload], 1).await?;
            cases.push(Case {
                name,
                rig,
                subscriber,
                numbers,
                waits: Vec::new(),
                cpu: Duration::ZERO,
            });
        }
    }
    for _ in 0..ROUNDS {
        for case in &mut cases {
            case.round().await?;
        }
    }
    let cost = |case: &Case<'_>| {
        (percentile(&case.waits, 50), case.cpu.as_secs_f64() * 1e6 / case.waits.len() as f64)
    };
    let (least_wait, least_cpu) = cost(&cases[0]);
    for case in &cases {
        let (wait, cpu) = cost(case);
        let ratios = [wait / least_wait, cpu / least_cpu];
        let figures = format!(
            "{wait:.3} ms, {:.2}x; {cpu:.0} us of CPU, {:.2}x (target 1.5x)",
            ratios[0], ratios[1]
        );
        report.line(&case.name, &figures, ratios.iter().all(|&ratio| ratio <= 1.5));
    }
    Ok(())
}
