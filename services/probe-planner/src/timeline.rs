//! What a workload's probe timings add up to.
//!
//! The kubelet's timer for a probe runs from before the container starts, so the first attempt
//! after any moment comes between at once and a full period later. Hence every figure is a range.

use std::collections::HashSet;

use readyline_proto::v1::{
    Container, EarlyRouting, GateKind, Judge, Plan, Probe, ProbeModel, TimeRange, Timeline,
    probe::Handler,
};

use crate::gates::{serving_container, target};

/// The tracker's pace for requests that the application must answer.
const FAST_PACE_SECONDS: f64 = 0.02;

#[derive(Clone, Copy, Debug, Default)]
struct Range {
    earliest: f64,
    latest: f64,
}

impl Range {
    fn at(seconds: f64) -> Self {
        Self { earliest: seconds, latest: seconds }
    }

    fn combine(self, other: Self, by: fn(f64, f64) -> f64) -> Self {
        Self { earliest: by(self.earliest, other.earliest), latest: by(self.latest, other.latest) }
    }

    fn plus(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }

    fn max(self, other: Self) -> Self {
        self.combine(other, f64::max)
    }

    fn min(self, other: Self) -> Self {
        self.combine(other, f64::min)
    }
}

impl From<Range> for TimeRange {
    fn from(range: Range) -> Self {
        Self { earliest_seconds: Some(range.earliest), latest_seconds: Some(range.latest) }
    }
}

pub(crate) fn of(model: &ProbeModel, plan: &Plan) -> Timeline {
    let mut gating = model
        .containers
        .iter()
        .flat_map(|container| [&container.startup_probe, &container.readiness_probe])
        .flatten();
    let routable = gating.all(can_run).then(|| routable(model, plan));
    let killers = model.containers.iter().filter_map(|container| {
        container.startup_probe.as_ref().or(container.liveness_probe.as_ref())
    });
    let serving = serving_container(model, plan.serving_port);
    let unready = serving.and_then(|container| notices_hang(container.readiness_probe.as_ref()?));
    let killed = serving.and_then(|container| notices_hang(container.liveness_probe.as_ref()?));
    Timeline {
        kubernetes_routable: routable.map(|(kubernetes, _)| kubernetes.into()),
        readyline_routable: routable.map(|(_, readyline)| readyline.into()),
        slow_start_killed: (killers.filter(|probe| can_run(probe)))
            .map(|probe| by_kubelet(probe, Range::default(), probe.failure_threshold))
            .reduce(Range::min)
            .map(Into::into),
        hang_unrouted: unready.into_iter().chain(killed).reduce(Range::min).map(Into::into),
        hang_killed: killed.map(Into::into),
    }
}

fn can_run(probe: &Probe) -> bool {
    target(probe).is_none_or(|(port, _)| port != 0)
}

/// When the kubelet has made `attempts` attempts, if it may begin at `from`.
fn by_kubelet(probe: &Probe, from: Range, attempts: i32) -> Range {
    let period = f64::from(probe.period_seconds);
    let first = from
        .max(Range::at(probe.initial_delay_seconds.into()))
        .plus(Range { earliest: 0.0, latest: period });
    first.plus(Range::at(f64::from(attempts - 1) * period))
}

/// When the tracker has seen a probe pass, if it may begin at `from`.
fn by_tracker(probe: &Probe, from: Range) -> Range {
    let spacing = if probe.fast_passes { FAST_PACE_SECONDS } else { probe.period_seconds.into() };
    from.max(Range::at(probe.initial_delay_seconds.into()))
        .plus(Range::at(f64::from(probe.success_threshold - 1) * spacing))
}

/// When Kubernetes, and when Readyline, routes to a pod whose containers are up at once.
fn routable(model: &ProbeModel, plan: &Plan) -> (Range, Range) {
    let tracked: HashSet<(&str, GateKind)> = (plan.gates.iter())
        .filter(|gate| gate.judge() == Judge::Tracker && plan.early_routing() != EarlyRouting::None)
        .map(|gate| (&*gate.container, gate.kind()))
        .collect();
    let (mut kubernetes, mut readyline, mut start) =
        (Range::default(), Range::default(), Range::default());
    let those = |native| {
        model.containers.iter().filter(move |container| container.native_sidecar == native)
    };
    for container in those(true).chain(those(false)) {
        let Container { startup_probe, readiness_probe, .. } = container;
        let (mut kubelet, mut ours) = (Range::default(), Range::default());
        let mut started = Range::default();
        for (kind, probe) in
            [(GateKind::Startup, startup_probe), (GateKind::Readiness, readiness_probe)]
        {
            let Some(probe) = probe else { continue };
            kubelet = by_kubelet(probe, kubelet, probe.success_threshold);
            ours = if tracked.contains(&(&container.name, kind)) {
                by_tracker(probe, ours)
            } else {
                kubelet
            };
            if kind == GateKind::Startup {
                started = kubelet;
            }
        }
        kubernetes = kubernetes.max(start.plus(kubelet));
        readyline = readyline.max(start.plus(ours));
        // The kubelet starts the next container only once a native sidecar has started.
        if container.native_sidecar {
            start = start.plus(started);
        }
    }
    (kubernetes, readyline)
}

/// A hung process's port still accepts connections, so a TCP probe never notices.
fn notices_hang(probe: &Probe) -> Option<Range> {
    let (period, timeout) = (f64::from(probe.period_seconds), f64::from(probe.timeout_seconds));
    let earliest = f64::from(probe.failure_threshold - 1) * period.max(timeout) + timeout;
    let notices = can_run(probe) && !matches!(probe.handler, Some(Handler::TcpSocket(_)));
    notices.then_some(Range { earliest, latest: earliest + period })
}
