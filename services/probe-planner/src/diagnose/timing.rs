//! Delays, periods, timeouts and thresholds that work against each other.

use readyline_model::container::ContainerView;

use super::{Site, Subject};
use crate::{
    Code,
    cluster::FeatureGate,
    findings::Findings,
    manifest::spec::{Container, Header, HttpGet, PortRef, Probe, ProbeKind, Timing},
    shell,
};

const KNATIVE_DEADLINE: &str = "serving.knative.dev/progress-deadline";
/// The default of Deployments, Argo Rollouts and Knative alike.
const DEFAULT_DEADLINE_SECONDS: i64 = 600;
/// A hang that is noticed less late than this, or than half again its expected time, is not reported.
const TELLING_SECONDS: i64 = 10;

pub(super) fn check(subject: &Subject<'_>, findings: &mut Findings) {
    check_deadlines(subject, findings);
    for container in subject.spec().running_containers() {
        for (kind, probe) in container.probes() {
            // A hung process's port still accepts connections at once.
            if probe.handlers.tcp_socket.is_none() && subject.is_final(probe.timing.period_seconds)
            {
                check_timeout(container, kind, probe.timing.defaulted(), findings);
            }
        }
        // An operator may add a startup probe, or thresholds.
        let readiness = container.readiness.as_ref().filter(|_| !subject.workload.is_embedded());
        if let Some(readiness) = readiness.filter(|probe| !probe.is_implied) {
            let serving_port = subject.knative().map(|pod| pod.serving_port);
            let is_same =
                |probe: &Probe<'_>| is_same_check(container, probe, readiness, serving_port);
            check_early_kill(subject, container, readiness, is_same, findings);
            if let Some(liveness) = container.liveness.as_ref().filter(|probe| is_same(probe)) {
                compare_failure_windows(
                    container,
                    liveness.timing.defaulted(),
                    readiness.timing.defaulted(),
                    findings,
                );
            }
        }
    }
}

/// About how many seconds of failures it takes for a probe to fail.
pub(super) fn failure_window(timing: Timing) -> i64 {
    i64::from(timing.period_seconds) * i64::from(timing.failure_threshold)
}

fn check_timeout(
    container: &Container<'_>,
    kind: ProbeKind,
    timing: Timing,
    findings: &mut Findings,
) {
    let Timing { timeout_seconds: timeout, period_seconds: period, failure_threshold, .. } = timing;
    let extra = i64::from(timeout - period) * i64::from(failure_threshold);
    // A startup probe is given a period of 1 s to pass soon, and not to fail soon.
    let is_meant = kind == ProbeKind::Startup && period == 1;
    // Liveness may end a hang before the longer timeout matters.
    let liveness = container
        .liveness
        .as_ref()
        .filter(|probe| kind == ProbeKind::Readiness && probe.handlers.tcp_socket.is_none());
    let killed = liveness.map(|probe| probe.timing.defaulted().shortest_fatal_hang());
    let is_killed_first =
        killed.is_some_and(|killed| killed < failure_window(timing) + TELLING_SECONDS);
    if !is_killed_first
        && failure_threshold > 1
        && extra >= TELLING_SECONDS
        && 2 * extra > failure_window(timing)
        && !is_meant
    {
        let effect =
            if kind == ProbeKind::Readiness { "keeps getting traffic" } else { "is not restarted" };
        findings.add(
            Code::TimeoutLongerThanPeriod,
            format_args!("{}.{}.timeoutSeconds", container.path, kind.field()),
            format_args!(
                "attempts do not overlap, so against a hung process they are {timeout} s apart, not {period} s: it {effect} for about {} s, not {} s",
                i64::from(timeout) * i64::from(failure_threshold),
                failure_window(timing)
            ),
            format_args!("lower timeoutSeconds to {period}, or raise periodSeconds to {timeout}"),
        );
    }
}

