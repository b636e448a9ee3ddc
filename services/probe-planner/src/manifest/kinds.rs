//! The kinds that hold a pod, and where in each it is.

use crate::cluster::Version;

/// Whose rules admit a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    Kubernetes,
    Knative,
}

/// The paths of a pod's metadata and spec within a workload.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) metadata: &'static str,
    pub(crate) spec: &'static str,
}

const BARE: Layout = Layout { metadata: "metadata", spec: "spec" };
const TEMPLATE: Layout = Layout { metadata: "spec.template.metadata", spec: "spec.template.spec" };
const JOB_TEMPLATE: Layout = Layout {
    metadata: "spec.jobTemplate.spec.template.metadata",
    spec: "spec.jobTemplate.spec.template.spec",
};

#[derive(Debug)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) api_version: &'static str,
    pub(crate) layout: Layout,
}

const KNATIVE: &str = "serving.knative.dev/v1";

pub(crate) const POD: &Kind = &kind("Pod", "v1", BARE);

/// Stands for every custom resource, in which containers can be anywhere.
pub(crate) const CUSTOM: &Kind = &kind("", "", BARE);

const KINDS: &[Kind] = &[
    kind("Deployment", "apps/v1", TEMPLATE),
    kind("Pod", "v1", BARE),
    kind("ReplicaSet", "apps/v1", TEMPLATE),
    kind("StatefulSet", "apps/v1", TEMPLATE),
    kind("DaemonSet", "apps/v1", TEMPLATE),
    kind("ReplicationController", "v1", TEMPLATE),
    kind("Job", "batch/v1", TEMPLATE),
    kind("CronJob", "batch/v1", JOB_TEMPLATE),
    kind("Rollout", "argoproj.io/v1alpha1", TEMPLATE),
    kind("DeploymentConfig", "apps.openshift.io/v1", TEMPLATE),
    kind("Service", KNATIVE, TEMPLATE),
    kind("Configuration", KNATIVE, TEMPLATE),
    kind("Revision", KNATIVE, BARE),
];

const fn kind(name: &'static str, api_version: &'static str, layout: Layout) -> Kind {
    Kind { name, api_version, layout }
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Kind {
    /// The workload kind that an object is meant to be, even at a version that is not served.
    /// Another project's kind of the same name is not one.
    pub(crate) fn find(api_version: &str, name: &str) -> Option<&'static Self> {
        // Only Kubernetes' own groups have no dot.
        let is_built_in = |api_version| !group(api_version).contains('.');
        let is_meant = |ours| {
            let (our_group, group) = (group(ours), group(api_version));
            let is_typo = || {
                our_group.len().abs_diff(group.len()) <= 1
                    && strsim::osa_distance(our_group, group) <= 1
            };
            if is_built_in(ours) {
                is_built_in(api_version)
            } else {
                our_group == group || is_typo()
            }
        };
        KINDS.iter().find(|kind| kind.name == name && is_meant(kind.api_version))
    }

    /// Knative's Service, for a Service that has a pod template and the wrong `api_version`.
    pub(crate) fn misfiled_service(api_version: &str) -> Option<&'static Self> {
        let is_foreign = group(api_version).contains('.') && !api_version.contains("knative");
        Self::find(KNATIVE, "Service").filter(|_| !is_foreign && !api_version.is_empty())
    }

    /// The names of the workload kinds in the group of `api_version`.
    pub(crate) fn names_in(api_version: &str) -> impl Iterator<Item = &'static str> {
        KINDS.iter().filter(move |kind| kind.api_version == api_version).map(|kind| kind.name)
    }

    pub(crate) fn is_served(&self, api_version: &str, server: Version) -> bool {
        match api_version {
            "extensions/v1beta1" | "apps/v1beta1" | "apps/v1beta2" => {
                self.api_version == "apps/v1" && server < Version(16)
            }
            "batch/v1beta1" => self.name == "CronJob" && server < Version(25),
            "v1" if self.name == "DeploymentConfig" => true,
            _ => api_version == self.api_version,
        }
    }

    pub(crate) fn platform(&self) -> Platform {
        if self.api_version == KNATIVE { Platform::Knative } else { Platform::Kubernetes }
    }
}
