//! Requests that are lost when a pod stops.

use serde_json::json;

use super::{
    Site, Subject,
    declared::{Declared, Program},
    known::{self, Effect, Evidence},
};
use crate::{
    Code,
    findings::{Change, Findings, Remedy, quoted},
    manifest::spec::Container,
    shell,
};

/// Long enough for routers to hear that a pod is going.
const DRAIN_SECONDS: i64 = 5;
/// A bare number this large is more likely milliseconds than seconds.
const LIKELY_MILLISECONDS: f64 = 1000.0;

pub(super) fn check(
    subject: &Subject<'_>,
    declared: &Declared<'_>,
    sites: &[Site<'_>],
    findings: &mut Findings,
) {
    // Knative sets the grace period and the hooks itself.
    if subject.knative().is_some() {
        return;
    }
    let mut hooks = sites.iter().filter(|site| site.field == "lifecycle.preStop").peekable();
    for (index, program) in declared.programs.iter().enumerate() {
        let hook = hooks.next_if(|hook| hook.container_index == index);
        check_grace(subject, program, hook, findings);
    }
    if !subject.runs_to_completion() && subject.model.knative.is_none() {
        check_drain(subject, findings);
    }
}

fn check_grace(
    subject: &Subject<'_>,
    program: &Program<'_>,
    hook: Option<&Site<'_>>,
    findings: &mut Findings,
) {
    let grace = subject.spec().grace_seconds();
    let (asleep, field) = match hook.map(|hook| (&hook.command, hook.handlers.sleep)) {
        Some((Some(command), _)) => (command.step.time_asleep(), ".exec.command"),
        Some((None, Some(seconds))) => (seconds as f64, ".sleep"),
        _ => (0.0, ""),
    };
    if let Some(hook) = hook.filter(|_| asleep > 0.0 && asleep >= grace as f64) {
        return findings.add(
            Code::PreStopOutlastsGrace,
            hook.path(field),
            format_args!("the hook sleeps for {asleep} s, but the grace period of {grace} s includes the hook, so the program gets almost no time to finish its requests"),
            format_args!("set the pod's terminationGracePeriodSeconds above {asleep}"),
        );
    }
    let timed = |effect| {
        let setting = program.settings().get(effect)?;
        Some((setting, duration(setting)?))
    };
    let (delay, timeout) = (timed(Effect::ShutdownDelay), timed(Effect::ShutdownTimeout));
    let settings = || delay.iter().chain(&timeout);
    let total = settings().fold(asleep, |sum, (_, seconds)| sum + seconds);
    // A timeout is seldom used up, and a delay always is.
    if settings().next().is_some()
        && (total > grace as f64 || total == grace as f64 && timeout.is_none())
    {
        let hook = (asleep > 0.0).then(|| format!("a preStop sleep of {asleep} s"));
        let causes: Vec<String> = hook
            .into_iter()
            .chain(settings().map(|(setting, _)| subject.quote(*setting).to_string()))
            .collect();
        findings.add(
            Code::ShutdownOutlastsGrace,
            format_args!("{}.terminationGracePeriodSeconds", subject.spec().path),
            format_args!(
                "with {}, the container {} can take {} s to stop, and it is killed after the grace period of {grace} s",
                causes.join(" and "),
                quoted(&program.container.name),
                subject.value(total)
            ),
            format_args!("set terminationGracePeriodSeconds above {total}"),
        );
    }
}

fn duration(setting: Evidence<'_>) -> Option<f64> {
    // Java programs also take ISO 8601, as in PT30S.
    let text = setting.value?.to_ascii_lowercase();
    let seconds = shell::seconds(text.trim_start_matches("pt")).filter(|seconds| *seconds > 0.0)?;
    let is_bare = text.ends_with(|c: char| c.is_ascii_digit());
    Some(if is_bare && seconds >= LIKELY_MILLISECONDS { seconds / 1000.0 } else { seconds })
}

fn check_drain(subject: &Subject<'_>, findings: &mut Findings) {
    let spec = subject.spec();
    let Some(service) = subject.services.ports.iter().find(|port| port.carries_requests()) else {
        return;
    };
    let serves = |container: &&Container<'_>| {
        container
            .resolve(service.target)
            .is_some_and(|number| container.ports.iter().any(|port| port.container_port == number))
    };
    let serving = spec.containers.iter().find(serves).or(spec.containers.first());
    let Some(container) = serving.filter(|container| container.pre_stop().is_none()) else {
        return;
    };
    if known::Settings::of(container).get(Effect::ShutdownDelay).is_some() {
        return;
    }
    let fix = match subject.has_sleep_hook() {
        true => {
            "add preStop: {sleep: {seconds: 5}} under lifecycle, unless the program serves on for a while after the signal"
        }
        false if known::mark_of_no_shell(container.image).is_some() => {
            "have the program serve on for a few seconds after the signal; this cluster has no sleep hook, and the image no sleep"
        }
        false => {
            "add preStop: {exec: {command: [sleep, \"5\"]}} under lifecycle, unless the program serves on for a while after the signal"
        }
    };
    let path = format!("{}.lifecycle.preStop", container.path);
    findings.add_fixable(
        Code::NoDrainDelay,
        &path,
        format_args!("the Service {} sends traffic here and nothing delays the stop signal, so requests can arrive after the process has stopped listening", quoted(service.service)),
        fix,
        || {
            let hook = json!({"sleep": {"seconds": DRAIN_SECONDS}});
            let hook = match container.lifecycle {
                Some(_) => Change::Set(path.clone(), hook),
                None => Change::Set(format!("{}.lifecycle", container.path), json!({"preStop": hook})),
            };
            // The grace period includes the sleep, and the program must keep all of its time to stop.
            let grace = json!(spec.grace_seconds().saturating_add(DRAIN_SECONDS));
            match spec.grace_seconds() {
                _ if !subject.has_sleep_hook() => Remedy::Withheld("this cluster has no sleep hook, and the image may have no sleep"),
                ..=0 => Remedy::Withheld("the grace period says to stop at once"),
                _ => Remedy::Changes(vec![hook, Change::Set(format!("{}.terminationGracePeriodSeconds", spec.path), grace)]),
            }
        },
    );
}
