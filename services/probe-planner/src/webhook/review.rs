//! Answers one AdmissionReview.

use std::collections::HashSet;

use readyline_proto::v1::{Diagnostic, ManifestFile, PlanOptions, Severity, manifest_file::Source};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    compile::check_live,
    document::{self, Node, steps},
};

/// Once a response's warnings pass 4,096 characters, the API server cuts each to 256 and drops the
/// rest. Some of that room is left to other webhooks.
const WARNING_BYTES: usize = 256;
const MOST_WARNINGS: usize = 12;
/// Errors named in a refusal.
const MOST_REASONS: usize = 5;

#[derive(Debug)]
pub(super) struct Policy {
    pub(super) options: PlanOptions,
    pub(super) shows_notes: bool,
    /// Nothing is refused here, so that Readyline can always be repaired.
    pub(super) own_namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Warn,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Clean,
    Warned,
    Refused,
    /// It could not be checked, and is let through.
    Unchecked,
}

#[derive(Deserialize)]
struct Review<'b> {
    #[serde(borrow)]
    request: Request<'b>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'b> {
    uid: String,
    #[serde(default)]
    namespace: String,
    #[serde(borrow)]
    object: Option<&'b RawValue>,
    #[serde(borrow)]
    old_object: Option<&'b RawValue>,
}

/// The AdmissionReview that answers `body`, or `None` if that is not one.
pub(super) fn answer(body: &[u8], mode: Mode, policy: &Policy) -> Option<(Value, Outcome)> {
    let Review { request } = serde_json::from_slice(body).ok()?;
    let mut response = json!({"uid": request.uid, "allowed": true});
    let outcome = match request.object.and_then(|object| findings(object, policy)) {
        None => Outcome::Unchecked,
        Some(mut found) => {
            found.retain(|found| policy.shows_notes || found.severity() != Severity::Note);
            found.sort_by_key(|found| found.severity);
            let may_refuse = mode == Mode::Refuse && request.namespace != policy.own_namespace;
            let reasons =
                if may_refuse { new_errors(&request, &found, policy) } else { Vec::new() };
            if !reasons.is_empty() {
                let reasons: Vec<String> =
                    reasons.iter().take(MOST_REASONS).map(|found| line(found)).collect();
                response["allowed"] = false.into();
                response["status"] = json!({"code": 403, "reason": "Forbidden", "message": format!(
                    "{}. This Namespace refuses probes that cannot work; `readyline explain CODE` says what to do, and how to silence a code",
                    reasons.join("; ")
                )});
            }
            response["warnings"] = warnings(&found).into();
            match found.is_empty() {
                _ if !reasons.is_empty() => Outcome::Refused,
                true => Outcome::Clean,
                false => Outcome::Warned,
            }
        }
    };
    Some((
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        outcome,
    ))
}

fn findings(object: &RawValue, policy: &Policy) -> Option<Vec<Diagnostic>> {
    let file =
        ManifestFile { name: String::new(), source: Some(Source::Text(object.get().to_owned())) };
    let found = check_live(&file, &policy.options).ok()?;
    // What a controller makes was checked in its owner, and a refusal would only stop a rollout or
    // a recovery. Few objects have findings, so few are parsed again to see this.
    let is_exempt = || {
        document::read_json(object.get()).is_ok_and(|root| {
            let mut owners = root.at("metadata.ownerReferences").items().iter();
            owners.any(|owner| owner.get("controller").is_true())
                || !root.at("metadata.deletionTimestamp").is_null()
        })
    };
    Some(if found.is_empty() || is_exempt() { Vec::new() } else { found })
}

/// The errors that the object did not have before, in a probe or a hook that has changed.
fn new_errors<'d>(
    request: &Request<'_>,
    found: &'d [Diagnostic],
    policy: &Policy,
) -> Vec<&'d Diagnostic> {
    let errors = found.iter().filter(|found| found.severity() == Severity::Error);
    let (Some(new), Some(old), Some(_)) =
        (request.object, request.old_object, errors.clone().next())
    else {
        return errors.collect();
    };
    let (Some(before), Ok(new), Ok(old)) =
        (findings(old, policy), document::read_json(new.get()), document::read_json(old.get()))
    else {
        return Vec::new();
    };
    let known: HashSet<(&str, &str, &str)> = before.iter().map(identity).collect();
    errors
        .filter(|found| !known.contains(&identity(found)) && is_changed(&new, &old, found))
        .collect()
}

fn identity(found: &Diagnostic) -> (&str, &str, &str) {
    (&found.code, &found.container, within_container(found).1)
}

/// The path of the list that the finding's container is in, and the finding's path in that container.
fn within_container(found: &Diagnostic) -> (&str, &str) {
    let list_end = found.path.find("ontainers[").map(|at| at + "ontainers".len());
    let parts =
        list_end.and_then(|end| Some((&found.path[..end], found.path[end..].split_once("].")?.1)));
    parts.unwrap_or(("", &found.path))
}

/// Whether the probe or `lifecycle` that `found` is about is one that no container had before. A
/// container may have been renamed or moved.
fn is_changed(new: &Node<'_>, old: &Node<'_>, found: &Diagnostic) -> bool {
    let (list, field) = within_container(found);
    let key = steps(field).next().unwrap_or_default();
    let probe = json!(new.at(&found.path[..found.path.len() - field.len() + key.len()]));
    old.at(list).items().iter().all(|container| json!(container.get(key)) != probe)
}

/// The advice is left out: there is no room for it, and it may repeat a variable's value.
fn line(found: &Diagnostic) -> String {
    let Diagnostic { code, container, message, .. } = found;
    let place = match within_container(found) {
        ("", path) => path.to_owned(),
        (_, field) => format!(
            "{container}.{}",
            steps(field)
                .take(1 + usize::from(field.starts_with("lifecycle")))
                .collect::<Vec<_>>()
                .join(".")
        ),
    };
    format!("readyline[{code}] {place}: {message}")
}

fn warnings(found: &[Diagnostic]) -> Vec<String> {
    let cut = |mut line: String| {
        if line.len() > WARNING_BYTES {
            line.truncate(line.floor_char_boundary(WARNING_BYTES - 3));
            line.push_str("...");
        }
        line
    };
    let mut lines: Vec<String> = found.iter().take(MOST_WARNINGS).map(line).map(cut).collect();
    if let more @ 1.. = found.len() - lines.len() {
        lines.push(format!("readyline: {more} more findings; `readyline plan` shows them all"));
    }
    lines
}
