//! Steady loads. Each thing happens when its schedule says, whatever the tracker does, and waits
//! are counted from then.
//!
//! Changes go on for 30 s, with a stream on every workload. At 10,000 a second the slowest took 8.8
//! ms, and this process used 24% of a core. Memory went from 211.0 MB after a quarter of the run to
//! 211.9 MB at its end.
//!
//! Starts go on for 15 s, in 100 workloads. Each has a TCP probe and opens its port within 0.2 s;
//! 0.5 s later it turns Ready and the port closes. At 5,000 a second the slowest took 115 ms. The
//! tracker used 120% of a core, this process 37%, and revision-state 27% to record them. That
//! leaves two cores little room. Both rates use up the budget of refusals, so the lower one gets
//! twice as many attempts for each start.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    net::TcpListener,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures_util::future::OptionFuture;
use tokio::time::{sleep, sleep_until};

use super::{
    plot::Curve,
    pod::{Label, PORT, Pod, State},
    rig::{Heard, PODS_IN_WORKLOAD, Rig, Subscribers, ready_pods, workloads},
};
use crate::{
    builds::Build,
    report::{Report, percentile},
};

const STREAMS_ON_CONNECTION: usize = 100;
/// How many other Pods are replaced between two steps of one.
const STAGGER: u32 = 1000;
/// The growth that counts as none, from a quarter of the way to the end.
const FLAT: f64 = 1.02;
const STARTING_WORKLOADS: u32 = 100;
const OPENS_WITHIN: Duration = Duration::from_millis(200);
const READY_AFTER: Duration = Duration::from_millis(500);

/// When the change that each Pod's subscriber has yet to hear of was due.
#[derive(Default)]
struct Awaited {
    due_by_pod: HashMap<u32, Vec<Instant>>,
    waits: Vec<Duration>,
}

impl Awaited {
    fn expect(&mut self, pod: u32, due: Instant) {
        self.due_by_pod.entry(pod).or_default().push(due);
    }

    /// A subscriber that is behind skips states, so one message can settle several changes.
    fn heard(&mut self, pod: u32, at: Instant) -> bool {
        let due = self.due_by_pod.remove(&pod);
        due.map(|due| self.waits.extend(due.into_iter().map(|due| at - due))).is_some()
    }
}

/// What a load came to.
pub(super) struct Run {
    pub(super) waits: Vec<Duration>,
    /// The tracker's CPU time for each unit of work.
    micros: f64,
    /// Who used the CPU.
    summary: String,
    /// The tracker's megabytes after a quarter of the run and at its end, if they should be alike.
    memory: Option<[f64; 2]>,
}

impl Run {
    fn waits_in_words(&self) -> String {
        let [median, p99, most] = [50, 99, 100].map(|percent| percentile(&self.waits, percent));
        format!("p50 {median:.2} ms, p99 {p99:.2} ms, most {most:.1} ms")
    }
}

