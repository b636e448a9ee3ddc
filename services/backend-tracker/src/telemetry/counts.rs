//! The tracker's counters and gauges. The driver keeps them in plain atomics, and instruments read
//! those when scraped: a probe costs one addition, and every series is there from the start.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use opentelemetry::{
    KeyValue,
    metrics::{AsyncInstrument, Meter},
};
use readyline_proto::v1::Reason;
use readyline_tracker_core::{BackendView, Detail, Failure, Outcome, Protocol};

use crate::TrackerOptions;

const PROTOCOLS: [&str; 3] = ["tcp", "http", "grpc"];
/// `broken` is a response whose body broke off.
const RESULTS: [&str; 6] = ["passed", "refused", "timeout", "failed", "broken", "no_socket"];
const SOURCES: [&str; 2] = ["declared", "pod"];
const STATES: [&str; 5] = ["starting", "early", "ready", "withdrawn", "ending"];
/// `pod_changed` is any other cause, such as a container that stopped.
const WITHDRAWALS: [&str; 4] = ["probe_failed", "kubelet_silent", "deleted", "pod_changed"];
const BUDGETS: [&str; 2] = ["refused", "request"];

/// In the order of `STATES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Starting,
    Early,
    Ready,
    Withdrawn,
    Ending,
}

impl State {
    /// `None` for a backend that has been removed.
    pub(super) fn of(view: &BackendView) -> Option<Self> {
        Some(match view.status.reason {
            Reason::Removed => return None,
            Reason::GatesPassed if view.is_pod() => Self::Early,
            Reason::GatesPassed | Reason::KubernetesReady => Self::Ready,
            Reason::AwaitingAddress
            | Reason::ContainerNotRunning
            | Reason::InitialDelay
            | Reason::Probing
            | Reason::AwaitingReport
            | Reason::AwaitingKubernetes => Self::Starting,
            Reason::Terminating | Reason::Finished => Self::Ending,
            _ => Self::Withdrawn,
        })
    }
}

/// Why an early admission ended otherwise than in Ready. In the order of `WITHDRAWALS`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Withdrawal {
    ProbeFailed,
    KubeletSilent,
    Deleted,
    PodChanged,
}

