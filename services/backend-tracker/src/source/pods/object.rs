//! The few fields of a Pod that the tracker reads, and the core's Pod made from them. The rest of
//! the API server's JSON is skipped while parsing, and never held.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
    sync::Arc,
    time::SystemTime,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as ClusterTime;
use readyline_proto::{
    WorkloadName,
    v1::{BackendSource, Port},
};
use readyline_serve::{is_dialable, pod_names};
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::core::{self, FeedId, Identity, Pod, ReadyCondition, Spec, SpecKey, Time};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodObject {
    pub(super) metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

/// Serializes as what the planner is sent, like [`PodSpec`].
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    #[serde(skip_serializing)]
    pub(super) name: String,
    #[serde(skip_serializing)]
    namespace: String,
    #[serde(skip_serializing)]
    pub(super) uid: String,
    #[serde(skip_serializing)]
    pub(super) resource_version: String,
    #[serde(skip_serializing)]
    deletion_timestamp: Option<IgnoredAny>,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize, Serialize)]
struct Labels {
    #[serde(rename = "readyline.dev/workload", skip_serializing)]
    workload: Option<String>,
    #[serde(rename = "serving.knative.dev/revision", skip_serializing)]
    knative_revision: Option<String>,
    #[serde(rename = "istio.io/dataplane-mode", skip_serializing_if = "Option::is_none")]
    dataplane_mode: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
struct Annotations {
    #[serde(rename = "readyline.dev/port", skip_serializing_if = "Option::is_none")]
    port: Option<String>,
    #[serde(rename = "readyline.dev/early-routing", skip_serializing_if = "Option::is_none")]
    early_routing: Option<String>,
    #[serde(rename = "readyline.dev/mesh", skip_serializing_if = "Option::is_none")]
    mesh: Option<String>,
    #[serde(rename = "ambient.istio.io/redirection", skip_serializing_if = "Option::is_none")]
    ambient_redirection: Option<String>,
}

/// Serializes as what the planner is sent, so it must hold nothing that differs between the Pods
/// of one revision.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    #[serde(skip_serializing)]
    node_name: String,
    host_network: bool,
    readiness_gates: Vec<ReadinessGate>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

/// Probes stay untyped, so that the planner sees a field that it does not know.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: Option<String>,
    ports: Vec<ContainerPort>,
    env: Vec<Variable>,
    #[serde(deserialize_with = "without_command")]
    startup_probe: Option<Map<String, Value>>,
    #[serde(deserialize_with = "without_command")]
    readiness_probe: Option<Map<String, Value>>,
    #[serde(deserialize_with = "without_command")]
    liveness_probe: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    container_port: i32,
    protocol: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<ClusterTime>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    container_id: String,
    state: ContainerState,
    started: Option<bool>,
    ready: bool,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<Running>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<ClusterTime>,
}

/// A command may hold a secret, and nothing in Readyline has a use for it.
fn without_command<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Map<String, Value>>, D::Error> {
    let mut probe: Option<Map<String, Value>> = Deserialize::deserialize(deserializer)?;
    if let Some(exec) = probe.as_mut().and_then(|probe| probe.get_mut("exec")) {
        *exec = Value::Object(Map::new());
    }
    Ok(probe)
}

impl PodObject {
    /// `None` if its label cannot name a workload, as an empty one cannot.
    pub(crate) fn into_pod(
        self,
        feed: FeedId,
        time_of: impl Fn(SystemTime) -> Time,
    ) -> Option<Pod> {
        let Self { metadata, mut spec, status } = self;
        let Labels { workload, knative_revision, .. } = &metadata.labels;
        let name = workload.as_ref().or(knative_revision.as_ref())?;
        let workload = Arc::new(WorkloadName::new(&metadata.namespace, name).ok()?);

        spec.init_containers.retain(|init| init.restart_policy.as_deref() == Some("Always"));
        for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
            let is_queue_proxy = container.name == pod_names::QUEUE_PROXY;
            container.env.retain(|v| is_queue_proxy && v.name == pod_names::QUEUE_PROBES_VARIABLE);
        }
        let annotation = metadata.annotations.port.as_deref().unwrap_or_default();
        let annotated = || pod_names::list_items(annotation).map(|item| spec.port(item));
        let identity = Identity {
            uid: metadata.uid.as_str().into(),
            name: metadata.name.as_str().into(),
            workload: workload.clone(),
            source: BackendSource::Pod,
            revision_id: Arc::default(),
            node: spec.node_name.as_str().into(),
            addresses: status.addresses(),
            ports: spec.traffic_ports(annotated().flatten()).into(),
        };
        let conditions = spec.readiness_gates.iter().map(|gate| &gate.condition_type);
        Some(Pod {
            feed,
            dialable: identity.address().is_some_and(is_dialable),
            has_unknown_port: annotated().any(|port| port.is_none()),
            identity: Arc::new(identity),
            terminating: metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            ready: status.condition("Ready"),
            containers: spec.all().map(|container| status.of(&container.name, &time_of)).collect(),
            unmet_conditions: conditions
                .filter(|name| status.condition(name) != ReadyCondition::True)
                .cloned()
                .collect(),
            spec: Arc::new(spec_of(workload, &metadata, &spec)),
        })
    }
}