/// Runs each build at half of `rate`, and then at `rate` itself. Returns our waits at that.
async fn measure(
    (unit, rate, target_ms): (&str, u32, f64),
    run: impl AsyncFn(&Build, u32) -> anyhow::Result<Run>,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<Curve> {
    let mut at = async |rate: u32| {
        let (name, ours) = (format!("{rate} {unit} a second"), run(&Build::Own, rate).await?);
        let theirs =
            OptionFuture::from(baseline.map(|build| run(build, rate))).await.transpose()?;
        let figures = format!("{} (target {target_ms} at p99)", ours.waits_in_words());
        report.line(&name, &figures, percentile(&ours.waits, 99) < target_ms);
        theirs.iter().for_each(|run| report.figure("  the baseline", &run.waits_in_words()));
        report.compare("  CPU", ours.micros, theirs.map(|run| run.micros), "us each", 0.5);
        report.figure("", &ours.summary);
        if let Some([quarter, end]) = ours.memory {
            let figures =
                format!("{quarter:.1} MB after a quarter of the run, {end:.1} MB at its end");
            report.line("", &figures, end <= quarter * FLAT);
        }
        anyhow::Ok(Curve { name, waits: ours.waits })
    };
    at(rate / 2).await?;
    at(rate).await
}

async fn wait_until(due: Instant) {
    if due > Instant::now() {
        sleep_until(due.into()).await;
    }
}

/// Events in which only the version is new, as when an annotation of someone else's changes.
pub(super) async fn unchanged(
    pods: u32,
    rates: [u32; 2],
    seconds: u32,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let micros = async |build: &Build| {
        let names = workloads(pods / PODS_IN_WORKLOAD);
        let rig = Rig::of(build, ready_pods(&names, pods), &[]).await?;
        let streams = names.iter().take(100).map(|name| &**name);
        let mut subscribers =
            Subscribers::open(rig.address(), streams, STREAMS_ON_CONNECTION).await?;
        let mut all: Vec<f64> = Vec::new();
        for (rate, last) in rates.into_iter().zip(0..) {
            let (meter, began) = (rig.meter()?, Instant::now());
            for step in 0..rate * seconds {
                wait_until(began + Duration::from_secs(step.into()) / rate).await;
                rig.api.put(rig.api.pod(fastrand::u32(last..pods)));
            }
            // This comes after all of them.
            rig.api.delete(last);
            let heard = subscribers.next().await?;
            ensure!(
                heard.number == last && !heard.ready,
                "an event that changed nothing was heard"
            );
            all.push(meter.micros_for_each((rate * seconds) as usize)?);
        }
        anyhow::Ok(all)
    };
    let ours = micros(&Build::Own).await?;
    let theirs = OptionFuture::from(baseline.map(micros)).await.transpose()?;
    for (index, rate) in rates.into_iter().enumerate() {
        let (what, theirs) = (format!("{rate} no-op events a second"), theirs.as_ref());
        report.compare(&what, ours[index], theirs.map(|all| all[index]), "us each", 0.25);
    }
    Ok(())
}

pub(super) async fn churn(
    pods: u32,
    rate: u32,
    seconds: u32,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<Curve> {
    let run = async |build: &Build, own: u32| run_churn(build, pods, own, own * seconds).await;
    measure(("changes", rate, 10.0), run, baseline, report).await
}

/// Pods are replaced all over the cluster: each turns terminating, goes, and has a Ready heir.
async fn run_churn(build: &Build, pods: u32, rate: u32, steps: u32) -> anyhow::Result<Run> {
    let names = workloads(pods / PODS_IN_WORKLOAD);
    let rig = Rig::of(build, ready_pods(&names, pods), &[]).await?;
    let streams = names.iter().map(|name| &**name);
    let mut subscribers = Subscribers::open(rig.address(), streams, STREAMS_ON_CONNECTION).await?;
    let (mut awaited, mut quarter) = (Awaited::default(), 0.0);
    let (meter, began) = (rig.meter()?, Instant::now());
    for step in 0..steps {
        let due = began + Duration::from_secs(step.into()) / rate;
        wait_until(due).await;
        while let Ok(heard) = subscribers.heard.try_recv() {
            awaited.heard(heard.number, heard.at);
        }
        let Some(old) = (step / 3).checked_sub(step % 3 * STAGGER) else { continue };
        match step % 3 {
            0 => rig.api.put(rig.api.pod(old).turn(State::Terminating)),
            1 => drop(rig.api.delete(old)),
            _ => {
                rig.api.put(Pod::new(pods + old, &names[old as usize % names.len()], State::Ready))
            }
        }
        awaited.expect(if step % 3 == 2 { pods + old } else { old }, due);
        if step == steps / 4 {
            quarter = rig.tracker.resident_megabytes()?;
        }
    }
    while !awaited.due_by_pod.is_empty() {
        let heard = subscribers.next().await?;
        awaited.heard(heard.number, heard.at);
    }

    let (count, memory) = (awaited.waits.len(), Some([quarter, rig.tracker.resident_megabytes()?]));
    let summary = meter.summary(count, "a change")?;
    Ok(Run { waits: awaited.waits, micros: meter.micros_for_each(count)?, summary, memory })
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Run,
    Open,
    TurnReady,
}

/// The Pods to start, and how many a second.
pub(super) struct Starts {
    pub(super) numbers: Range<u32>,
    pub(super) rate: u32,
    pub(super) label: Label,
}

fn with_tcp_probe(pod: Pod) -> Pod {
    Pod { has_tcp_probe: true, ..pod }
}

pub(super) async fn starts(
    rate: u32,
    seconds: u32,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<Curve> {
    let run = async |build: &Build, rate: u32| {
        let names = workloads(STARTING_WORKLOADS);
        let known = ready_pods(&names, STARTING_WORKLOADS).map(with_tcp_probe);
        let numbers = STARTING_WORKLOADS..STARTING_WORKLOADS + rate * seconds;
        let starts = Starts { numbers, rate, label: Label::Own };
        run_starts(&Rig::of(build, known, &[]).await?, &names, starts).await
    };
    measure(("starts", rate, 50.0), run, baseline, report).await
}

/// Pods with a TCP probe start, open their port, and turn Ready. The waits run from a port's
/// opening until a subscriber had the Pod.
pub(super) async fn run_starts(
    rig: &Rig,
    names: &[Arc<str>],
    Starts { numbers, rate, label }: Starts,
) -> anyhow::Result<Run> {
    let mut subscribers = Subscribers::open(rig.address(), names.iter().map(|n| &**n), 10).await?;
    let (mut awaited, mut listeners) = (Awaited::default(), HashMap::new());
    let (meter, began, count) = (rig.meter()?, Instant::now(), numbers.len() as u32);
    let mut schedule: BinaryHeap<Reverse<(Instant, u32, Step)>> = (0..count)
        .map(|n| {
            Reverse((began + Duration::from_secs(n.into()) / rate, numbers.start + n, Step::Run))
        })
        .collect();
    let mut routed: Vec<bool> = vec![false; numbers.end as usize];
    let mut hear = |awaited: &mut Awaited| {
        while let Ok(heard) = subscribers.heard.try_recv() {
            let Heard { number, at, ready } = heard;
            // The last Pods of an earlier run may still be turning Ready.
            if ready
                && numbers.contains(&number)
                && !std::mem::replace(&mut routed[number as usize], true)
            {
                ensure!(awaited.heard(number, at), "Pod {number} was routed too soon");
            }
        }
        Ok(())
    };
    while let Some(Reverse((due, number, step))) = schedule.pop() {
        wait_until(due).await;
        hear(&mut awaited)?;
        match step {
            Step::Run => {
                let workload = &names[number as usize % names.len()];
                rig.api.put(with_tcp_probe(Pod { label, ..Pod::starting_now(number, workload) }));
                schedule.push(Reverse((
                    due + OPENS_WITHIN.mul_f64(fastrand::f64()),
                    number,
                    Step::Open,
                )));
            }
            Step::Open => {
                listeners.insert(number, TcpListener::bind((rig.api.pod(number).ip, PORT))?);
                awaited.expect(number, due);
                schedule.push(Reverse((due + READY_AFTER, number, Step::TurnReady)));
            }
            Step::TurnReady => {
                rig.api.put(rig.api.pod(number).turn(State::Ready));
                listeners.remove(&number);
            }
        }
    }
    let summary = meter.summary(count as usize, "a start")?;
    let micros = meter.micros_for_each(count as usize)?;
    for _ in 0..600 {
        hear(&mut awaited)?;
        if awaited.due_by_pod.is_empty() {
            break;
        }
        sleep(Duration::from_millis(100)).await;
    }
    ensure!(awaited.due_by_pod.is_empty(), "some Pods were never routed");
    Ok(Run { waits: awaited.waits, micros, summary, memory: None })
}
