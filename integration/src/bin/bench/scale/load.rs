//! Steady loads. Each thing happens when its schedule says, whatever the tracker does, and waits
//! are counted from then.
//!
//! Changes go on for 60 s, with a stream on every workload. The slowest took 5.6 ms. Each cost the
//! tracker 79 µs, or 39% of a core in all, and this process used 14%. Memory went from 221.3 MB
//! after a quarter of the run to 221.4 MB at its end.
//!
//! Starts go on for 30 s, in 100 workloads. Each has a TCP probe and opens its port within 0.2 s;
//! 0.5 s later it turns Ready and the port closes. The slowest took 67.2 ms. Each cost the tracker
//! 415 µs, or 101% of a core in all. This process used 23%, and revision-state 26% to record them.
//! That leaves two cores little room, and the budget of attempts stretches the pace.
//!
//! While a hypervisor took 20 to 30% of the cores' time, the p99 was 11 to 30 ms for changes and 47
//! to 83 ms for starts.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    net::TcpListener,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use tokio::time::{sleep, sleep_until};

use super::{
    plot::Curve,
    pod::{PORT, Pod, State},
    rig::{PODS_IN_WORKLOAD, Rig, Subscribers, ready_pods, workloads},
};
use crate::report::{Report, percentile};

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

fn figures(waits: &[Duration], target_ms: f64) -> (String, bool) {
    let [median, p99, most] = [50, 99, 100].map(|percent| percentile(waits, percent));
    let text =
        format!("p50 {median:.2} ms, p99 {p99:.2} ms (target {target_ms}), most {most:.1} ms");
    (text, p99 < target_ms)
}

/// Pods are replaced all over the cluster: each turns terminating, goes, and has a Ready heir.
pub(super) async fn churn(
    pods: u32,
    rate: u32,
    seconds: u32,
    report: &mut Report,
) -> anyhow::Result<Curve> {
    let names = workloads(pods / PODS_IN_WORKLOAD);
    let rig = Rig::start(ready_pods(&names, pods), &[]).await?;
    let streams = names.iter().map(|name| &**name);
    let mut subscribers = Subscribers::open(rig.address(), streams, STREAMS_ON_CONNECTION).await?;
    let (mut awaited, mut quarter) = (Awaited::default(), 0.0);
    let (meter, began, steps) = (rig.meter()?, Instant::now(), rate * seconds);
    for step in 0..steps {
        let due = began + Duration::from_secs(step.into()) / rate;
        if due > Instant::now() {
            sleep_until(due.into()).await;
        }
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
        if step % (rate * 10) == 0 {
            eprintln!("  {} of {seconds} s", step / rate);
        }
    }
    while !awaited.due_by_pod.is_empty() {
        let heard = subscribers.next().await?;
        awaited.heard(heard.number, heard.at);
    }

    let name = format!("{rate} changes a second");
    let (figures, met) = figures(&awaited.waits, 10.0);
    report.line(&name, &figures, met);
    report.figure("", &meter.summary(awaited.waits.len(), "a change")?);
    let end = rig.tracker.resident_megabytes()?;
    let figures = format!("{quarter:.1} MB after a quarter of the run, {end:.1} MB at its end");
    report.line("", &figures, end <= quarter * FLAT);
    Ok(Curve { name: format!("{name}: event to subscriber"), waits: awaited.waits })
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
}

fn with_tcp_probe(pod: Pod) -> Pod {
    Pod { has_tcp_probe: true, ..pod }
}

pub(super) async fn starts(rate: u32, seconds: u32, report: &mut Report) -> anyhow::Result<Curve> {
    let names = workloads(STARTING_WORKLOADS);
    let rig = Rig::start(ready_pods(&names, STARTING_WORKLOADS).map(with_tcp_probe), &[]).await?;
    let numbers = STARTING_WORKLOADS..STARTING_WORKLOADS + rate * seconds;
    let (waits, summary) = run_starts(&rig, &names, Starts { numbers, rate }).await?;

    let name = format!("{rate} starts a second");
    let (figures, met) = figures(&waits, 50.0);
    report.line(&name, &figures, met);
    report.figure("", &summary);
    Ok(Curve { name: format!("{name}: port open to subscriber"), waits })
}

/// Pods with a TCP probe start, open their port, and turn Ready. Returns the waits from a port's
/// opening until a subscriber had the Pod, and who used the CPU.
pub(super) async fn run_starts(
    rig: &Rig,
    names: &[Arc<str>],
    Starts { numbers, rate }: Starts,
) -> anyhow::Result<(Vec<Duration>, String)> {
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
            if heard.ready && !std::mem::replace(&mut routed[heard.number as usize], true) {
                ensure!(awaited.heard(heard.number, heard.at), "a Pod was routed too soon");
            }
        }
        Ok(())
    };
    while let Some(Reverse((due, number, step))) = schedule.pop() {
        if due > Instant::now() {
            sleep_until(due.into()).await;
        }
        hear(&mut awaited)?;
        match step {
            Step::Run => {
                let workload = &names[number as usize % names.len()];
                rig.api.put(with_tcp_probe(Pod::starting_now(number, workload)));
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
    for _ in 0..600 {
        hear(&mut awaited)?;
        if awaited.due_by_pod.is_empty() {
            break;
        }
        sleep(Duration::from_millis(100)).await;
    }
    ensure!(awaited.due_by_pod.is_empty(), "some Pods were never routed");
    Ok((awaited.waits, summary))
}
