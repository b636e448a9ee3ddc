//! Seconds that every start loses, and the edits that win them back.
//!
//! No edit brings a kill forward. In particular a liveness probe keeps its delay, which costs a
//! start nothing: a program may pass that probe once and then fail it while it is still starting.

use serde_json::json;

use super::{
    Subject,
    timing::{failure_window, progress_deadline, start_allowance},
};
use crate::{
    Code,
    cluster::FeatureGate,
    findings::{Change, Findings, Remedy},
    manifest::spec::{Container, Probe, Timing},
};

/// Up to these, the kubelet's own pace costs about as much.
const SHORT_DELAY_SECONDS: i32 = 10;
const SHORT_PERIOD_SECONDS: i32 = 5;
const MAY_BE_COMPLETED: Remedy = Remedy::Withheld("the operator may add timings of its own");

/// Runs after the other rules, since what can be edited depends on their findings.
pub(super) fn check(subject: &Subject<'_>, findings: &mut Findings) {
    if subject.runs_to_completion() {
        return;
    }
    // Native sidecars start one after another, and the regular containers together after them.
    let (mut in_turn, mut together) = (0_i32, 0_i32);
    for container in subject.spec().running_containers() {
        let startup = container
            .startup
            .as_ref()
            .map_or(0, |probe| check_startup(subject, container, probe, findings));
        // Knative does not wait for this delay, which has a warning of its own.
        let readiness = container.readiness.as_ref().filter(|_| subject.knative().is_none());
        let readiness =
            readiness.map_or(0, |probe| check_readiness(subject, container, probe, findings));
        if container.is_init {
            in_turn = in_turn.saturating_add(startup);
            together = together.max(readiness - startup);
        } else {
            together = together.max(startup).max(readiness);
        }
    }
    findings.lost_seconds = in_turn.saturating_add(together);
}

fn check_startup(
    subject: &Subject<'_>,
    container: &Container<'_>,
    probe: &Probe<'_>,
    findings: &mut Findings,
) -> i32 {
    let timing = probe.timing.defaulted();
    let Timing { initial_delay_seconds: delay, period_seconds: period, .. } = timing;
    let is_long = delay > SHORT_DELAY_SECONDS;
    let is_slow = period > SHORT_PERIOD_SECONDS && subject.is_final(probe.timing.period_seconds);
    // Without the delay, a program may pass this probe early and then fail liveness while it is
    // still starting. So liveness must wait until it can kill no sooner than this probe could.
    let window =
        |timing: Timing| i64::from(timing.period_seconds) * i64::from(timing.failure_threshold - 1);
    let liveness_delay = container.liveness.as_ref().filter(|_| is_long).and_then(|liveness| {
        let liveness = liveness.timing.defaulted();
        let needed = i64::from(delay) + (window(timing) - window(liveness)).max(0);
        (needed > i64::from(liveness.initial_delay_seconds)).then_some(needed)
    });
    let path = |field: &str| format!("{}.startupProbe.{field}", container.path);
    let remedy = |failures: i64, others: Vec<Change>| match i32::try_from(failures) {
        _ if subject.workload.is_embedded() => MAY_BE_COMPLETED,
        Err(_) => Remedy::Advice,
        Ok(failures) => {
            let mut changes = vec![Change::Set(path("failureThreshold"), json!(failures))];
            changes.extend((period > 1).then(|| Change::Set(path("periodSeconds"), json!(1))));
            changes.extend(others);
            Remedy::Changes(changes)
        }
    };
    let same_allowance = |failures: i64| {
        format!("set periodSeconds: 1 and failureThreshold: {failures}, which allows as long")
    };
    if is_long {
        let mut others = vec![Change::Remove(path("initialDelaySeconds"))];
        let liveness = format!("{}.livenessProbe.initialDelaySeconds", container.path);
        others.extend(
            liveness_delay.map(|delay| Change::Set(liveness, json!(delay.min(i32::MAX.into())))),
        );
        findings.add_fixable(
            Code::LongInitialDelay,
            path("initialDelaySeconds"),
            format_args!(
                "every start waits {delay} s for this probe, however soon the program is up"
            ),
            format_args!("remove the delay, and {}", same_allowance(start_allowance(timing))),
            || match probe.handlers.tcp_socket {
                Some(_) => MAY_COVER_WARM_UP,
                None => remedy(start_allowance(timing), others),
            },
        );
    }
    let failures = failure_window(timing);
    if is_slow {
        findings.add_fixable(
            Code::SlowStartupProbe,
            path("periodSeconds"),
            format_args!("this probe is tried only every {period} s, so each start loses up to {} s after the program is up", period - 1),
            same_allowance(failures),
            || remedy(failures, Vec::new()),
        );
    }
    (if is_long { delay } else { 0 }).saturating_add(if is_slow { period - 1 } else { 0 })
}

