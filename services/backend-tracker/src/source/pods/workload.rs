//! The workload that a Pod belongs to, read from the Pod alone.

use readyline_proto::WorkloadName;
use sha2::{Digest, Sha256};

use super::object::{Metadata, Owner};

/// Of a name that is too long, this much is kept before a digest of the whole.
const KEPT_OF_LONG_NAME: usize = 200;

/// Why a Pod is left out.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Untracked {
    /// Its label cannot name a workload, as an empty one cannot.
    BadLabel,
    /// It runs to an end, and nothing waits for it to be Ready.
    Job,
}

impl Metadata {
    pub(super) fn workload(&self) -> Result<WorkloadName, Untracked> {
        self.workload_with(self.labels.workload.as_ref())
    }

    /// Whether it would stay in its workload if it lost our label.
    pub(super) fn keeps_workload_unlabelled(&self) -> bool {
        self.workload() == self.workload_with(None)
    }

    /// A static Pod runs before its mirror is made, and the mirror is owned by its Node.
    pub(super) fn is_mirror(&self) -> bool {
        self.owner_references.iter().any(|owner| owner.kind == "Node")
    }

    fn workload_with(&self, own_label: Option<&String>) -> Result<WorkloadName, Untracked> {
        let named = |name: &str| WorkloadName::new(&self.namespace, name).ok();
        if let Some(label) = own_label.or(self.labels.knative_revision.as_ref()) {
            return named(label).ok_or(Untracked::BadLabel);
        }
        let (kind, name) = match self.owner_references.iter().find(|owner| owner.controller) {
            Some(owner) if owner.kind == "Job" => return Err(Untracked::Job),
            // A Node owns the mirror of each of its static Pods, which have nothing else in common.
            Some(owner) if owner.kind != "Node" => self.top_controller(owner),
            _ => ("pod", self.name.as_str()),
        };
        let whole = format!("{}.{name}", kind.to_ascii_lowercase());
        named(&whole).or_else(|| named(&abbreviated(&whole))).ok_or(Untracked::BadLabel)
    }

    /// A ReplicaSet that another controller made has that one's name, and then the Pod's hash.
    fn top_controller<'a>(&self, owner: &'a Owner) -> (&'a str, &'a str) {
        let makers =
            [("deployment", &self.labels.template_hash), ("rollout", &self.labels.rollout_hash)];
        let maker = makers.into_iter().find_map(|(kind, hash)| {
            Some((kind, owner.name.strip_suffix(hash.as_deref()?)?.strip_suffix('-')?))
        });
        maker.filter(|_| owner.kind == "ReplicaSet").unwrap_or((&owner.kind, &owner.name))
    }
}

/// A valid name for one that is too long or has odd characters. The digest keeps two such apart.
fn abbreviated(whole: &str) -> String {
    let plain = whole.chars().filter(|c| c.is_ascii_alphanumeric() || "-.".contains(*c));
    let kept: String =
        plain.skip_while(|c| !c.is_ascii_alphanumeric()).take(KEPT_OF_LONG_NAME).collect();
    let digest: String =
        Sha256::digest(whole)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{kept}x{digest}")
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
