//! From a backend opening its port to a subscriber hearing of it.
//!
//! Backends start 20 at a time, and each opens its port at a moment drawn evenly from 0.2 to 1.2 s
//! after it is declared. The time runs from just before it binds until a subscriber in another
//! process hears. The baseline polls the same ports every 50 ms, as Knative's queue-proxy does; it
//! only connects, and tells nobody. About 1 ms of each median is the wait for the next attempt, at
//! one every 2 ms.
//!
//! The p99 was 2.93 ms for TCP, 3.23 ms for HTTP and 3.72 ms for gRPC. From a passed probe to the
//! subscriber took 0.187 ms (p99 0.465 ms), against 0.143 ms (0.470 ms) on a bare tonic stream.

use std::{
    collections::HashMap,
    net::{SocketAddr, TcpStream},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use readyline_integration::{App, Process, Readyline, Services, WAIT_TIMEOUT, free_address, pod};
use readyline_proto::{
    time::from_timestamp,
    v1::{
        Backend, DeleteDeclaredBackendRequest, WatchBackendsRequest,
        backend_tracker_client::BackendTrackerClient, watch_backends_response::Event,
    },
};
use tokio::{
    sync::oneshot,
    task::{JoinSet, spawn_blocking},
};

use crate::report::{Report, percentile};

const PORT: u16 = 8080;
const AT_ONCE: usize = 20;
const EARLIEST_OPENING: Duration = Duration::from_millis(200);
const OPENING_SPAN: Duration = Duration::from_secs(1);
/// How often Knative's queue-proxy polls a starting container.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const PROBES: [(&str, &str); 3] = [
    ("TCP", "tcpSocket: {port: 8080}"),
    ("HTTP", "httpGet: {path: /ready, port: 8080}"),
    ("gRPC", "grpc: {port: 8080}"),
];

/// Who waits to hear of which backend.
type Waiting = Arc<Mutex<HashMap<String, oneshot::Sender<Instant>>>>;
/// How old each change was when it arrived.
type Ages = Arc<Mutex<Vec<Duration>>>;

pub(crate) async fn measure(starts: usize, report: &mut Report) -> anyhow::Result<()> {
    let services = Services::with_tracker(|tracker| _ = tracker.allow_loopback_backends()).await;
    let server = &services.state;
    let bare = free_address();
    let bare_server = Process::start("bench", &["bare-server", &bare.to_string()]);
    bare_server.printed("listening on").await;

    let (waiting, ours, theirs) = (Waiting::default(), Ages::default(), Ages::default());
    let mut subscribers: JoinSet<anyhow::Result<()>> = JoinSet::new();
    subscribers.spawn(subscribe(services.tracker.address, waiting.clone(), ours.clone()));
    subscribers.spawn(subscribe(bare, Waiting::default(), theirs.clone()));

    for (name, probe) in PROBES {
        eprintln!("{name}: {starts} starts, {AT_ONCE} at once");
        server.apply(&pod("web", &format!("readinessProbe: {{{probe}}}"))).await;
        let all = stream::iter(openings(starts))
            .map(|after| start_one(server, after, &waiting))
            .buffer_unordered(AT_ONCE);
        let (heard, polled): (Vec<Duration>, Vec<Duration>) = all.try_collect().await?;
        for percent in [50, 99] {
            let (heard, polled) = (percentile(&heard, percent), percentile(&polled, percent));
            let sooner = polled / heard;
            let figures = format!(
                "{heard:.2} ms; a 50 ms poller {polled:.1} ms; {sooner:.1}x sooner (target 10x)"
            );
            report.line(
                &format!("{name}, port open to heard, p{percent}"),
                &figures,
                sooner >= 10.0,
            );
        }
    }

    for percent in [50, 99] {
        let [ours, bare] = [&ours, &theirs].map(|ages| percentile(&ages.lock().unwrap(), percent));
        let ratio = ours / bare;
        let figures =
            format!("{ours:.3} ms; a bare tonic stream {bare:.3} ms; {ratio:.2}x (target 2x)");
        report.line(&format!("passed probe to heard, p{percent}"), &figures, ratio <= 2.0);
    }
    Ok(())
}

/// One random moment from each of `count` equal parts of the span, in random order. Drawn freely,
/// the poller's median would move by a millisecond or two from run to run.
fn openings(count: usize) -> Vec<Duration> {
    let moment = |part: usize| OPENING_SPAN.mul_f64((part as f64 + fastrand::f64()) / count as f64);
    let mut all: Vec<Duration> = (0..count).map(|part| EARLIEST_OPENING + moment(part)).collect();
    fastrand::shuffle(&mut all);
    all
}

/// Returns how long after the port opened the subscriber heard, and the poller found it.
async fn start_one(
    server: &Readyline,
    opens_after: Duration,
    waiting: &Waiting,
) -> anyhow::Result<(Duration, Duration)> {
    let app = Arc::new(App::default());
    let (ip, (tell, told)) = (app.ip, oneshot::channel());
    waiting.lock().unwrap().insert(ip.to_string(), tell);
    server.declare("default/web", ip, "").await;

    // Threads, because the runtime's timers would put every opening on a whole millisecond.
    let opener = app.clone();
    let opened = spawn_blocking(move || {
        std::thread::sleep(opens_after);
        let opened = Instant::now();
        opener.listen(PORT);
        opened
    });
    let polled = spawn_blocking(move || poll(SocketAddr::new(ip, PORT)));
    let (opened, polled) = (opened.await?, polled.await??);
    let heard = tokio::time::timeout(WAIT_TIMEOUT, told)
        .await
        .context("a backend was never heard of")??;

    let name = format!("namespaces/default/workloads/web/backends/{ip}");
    server.state().delete_declared_backend(DeleteDeclaredBackendRequest { name }).await?;
    Ok((heard.checked_duration_since(opened).context("routed too soon")?, polled - opened))
}

/// The baseline has every advantage: it only connects, and has nobody to tell.
fn poll(address: SocketAddr) -> anyhow::Result<Instant> {
    let started = Instant::now();
    let mut due = started;
    while TcpStream::connect(address).is_err() {
        anyhow::ensure!(started.elapsed() < WAIT_TIMEOUT, "the port never opened");
        due += POLL_INTERVAL;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(Instant::now())
}

async fn subscribe(address: SocketAddr, waiting: Waiting, ages: Ages) -> anyhow::Result<()> {
    let mut client = BackendTrackerClient::connect(format!("http://{address}")).await?;
    let mut stream = client.watch_backends(WatchBackendsRequest::default()).await?.into_inner();
    while let Some(message) = stream.message().await? {
        let (heard, wall) = (Instant::now(), SystemTime::now());
        let Some(Event::Changes(changes)) = message.event else { continue };
        for backend in changes.updated.into_iter().filter(Backend::ready) {
            let passed =
                backend.update_time.as_ref().and_then(from_timestamp).context("no time")?;
            ages.lock().unwrap().push(wall.duration_since(passed).unwrap_or_default());
            if let Some(tell) = waiting.lock().unwrap().remove(&backend.name) {
                _ = tell.send(heard);
            }
        }
    }
    Ok(())
}