impl Withdrawal {
    pub(super) fn of(view: &BackendView) -> Self {
        match view.status.reason {
            Reason::ReadinessFailed => Self::ProbeFailed,
            Reason::KubeletSilent => Self::KubeletSilent,
            Reason::Terminating | Reason::Finished | Reason::Removed => Self::Deleted,
            _ => Self::PodChanged,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Counts {
    probes: [[AtomicU64; RESULTS.len()]; PROTOCOLS.len()],
    backends: [[AtomicU64; STATES.len()]; SOURCES.len()],
    unplanned: AtomicU64,
    admissions: AtomicU64,
    withdrawals: [AtomicU64; WITHDRAWALS.len()],
    unreached: AtomicU64,
    dropped_startups: AtomicU64,
    demand: [AtomicU64; BUDGETS.len()],
}

impl Counts {
    pub(super) fn count_probe(&self, protocol: &Protocol, outcome: Outcome) {
        let protocol = match protocol {
            Protocol::Tcp => 0,
            Protocol::Http(_) => 1,
            Protocol::Grpc { .. } => 2,
        };
        let result = match outcome {
            Outcome::Passed | Outcome::Redirected { .. } => 0,
            Outcome::Failed(Failure::Refused) => 1,
            Outcome::Failed(Failure::ConnectTimeout | Failure::AnswerTimeout)
            | Outcome::FailedAfter(_, Failure::ConnectTimeout | Failure::AnswerTimeout) => 2,
            Outcome::Failed(_) | Outcome::FailedAfter(..) => 3,
            Outcome::BrokenBody => 4,
            Outcome::NoSocket => 5,
        };
        self.probes[protocol][result].fetch_add(1, Relaxed);
    }

    /// Moves a backend from the gauges that it was in to those that it is in now.
    pub(super) fn replace(&self, old: Option<&BackendView>, new: &BackendView) {
        let gauges = |view: &BackendView| {
            let by_state = &self.backends[usize::from(view.is_pod())];
            let unplanned = (view.status.detail == Some(Detail::NoPlan)).then_some(&self.unplanned);
            State::of(view).map(|state| &by_state[state as usize]).into_iter().chain(unplanned)
        };
        gauges(new).for_each(|gauge| _ = gauge.fetch_add(1, Relaxed));
        old.into_iter().flat_map(gauges).for_each(|gauge| _ = gauge.fetch_sub(1, Relaxed));
    }

    pub(super) fn count_admission(&self) {
        self.admissions.fetch_add(1, Relaxed);
    }

    pub(super) fn count_withdrawal(&self, cause: Withdrawal) {
        self.withdrawals[cause as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_unreached(&self) {
        self.unreached.fetch_add(1, Relaxed);
    }

    pub(super) fn count_dropped_startup(&self) {
        self.dropped_startups.fetch_add(1, Relaxed);
    }

    pub(super) fn set_demand(&self, demand: [u64; BUDGETS.len()]) {
        self.demand.iter().zip(demand).for_each(|(gauge, now)| gauge.store(now, Relaxed));
    }

    pub(super) fn register(
        self: &Arc<Self>,
        meter: &Meter,
        options: &TrackerOptions,
        mode: &KeyValue,
    ) {
        type Read = Box<dyn Fn(&Counts, &dyn AsyncInstrument<u64>) + Send + Sync>;
        let counter = |name: &'static str, description: &'static str, read: Read| {
            let (counter, counts) = (meter.u64_observable_counter(name), self.clone());
            counter
                .with_description(description)
                .with_callback(move |to| read(&counts, to))
                .build();
        };
        let gauge = |name: &'static str, description: &'static str, read: Read| {
            let (gauge, counts) = (meter.u64_observable_gauge(name), self.clone());
            gauge.with_description(description).with_callback(move |to| read(&counts, to)).build();
        };

        counter(
            "readyline.probes",
            "Probes that have finished",
            Box::new(|counts, to| {
                for (protocol, row) in PROTOCOLS.into_iter().zip(&counts.probes) {
                    observe_row(to, row, "result", RESULTS, &[KeyValue::new("protocol", protocol)]);
                }
            }),
        );
        gauge(
            "readyline.backends",
            "Backends that the tracker knows",
            Box::new(|counts, to| {
                for (source, row) in SOURCES.into_iter().zip(&counts.backends) {
                    observe_row(to, row, "state", STATES, &[KeyValue::new("source", source)]);
                }
            }),
        );
        gauge(
            "readyline.pods.unplanned",
            "Running Pods that are not Ready, and for which revision-state has given no plan",
            Box::new(|counts, to| to.observe(counts.unplanned.load(Relaxed), &[])),
        );
        counter(
            "readyline.pods.unreached",
            "Pods that turned Ready before any probe had connected to them",
            Box::new(|counts, to| to.observe(counts.unreached.load(Relaxed), &[])),
        );
        let labels = [mode.clone()];
        counter(
            "readyline.early.admissions",
            "Pods admitted before they were Ready",
            Box::new(move |counts, to| to.observe(counts.admissions.load(Relaxed), &labels)),
        );
        let labels = [mode.clone()];
        counter(
            "readyline.early.withdrawals",
            "Early admissions that ended otherwise than in Ready",
            Box::new(move |counts, to| {
                observe_row(to, &counts.withdrawals, "cause", WITHDRAWALS, &labels);
            }),
        );
        counter(
            "readyline.history.dropped",
            "Start-ups left out of the history, because revision-state was behind",
            Box::new(|counts, to| to.observe(counts.dropped_startups.load(Relaxed), &[])),
        );
        gauge(
            "readyline.budget.demand",
            "Fast retries a second that starting backends would get without a budget",
            Box::new(|counts, to| observe_row(to, &counts.demand, "budget", BUDGETS, &[])),
        );
        let limits = [options.refused_budget, options.request_budget]
            .map(|limit| AtomicU64::new(limit.get().into()));
        gauge(
            "readyline.budget.limit",
            "The most fast retries a second",
            Box::new(move |_, to| observe_row(to, &limits, "budget", BUDGETS, &[])),
        );
    }
}

/// Reports each of `row` with its own value of the label `key`, beside the `shared` labels.
fn observe_row<const N: usize>(
    to: &dyn AsyncInstrument<u64>,
    row: &[AtomicU64; N],
    key: &'static str,
    values: [&'static str; N],
    shared: &[KeyValue],
) {
    for (count, value) in row.iter().zip(values) {
        to.observe(count.load(Relaxed), &[shared, &[KeyValue::new(key, value)]].concat());
    }
}
