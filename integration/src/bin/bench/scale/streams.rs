//! Many streams, beside a bare tonic server that sends the same messages.
//!
//! One change is timed until the last of 1,000 subscribers hears, each on its own connection, as
//! the median of 200. Bare tonic took 20.1 ms. Idle streams are 100 to a connection, and cost bare
//! tonic 5.4 KiB each.

use std::{
    iter::repeat_n,
    net::SocketAddr,
    time::{Duration, Instant},
};

use readyline_integration::{Process, binary, free_address};
use readyline_proto::v1::{Changes, WatchBackendsResponse, watch_backends_response::Event};
use tokio::{process::Command, time::sleep};

use super::{
    pod::State,
    rig::{PODS_IN_WORKLOAD, Rig, Subscribers, connect, ready_pods, subscribe, workloads},
};
use crate::{
    builds::Build,
    report::{Report, percentile},
    usage::Usage,
};

const AUDIENCE: usize = 1000;
const CHANGES: usize = 200;
const IDLE_STREAMS: usize = 10_000;
const IDLE_ON_CONNECTION: usize = 100;
/// Two for each stream.
const HEARTBEATS: Duration = Duration::from_secs(10);

/// A bare server that begins each stream with the tracker's own snapshot of `workload`.
async fn bare_twin(rig: &Rig, workload: &str) -> anyhow::Result<(Process, SocketAddr, Event)> {
    let (snapshot, _) = subscribe(&connect(rig.address()).await?, workload).await?;
    let (address, mut command) = (free_address(), Command::new(binary("bench")));
    let bare = Process::spawn_with_input(command.args(["bare-repeater", &address.to_string()]));
    bare.type_line(&serde_json::to_string(&snapshot)?).await;
    bare.printed("listening on").await;
    Ok((bare, address, snapshot.event.expect("it is a snapshot")))
}

pub(super) async fn fan_out(report: &mut Report) -> anyhow::Result<()> {
    let names = workloads(1);
    let rig = Rig::start(ready_pods(&names, PODS_IN_WORKLOAD), &[]).await?;
    let (bare, bare_address, Event::Snapshot(snapshot)) = bare_twin(&rig, &names[0]).await? else {
        unreachable!("a stream begins with a snapshot")
    };
    let changes = Changes { updated: snapshot.backends[..1].to_vec(), removed: Vec::new() };
    let line =
        serde_json::to_string(&WatchBackendsResponse { event: Some(Event::Changes(changes)) })?;
    let audience = || repeat_n(&*names[0], AUDIENCE);
    let mut ours = Subscribers::open(rig.address(), audience(), 1).await?;
    let mut theirs = Subscribers::open(bare_address, audience(), 1).await?;

    let (mut our_waits, mut their_waits): (Vec<Duration>, Vec<Duration>) = Default::default();
    for state in [State::Running, State::Ready].into_iter().cycle().take(CHANGES) {
        let began = Instant::now();
        rig.api.put(rig.api.pod(0).turn(state));
        our_waits.push(last_to_hear(&mut ours).await? - began);
        let began = Instant::now();
        bare.type_line(&line).await;
        their_waits.push(last_to_hear(&mut theirs).await? - began);
    }
    let (ours, bare) = (percentile(&our_waits, 50), percentile(&their_waits, 50));
    let figures =
        format!("{ours:.2} ms; bare tonic {bare:.2} ms; {:.2}x (target 1.5x)", ours / bare);
    report.line(&format!("last of {AUDIENCE} to hear"), &figures, ours <= 1.5 * bare);
    Ok(())
}

async fn last_to_hear(subscribers: &mut Subscribers) -> anyhow::Result<Instant> {
    let mut last = Instant::now();
    for _ in 0..AUDIENCE {
        last = subscribers.next().await?.at;
    }
    sleep(Duration::from_millis(20)).await;
    Ok(last)
}

pub(super) async fn idle(baseline: Option<&Build>, report: &mut Report) -> anyhow::Result<()> {
    let names = workloads(100);
    let rig = Rig::start(ready_pods(&names, 100 * PODS_IN_WORKLOAD), &[]).await?;
    let (bare, bare_address, _) = bare_twin(&rig, &names[0]).await?;
    let cost = async |server: SocketAddr, usage: Usage| {
        let before = usage.resident_megabytes()?;
        let streams = names.iter().cycle().take(IDLE_STREAMS).map(|name| &**name);
        let open = Subscribers::open(server, streams, IDLE_ON_CONNECTION).await?;
        sleep(Duration::from_secs(6)).await;
        let grown = usage.resident_megabytes()? - before;
        anyhow::Ok((grown * 1e6 / 1024.0 / IDLE_STREAMS as f64, open))
    };
    let (bare, _) = cost(bare_address, Usage(bare.id())).await?;
    let (ours, open) = cost(rig.address(), rig.tracker).await?;
    let figures =
        format!("{ours:.1} KiB each; bare tonic {bare:.1} KiB; {:+.1} (target 10)", ours - bare);
    report.line(&format!("{IDLE_STREAMS} idle streams"), &figures, ours - bare <= 10.0);

    let (ours, mut theirs) = (rig.percent_over(HEARTBEATS).await?, None);
    drop((open, rig));
    if let Some(baseline) = baseline {
        let rig = Rig::of(baseline, ready_pods(&names, 100 * PODS_IN_WORKLOAD), &[]).await?;
        let _open = cost(rig.address(), rig.tracker).await?;
        theirs = Some(rig.percent_over(HEARTBEATS).await?);
    }
    report.compare("  their heartbeats", ours, theirs, "% of a core", 1.0 / 3.0);
    Ok(())
}
