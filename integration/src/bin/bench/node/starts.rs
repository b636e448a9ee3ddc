//! From an app opening its port until its Pod is Ready, and until kube-proxy passes it a request.
//!
//! Each app tells the benchmark just before it opens its port. The target for the median has little
//! margin. One nudge was enough for each of 30 starts, and the slowest first answer took 1,763 ms,
//! against 10,151 ms.
//!
//! Other kinds of Pod get 6 starts each way. These medians are rough: the machine was compiling
//! meanwhile, and a command is very slow to run in the guest.
//!
//! ```text
//! Port open until Ready       with nudges    without    writes
//! an exec readiness probe          654 ms   3,715 ms         7
//! an exec sidecar, no port       2,946 ms   3,967 ms        14
//! a startup probe                3,474 ms   3,115 ms         3
//! an app that is up at once      1,039 ms   1,159 ms         6
//! ```

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::future::{select_all, try_join_all};
use kube::ResourceExt;
use readyline_integration::cluster::{get, ordinary_deployment};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    observer::Seen,
    rig::{Rig, WAYS},
};
use crate::report::{Report, percentile};

/// Starts each way that are under way together. More would keep the guest busy as ports open.
const AT_ONCE: usize = 3;
const OTHER_STARTS: usize = 6;
const TARGET: f64 = 30.0;
const REQUEST_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Http,
    Exec,
    ExecSidecar,
    Startup,
    UpAtOnce,
}

struct Sample {
    /// Until the first nudge was stored.
    nudged: Option<Duration>,
    ready: Duration,
    answered: Duration,
    /// The attempt in the Pod's annotation, or 0.
    nudges: usize,
    writes: usize,
}

pub(super) async fn measure_http(
    rig: &Rig,
    starts: usize,
    report: &mut Report,
) -> anyhow::Result<()> {
    let samples = run(rig, Case::Http, starts).await?;
    let (sooner, figures) = compare(&samples, 50, |one| one.ready);
    report.line(
        "open to Ready, median",
        &format!("{figures} (target {TARGET}x)"),
        sooner >= TARGET,
    );
    report.figure("open to Ready, slowest", &compare(&samples, 100, |one| one.ready).1);
    report.figure("open to first answer, median", &compare(&samples, 50, |one| one.answered).1);
    report.figure("open to first answer, slowest", &compare(&samples, 100, |one| one.answered).1);

    let stored: Vec<Duration> = samples[1].iter().filter_map(|one| one.nudged).collect();
    anyhow::ensure!(!stored.is_empty(), "no Pod was nudged");
    report.figure("open to nudge stored, median", &format!("{:.0} ms", percentile(&stored, 50)));

    let firsts: Vec<&Sample> = samples[1].iter().filter(|one| one.nudges == 1).collect();
    let writes: usize = firsts.iter().map(|one| one.writes).sum();
    let figures =
        format!("{writes} for the {} of {starts} starts that took one nudge", firsts.len());
    report.line("stored writes, two trackers", &figures, writes == firsts.len() && writes > 0);
    Ok(())
}

pub(super) async fn measure_others(rig: &Rig, report: &mut Report) -> anyhow::Result<()> {
    for (case, name) in [
        (Case::Exec, "exec probe"),
        (Case::ExecSidecar, "exec sidecar"),
        (Case::Startup, "startup probe"),
        (Case::UpAtOnce, "up at once"),
    ] {
        let samples = run(rig, case, OTHER_STARTS).await?;
        let writes: usize = samples[1].iter().map(|one| one.writes).sum();
        let figures = compare(&samples, 50, |one| one.ready).1;
        let figures = format!("{figures}; {writes} writes for {OTHER_STARTS} starts");
        report.figure(&format!("{name}, median"), &figures);
    }
    Ok(())
}

/// How many times sooner it is with nudges, and the same in words.
fn compare(
    samples: &[Vec<Sample>; 2],
    percent: usize,
    of: fn(&Sample) -> Duration,
) -> (f64, String) {
    let [plain, nudged] =
        samples.each_ref().map(|way| percentile(&way.iter().map(of).collect::<Vec<_>>(), percent));
    let sooner = plain / nudged;
    (sooner, format!("{nudged:.0} ms; without nudges {plain:.0} ms; {sooner:.1}x sooner"))
}

