//! The kinds that can name a workload, with kubectl's spellings of each.

use crate::cluster::resource_path;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Kind {
    pub(super) singular: &'static str,
    short: &'static str,
    group: &'static str,
    version: &'static str,
}

const fn kind(
    singular: &'static str,
    short: &'static str,
    group: &'static str,
    version: &'static str,
) -> Kind {
    Kind { singular, short, group, version }
}

pub(super) const POD: Kind = kind("pod", "po", "", "v1");
pub(super) const SERVICE: Kind = kind("service", "svc", "", "v1");
pub(super) const REPLICA_SET: Kind = kind("replicaset", "rs", "apps", "v1");
pub(super) const KNATIVE_SERVICE: Kind = kind("service", "ksvc", "serving.knative.dev", "v1");
pub(super) const KNATIVE_REVISION: Kind = kind("revision", "rev", "serving.knative.dev", "v1");

/// The core's Service comes before Knative's, as it does for kubectl.
pub(super) const KINDS: [Kind; 9] = [
    kind("deployment", "deploy", "apps", "v1"),
    kind("statefulset", "sts", "apps", "v1"),
    kind("daemonset", "ds", "apps", "v1"),
    kind("rollout", "ro", "argoproj.io", "v1alpha1"),
    REPLICA_SET,
    POD,
    SERVICE,
    KNATIVE_SERVICE,
    KNATIVE_REVISION,
];

impl Kind {
    /// Reads `deploy`, `Deployment`, `deployments.apps` and the like.
    pub(super) fn named(word: &str) -> Option<&'static Self> {
        let word = word.to_ascii_lowercase().replace("kservice", "ksvc");
        let (name, group) = word.split_once('.').unwrap_or((&word, ""));
        KINDS.iter().find(|kind| {
            let is_name =
                name == kind.short || name.strip_suffix('s').unwrap_or(name) == kind.singular;
            is_name && (group.is_empty() || group == kind.group)
        })
    }

    /// The API server's path of its objects in `namespace`, or in all if that is empty.
    pub(super) fn path(&self, namespace: &str) -> String {
        let Self { singular, group, version, .. } = self;
        resource_path(group, version, &format!("{singular}s"), namespace)
    }
}
