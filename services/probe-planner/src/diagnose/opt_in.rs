//! Readyline's own label and annotation, where they have no effect.

use std::collections::BTreeSet;

use readyline_model::labels::{TRACK, WORKLOAD};

use super::services::{filled_with, tracked_name};
use crate::{
    Code,
    document::Node,
    findings::{Finding, Findings, did_you_mean, quoted},
    manifest::{Object, Platform, ServiceObject, Workload},
};

const NEAR_MISSES: [&str; 4] = [
    "readyline/workload",
    "readyline.io/workload",
    "readyline.dev/workloads",
    "readyline.dev/Workload",
];
/// Names are searched for one like a misspelt name only among this many.
const MOST_COMPARED: usize = 200;

pub(super) fn check(workload: &Workload<'_>, findings: &mut Findings) {
    if workload.pod_label(WORKLOAD).is_some() {
        return;
    }
    let pod = workload.kind.layout.metadata;
    let outer = (pod != "metadata").then(|| ("metadata", workload.root.get("metadata")));
    for (place, metadata) in outer.into_iter().chain([(pod, workload.pod_metadata)]) {
        for map in ["labels", "annotations"] {
            for (key, _) in metadata.get(map).entries() {
                let fix = match &**key {
                    // Knative copies a Service's labels to its Revisions, and theirs to the pods.
                    WORKLOAD
                        if map == "labels" && workload.kind.platform() == Platform::Knative =>
                    {
                        continue;
                    }
                    TRACK => "it is a label of the Namespace; move it there".to_owned(),
                    key if key == WORKLOAD || NEAR_MISSES.contains(&key) => {
                        format!("write the label {WORKLOAD} under {pod}.labels")
                    }
                    _ => continue,
                };
                let message = format_args!(
                    "{key} has no effect in {place}.{map}, so it does not make Readyline track these pods"
                );
                findings.add(
                    Code::OptInMisplaced,
                    format_args!("{place}.{map}[{key}]"),
                    message,
                    fix,
                );
            }
        }
    }
}

/// The names under which Readyline tracks the pods of the input.
pub(crate) struct TrackedNames {
    names: BTreeSet<String>,
    /// Knative names a Revision for its Service, with a suffix.
    knative: BTreeSet<String>,
}

impl TrackedNames {
    pub(crate) fn of(objects: &[Object<'_>]) -> Self {
        let mut all = Self { names: BTreeSet::new(), knative: BTreeSet::new() };
        for object @ Object { kind, root, .. } in objects {
            if kind.platform() == Platform::Knative {
                all.knative.extend(root.at("metadata.name").as_str().map(str::to_owned));
                all.names
                    .extend(root.at("metadata.labels").get(WORKLOAD).as_str().map(str::to_owned));
            }
            all.names.insert(tracked_name(object));
        }
        all
    }

    fn has(&self, name: &str) -> bool {
        let mut stems = name.match_indices('-').map(|(at, _)| &name[..at]).chain([name]);
        self.names.contains(name) || stems.any(|stem| self.knative.contains(stem))
    }

    /// What keeps Readyline from filling `service`, if it seems to be asked to.
    pub(crate) fn check(&self, service: &ServiceObject<'_>) -> Option<Finding> {
        let root: &Node<'_> = &service.root;
        let (name, path) = (quoted(root.at("metadata.name").as_str().unwrap_or_default()), |map| {
            format!("metadata.{map}[{WORKLOAD}]")
        });
        let has_selector = !root.at("spec.selector").entries().is_empty();
        let ours = |map| root.get("metadata").get(map).get(WORKLOAD).as_str();
        match (ours("annotations"), filled_with(root)) {
            (_, Some(wanted)) if !self.has(wanted) && !self.names.is_empty() => {
                let meant =
                    did_you_mean(wanted, self.names.iter().take(MOST_COMPARED).map(String::as_str));
                Some(Finding::new(
                    Code::ServiceNamesNoWorkload,
                    path("annotations"),
                    format_args!(
                        "the Service {name} asks for the workload {}, which no pod in this input belongs to; without one it has no endpoints",
                        quoted(wanted)
                    ),
                    match meant {
                        Some(meant) => format!("did you mean {}?", quoted(meant)),
                        None => format!(
                            "give it the value of the pods' label {WORKLOAD}, or a name such as deployment.web"
                        ),
                    },
                ))
            }
            (Some(_), None) => Some(Finding::new(
                Code::OptInMisplaced,
                path("annotations"),
                format_args!(
                    "the Service {name} has a selector, so Kubernetes fills it and Readyline does not"
                ),
                "remove the annotation, or follow the steps in the manual to move the Service",
            )),
            (None, _) if ours("labels").is_some() && !has_selector => Some(Finding::new(
                Code::OptInMisplaced,
                path("labels"),
                format_args!(
                    "on a Service {WORKLOAD} is an annotation, so nothing fills the Service {name}"
                ),
                "move it to metadata.annotations",
            )),
            _ => None,
        }
    }
}