/// Both ways get the same delays, spread evenly from 5 to 15 s. Returns the samples of each way.
async fn run(rig: &Rig, case: Case, starts: usize) -> anyhow::Result<[Vec<Sample>; 2]> {
    let (mut samples, batches) = ([Vec::new(), Vec::new()], starts.div_ceil(AT_ONCE));
    for batch in 0..batches {
        eprintln!("batch {} of {batches}", batch + 1);
        let (mut names, mut items): (Vec<(usize, String)>, Vec<Value>) = Default::default();
        for start in (batch..starts).step_by(batches) {
            let delay_ms = (5000 + 10_000 * (2 * start + 1) / (2 * starts)) as u64;
            // Each way is the first to be created half of the time.
            for way in [start % 2, 1 - start % 2] {
                let name = format!("web-{start}");
                let list = ordinary_deployment(WAYS[way], &name, 1, spec(rig, case, delay_ms));
                items.extend(list["items"].as_array().into_iter().flatten().cloned());
                names.push((way, name));
            }
        }
        rig.cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": items})).await;
        let measured =
            try_join_all(names.iter().map(|(way, name)| sample(rig, WAYS[*way], name))).await?;
        names.iter().zip(measured).for_each(|((way, _), one)| samples[*way].push(one));
        rig.clear().await;
    }
    Ok(samples)
}

fn spec(rig: &Rig, case: Case, delay_ms: u64) -> Value {
    let mut app = rig.app(if case == Case::UpAtOnce { 0 } else { delay_ms });
    let ask_app = ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8080/"];
    let exec = json!({"exec": {"command": ask_app}, "timeoutSeconds": 5});
    let mut sidecar: Option<Value> = None;
    match case {
        Case::Http | Case::UpAtOnce => {}
        Case::Exec => app["readinessProbe"] = exec,
        Case::Startup => {
            app["startupProbe"] =
                json!({"httpGet": {"port": 8080}, "timeoutSeconds": 5, "failureThreshold": 30})
        }
        Case::ExecSidecar => {
            let command = ["sleep", "3600"];
            sidecar = Some(
                json!({"name": "sidecar", "image": rig.image, "command": command, "readinessProbe": exec}),
            );
        }
    }
    json!({"containers": Vec::from_iter([app].into_iter().chain(sidecar)), "terminationGracePeriodSeconds": 1})
}

async fn sample(rig: &Rig, namespace: &str, name: &str) -> anyhow::Result<Sample> {
    let service = rig.cluster.service_address(namespace, name).await;
    let find_ready = |pods: Vec<&Seen>| {
        let is_it = |seen: &&Seen| {
            seen.pod.namespace().as_deref() == Some(namespace) && seen.pod.labels()["app"] == name
        };
        pods.into_iter().find(is_it).filter(|seen| seen.ready.is_some()).cloned()
    };
    let Seen { pod, ready, nudged, .. } = rig.observer.until("the Pod is Ready", find_ready).await;
    let answered = first_answer(service).await?;
    // By now a second tracker's write would have been seen.
    let Seen { pod: latest, metadata_writes: writes, .. } =
        rig.observer.until("it is there", find_ready).await;
    let opened =
        rig.observer.opened(&pod).context("the app did not say when it opened its port")?;
    let attempt = latest.annotations().get("readyline.dev/nudge").and_then(|v| v.rsplit_once('-'));
    let nudges = attempt.map_or(Ok(0), |(_, attempt)| attempt.parse())?;
    let ready = ready.and_then(|at| at.checked_duration_since(opened)).context("Ready too soon")?;
    eprintln!("  {namespace}/{name}: Ready after {ready:.0?}, {nudges} nudges");
    Ok(Sample {
        nudged: nudged.map(|at| at.saturating_duration_since(opened)),
        ready,
        answered: answered - opened,
        nudges,
        writes,
    })
}

/// Requests overlap, since one that kube-proxy has no rule for yet may hang.
async fn first_answer(service: SocketAddr) -> anyhow::Result<Instant> {
    let attempts = (0..1200).map(|number| {
        Box::pin(async move {
            sleep(REQUEST_INTERVAL * number).await;
            if !matches!(timeout(Duration::from_secs(1), get(service, "/")).await, Ok(Ok(_))) {
                std::future::pending::<()>().await;
            }
            Instant::now()
        })
    });
    Ok(timeout(Duration::from_secs(62), select_all(attempts)).await.context("no answer")?.0)
}
