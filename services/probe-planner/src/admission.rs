//! Takes one workload through all that could refuse it, in the order in which a cluster does.

use crate::{
    Code, Level,
    cluster::Cluster,
    findings::{Findings, quoted},
    knative::{self, KnativePod},
    kubernetes::{
        self,
        names::{is_dns_label, is_dns_subdomain},
    },
    manifest::{self, Object, Platform, Workload, spec::PodSpec},
};

/// A workload that will get pods.
pub(crate) struct Admitted<'a> {
    /// The manifest's spec, with Knative's defaults and without what the API server drops.
    pub(crate) spec: PodSpec<'a>,
    pub(crate) knative: Option<KnativePod<'a>>,
}

impl<'a> Admitted<'a> {
    /// The spec that the kubelet gets.
    pub(crate) fn kubelet_spec(&self) -> &PodSpec<'a> {
        self.knative.as_ref().map_or(&self.spec, |pod| &pod.spec)
    }
}

pub(crate) fn admit<'a>(
    object: &Object<'_>,
    workload: &Workload<'a>,
    mut spec: PodSpec<'a>,
    cluster: &Cluster,
    findings: &mut Findings,
) -> Option<Admitted<'a>> {
    let is_kubernetes = workload.kind.platform() == Platform::Kubernetes;
    if workload.is_embedded() {
        manifest::settle(&object.root, &mut spec, findings);
        findings.discard(|found| object.is_about_placeholder(found));
        return (findings.refusals() == 0).then_some(Admitted { spec, knative: None });
    } else if cluster.is_live && is_kubernetes {
        // The API server knows best what it takes, and may be newer than the planner.
        findings.discard(|found| found.code.level() == Level::Refusal);
        return Some(Admitted { spec, knative: None });
    }
    // What could not be decoded counts as absent, and validating the rest would blame the wrong field.
    let is_decoded = findings.refusals() == 0;
    check_identity(object, workload, cluster, findings);
    if !is_decoded {
        return None;
    }
    let knative = match workload.kind.platform() {
        Platform::Kubernetes => {
            kubernetes::apply_versions(&mut spec, Platform::Kubernetes, cluster, findings);
            kubernetes::validate(&spec, workload.kind.name == "Pod", findings);
            None
        }
        Platform::Knative => {
            let pod = knative::deploy(&mut spec, cluster, findings)?;
            kubernetes::apply_versions(&mut spec, Platform::Knative, cluster, findings);
            Some(pod)
        }
    };
    // The other rules can do without a name.
    findings.discard(|found| found.code == Code::InvalidName && object.is_about_placeholder(found));
    (findings.refusals() == 0).then_some(Admitted { spec, knative })
}

fn check_identity(
    object: &Object<'_>,
    workload: &Workload<'_>,
    cluster: &Cluster,
    findings: &mut Findings,
) {
    let kind = workload.kind;
    if !kind.is_served(&object.api_version, cluster.api_server) {
        let message = format_args!(
            "the cluster serves no {} at apiVersion {}",
            kind.name,
            quoted(&object.api_version)
        );
        findings.add(
            Code::UnservedApiVersion,
            "apiVersion",
            message,
            format_args!("use {}", kind.api_version),
        );
    }
    let form = "use lowercase letters, digits and hyphens, with no hyphen at either end";
    if workload.name.is_empty() {
        findings.add(
            Code::InvalidName,
            "metadata.name",
            format_args!("the {} has no name", kind.name),
            "set metadata.name",
        );
    } else if !is_dns_subdomain(workload.name) {
        findings.add(
            Code::InvalidName,
            "metadata.name",
            format_args!("{} is not a valid name", quoted(workload.name)),
            form,
        );
    }
    if !is_dns_label(workload.namespace) {
        findings.add(
            Code::InvalidName,
            "metadata.namespace",
            format_args!("{} is not a valid namespace", quoted(workload.namespace)),
            form,
        );
    }
}