const MAY_COVER_WARM_UP: Remedy = Remedy::Withheld(
    "a TCP probe passes once the port opens, so the delay may be what covers the warm-up",
);

fn check_readiness(
    subject: &Subject<'_>,
    container: &Container<'_>,
    probe: &Probe<'_>,
    findings: &mut Findings,
) -> i32 {
    let delay = probe.timing.initial_delay_seconds;
    if delay <= SHORT_DELAY_SECONDS {
        return 0;
    }
    let path = format!("{}.readinessProbe.initialDelaySeconds", container.path);
    let startup = new_startup_probe(subject, container, delay, findings);
    let fix = match &startup {
        _ if probe.handlers.tcp_socket.is_some() => {
            "remove the delay; if the port opens before the program can serve, probe something that tells"
        }
        Some(_) => {
            "remove the delay, and give liveness a startupProbe with periodSeconds: 1 that is as patient"
        }
        None => "remove the delay; a readiness probe that fails costs nothing",
    };
    let is_killed_early = findings
        .iter()
        .any(|found| found.code == Code::KilledBeforeReady && found.is_within(&container.path));
    let remedy = match startup {
        _ if subject.workload.is_embedded() => MAY_BE_COMPLETED,
        _ if probe.handlers.tcp_socket.is_some() => MAY_COVER_WARM_UP,
        None if is_killed_early => Remedy::Withheld(
            "without the delay, killed-before-ready could no longer be seen; fix that first",
        ),
        startup => Remedy::Changes(
            [Change::Remove(path.clone())]
                .into_iter()
                .chain(startup.into_iter().flatten())
                .collect(),
        ),
    };
    let message =
        format_args!("every start waits {delay} s for this probe, however soon the program is up");
    findings.add_fixable(Code::LongInitialDelay, &path, message, fix, || remedy);
    delay
}

/// The changes that add a startup probe with the liveness probe's check, and with the patience of
/// that probe or of the readiness `delay`, whichever is greater.
fn new_startup_probe(
    subject: &Subject<'_>,
    container: &Container<'_>,
    delay: i32,
    findings: &Findings,
) -> Option<Vec<Change>> {
    // On a native sidecar it would hold the other containers back.
    let can_add = container.startup.is_none()
        && !container.is_init
        && subject.cluster.kubelet_has(FeatureGate::STARTUP_PROBE);
    let liveness = container.liveness.as_ref().filter(|_| can_add)?;
    let (from, to) =
        (format!("{}.livenessProbe", container.path), format!("{}.startupProbe", container.path));
    // A copy would repeat what is wrong with the check.
    if findings.iter().any(|found| {
        found.is_within(&from) && found.path != from && found.code != Code::TimeoutLongerThanPeriod
    }) {
        return None;
    }
    let timing = liveness.timing.defaulted();
    let patience = start_allowance(Timing {
        initial_delay_seconds: timing.initial_delay_seconds.max(delay),
        ..timing
    });
    let sidecars =
        subject.spec().init_containers.iter().filter_map(|sidecar| sidecar.startup.as_ref());
    let needed = sidecars
        .fold(patience, |sum, probe| sum.saturating_add(start_allowance(probe.timing.defaulted())));
    if progress_deadline(subject).is_some_and(|deadline| needed > deadline) {
        return None;
    }
    let timings = json!({"periodSeconds": 1, "failureThreshold": i32::try_from(patience).ok()?});
    let copied = (liveness.handlers.present())
        .chain((liveness.timing.timeout_seconds > 0).then_some("timeoutSeconds"))
        .chain(liveness.termination_grace_period_seconds.map(|_| "terminationGracePeriodSeconds"));
    let copies = copied
        .map(|field| Change::Copy { from: format!("{from}.{field}"), to: format!("{to}.{field}") });
    Some([Change::Set(to.clone(), timings)].into_iter().chain(copies).collect())
}
