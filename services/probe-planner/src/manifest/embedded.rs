//! Containers inside custom resources. An operator may add to them, and the resource's schema need
//! not be Kubernetes', so only what is wrong in any case is reported.

use super::{
    Platform, Workload,
    kinds::CUSTOM,
    reader::{Field, Reader},
    spec::{Container, PodSpec, ProbeKind},
};
use crate::{
    Code, Level,
    document::{Node, steps},
    findings::{Finding, Findings, Remedy},
    kubernetes,
};

pub(super) const LISTS: [&str; 6] = [
    "containers",
    "initContainers",
    "additionalContainers",
    "extraContainers",
    "sidecarContainers",
    "sidecars",
];
/// In these groups, what looks like a container is a schema, a pattern to match or a chart's values.
const NO_CONTAINERS: [&str; 5] =
    [".k8s.io", "kyverno.io", "gatekeeper.sh", "fluxcd.io", "helm.cattle.io"];

/// The paths of the mappings in `root` that hold a container with a probe or a hook.
pub(super) fn holders(api_version: &str, kind: &str, root: &Node<'_>) -> Vec<String> {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let is_custom = group.contains('.') && !NO_CONTAINERS.iter().any(|end| group.ends_with(end));
    let mut paths = Vec::new();
    if is_custom || kind == "PodTemplate" {
        root.walk(&mut String::new(), &mut |path, node| {
            let holds = node.entries().iter().any(|(key, value)| {
                is_container(root, key, value)
                    || LISTS.contains(&&**key) && value.items().iter().any(is_probed)
            });
            if holds && !path.is_empty() {
                paths.push(path.to_owned());
            }
            !matches!(path, "status" | "metadata")
                && !path.rsplit('.').next().is_some_and(|key| LISTS.contains(&key))
        });
    }
    paths
}

fn is_probed(container: &Node<'_>) -> bool {
    let mut fields = ProbeKind::ALL.map(ProbeKind::field).into_iter().chain(["lifecycle"]);
    fields.any(|field| container.get(field).is_map())
}

/// KServe writes a model server's container under `model`, or under the name of its framework.
fn is_container(root: &Node<'_>, key: &str, value: &Node<'_>) -> bool {
    let is_kserve = || root.get("kind").as_str() == Some("InferenceService");
    is_probed(value) && (key == "container" || is_kserve())
}

/// Decodes the containers of the mapping at `path`.
pub(super) fn decode<'a>(
    root: &'a Node<'a>,
    path: &'a str,
    findings: &mut Findings,
) -> (Workload<'a>, PodSpec<'a>) {
    let holder = root.at(path);
    let mut reader = Reader { platform: Platform::Kubernetes, findings };
    let mut spec = PodSpec {
        path,
        host_network: holder.get("hostNetwork").is_true(),
        // The operator may choose any grace period that is not given.
        termination_grace_period_seconds: Some(
            holder.get("terminationGracePeriodSeconds").as_integer().unwrap_or(i64::MAX),
        ),
        ..PodSpec::default()
    };
    for (key, node) in holder.entries() {
        let field = Field { node, path: format_args!("{path}.{key}") };
        if is_container(root, key, node) {
            spec.containers.push(reader.container(field));
        } else if key == "initContainers" {
            spec.init_containers = reader.init_containers(field);
        } else if LISTS.contains(&&**key) {
            spec.containers.extend(reader.list(field, Reader::container));
        }
    }
    for container in spec.containers.iter_mut().filter(|container| container.name.is_empty()) {
        container.name = steps(&container.path).last().unwrap_or_default().to_owned().into();
    }
    let text = |path| root.at(path).as_str();
    let template = path.strip_suffix(".spec").map_or(holder, |template| root.at(template));
    let workload = Workload {
        kind: CUSTOM,
        root,
        namespace: text("metadata.namespace").unwrap_or("default"),
        name: text("metadata.name").or(text("metadata.generateName")).unwrap_or_default(),
        pod_metadata: template.get("metadata"),
        pod_spec: holder,
    };
    (workload, spec)
}

/// Keeps the refusals that hold whatever the operator adds, and takes out of `spec` each probe and
/// hook that is not valid as it stands.
pub(crate) fn settle(root: &Node<'_>, spec: &mut PodSpec<'_>, findings: &mut Findings) {
    kubernetes::validate(spec, false, findings);
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        let Container { path, startup, readiness, liveness, lifecycle, ports, .. } = container;
        let is_refused = |field: &str| {
            let path = format!("{path}.{field}");
            findings.iter().any(|found| is_refusal(found) && found.is_within(&path))
        };
        for (kind, probe) in ProbeKind::ALL.into_iter().zip([startup, readiness, liveness]) {
            probe.take_if(|_| is_refused(kind.field()));
        }
        lifecycle.take_if(|_| is_refused("lifecycle"));
        if is_refused("ports") {
            ports.clear();
        }
    }
    findings.discard(|found| is_refusal(found) && !is_certain(root, found));
}

fn is_refusal(finding: &Finding) -> bool {
    finding.code.level() == Level::Refusal
}

fn is_certain(root: &Node<'_>, finding: &Finding) -> bool {
    let (path, value) = (&finding.path, root.at(&finding.path));
    let is_in_probe = path.contains("Probe.") || path.contains(".lifecycle.");
    let is_probe = || {
        root.at(path.rsplit_once('.').unwrap_or_default().0).get("image").as_str().is_some()
            && ["httpGet", "tcpSocket", "grpc", "exec"].iter().any(|key| value.get(key).is_map())
    };
    match finding.code {
        // Only a misspelling of Kubernetes' own field, since the schema may have others.
        Code::UnknownField => {
            let is_whole_word = path.ends_with("Seconds")
                || path.ends_with("Threshold")
                || path.ends_with("Second");
            matches!(finding.remedy, Remedy::Changes(_))
                && (is_in_probe && is_whole_word || is_probe())
        }
        Code::WrongType => {
            is_in_probe && (path.ends_with("Seconds") || path.ends_with("Threshold"))
        }
        // What is absent may be added.
        Code::InvalidPort | Code::InvalidTiming => is_in_probe && !value.is_null(),
        Code::InvalidHandler => path.contains("Probe.") && !value.is_null(),
        _ => false,
    }
}
