//! How the planner's output becomes revisions, and what registering one changes.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use prost::Message;
use readyline_proto::{
    WorkloadName,
    time::to_timestamp,
    v1::{
        CompilePodResponse, CompileResponse, Diagnostic, PlanOptions, ProbeModel, Registration,
        Revision, RevisionOrigin, Severity,
    },
};
use sha2::{Digest, Sha256};

use super::refusal::Refusal;

/// How long a Pod's revision is kept after it was last registered.
pub(crate) const POD_REVISION_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// About a hundred times a usual revision. It keeps every page and batch under gRPC's 4 MiB.
const MAX_REVISION_BYTES: usize = 256 << 10;
/// Twice what every feature and code comes to. Each revision of a request gets a copy, so without
/// this its cost would be the size of its options times the number of its workloads.
const MAX_OPTIONS_BYTES: usize = 8 << 10;
const ID_DIGITS: usize = 10;

/// What registering a revision does to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Create,
    /// It is stored already, and becomes its workload's latest.
    Promote,
    /// Only its plan, or the planner's version, is new.
    Replan,
    Nothing,
}

pub(crate) fn check_options(options: &PlanOptions) -> Result<(), Refusal> {
    match options.encoded_len() {
        ..=MAX_OPTIONS_BYTES => Ok(()),
        bytes => Err(Refusal::invalid(
            "options",
            format!(
                "they take {bytes} bytes, and may take {MAX_OPTIONS_BYTES}; name each code once"
            ),
        )),
    }
}

/// A registration for each workload that the planner found, or everything that is wrong.
pub(crate) fn from_manifests(
    compiled: CompileResponse,
    options: &PlanOptions,
) -> Result<Vec<Registration>, Refusal> {
    let of_workloads = compiled.workloads.iter().flat_map(|workload| &workload.diagnostics);
    let errors = (compiled.diagnostics.iter().chain(of_workloads))
        .filter(|diagnostic| diagnostic.severity() == Severity::Error);
    refuse_files(errors.map(describe).collect())?;
    if compiled.workloads.is_empty() {
        let skipped = compiled.skipped_objects;
        let problem = format!("no workload found (objects of other kinds: {skipped})");
        return Err(Refusal::invalid("files", problem));
    }

    let mut registrations = Vec::new();
    let mut problems = Vec::new();
    let mut first_by_workload = HashMap::new();
    for found in compiled.workloads {
        let place = place(&found.file, found.line);
        let revision = Revision {
            origin: RevisionOrigin::Manifest.into(),
            kind: found.kind,
            model: found.model,
            options: Some(options.clone()),
            plan: found.plan,
            planner_version: compiled.planner_version.clone(),
            ..Default::default()
        };
        let named = WorkloadName::new(&found.namespace, &found.name)
            .map_err(|error| error.to_string())
            .and_then(|workload| identify(&workload, revision));
        let mut revision = match named {
            Ok(revision) => revision,
            Err(problem) => {
                problems.push(format!("{place}: {problem}"));
                continue;
            }
        };
        let (digest, kind, first_place) = first_by_workload
            .entry(revision.workload.clone())
            .or_insert_with(|| (revision.digest.clone(), revision.kind.clone(), place.clone()));
        if *digest != revision.digest {
            let workload = &revision.workload;
            problems.push(format!(
                "{place}: {workload} is also at {first_place}, with other containers"
            ));
        }
        // Otherwise two kinds with one model would rewrite each other at every registration.
        revision.kind.clone_from(kind);
        let diagnostics = found.diagnostics;
        registrations.push(Registration { revision: Some(revision), created: false, diagnostics });
    }
    refuse_files(problems).map(|()| registrations)
}

/// The revision of a live Pod of `workload`.
pub(crate) fn from_pod(
    workload: &WorkloadName,
    compiled: CompilePodResponse,
) -> Result<Revision, Refusal> {
    let revision = Revision {
        origin: RevisionOrigin::Pod.into(),
        kind: "Pod".to_owned(),
        model: compiled.model,
        plan: compiled.plan,
        planner_version: compiled.planner_version,
        ..Default::default()
    };
    identify(workload, revision).map_err(|problem| Refusal::invalid("pod_json", problem))
}

/// Decides what registering `new` does, and sets its times. `stored` is the revision of that name,
/// and `is_latest` says whether that is its workload's latest.
pub(crate) fn register(
    new: &mut Revision,
    stored: Option<&Revision>,
    is_latest: bool,
    now: SystemTime,
) -> Result<Effect, Refusal> {
    let now = Some(to_timestamp(now));
    let Some(stored) = stored else {
        (new.create_time, new.register_time) = (now, now);
        return Ok(Effect::Create);
    };
    if stored.digest != new.digest {
        return Err(Refusal::Collision(new.name.clone()));
    }
    new.create_time = stored.create_time;
    // Pods of several revisions run side by side, and trackers register each again and again.
    let becomes_latest = !is_latest && new.origin() == RevisionOrigin::Manifest;
    if becomes_latest || new.options != stored.options || new.kind != stored.kind {
        new.register_time = now;
        return Ok(Effect::Promote);
    }
    new.register_time = stored.register_time;
    Ok(if new == stored { Effect::Nothing } else { Effect::Replan })
}

