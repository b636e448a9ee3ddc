//! A workload's Pod as the kubelet will see it: the manifest's own pod spec, with names, ports and
//! probes as the cluster leaves them.

use readyline_model::{labels, queue_proxy};
use serde_json::{Map, Value, json};

use crate::{
    admission::Admitted,
    cluster::{Cluster, KnativeFlag},
    document::Node,
    knative::KnativePod,
    manifest::{
        REVISION_FIELDS, Workload,
        spec::{Container, ContainerPort, Probe, ProbeKind},
    },
};

/// The real image depends on the Knative installation.
const QUEUE_PROXY_IMAGE: &str = "knative.dev/serving/cmd/queue";

pub(crate) fn pod(workload: &Workload<'_>, admitted: &Admitted<'_>, cluster: &Cluster) -> Value {
    let kubelet_spec = admitted.kubelet_spec();
    let mut spec = fields(workload.pod_spec);
    spec.retain(|key, _| !REVISION_FIELDS.contains(&key.as_str()));
    if kubelet_spec.readiness_gates.is_empty() {
        spec.remove("readinessGates");
    }
    for (key, containers) in [
        ("containers", &kubelet_spec.containers),
        ("initContainers", &kubelet_spec.init_containers),
    ] {
        let mut written = workload.pod_spec.get(key).items().iter();
        if !containers.is_empty() {
            let rendered = containers
                .iter()
                .map(|decoded| container(decoded, written.next().map(fields).unwrap_or_default()));
            spec.insert(key.to_owned(), rendered.collect());
        }
    }

    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": workload.name, "namespace": workload.namespace},
        "spec": spec,
    });
    for key in ["labels", "annotations"] {
        let entries = fields(workload.pod_metadata.get(key));
        if !entries.is_empty() {
            pod["metadata"][key] = entries.into();
        }
    }
    if let Some(knative) = &admitted.knative {
        add_knative(&mut pod, workload, knative, cluster);
    }
    pod
}

/// The entries of a mapping that are not null.
fn fields(node: &Node<'_>) -> Map<String, Value> {
    let entries = node.entries().iter().filter(|(_, value)| !value.is_null());
    entries.map(|(key, value)| (key.to_string(), json!(value))).collect()
}

fn container(container: &Container<'_>, mut fields: Map<String, Value>) -> Value {
    fields.insert("name".to_owned(), json!(container.name));
    if !container.ports.is_empty() {
        fields.insert("ports".to_owned(), container.ports.iter().map(port).collect());
    }
    if container.restart_policy.is_none() {
        fields.remove("restartPolicy");
    }
    for kind in ProbeKind::ALL {
        fields.remove(kind.field());
    }
    fields.extend(
        container.probes().map(|(kind, written)| (kind.field().to_owned(), probe(written))),
    );
    fields.into()
}

fn port(port: &ContainerPort<'_>) -> Value {
    let mut rendered = json!({"containerPort": port.container_port, "protocol": port.protocol()});
    for (key, text) in [("name", port.name), ("hostIP", port.host_ip)] {
        if !text.is_empty() {
            rendered[key] = text.into();
        }
    }
    if port.host_port != 0 {
        rendered["hostPort"] = port.host_port.into();
    }
    rendered
}

fn probe(written: &Probe<'_>) -> Value {
    let mut probe = Probe { timing: written.timing.defaulted(), ..written.clone() };
    if let Some(get) = &mut probe.handlers.http_get {
        (get.path, get.scheme) = (get.path(), get.scheme());
    }
    json!(probe)
}

fn add_knative(
    pod: &mut Value,
    workload: &Workload<'_>,
    knative: &KnativePod<'_>,
    cluster: &Cluster,
) {
    let revision = workload
        .pod_metadata
        .get("name")
        .as_str()
        .map_or_else(|| format!("{}-00001", workload.name), str::to_owned);
    let metadata = &mut pod["metadata"];
    metadata["labels"][labels::KNATIVE_REVISION] = json!(revision);
    metadata["annotations"]["kubectl.kubernetes.io/default-container"] =
        json!(knative.spec.containers[knative.serving].name);

    let several = cluster.has(KnativeFlag::SIDECAR_PROBES);
    let probes =
        if several { json!(knative.queue_probes) } else { json!(knative.queue_probes.first()) };
    let queue_proxy = &mut pod["spec"]["containers"][knative.spec.containers.len() - 1];
    queue_proxy["image"] = QUEUE_PROXY_IMAGE.into();
    queue_proxy["env"] = json!([
        {"name": "SERVING_REVISION", "value": revision},
        {"name": "QUEUE_SERVING_PORT", "value": knative.queue_port.to_string()},
        {"name": "USER_PORT", "value": knative.serving_port.to_string()},
        {"name": queue_proxy::PROBES_VARIABLE, "value": probes.to_string()},
        {"name": "ENABLE_MULTI_CONTAINER_PROBES", "value": several.to_string()},
    ]);
}
