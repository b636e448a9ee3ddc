//! The `readyline.dev/` annotations, and the marks that a service mesh leaves on a pod.

use std::collections::{HashMap, HashSet};

use readyline_proto::v1::Port;
use readyline_serve::pod_names::{MAX_TRAFFIC_PORTS, is_mesh_proxy, list_items};

use crate::{
    Code,
    document::Node,
    findings::{Findings, did_you_mean, quoted, shortened},
    manifest::{
        Workload,
        spec::{PodSpec, is_port_number},
    },
};

const PREFIX: &str = "readyline.dev/";
const PORT: &str = "readyline.dev/port";
const EARLY_ROUTING: &str = "readyline.dev/early-routing";
const MESH: &str = "readyline.dev/mesh";
const IGNORE: &str = "readyline.dev/ignore";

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
        let mesh = spec.running_containers().any(|container| is_mesh_proxy(&container.name))
            || workload.pod_annotation("ambient.istio.io/redirection") == Some("enabled")
            || workload.pod_label("istio.io/dataplane-mode") == Some("ambient");
        let mut annotations = Self { mesh, ..Self::default() };
        let pod_path = workload.kind.layout.metadata;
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
        match (key, value) {
            (PORT, _) => self.ports = ports(value, spec, &mut problems),
            (EARLY_ROUTING, "on" | "off") => self.early_routing_off = value == "off",
            (EARLY_ROUTING, _) => {
                // Whoever wrote "false" or "no" did not mean to be routed early.
                self.early_routing_off = true;
                problems.push("write \"off\" or \"on\"; anything else counts as off".to_owned());
            }
            (MESH, "true" | "false") => self.mesh |= value == "true",
            (MESH, _) => {
                self.mesh = true;
                problems
                    .push("write \"true\" or \"false\"; anything else counts as true".to_owned());
            }
            (IGNORE, _) => {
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

fn ours<'a>(metadata: &'a Node<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let annotations = metadata.get("annotations").entries().iter();
    annotations
        .filter(|(key, _)| key.starts_with(PREFIX))
        .filter_map(|(key, value)| Some((&**key, value.as_str()?)))
}

/// The ports that `list` names, by number or by the name of a declared TCP port.
fn ports(list: &str, spec: &PodSpec<'_>, problems: &mut Vec<String>) -> Vec<Port> {
    let (mut by_name, mut by_number) = (HashMap::new(), HashMap::new());
    for port in spec
        .running_containers()
        .flat_map(|container| &container.ports)
        .filter(|port| port.is_tcp())
    {
        by_name.entry(port.name).or_insert(port.container_port);
        by_number.entry(port.container_port).or_insert(port.name);
    }
    let (mut ports, mut seen) = (Vec::new(), HashSet::new());
    for item in list_items(list) {
        match item
            .parse()
            .ok()
            .or_else(|| by_name.get(item).copied())
            .filter(|number| is_port_number(*number))
        {
            Some(number) if seen.insert(number) => {
                let name = if by_name.contains_key(item) {
                    item
                } else {
                    by_number.get(&number).copied().unwrap_or_default()
                };
                ports.push(Port { name: name.to_owned(), number });
            }
            None if problems.is_empty() => {
                problems.push(format!(
                    "{} is neither a port number nor the name of a declared TCP port",
                    quoted(item)
                ));
            }
            _ => {}
        }
    }
    if ports.len() > MAX_TRAFFIC_PORTS {
        ports.truncate(MAX_TRAFFIC_PORTS);
        problems.push(format!("only the first {MAX_TRAFFIC_PORTS} ports are used"));
    }
    ports
}