/// Gives `revision` its digest and names, if it can be stored.
fn identify(workload: &WorkloadName, mut revision: Revision) -> Result<Revision, String> {
    let (Some(model), Some(_)) = (&revision.model, &revision.plan) else {
        return Err(format!("the planner gave no plan for {workload}"));
    };
    let digits = digest(revision.origin(), model);
    revision.revision_id = format!("{}-{}", workload.name(), &digits[..ID_DIGITS]);
    revision.digest = format!("v1:{digits}");
    revision.name = workload.revision_name(&revision.revision_id);
    revision.workload = workload.to_string();
    match revision.encoded_len() {
        ..=MAX_REVISION_BYTES => Ok(revision),
        bytes => Err(format!(
            "the probes and plan of {workload} take {bytes} bytes, and a revision may take \
             {MAX_REVISION_BYTES}"
        )),
    }
}

/// Version 1 of the digest. Stored names depend on it, so any change is a new version. A field
/// added to the model leaves the digest alone while it is unset, as protobuf then omits it.
///
/// It is the SHA-256 of the origin, as a 4-byte big-endian number, and then the model's protobuf
/// bytes. The model holds no image, so a new image alone makes no new revision.
fn digest(origin: RevisionOrigin, model: &ProbeModel) -> String {
    let origin = i32::from(origin).to_be_bytes();
    format!("{:x}", Sha256::new_with_prefix(origin).chain_update(model.encode_to_vec()).finalize())
}

fn refuse_files(problems: Vec<String>) -> Result<(), Refusal> {
    if problems.is_empty() {
        return Ok(());
    }
    Err(Refusal::Invalid(problems.into_iter().map(|text| ("files".to_owned(), text)).collect()))
}

fn describe(diagnostic: &Diagnostic) -> String {
    let Diagnostic { file, line, path, message, fix, .. } = diagnostic;
    let path = if path.is_empty() { String::new() } else { format!("{path}: ") };
    let fix = if fix.is_empty() { String::new() } else { format!(" (fix: {fix})") };
    format!("{}: {path}{message}{fix}", place(file, *line))
}

fn place(file: &str, line: i32) -> String {
    match (file, line) {
        ("", 0) => "the manifest".to_owned(),
        ("", line) => format!("line {line}"),
        (file, 0) => file.to_owned(),
        (file, line) => format!("{file}:{line}"),
    }
}

#[cfg(test)]
mod tests {
    use readyline_proto::v1::{Container, Plan, Port, Probe, TcpSocketAction, probe::Handler};

    use super::*;

    fn revision(origin: RevisionOrigin) -> Revision {
        let probe = Probe {
            handler: Some(Handler::TcpSocket(TcpSocketAction { port: 80, ..Default::default() })),
            period_seconds: 10,
            ..Default::default()
        };
        let container = Container {
            name: "app".to_owned(),
            ports: vec![Port { name: String::new(), number: 80 }],
            readiness_probe: Some(probe),
            ..Default::default()
        };
        let revision = Revision {
            origin: origin.into(),
            model: Some(ProbeModel { containers: vec![container], ..Default::default() }),
            plan: Some(Plan::default()),
            ..Default::default()
        };
        identify(&"shop/cart".parse().unwrap(), revision).unwrap()
    }

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// The SHA-256 of `00000001 0a11 0a03617070 1a021050 2a06 12020850 300a`.
    #[test]
    fn the_digest_is_pinned() {
        let manifest = revision(RevisionOrigin::Manifest);
        assert_eq!(
            manifest.digest,
            "v1:a4087d1ba9808e449e931c933f8786cd4b2f1524b5ee4feb0dedca9909809b74"
        );
        assert_eq!(manifest.name, "namespaces/shop/workloads/cart/revisions/cart-a4087d1ba9");
        assert_ne!(revision(RevisionOrigin::Pod).name, manifest.name);
    }

    #[test]
    fn a_shared_prefix_never_overwrites_another_revision() {
        let mut new = revision(RevisionOrigin::Manifest);
        let stored = Revision { digest: format!("{}0", &new.digest[..66]), ..new.clone() };
        let refusal = register(&mut new, Some(&stored), true, at(1)).unwrap_err();
        assert_eq!(refusal, Refusal::Collision(stored.name));
    }

    #[test]
    fn only_a_difference_has_an_effect() {
        let again = |origin, is_latest, change: fn(&mut Revision)| {
            let (mut stored, mut new) = (revision(origin), revision(origin));
            assert_eq!(register(&mut stored, None, false, at(1)), Ok(Effect::Create));
            change(&mut new);
            let effect = register(&mut new, Some(&stored), is_latest, at(2)).unwrap();
            assert_eq!(new.create_time, stored.create_time);
            assert_eq!(new.register_time != stored.register_time, effect == Effect::Promote);
            effect
        };
        let (manifest, pod) = (RevisionOrigin::Manifest, RevisionOrigin::Pod);
        assert_eq!(again(manifest, true, |_| {}), Effect::Nothing);
        assert_eq!(again(manifest, false, |_| {}), Effect::Promote);
        assert_eq!(again(manifest, true, |new| new.kind.push('x')), Effect::Promote);
        assert_eq!(again(manifest, true, |new| new.planner_version.push('x')), Effect::Replan);
        assert_eq!(again(pod, false, |_| {}), Effect::Nothing);
    }
}
