//! Apps that open their port at once, and answer 503 for about a minute.
//!
//! Each of 40 revisions starts three times, one after another: twice in 57 to 63 s, drawn evenly,
//! and then in 20 s. The baseline gets the same times, in the same minutes.
//!
//! A first start was heard after 284 ms, and the quick one after 299 ms against the baseline's 129.
//! With 40 samples the median of the second starts moves by about 3 ms from run to run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures_util::future::{OptionFuture, join, try_join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::sleep,
};

use super::{
    pod::{PORT, Pod},
    rig::{Rig, Subscribers, workloads},
};
use crate::{
    builds::Build,
    report::{Report, percentile},
};

const REVISIONS: u32 = 40;
/// So that the budget of requests stretches none of them.
const APART: Duration = Duration::from_millis(1500);
const QUICK: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
struct Start {
    late: Duration,
    requests: usize,
    /// Between the last two requests, which is the latest that it could have been heard.
    gap: Duration,
}

/// The medians of the first starts, of the second ones, and of the quick ones.
struct Medians {
    late_ms: [f64; 3],
    requests: [usize; 3],
    gap_ms: [f64; 3],
}

pub(super) async fn measure(baseline: Option<&Build>, report: &mut Report) -> anyhow::Result<()> {
    let usual = || Duration::from_micros(fastrand::u64(57_000_000..63_000_000));
    let times: Vec<[Duration; 3]> = (0..REVISIONS).map(|_| [usual(), usual(), QUICK]).collect();
    let theirs = OptionFuture::from(baseline.map(|build| run(build, &times, 3 * REVISIONS)));
    let (ours, theirs) = join(run(&Build::Own, &times, 0), theirs).await;
    let (ours, theirs) = (ours?, theirs.transpose()?);

    let of = |all: &Medians, round: usize| {
        format!("{:.0} ms, {} requests", all.late_ms[round], all.requests[round])
    };
    let beside = |round: usize| {
        let baseline = theirs.iter().map(|theirs| format!("; baseline {}", of(theirs, round)));
        of(&ours, round) + &String::from_iter(baseline)
    };
    report.figure("a minute of 503, first start", &beside(0));
    let most_requests = theirs.as_ref().map_or(ours.requests[0], |theirs| theirs.requests[1]);
    let is_met = ours.late_ms[1] <= 25.0 && ours.requests[1] <= most_requests;
    report.line("  second start", &format!("{} (target 25 ms)", beside(1)), is_met);
    report.figure("  an unusually quick one", &beside(2));
    report.compare("  its last gap", ours.gap_ms[2], theirs.map(|it| it.gap_ms[2]), "ms", 3.0);
    Ok(())
}

async fn run(build: &Build, times: &[[Duration; 3]], first_pod: u32) -> anyhow::Result<Medians> {
    let (rig, names) = (Rig::of(build, [], &[]).await?, workloads(REVISIONS));
    let revision = async |index: u32| {
        sleep(APART * index).await;
        let mut starts: Vec<Start> = Vec::new();
        for (takes, number) in times[index as usize].into_iter().zip(first_pod + 3 * index..) {
            starts.push(start(&rig, &names[index as usize], number, takes).await?);
        }
        anyhow::Ok(starts)
    };
    let all = try_join_all((0..REVISIONS).map(revision)).await?;
    let median = |of: fn(Start) -> Duration| {
        [0, 1, 2].map(|round| percentile(&Vec::from_iter(all.iter().map(|own| of(own[round]))), 50))
    };
    let requests = [0, 1, 2].map(|round| {
        let mut counts: Vec<usize> = all.iter().map(|own| own[round].requests).collect();
        *counts.select_nth_unstable(all.len() / 2).1
    });
    Ok(Medians { late_ms: median(|one| one.late), requests, gap_ms: median(|one| one.gap) })
}

async fn start(
    rig: &Rig,
    workload: &Arc<str>,
    number: u32,
    takes: Duration,
) -> anyhow::Result<Start> {
    let mut subscriber = Subscribers::open(rig.address(), [&**workload], 1).await?;
    let app = TcpListener::bind((Pod::ip_of(number), PORT)).await?;
    let (ready, mut requests): (Instant, Vec<Instant>) = (Instant::now() + takes, Vec::new());
    rig.api.put(Pod::starting_now(number, workload));
    while requests.last().is_none_or(|last| *last < ready) {
        let (mut socket, _) = app.accept().await?;
        ensure!(socket.read(&mut [0; 1024]).await? > 0, "a probe sent nothing");
        let now = Instant::now();
        let status = if now < ready { 503 } else { 200 };
        socket
            .write_all(format!("HTTP/1.1 {status} -\r\ncontent-length: 0\r\n\r\n").as_bytes())
            .await?;
        requests.push(now);
    }
    let heard = loop {
        let heard = subscriber.next().await?;
        if heard.ready && heard.number == number {
            break heard.at;
        }
    };
    rig.api.delete(number);
    let [.., before, last] = requests[..] else { anyhow::bail!("it passed at once") };
    let late = heard.checked_duration_since(ready).context("routed too soon")?;
    Ok(Start { late, requests: requests.len(), gap: last - before })
}