fn spec_of(workload: Arc<WorkloadName>, metadata: &Metadata, spec: &PodSpec) -> Spec {
    #[derive(Serialize)]
    struct Trimmed<'a> {
        metadata: &'a Metadata,
        spec: &'a PodSpec,
    }
    // Strings, numbers and maps with string keys always serialize.
    let json = serde_json::to_string(&Trimmed { metadata, spec }).unwrap_or_default();
    let digest = Sha256::new().chain_update(workload.to_string()).chain_update(&json).finalize();
    let key: SpecKey = std::array::from_fn(|index| digest[index]);
    Spec { key, workload, json }
}

impl PodSpec {
    fn all(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    /// The port that `item` gives by number, or by the name that it is declared with.
    fn port(&self, item: &str) -> Option<Port> {
        let number = item.parse::<u16>().ok().filter(|&number| number != 0).map(i32::from);
        let declared = tcp_ports(self.all()).find(|p| p.name == item || Some(p.number) == number);
        declared.or(number.map(|number| Port { name: String::new(), number }))
    }

    /// The ports that routers dial. They come from the Pod alone, so that no Pod waits for a plan.
    fn traffic_ports(&self, annotated: impl Iterator<Item = Port>) -> Vec<Port> {
        let queue_proxy = self.containers.iter().filter(|c| c.name == pod_names::QUEUE_PROXY);
        if let Some(port) = tcp_ports(queue_proxy).find(|port| port.name == pod_names::QUEUE_PORT) {
            return vec![port];
        }
        let mut seen: HashSet<i32> = HashSet::new();
        let distinct = annotated.filter(|port| seen.insert(port.number));
        let annotated: Vec<Port> = distinct.take(pod_names::MAX_TRAFFIC_PORTS).collect();
        if !annotated.is_empty() {
            return annotated;
        }
        tcp_ports(self.containers.iter().filter(|c| !pod_names::is_mesh_proxy(&c.name)))
            .take(1)
            .collect()
    }
}

fn tcp_ports<'a>(containers: impl Iterator<Item = &'a Container>) -> impl Iterator<Item = Port> {
    containers
        .flat_map(|container| &container.ports)
        .filter(|port| matches!(port.protocol.as_deref(), None | Some("TCP")))
        .map(|port| Port { name: port.name.clone(), number: port.container_port })
}

impl PodStatus {
    fn addresses(&self) -> Box<[IpAddr]> {
        let others = self.pod_ips.iter().map(|entry| &entry.ip).filter(|ip| **ip != self.pod_ip);
        [&self.pod_ip].into_iter().chain(others).filter_map(|ip| ip.parse().ok()).collect()
    }

    fn condition(&self, name: &str) -> ReadyCondition {
        match self.conditions.iter().find(|condition| condition.r#type == name) {
            None => ReadyCondition::Absent,
            Some(condition) if condition.status == "True" => ReadyCondition::True,
            Some(condition) => ReadyCondition::False(
                condition.last_transition_time.as_ref().map(|at| at.0.as_second()),
            ),
        }
    }

    fn of(&self, container: &str, time_of: impl Fn(SystemTime) -> Time) -> core::Container {
        let mut all = self.container_statuses.iter().chain(&self.init_container_statuses);
        let Some(status) = all.find(|status| status.name == container) else {
            return core::Container { name: container.into(), ..core::Container::default() };
        };
        let running = status.state.running.as_ref().map(|running| {
            // Without a time, it counts as having started long ago, which admits nothing early.
            let at = running.started_at.as_ref().map(|at| at.0).unwrap_or_default();
            (at.as_second(), time_of(at.into()))
        });
        // Unkeyed, so that every replica gives a start-up the same name.
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&status.container_id);
        core::Container {
            name: container.into(),
            instance: if status.container_id.is_empty() { 0 } else { digest },
            running,
            started: status.started.unwrap_or_default(),
            ready: status.ready,
        }
    }
}
