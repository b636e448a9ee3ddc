//! The `readyline.dev/` annotations, and the marks that a service mesh leaves on a pod.

use readyline_model::{
    annotations::{
        EARLY_ROUTING, EARLY_ROUTING_VALUES, IGNORE, ISTIO_AMBIENT_REDIRECTION, MESH, MESH_VALUES,
        PORT, PREFIX, declares_mesh, is_early_routing_off, list_items,
    },
    labels::ISTIO_DATAPLANE_MODE,
    mesh,
    ports::{self, MAX_TRAFFIC_PORTS},
};
use readyline_proto::v1::Port;

use crate::{
    Code,
    document::Node,
    findings::{Findings, did_you_mean, quoted, shortened},
    manifest::{Workload, spec::PodSpec},
};

/// What a workload's annotations ask for.
#[derive(Debug, Default)]
pub(crate) struct Annotations {
    pub(crate) ports: Vec<Port>,
    pub(crate) early_routing_off: bool,
    pub(crate) mesh: bool,
    pub(crate) ignored: Vec<Code>,
}

impl Annotations {
    /// Reads them. One that cannot be used is reported, and taken the safe way or left out.
    pub(crate) fn read(
        workload: &Workload<'_>,
        spec: &PodSpec<'_>,
        findings: &mut Findings,
    ) -> Self {
        let mesh = spec.running_containers().any(|container| mesh::is_proxy(&container.name))
            || mesh::is_ambient(
                workload.pod_annotation(ISTIO_AMBIENT_REDIRECTION),
                workload.pod_label(ISTIO_DATAPLANE_MODE),
            );
        let mut annotations = Self { mesh, ..Self::default() };
        let pod_path = workload.kind.layout.metadata;
        if workload.is_embedded() {
            // Which annotations reach the pods is up to the operator.
            for metadata in [workload.root.get("metadata"), workload.pod_metadata] {
                ours(metadata).for_each(|(key, value)| _ = annotations.apply(key, value, spec));
            }
            return annotations;
        }
        let outer = (pod_path != "metadata").then(|| ("metadata", workload.root.get("metadata")));
        for (path, metadata) in outer.into_iter().chain([(pod_path, workload.pod_metadata)]) {
            for (key, value) in ours(metadata) {
                let problems = match key {
                    PORT | EARLY_ROUTING | MESH
                        if path != pod_path && workload.pod_annotation(key).is_none() =>
                    {
                        vec![format!(
                            "here it does not reach the pods; move it to {pod_path}.annotations"
                        )]
                    }
                    PORT | EARLY_ROUTING | MESH if path != pod_path => Vec::new(),
                    _ => annotations.apply(key, value, spec),
                };
                for fix in problems {
                    let path = format_args!("{path}.annotations[{}]", shortened(key));
                    findings.add(
                        Code::InvalidAnnotation,
                        path,
                        format_args!("{} does not have the effect intended", shortened(key)),
                        fix,
                    );
                }
            }
        }
        annotations
    }

    /// Returns what is wrong with the annotation, as advice.
    fn apply(&mut self, key: &str, value: &str, spec: &PodSpec<'_>) -> Vec<String> {
        let mut problems = Vec::new();
        match key {
            PORT => self.ports = annotated_ports(value, spec, &mut problems),
            EARLY_ROUTING => {
                self.early_routing_off = is_early_routing_off(Some(value));
                if !EARLY_ROUTING_VALUES.contains(&value) {
                    problems
                        .push("write \"off\" or \"on\"; anything else counts as off".to_owned());
                }
            }
            MESH => {
                self.mesh |= declares_mesh(Some(value));
                if !MESH_VALUES.contains(&value) {
                    problems.push(
                        "write \"true\" or \"false\"; anything else counts as true".to_owned(),
                    );
                }
            }
            IGNORE => {
                for name in list_items(value).take(Code::ALL.len()) {
                    match Code::to_silence(name) {
                        Ok(code) => self.ignored.push(code),
                        Err(problem) => problems.push(problem),
                    }
                }
            }
            _ => {
                let known = [PORT, EARLY_ROUTING, MESH, IGNORE].map(|known| &known[PREFIX.len()..]);
                let meant = did_you_mean(&key[PREFIX.len()..], known);
                problems.extend(meant.map(|meant| format!("did you mean {PREFIX}{meant}?")));
            }
        }
        problems
    }
}

/// Whether the annotation of `object`, which is no workload, silences `code`.
pub(crate) fn silences(object: &Node<'_>, code: Code) -> bool {
    let list = object.get("metadata").get("annotations").get(IGNORE).as_str();
    list_items(list.unwrap_or_default()).any(|name| name == code.name())
}

fn ours<'a>(metadata: &'a Node<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let annotations = metadata.get("annotations").entries().iter();
    annotations
        .filter(|(key, _)| key.starts_with(PREFIX))
        .filter_map(|(key, value)| Some((&**key, value.as_str()?)))
}

/// The ports that `list` names, by number or by the name of a declared TCP port.
fn annotated_ports(list: &str, spec: &PodSpec<'_>, problems: &mut Vec<String>) -> Vec<Port> {
    let annotated = ports::read_annotation(list, spec.running_containers());
    problems.extend(annotated.first_unknown.map(|item| {
        format!("{} is neither a port number nor the name of a declared TCP port", quoted(item))
    }));
    if annotated.is_truncated {
        problems.push(format!("only the first {MAX_TRAFFIC_PORTS} ports are used"));
    }
    annotated.ports
}
