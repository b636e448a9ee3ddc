//! What a workload's probe timings add up to.
//!
//! The kubelet's timer for a probe runs from before the container starts, so the first attempt
//! after any moment comes between at once and a full period later. Hence every figure is a range.
//!
//! A slow start assumes that every attempt fails at once, and the least patient container decides.
//! A hang assumes that every attempt times out. Readyline's figures assume that the tracker can
//! reach the Pod. An app that is up within 2 s is passed by the kubelet's first probes, at the low
//! end of its range, and so is a readiness probe that follows a startup probe. Warnings are
//! guesses, and change no figure.

use std::collections::HashSet;

use readyline_proto::v1::{EarlyRouting, GateKind, Judge, Probe, TimeRange, Timeline};

use crate::{
    cluster::{Cluster, FeatureGate},
    diagnose::Subject,
    gates::serving_container,
    manifest::spec::{self, Container, ProbeKind, Timing},
    nudges,
};

/// The tracker's pace for requests that the application must answer.
const FAST_PACE_SECONDS: f64 = 0.02;

/// Just after containers start, the kubelet acts on a nudge at its next listing of them.
const NUDGE_DELAY: Range = Range { earliest: 0.0, latest: 1.0 };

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

/// The kubelet's figures come from the pod that it really gets, and the tracker's from the plan.
pub(crate) fn of(subject: &Subject<'_>, never_ready: bool) -> Timeline {
    let Subject { admitted, model, plan, cluster, .. } = *subject;
    let containers = || admitted.kubelet_spec().running_containers();
    let routable = (!never_ready).then(|| routable(subject));
    let killers = containers().filter_map(|container| {
        let killer =
            known_probe(container, ProbeKind::Startup, cluster).or(container.liveness.as_ref())?;
        can_run(container, killer, cluster).then(|| killer.timing.defaulted())
    });
    let serving = serving_container(model, plan.serving_port)
        .and_then(|serving| containers().find(|container| container.name == serving.name));
    let noticed_by = |kind| {
        let probe = known_probe(serving?, kind, cluster)?;
        can_run(serving?, probe, cluster).then(|| notices_hang(probe, cluster))?
    };
    // The kubelet's probe of queue-proxy has the timing of this one, and fails when it does.
    let queued = admitted.knative.as_ref().and_then(|pod| pod.queue_probes.first());
    let queued = queued.and_then(|probe| notices_hang(probe, cluster));
    let killed = noticed_by(ProbeKind::Liveness);
    let unrouted = [noticed_by(ProbeKind::Readiness), queued, killed];
    let no_gain = nudges::obstacle(subject);
    let nudged = |all: Routable| if no_gain.is_some() { all.kubernetes } else { all.nudged };
    Timeline {
        kubernetes_routable: routable.map(|all| all.kubernetes.into()),
        readyline_routable: routable.map(|all| all.readyline.into()),
        nudged_routable: routable.map(|all| nudged(all).into()),
        no_nudge_gain: no_gain.filter(|_| !never_ready).unwrap_or_default(),
        slow_start_killed: killers
            .map(|timing| by_kubelet(timing, Range::default(), timing.failure_threshold))
            .reduce(Range::min)
            .map(Into::into),
        hang_unrouted: unrouted.into_iter().flatten().reduce(Range::min).map(Into::into),
        hang_killed: killed.map(Into::into),
    }
}

/// A container's probe, unless the kubelet is too old to see it.
fn known_probe<'c>(
    container: &'c Container<'c>,
    kind: ProbeKind,
    cluster: &Cluster,
) -> Option<&'c spec::Probe<'c>> {
    match kind {
        ProbeKind::Startup => {
            container.startup.as_ref().filter(|_| cluster.kubelet_has(FeatureGate::STARTUP_PROBE))
        }
        ProbeKind::Readiness => container.readiness.as_ref(),
        ProbeKind::Liveness => container.liveness.as_ref(),
    }
}

/// A probe that the kubelet cannot run neither passes nor fails.
fn can_run(container: &Container<'_>, probe: &spec::Probe<'_>, cluster: &Cluster) -> bool {
    probe.handlers.target().is_none_or(|target| container.resolve(target.port).is_some())
        && (probe.handlers.grpc.is_none() || cluster.kubelet_has(FeatureGate::GRPC_PROBE))
        && (!container.is_init || cluster.kubelet_has(FeatureGate::SIDECARS))
}