pub(super) fn check_command(subject: &Subject<'_>, site: &Site<'_>, findings: &mut Findings) {
    let (container, Some(command)) = (site.container, &site.command) else { return };
    let Some((kind, probe)) = container.probes().find(|(kind, _)| Some(*kind) == site.kind) else {
        return;
    };
    if !subject.cluster.kubelet_has(FeatureGate::EXEC_TIMEOUT)
        || !subject.is_final(probe.timing.timeout_seconds)
    {
        return;
    }
    let (allowed, timeout) =
        (command.step.time_allowed(), probe.timing.defaulted().timeout_seconds);
    if allowed > f64::from(timeout) {
        findings.add(
            Code::ExecOutlivesTimeout,
            format_args!("{}.{}.timeoutSeconds", container.path, kind.field()),
            format_args!("the command allows itself {allowed} s, but the kubelet stops it after {timeout} s, so a slow success counts as a failure"),
            format_args!("set timeoutSeconds above {allowed}, or shorten the command's own limit"),
        );
    }
}

pub(super) fn progress_deadline(subject: &Subject<'_>) -> Option<i64> {
    let workload = subject.workload;
    let written = match workload.kind.name {
        "Deployment" | "Rollout" => {
            workload.root.get("spec").get("progressDeadlineSeconds").as_integer()
        }
        _ if subject.knative().is_some() => workload
            .pod_annotation(KNATIVE_DEADLINE)
            .and_then(shell::seconds)
            .map(|seconds| seconds as i64),
        _ => return None,
    };
    Some(written.unwrap_or(DEFAULT_DEADLINE_SECONDS))
}

/// Native sidecars start one after another, and the regular containers after the last of them.
fn check_deadlines(subject: &Subject<'_>, findings: &mut Findings) {
    let Some(deadline) = progress_deadline(subject) else { return };
    let spec = subject.spec();
    let sidecars = spec.init_containers.iter().filter(|container| container.is_native_sidecar());
    let mut waited = 0_i64;
    for container in sidecars.chain(&spec.containers) {
        for (kind, probe) in container.probes() {
            check_deadline(subject, container, (kind, probe), waited, deadline, findings);
        }
        if let Some(startup) = container.startup.as_ref().filter(|_| container.is_init) {
            waited = waited.saturating_add(start_allowance(startup.timing.defaulted()));
        }
    }
}

pub(super) fn start_allowance(startup: Timing) -> i64 {
    i64::from(startup.initial_delay_seconds) + failure_window(startup)
}

