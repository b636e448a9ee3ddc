//! What `--lost-nodes` costs in the largest cluster, beside a tracker without it, and how soon it
//! finds dead nodes there.
//!
//! The Pods are on loopback, so the tracker pays for both ends of a heartbeat and never waits for
//! an answer. A run takes 4 minutes. Without heartbeats the tracker used 0.03% of a core and 180.7
//! MB, and with them 187.7 MB. At 200 starts a second, early admission took 2.14 ms (p99 4.75 ms),
//! against 2.20 ms (4.48 ms). The slowest of 10 single nodes was out after 3.75 s.
//!
//! When a third of the nodes died, half of their 49,980 Pods were out after 11.3 s, at 51% of a
//! core. Every Pod must be tried before its node is lost, and each try holds a socket for 0.8 s.
//! That run had 20,000 file descriptors, of which heartbeats may use 5,000. With more, the budget
//! of 10,000 retries a second still makes it at least 6 s.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use readyline_integration::cluster::nft;
use tokio::time::sleep;

use super::{
    load::{Starts, run_starts},
    pod::{Label, NODES, Pod},
    rig::{PODS_IN_WORKLOAD, Rig, Subscribers, ready_pods, workloads},
};
use crate::{
    builds::Build,
    report::{Report, percentile},
};

/// Long enough for the allocator to give back what the first list left behind.
const WARM_UP: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_secs(30);
const KILLS: u32 = 10;
const STARTS_A_SECOND: u32 = 200;
/// Each tracker has this many turns of five seconds, so that a change in the machine hits both.
const TURNS: u32 = 4;
/// The growth of the median that counts as none.
const SAME: f64 = 1.1;

pub(super) async fn measure(pods: u32, report: &mut Report) -> anyhow::Result<()> {
    // With a multiple of the number of nodes, all Pods of a workload would be on one.
    let names = workloads(pods / PODS_IN_WORKLOAD + NODES / PODS_IN_WORKLOAD);
    let off = Rig::start(ready_pods(&names, pods), &[]).await?;
    let on = Rig::spawn(&Build::Own, ready_pods(&names, pods), &["--lost-nodes=withdraw"]).await?;
    sleep(WARM_UP).await;
    let status = on.services.tracker.cli("status").await.ok();
    ensure!(status.contains(&format!("{NODES} answering")), "not every node answers");

    let meters = [on.meter()?, off.meter()?];
    sleep(QUIET).await;
    let percent =
        |index: usize| anyhow::Ok(meters[index].tracker_time()?.div_duration_f64(QUIET) * 100.0);
    let (with, without) = (percent(0)?, percent(1)?);
    let figures = format!("{with:.1}% of a core; off {without:.2}% (target 25)");
    report.line(&format!("{NODES} nodes, heartbeats"), &figures, with <= 25.0);
    let (with, without) = (on.tracker_megabytes()?, off.tracker_megabytes()?);
    let figures =
        format!("{with:.1} MB; off {without:.1} MB; {:.1} more (target 10)", with - without);
    report.line("", &figures, with - without <= 10.0);

    admissions(&on, &off, pods, report).await?;
    drop(off);
    detection(&on, &names, pods, report).await
}

async fn admissions(on: &Rig, off: &Rig, pods: u32, report: &mut Report) -> anyhow::Result<()> {
    let names: Vec<Arc<str>> = (0..20).map(|n| format!("team-0/starting-{n}").into()).collect();
    let (mut waits, mut first): ([Vec<Duration>; 2], u32) = (Default::default(), pods);
    // The first turn fetches the plans, and does not count.
    for turn in 0..=TURNS {
        for (rig, waits) in [on, off].into_iter().zip(&mut waits) {
            let count = 5 * STARTS_A_SECOND;
            let starts =
                Starts { numbers: first..first + count, rate: STARTS_A_SECOND, label: Label::Own };
            let own = run_starts(rig, &names, starts).await?.waits;
            waits.extend(own.into_iter().filter(|_| turn > 0));
            first += count;
        }
    }
    let [[median, p99], [off_median, off_p99]] =
        waits.map(|own| [50, 99].map(|percent| percentile(&own, percent)));
    let figures =
        format!("p50 {median:.2} ms, p99 {p99:.2}; off p50 {off_median:.2}, p99 {off_p99:.2}");
    report.line("early admission beside them", &figures, median <= SAME * off_median);
    Ok(())
}

async fn detection(
    rig: &Rig,
    names: &[Arc<str>],
    pods: u32,
    report: &mut Report,
) -> anyhow::Result<()> {
    nft("table ip dead { chain input { type filter hook input priority 0; }; }").await;
    let mut subscribers = Subscribers::open(rig.address(), names.iter().map(|n| &**n), 100).await?;
    let on_nodes =
        |nodes: Range<u32>, limit: u32| (0..limit).filter(move |n| nodes.contains(&(n % NODES)));
    // The Pods that were started before are on these nodes too, in workloads of their own.
    let all = pods + 2 * (TURNS + 1) * 5 * STARTS_A_SECOND;
    let mut kill = async |nodes: Range<u32>| {
        let addresses: Vec<String> =
            on_nodes(nodes.clone(), all).map(|number| Pod::ip_of(number).to_string()).collect();
        // In one step, once the long list has been read.
        nft("add set ip dead pods { type ipv4_addr; }").await;
        for chunk in addresses.chunks(5000) {
            nft(&format!("add element ip dead pods {{ {} }}", chunk.join(","))).await;
        }
        nft("add rule ip dead input ip daddr @pods drop").await;
        let (cut, count) = (Instant::now(), on_nodes(nodes.clone(), pods).count());
        let mut waits: Vec<Duration> = Vec::new();
        while waits.len() < count {
            let heard = subscribers.next().await?;
            ensure!(!heard.ready, "Pod {} has come back from a dead node", heard.number);
            ensure!(nodes.contains(&(heard.number % NODES)), "a Pod of a live node is out");
            waits.push(heard.at - cut);
        }
        nft("flush chain ip dead input; delete set ip dead pods").await;
        for _ in 0..count {
            ensure!(subscribers.next().await?.ready, "a Pod of a live node was withdrawn");
        }
        anyhow::Ok(waits)
    };

    let mut waits: Vec<Duration> = Vec::new();
    for _ in 0..KILLS {
        sleep(Duration::from_secs(2).mul_f64(fastrand::f64())).await;
        let node = fastrand::u32(..NODES);
        waits.extend(kill(node..node + 1).await?.pop());
    }
    let [median, most] = [50, 100].map(|percent| percentile(&waits, percent) / 1000.0);
    let figures = format!("p50 {median:.2} s, most {most:.2} s of {KILLS} (target 5)");
    report.line("one dead node, to its last Pod out", &figures, most <= 5.0);

    let meter = rig.meter()?;
    let waits = kill(0..NODES / 3).await?;
    let [median, most] = [50, 100].map(|percent| percentile(&waits, percent) / 1000.0);
    let figures =
        format!("half of {} Pods out after {median:.1} s, all after {most:.1} s", waits.len());
    report.figure("a third of the nodes dead", &figures);
    let (busy, megabytes) = (meter.summary(waits.len(), "a Pod")?, rig.tracker_megabytes()?);
    report.figure("", &format!("{busy}; {megabytes:.0} MB afterwards, streams included"));
    Ok(())
}
