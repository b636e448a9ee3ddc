//! Watches of everything that are never read, while nearly every Pod changes.
//!
//! 19,000 of 20,000 Pods are removed, and meanwhile 20 healthy routers each ask for everything.
//! Memory may grow by the send budget of 134 MB, and 10 KB for each stream. It grew by 80 MB with
//! 700 watches on one connection, and by 132 MB with 5,000 at 10 to a connection. The healthy
//! routers had their snapshots in 0.64 s and 0.60 s, and none needed a second one.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::future::try_join_all;
use readyline_integration::endpoint;
use readyline_proto::v1::{
    WatchBackendsRequest, WatchBackendsResponse, backend_tracker_client::BackendTrackerClient,
    watch_backends_response::Event,
};
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming, transport::Channel};

use super::{
    pod::Pod,
    rig::{PODS_IN_WORKLOAD, Rig, connect, ready_pods, workloads},
};
use crate::report::Report;

const PODS: u32 = 20_000;
const CHANGES: u32 = 19_000;
/// How many watches, and how many of them share a connection.
const SHAPES: [(usize, usize); 2] = [(700, 700), (5000, 10)];
/// Healthy routers that all ask for everything while the others are stalled.
const STORM: usize = 20;
/// The default of `--send-budget-mib`, in megabytes.
const BUDGET_MEGABYTES: f64 = 134.2;
/// What a stream and its share of a connection may cost outside the budget.
const STREAM_MEGABYTES: f64 = 0.01;
/// gRPC's usual window. With tonic's, this process would hold 2 MB for each stream.
const WINDOW_BYTES: u32 = 64 << 10;
const DEADLINE: Duration = Duration::from_secs(300);

type Watch = Streaming<WatchBackendsResponse>;

pub(super) async fn measure(report: &mut Report) -> anyhow::Result<()> {
    for (watches, on_connection) in SHAPES {
        let shape = measure_shape(watches, on_connection, report);
        timeout(DEADLINE, shape).await.context("the healthy routers were not served")??;
    }
    Ok(())
}

async fn measure_shape(
    watches: usize,
    on_connection: usize,
    report: &mut Report,
) -> anyhow::Result<()> {
    let rig = Rig::start(ready_pods(&workloads(PODS / PODS_IN_WORKLOAD), PODS), &[]).await?;
    let before = rig.tracker_megabytes()?;
    let mut stalled: Vec<Watch> = Vec::new();
    for _ in 0..watches / on_connection {
        let endpoint = endpoint(rig.address()).initial_stream_window_size(WINDOW_BYTES);
        let channel = endpoint.connect().await?;
        for _ in 0..on_connection {
            // The tracker may already be closing this connection.
            stalled.extend(watch(&channel).await);
        }
    }
    sleep(Duration::from_secs(3)).await;

    let began = Instant::now();
    let served = async |_| {
        let mut stream = watch(&connect(rig.address()).await?).await?;
        while !matches!(next(&mut stream).await?, Event::Snapshot(chunk) if chunk.end) {}
        anyhow::Ok(stream)
    };
    let mut healthy = try_join_all((0..STORM).map(served)).await?.pop().context("no router")?;
    let storm_took = began.elapsed();

    // A removal costs a backlog the most, since nothing else keeps its last view.
    let delete = async {
        for number in 0..CHANGES {
            rig.api.delete(number);
            if number % 100 == 0 {
                sleep(Duration::from_millis(20)).await;
            }
        }
    };
    let ((), snapshots) = tokio::join!(delete, hear_removals(&mut healthy));
    let snapshots = snapshots?;

    let (peak, now) = (rig.tracker.peak_megabytes()?, rig.tracker_megabytes()?);
    let allowed = BUDGET_MEGABYTES + watches as f64 * STREAM_MEGABYTES;
    let figures = format!(
        "{before:.0} MB became {now:.0}; peak {peak:.0}, {:+.0} (target {allowed:.0})",
        peak - before
    );
    let what = format!("{watches} unread, {on_connection} a connection");
    report.line(&what, &figures, peak - before <= allowed);
    let figures = format!(
        "{STORM} healthy snapshots in {:.2} s; {snapshots} more during {CHANGES} removals (target 0)",
        storm_took.as_secs_f64()
    );
    report.line("", &figures, snapshots == 0);
    report.figure("", &format!("the first, read at last: {}", outcome(&mut stalled[0]).await));
    Ok(())
}

async fn watch(channel: &Channel) -> Result<Watch, Status> {
    let mut client = BackendTrackerClient::new(channel.clone());
    Ok(client.watch_backends(WatchBackendsRequest::default()).await?.into_inner())
}

async fn next(stream: &mut Watch) -> anyhow::Result<Event> {
    stream.message().await?.and_then(|message| message.event).context("the stream ended")
}

/// Reads until every deleted Pod is gone, and returns how many new snapshots that took.
async fn hear_removals(stream: &mut Watch) -> anyhow::Result<usize> {
    let (mut left, mut listed): (HashSet<u32>, HashSet<u32>) = ((0..CHANGES).collect(), [].into());
    let mut snapshots = 0;
    while !left.is_empty() {
        match next(stream).await? {
            Event::Changes(changes) => {
                let removed = changes.removed.iter().filter_map(|gone| Pod::number_of(&gone.name));
                removed.for_each(|number| _ = left.remove(&number));
            }
            Event::Snapshot(chunk) => {
                listed.extend(chunk.backends.iter().filter_map(|one| Pod::number_of(&one.name)));
                if chunk.end {
                    left.retain(|number| listed.contains(number));
                    listed.clear();
                    snapshots += 1;
                }
            }
            Event::Heartbeat(_) => {}
        }
    }
    Ok(snapshots)
}

/// What a stalled stream has to say once it is read.
async fn outcome(stream: &mut Watch) -> String {
    loop {
        match timeout(Duration::from_secs(2), stream.message()).await {
            Ok(Ok(Some(_))) => {}
            Ok(Err(status)) => return format!("{:?}: {}", status.code(), status.message()),
            Ok(Ok(None)) | Err(_) => return "it was not ended".to_owned(),
        }
    }
}