fn check_deadline(
    subject: &Subject<'_>,
    container: &Container<'_>,
    (kind, probe): (ProbeKind, &Probe<'_>),
    waited: i64,
    deadline: i64,
    findings: &mut Findings,
) {
    let timing = probe.timing.defaulted();
    let (own, field) = match kind {
        ProbeKind::Startup => (start_allowance(timing), "failureThreshold"),
        ProbeKind::Readiness => (timing.initial_delay_seconds.into(), "initialDelaySeconds"),
        ProbeKind::Liveness => return,
    };
    let needed = waited.saturating_add(own);
    if own > 0 && needed > deadline {
        let after = match waited {
            0 => String::new(),
            _ => format!(" after {waited} s for the native sidecars before it"),
        };
        let (effect, fix) = match subject.knative() {
            Some(_) => (
                "Knative gives the revision up",
                format!(
                    "set the template's annotation {KNATIVE_DEADLINE} to \"{needed}s\" or more"
                ),
            ),
            None => (
                "the rollout is reported as failed",
                format!("set spec.progressDeadlineSeconds to {needed} or more"),
            ),
        };
        let message = format_args!(
            "the {kind} probe allows about {own} s to start{after}, but {effect} after the progress deadline of {deadline} s"
        );
        findings.add(
            Code::StartExceedsDeadline,
            format_args!("{}.{}.{field}", container.path, kind.field()),
            message,
            fix,
        );
    }
}

/// The readiness delay is taken as the author's word on how long a start takes. A startup probe
/// that checks something else may well pass sooner.
fn check_early_kill(
    subject: &Subject<'_>,
    container: &Container<'_>,
    readiness: &Probe<'_>,
    is_same: impl Fn(&Probe<'_>) -> bool,
    findings: &mut Findings,
) {
    let (kind, killer, fix) = match (&container.startup, &container.liveness) {
        (Some(startup), _) if is_same(startup) => (
            ProbeKind::Startup,
            startup,
            "raise its failureThreshold until it covers the slowest start",
        ),
        (None, Some(liveness)) if subject.cluster.kubelet_has(FeatureGate::STARTUP_PROBE) => {
            (ProbeKind::Liveness, liveness, "add a startupProbe that allows for the slowest start")
        }
        (None, Some(liveness)) => (
            ProbeKind::Liveness,
            liveness,
            "raise its initialDelaySeconds until it covers the slowest start",
        ),
        _ => return,
    };
    let timing = killer.timing.defaulted();
    let Timing { initial_delay_seconds: delay, period_seconds: period, failure_threshold, .. } =
        timing;
    let (kill, start) = (
        i64::from(delay) + failure_window(timing) - i64::from(period),
        readiness.timing.initial_delay_seconds,
    );
    // No probe runs until postStart has ended.
    let held_back = || {
        let hook = container.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref());
        let asleep = hook.map_or(0, |hook| match &hook.exec {
            Some(exec) => shell::Command::read(&exec.command).step.time_asleep() as i64,
            None => hook.sleep.unwrap_or_default(),
        });
        asleep.saturating_sub(delay.into()).max(0)
    };
    if kill < i64::from(start) && kill.saturating_add(held_back()) < i64::from(start) {
        let message = format_args!(
            "the readiness delay says that a start takes about {start} s, but the {kind} probe can restart the container after {kill} s \
             (a delay of {delay} s, then {failure_threshold} failures {period} s apart)"
        );
        findings.add(
            Code::KilledBeforeReady,
            format_args!("{}.{}", container.path, kind.field()),
            message,
            fix,
        );
    }
}

fn is_same_check(
    container: &Container<'_>,
    a: &Probe<'_>,
    b: &Probe<'_>,
    serving_port: Option<i32>,
) -> bool {
    let (a, b) = (&a.handlers, &b.handlers);
    let number =
        |port: PortRef<'_>| container.resolve(port).filter(|number| *number != 0).or(serving_port);
    match (a.target(), b.target()) {
        (Some(to_a), Some(to_b)) => {
            (to_a.field, to_a.host, number(to_a.port)) == (to_b.field, to_b.host, number(to_b.port))
                && number(to_a.port).is_some()
                && a.grpc.map(|grpc| grpc.service) == b.grpc.map(|grpc| grpc.service)
                && a.http_get.as_ref().map(request) == b.http_get.as_ref().map(request)
        }
        // A command counts as it is meant, so that repairing it brings no new finding.
        _ => a.exec.as_ref().zip(b.exec.as_ref()).is_some_and(|(a, b)| {
            let meant = |items: &[&str]| {
                shell::Command::read(items)
                    .repaired
                    .unwrap_or_else(|| items.iter().map(|&item| item.to_owned()).collect())
            };
            a == b || meant(&a.command) == meant(&b.command)
        }),
    }
}

fn request<'g>(get: &'g HttpGet<'g>) -> (&'g str, &'g str, &'g [Header<'g>]) {
    (get.scheme(), get.path().trim_start_matches('/'), &get.http_headers)
}

fn compare_failure_windows(
    container: &Container<'_>,
    liveness: Timing,
    readiness: Timing,
    findings: &mut Findings,
) {
    let path = format_args!("{}.livenessProbe", container.path);
    // A long period hides that few failures are enough, so the shortest stall counts as well.
    let usual = (failure_window(liveness), failure_window(readiness));
    let shortest = (liveness.shortest_fatal_hang(), readiness.shortest_fatal_hang());
    let (live, ready) =
        if usual.0 >= usual.1 && shortest.0 < shortest.1 { shortest } else { usual };
    let fix = "give liveness a cheaper check of its own, or a larger failureThreshold";
    if live < ready {
        let message = format_args!(
            "liveness makes the same check as readiness and gives up sooner (about {live} s against {ready} s), \
             so an overloaded pod is restarted before it is taken out of rotation"
        );
        findings.add(Code::LivenessStricterThanReadiness, path, message, fix);
    } else if live == ready {
        let message = format_args!(
            "liveness makes the same check as readiness and gives up as soon (about {live} s), so an overloaded pod is restarted with no time to recover"
        );
        findings.add(Code::LivenessSameAsReadiness, path, message, fix);
    }
}