/// When the kubelet has made `attempts` attempts, if it may begin at `from`.
fn by_kubelet(timing: Timing, from: Range, attempts: i32) -> Range {
    let period = f64::from(timing.period_seconds);
    let first = from
        .max(Range::at(timing.initial_delay_seconds.into()))
        .plus(Range { earliest: 0.0, latest: period });
    first.plus(Range::at(f64::from(attempts - 1) * period))
}

/// When the tracker has seen a probe pass, if it may begin at `from`.
fn by_tracker(probe: &Probe, from: Range) -> Range {
    let spacing = if probe.fast_passes { FAST_PACE_SECONDS } else { probe.period_seconds.into() };
    from.max(Range::at(probe.initial_delay_seconds.into()))
        .plus(Range::at(f64::from(probe.success_threshold - 1) * spacing))
}

/// When a pod whose containers are up at once is routed to.
#[derive(Clone, Copy)]
struct Routable {
    kubernetes: Range,
    /// By Kubernetes, if a nudge can gain.
    nudged: Range,
    readyline: Range,
}

fn routable(subject: &Subject<'_>) -> Routable {
    let Subject { admitted, model, plan, cluster, .. } = *subject;
    let tracked: HashSet<(&str, GateKind)> = (plan.gates.iter())
        .filter(|gate| gate.judge() == Judge::Tracker && plan.early_routing() != EarlyRouting::None)
        .map(|gate| (&*gate.container, gate.kind()))
        .collect();
    let passed = |probe: &spec::Probe<'_>, from| {
        let timing = probe.timing.defaulted();
        by_kubelet(timing, from, timing.success_threshold)
    };
    // Under Knative, one probe of queue-proxy stands for every network readiness probe.
    let queue_proxy = (admitted.knative.as_ref())
        .and_then(|pod| pod.spec.containers.last()?.readiness.as_ref())
        .map_or(Range::default(), |probe| passed(probe, Range::default()));
    let (mut kubernetes, mut readyline, mut start) =
        (queue_proxy, Range::default(), Range::default());
    let connecting = (plan.gates.iter())
        .find(|gate| gate.kind() == GateKind::Connect && gate.judge() == Judge::Kubelet);
    // When every container has started, and every readiness probe would pass.
    let mut nudgeable = Range::default();
    let those = |native| {
        (model.containers.iter().zip(admitted.kubelet_spec().running_containers()))
            .filter(move |(container, _)| container.native_sidecar == native)
    };
    for (container, deployed) in those(true).chain(those(false)) {
        let (mut kubelet, mut ours) = (Range::default(), Range::default());
        let mut started = Range::default();
        for (gate, kind, probe) in [
            (GateKind::Startup, ProbeKind::Startup, &container.startup_probe),
            (GateKind::Readiness, ProbeKind::Readiness, &container.readiness_probe),
        ] {
            let Some(probe) = probe else { continue };
            if let Some(known) = known_probe(deployed, kind, cluster) {
                kubelet = passed(known, kubelet);
            }
            ours = match kind {
                _ if tracked.contains(&(&container.name, gate)) => by_tracker(probe, ours),
                ProbeKind::Readiness => kubelet.max(queue_proxy),
                _ => kubelet,
            };
            if kind == ProbeKind::Startup {
                started = kubelet;
            }
        }
        // The kubelet passes this gate by calling the container ready.
        if connecting.is_some_and(|gate| gate.container == container.name) {
            ours = ours.max(kubelet);
        }
        let would_pass = container.readiness_probe.as_ref().map(|probe| by_tracker(probe, started));
        nudgeable = nudgeable.max(start.plus(would_pass.unwrap_or(started)));
        kubernetes = kubernetes.max(start.plus(kubelet));
        readyline = readyline.max(start.plus(ours));
        // The kubelet starts the next container only once a native sidecar has started.
        if container.native_sidecar {
            start = start.plus(started);
        }
    }
    Routable { kubernetes, nudged: nudgeable.plus(NUDGE_DELAY).min(kubernetes), readyline }
}

/// A hung process's port still accepts connections, so a TCP probe never notices. Nor does a
/// command that the kubelet lets run for ever.
fn notices_hang(probe: &spec::Probe<'_>, cluster: &Cluster) -> Option<Range> {
    let notices = probe.handlers.tcp_socket.is_none()
        && (probe.handlers.exec.is_none() || cluster.kubelet_has(FeatureGate::EXEC_TIMEOUT));
    let timing = probe.timing.defaulted();
    let earliest = timing.shortest_fatal_hang() as f64;
    notices.then_some(Range { earliest, latest: earliest + f64::from(timing.period_seconds) })
}
