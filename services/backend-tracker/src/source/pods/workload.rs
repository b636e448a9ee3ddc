//! The workload that a Pod belongs to, read from the Pod alone.

use readyline_model::workload::{self, Controller};
use readyline_proto::WorkloadName;

use super::object::{Labels, Metadata};

/// Why a Pod is left out.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Untracked {
    /// Its label cannot name a workload, as an empty one cannot.
    BadLabel,
    /// It runs to an end, and nothing waits for it to be Ready.
    Job,
}

impl Metadata<'_> {
    pub(super) fn workload(&self) -> Result<WorkloadName, Untracked> {
        self.workload_with(self.labels.workload.as_deref())
    }

    /// Whether it would stay in its workload if it lost our label.
    pub(super) fn keeps_workload_unlabelled(&self) -> bool {
        self.workload() == self.workload_with(None)
    }

    /// Empty if its controller gives it none.
    pub(super) fn template_hash(&self) -> &str {
        let Labels { template_hash, rollout_hash, controller_hash, .. } = &self.labels;
        [template_hash, rollout_hash, controller_hash]
            .into_iter()
            .flatten()
            .next()
            .map_or("", |it| it)
    }

    /// A static Pod runs before its mirror is made, and the mirror is owned by its Node.
    pub(super) fn is_mirror(&self) -> bool {
        self.owner_references.iter().any(|owner| owner.kind == "Node")
    }

    fn workload_with(&self, own_label: Option<&str>) -> Result<WorkloadName, Untracked> {
        let named = |name: &str| WorkloadName::new(&self.namespace, name).ok();
        if let Some(label) = own_label.or(self.labels.knative_revision.as_deref()) {
            return named(label).ok_or(Untracked::BadLabel);
        }
        let owner = self.owner_references.iter().find(|owner| owner.controller);
        let controller = owner.map(|owner| Controller {
            kind: &owner.kind,
            name: &owner.name,
            template_hash: self.labels.template_hash.as_deref(),
            rollout_hash: self.labels.rollout_hash.as_deref(),
        });
        let name = workload::of_unlabelled_pod(&self.name, controller).ok_or(Untracked::Job)?;
        named(&name).ok_or(Untracked::BadLabel)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn workload(labels: Value, kind: &str, name: &str) -> Result<String, Untracked> {
        let owners = json!([
            {"kind": "ConfigMap", "name": "no-controller"},
            {"kind": kind, "name": name, "controller": !kind.is_empty()},
        ]);
        let pod =
            json!({"name": "p", "namespace": "shop", "labels": labels, "ownerReferences": owners});
        let workload = serde_json::from_value::<Metadata>(pod).unwrap().workload();
        workload.map(|workload| workload.name().to_owned())
    }

    #[test]
    fn a_label_names_the_workload_and_otherwise_the_controller_does() {
        let hash = || json!({"pod-template-hash": "5d9c"});
        for (labels, kind, name, expected) in [
            (hash(), "ReplicaSet", "web-api-5d9c", "deployment.web-api"),
            (hash(), "ReplicaSet", "web5d9c", "replicaset.web5d9c"),
            (json!({}), "ReplicaSet", "web-5d9c", "replicaset.web-5d9c"),
            (json!({"rollouts-pod-template-hash": "7f"}), "ReplicaSet", "web-7f", "rollout.web"),
            (hash(), "StatefulSet", "db-5d9c", "statefulset.db-5d9c"),
            (json!({}), "DaemonSet", "agent", "daemonset.agent"),
            (json!({}), "CloneSet", "web", "cloneset.web"),
            (json!({}), "Node", "n1", "pod.p"),
            (json!({}), "", "", "pod.p"),
            (json!({"serving.knative.dev/revision": "hi-00001"}), "ReplicaSet", "r", "hi-00001"),
            (json!({"readyline.dev/workload": "batch"}), "Job", "once", "batch"),
        ] {
            assert_eq!(workload(labels, kind, name).as_deref(), Ok(expected));
        }
        assert_eq!(workload(json!({}), "Job", "once"), Err(Untracked::Job));
        assert_eq!(
            workload(json!({"readyline.dev/workload": ""}), "", ""),
            Err(Untracked::BadLabel)
        );
    }

    #[test]
    fn long_and_odd_names_stay_apart() {
        let long = "a".repeat(252);
        let names =
            [format!("{long}b"), format!("{long}c"), "a:b".into(), "a;b".into(), "é".into()];
        let workloads = names.map(|name| workload(json!({}), "Thing", &name).unwrap());
        assert_eq!(std::collections::HashSet::from(workloads).len(), 5);
        assert!(workload(json!({}), "-", "-").is_ok());
    }
}
