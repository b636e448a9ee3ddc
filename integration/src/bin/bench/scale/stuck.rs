//! A new backend among a thousand old ones that never turn ready.
//!
//! The old ones are a minute old; half refuse, and half answer 503. In their namespace 100 new ones
//! start, one at a time. The p99 was 5.06 ms, against 2.79 ms alone. Each second 7,123 attempts
//! were refused and 489 answered, at 44 µs each, or 34% of a core. At most 154 more sockets were
//! open, with 2,377 in `TIME_WAIT`. Younger backends are probed more often, and cost more.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Response, StatusCode};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use readyline_integration::App;
use readyline_proto::v1::{ExplainWorkloadRequest, backend_tracker_client::BackendTrackerClient};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

use super::{
    pod::{PORT, Pod, State},
    rig::{Rig, Subscribers},
};
use crate::{
    report::{Report, percentile},
    usage::lingering_sockets,
};

const EACH_KIND: u32 = 500;
const STARTS: u32 = 100;
/// The default budgets. The probe that is due every period, here a second, is outside them.
const BUDGETS: [f64; 2] = [20_000.0, 500.0];
/// A socket lingers for a minute after each answered probe, and no longer.
const LINGER_SECONDS: f64 = 60.0;

pub(super) async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let [fresh, refusing, failing] =
        ["new", "refusing", "failing"].map(|n| Arc::from(format!("shop/{n}")));
    let known = [&fresh, &refusing, &failing].into_iter().zip(0..);
    let rig =
        Rig::start(known.map(|(workload, n)| Pod::new(n, workload, State::Ready)), &[]).await?;
    let mut subscriber = Subscribers::open(rig.address(), [&*fresh], 1).await?;
    let alone = start_some(&rig, &mut subscriber, &fresh, 10_000).await?;

    let (files_before, lingering_before) = (rig.tracker.open_files()?, lingering_sockets()?);
    let mut servers: JoinSet<()> = JoinSet::new();
    for n in 0..EACH_KIND {
        rig.api.put(Pod::new(1000 + n, &refusing, State::Running));
        let pod = Pod::new(2000 + n, &failing, State::Running);
        servers.spawn(answer_503(TcpListener::bind((pod.ip, PORT)).await?));
        rig.api.put(pod);
    }
    let stuck_since = Instant::now();
    sleep(Duration::from_secs(3)).await;
    let count =
        async || anyhow::Ok([attempts(&rig, &refusing).await?, attempts(&rig, &failing).await?]);
    let (before, meter, began) = (count().await?, rig.meter()?, Instant::now());
    let mut most_files: usize = 0;
    let among = tokio::select! {
        waits = start_some(&rig, &mut subscriber, &fresh, 20_000) => waits?,
        () = async {
            while let Ok(files) = rig.tracker.open_files() {
                most_files = most_files.max(files);
                sleep(Duration::from_millis(50)).await;
            }
        } => anyhow::bail!("the tracker has ended"),
    };
    let (after, seconds) = (count().await?, began.elapsed().as_secs_f64());

    for percent in [50, 99] {
        let (among, alone) = (percentile(&among, percent), percentile(&alone, percent));
        let figures = format!("{among:.2} ms; alone {alone:.2} ms; {:.2}x", among / alone);
        let what = format!("new among {} stuck, p{percent}", 2 * EACH_KIND);
        match percent {
            50 => report.line(&what, &format!("{figures} (target 2x)"), among <= 2.0 * alone),
            _ => report.figure(&what, &figures),
        }
    }
    let rates = [0, 1].map(|kind| (after[kind] - before[kind]) as f64 / seconds);
    let allowed = BUDGETS.map(|budget| budget + f64::from(EACH_KIND));
    let figures = format!("{:.0} refused and {:.0} answered attempts a second", rates[0], rates[1]);
    report.line("", &figures, rates[0] <= allowed[0] && rates[1] <= allowed[1]);
    let (files, lingering) =
        (most_files - files_before, lingering_sockets()?.saturating_sub(lingering_before));
    let may_linger = allowed[1] * stuck_since.elapsed().as_secs_f64().min(LINGER_SECONDS);
    let figures = format!("at most {files} more sockets open; {lingering} in TIME_WAIT");
    report.line("", &figures, files <= 2 * EACH_KIND as usize && lingering as f64 <= may_linger);
    report.figure("", &meter.summary(((rates[0] + rates[1]) * seconds) as usize, "an attempt")?);
    Ok(())
}

/// Starts Pods one after another, and times each from its port opening until it is heard ready.
async fn start_some(
    rig: &Rig,
    subscriber: &mut Subscribers,
    workload: &Arc<str>,
    first: u32,
) -> anyhow::Result<Vec<Duration>> {
    let mut waits: Vec<Duration> = Vec::new();
    for number in first..first + STARTS {
        let pod = Pod::starting_now(number, workload);
        let app = App::at(pod.ip.into());
        rig.api.put(pod);
        sleep(Duration::from_millis(fastrand::u64(50..250))).await;
        let opened = Instant::now();
        app.listen(PORT);
        let heard = loop {
            let heard = subscriber.next().await?;
            if heard.ready && heard.number == number {
                break heard;
            }
        };
        waits.push(heard.at - opened);
        rig.api.delete(number);
    }
    Ok(waits)
}

async fn attempts(rig: &Rig, workload: &str) -> anyhow::Result<i64> {
    let mut client = BackendTrackerClient::new(rig.services.tracker.channel.clone());
    let mut request = ExplainWorkloadRequest { workload: workload.into(), ..Default::default() };
    let mut total: i64 = 0;
    loop {
        let page = client.explain_workload(request.clone()).await?.into_inner();
        total += page.backends.iter().flat_map(|b| &b.gates).map(|gate| gate.attempts).sum::<i64>();
        if page.next_page_token.is_empty() {
            return Ok(total);
        }
        request.page_token = page.next_page_token;
    }
}

async fn answer_503(listener: TcpListener) {
    let unavailable = async |_| {
        let mut response = Response::new(String::new());
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        Ok::<_, Infallible>(response)
    };
    while let Ok((socket, _)) = listener.accept().await {
        _ = http1::Builder::new()
            .serve_connection(TokioIo::new(socket), service_fn(unavailable))
            .await;
    }
}
