//! Everything that may look like a dead node and is none, at random, and a count of the verdicts.
//!
//! Twelve nodes are behind a link that loses 5% of its frames and delays the rest by up to 300 ms,
//! in each direction. Half have a single Pod, and a third answer only on their traffic port. Cuts
//! last 0.3 to 0.95 s, are at least 1.5 s apart, and hit one node, a third or all.
//!
//! In the 30 minutes measured, the tracker was also paused 73 times for up to 6 s, and cut off from
//! the nodes and the API server 19 times for up to 20 s. The machine was running tests meanwhile,
//! at a lower priority. There was no verdict, and a node that was then killed was out in about 2 s.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use readyline_integration::{
    Launcher, Readyline, Router,
    cluster::{Cluster, Nodes, Noise, nft},
    eventually,
    routers::front,
};
use tokio::time::sleep;

use crate::report::Report;

const NODES: usize = 12;
const NOISE: Noise = Noise { loss_percent: 5, max_delay: Duration::from_millis(300) };
/// Every node has a Pod of the first. Half have no other, which leaves the fewest paths to try.
const WORKLOADS: [&str; 3] = ["web", "cart", "search"];
/// Cuts that are closer than this add up to one of more than a second.
const GAP: Duration = Duration::from_millis(1500);

#[derive(Default)]
struct Faults {
    short_cuts: usize,
    pauses: usize,
    cut_offs: usize,
}

fn between(least_millis: u64, most_millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(least_millis..most_millis))
}

pub(super) async fn measure(minutes: u16, report: &mut Report) -> anyhow::Result<()> {
    let mut cluster = Cluster::start().await;
    cluster.control_plane.start_node_controller();
    let mut nodes = Nodes::start(&cluster.client, NODES, Some(NOISE)).await;
    for node in 0..NODES {
        for workload in &WORKLOADS[..if node % 2 == 0 { 1 } else { WORKLOADS.len() }] {
            let ip = nodes.add_pod("default", workload, node).await;
            // As behind a network policy that admits the tracker to the Pod's own port alone.
            if node < NODES / 3 {
                let rule = format!("ip daddr {ip} tcp dport != 8080 drop");
                nft(&format!("add rule bridge cuts to_node {rule}")).await;
            }
        }
    }
    // An address of the API server that only the tracker uses, so that it alone can be cut off.
    let api = front(vec![cluster.control_plane.api_address()]).await;
    let mut tracker = Launcher::up();
    tracker.kubernetes(cluster.control_plane.kubeconfig_through(api)).with_admin_port();
    let tracker = tracker.arg("--lost-nodes=withdraw").start().await;
    nft("table ip api { chain input { type filter hook input priority 0; }; }").await;
    let routers = WORKLOADS.map(|workload| tracker.router(&format!("default/{workload}")));
    all_answer(&tracker).await;

    let (end, mut faults) =
        (Instant::now() + Duration::from_mins(minutes.into()), Faults::default());
    while Instant::now() < end {
        sleep(GAP + between(0, 2000)).await;
        match fastrand::u8(..20) {
            0 => {
                faults.cut_offs += 1;
                nodes.cut(0..NODES).await;
                let (to, from) =
                    (format!("ip daddr {}", api.ip()), format!("ip saddr {}", api.ip()));
                nft(&format!("add rule ip api input {to} drop; add rule ip api input {from} drop"))
                    .await;
                sleep(between(1000, 20_000)).await;
                nft("flush chain ip api input").await;
                nodes.restore().await;
            }
            1..4 => {
                faults.pauses += 1;
                tracker.process.pause();
                sleep(between(100, 6000)).await;
                tracker.process.resume();
            }
            _ => {
                faults.short_cuts += 1;
                let count = fastrand::choice([1, 1, NODES / 3, NODES]).unwrap_or(1);
                let first = fastrand::usize(..=NODES - count);
                nodes.cut(first..first + count).await;
                sleep(between(300, 950)).await;
                nodes.restore().await;
            }
        }
    }
    all_answer(&tracker).await;

    let Faults { short_cuts, pauses, cut_offs } = faults;
    let [answered, silent] =
        [replies(&tracker, "answer").await?, replies(&tracker, "silence").await?];
    let figures = format!("{short_cuts} short cuts, {pauses} pauses, {cut_offs} times cut off");
    report.figure(&format!("{minutes} minutes of noise"), &figures);
    report.figure("", &format!("{answered} heartbeats answered, {silent} not"));
    let (log, withdrawn) = (tracker.process.stderr(), withdrawals(&routers));
    let verdicts: Vec<&str> = log.lines().filter(|line| line.contains("node lost")).collect();
    verdicts.iter().for_each(|line| eprintln!("{line}"));
    let figures = format!("{withdrawn} withdrawals, {} verdicts (target 0)", verdicts.len());
    report.line("false alarms", &figures, withdrawn == 0 && verdicts.is_empty());

    // A tracker that never gives a verdict would pass too.
    sleep(Duration::from_secs(5)).await;
    let killed = Instant::now();
    nodes.kill(NODES - 1..NODES).await;
    eventually("a dead node is noticed", async || withdrawals(&routers) > withdrawn).await;
    report.figure(
        "then one dead node, in that noise",
        &format!("out after {:.2?}", killed.elapsed()),
    );
    ensure!(tracker.process.stderr().contains("node lost"), "verdicts are not in the log");
    Ok(())
}

async fn all_answer(tracker: &Readyline) {
    tracker.shows("status", &format!("{NODES} answering")).await;
}

fn withdrawals(routers: &[Router]) -> usize {
    routers.iter().flat_map(Router::changes).filter(|backend| !backend.ready()).count()
}

async fn replies(tracker: &Readyline, reply: &str) -> anyhow::Result<f64> {
    let series = format!("node_heartbeats_total{{reply=\"{reply}\"}}");
    tracker.value(&series).await.context(series)
}
