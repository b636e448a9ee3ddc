//! The few fields of a Pod that the tracker reads. The rest of the API server's JSON is skipped
//! while parsing, and never held.
//!
//! The benchmark's baseline includes this file, so it uses nothing else of the crate.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as ClusterTime;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub(super) resource_version: String,
    pub(super) r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodObject {
    pub(super) metadata: Metadata,
    pub(super) spec: PodSpec,
    pub(super) status: PodStatus,
    /// The field that could not be read, if this holds only what rule 2 needs.
    #[serde(skip)]
    pub(super) unreadable: Option<String>,
}

/// Serializes as what the planner is sent, like [`PodSpec`].
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    #[serde(skip_serializing)]
    pub(super) name: String,
    #[serde(skip_serializing)]
    pub(super) namespace: String,
    #[serde(skip_serializing)]
    pub(super) uid: String,
    #[serde(skip_serializing)]
    pub(super) resource_version: String,
    /// Text, so that a Pod's metadata can always be read.
    #[serde(skip_serializing)]
    pub(super) creation_timestamp: Option<String>,
    #[serde(skip_serializing)]
    pub(super) deletion_timestamp: Option<IgnoredAny>,
    #[serde(skip_serializing)]
    pub(super) owner_references: Vec<Owner>,
    pub(super) labels: Labels,
    pub(super) annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Owner {
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) controller: bool,
}

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Labels {
    #[serde(rename = "readyline.dev/workload", skip_serializing)]
    pub(super) workload: Option<String>,
    #[serde(rename = "serving.knative.dev/revision", skip_serializing)]
    pub(super) knative_revision: Option<String>,
    #[serde(rename = "pod-template-hash", skip_serializing)]
    pub(super) template_hash: Option<String>,
    /// Argo Rollouts' name for the same.
    #[serde(rename = "rollouts-pod-template-hash", skip_serializing)]
    pub(super) rollout_hash: Option<String>,
    /// The same on the Pods of a StatefulSet or a DaemonSet.
    #[serde(rename = "controller-revision-hash", skip_serializing)]
    pub(super) controller_hash: Option<String>,
    #[serde(rename = "istio.io/dataplane-mode", skip_serializing_if = "Option::is_none")]
    pub(super) dataplane_mode: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Annotations {
    #[serde(rename = "readyline.dev/port", skip_serializing_if = "Option::is_none")]
    pub(super) port: Option<String>,
    #[serde(rename = "readyline.dev/early-routing", skip_serializing_if = "Option::is_none")]
    pub(super) early_routing: Option<String>,
    #[serde(rename = "readyline.dev/nudge", skip_serializing)]
    pub(super) nudge: Option<String>,
    #[serde(rename = "readyline.dev/mesh", skip_serializing_if = "Option::is_none")]
    pub(super) mesh: Option<String>,
    #[serde(rename = "ambient.istio.io/redirection", skip_serializing_if = "Option::is_none")]
    pub(super) ambient_redirection: Option<String>,
}

/// Serializes as what the planner is sent, so it must hold nothing that differs between the Pods
/// of one revision.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    #[serde(skip_serializing)]
    pub(super) node_name: String,
    #[serde(skip_serializing)]
    pub(super) hostname: String,
    #[serde(skip_serializing)]
    pub(super) subdomain: String,
    pub(super) host_network: bool,
    pub(super) readiness_gates: Vec<ReadinessGate>,
    pub(super) containers: Vec<Container>,
    pub(super) init_containers: Vec<Container>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ReadinessGate {
    pub(super) condition_type: String,
}

/// Probes stay untyped, so that the planner sees a field that it does not know.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) restart_policy: Option<String>,
    #[serde(skip)]
    pub(super) is_native_sidecar: bool,
    pub(super) ports: Vec<ContainerPort>,
    pub(super) env: Vec<Variable>,
    #[serde(deserialize_with = "without_command")]
    pub(super) startup_probe: Option<Map<String, Value>>,
    #[serde(deserialize_with = "without_command")]
    pub(super) readiness_probe: Option<Map<String, Value>>,
    #[serde(deserialize_with = "without_command")]
    pub(super) liveness_probe: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerPort {
    pub(super) name: String,
    pub(super) container_port: i32,
    pub(super) protocol: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus {
    pub(super) phase: String,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) start_time: Option<ClusterTime>,
    #[serde(rename = "podIP")]
    pub(super) pod_ip: String,
    #[serde(rename = "podIPs")]
    pub(super) pod_ips: Vec<PodIp>,
    pub(super) conditions: Vec<Condition>,
    pub(super) container_statuses: Vec<ContainerStatus>,
    pub(super) init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodIp {
    pub(super) ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub(super) r#type: String,
    pub(super) status: String,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) last_transition_time: Option<ClusterTime>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerStatus {
    pub(super) name: String,
    #[serde(rename = "containerID")]
    pub(super) container_id: String,
    pub(super) state: ContainerState,
    #[serde(rename = "lastState")]
    pub(super) last_state: LastState,
    pub(super) started: Option<bool>,
    #[serde(rename = "restartCount")]
    pub(super) restart_count: i64,
    pub(super) ready: bool,
}

#[derive(Default, Deserialize)]
pub(super) struct ContainerState {
    pub(super) running: Option<Running>,
    pub(super) waiting: Option<Waiting>,
    pub(super) terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
pub(super) struct LastState {
    pub(super) terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Waiting {
    pub(super) reason: String,
    pub(super) message: String,
}

/// Its `message` is the container's own output, and is never read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Terminated {
    pub(super) exit_code: i32,
    pub(super) reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Running {
    pub(super) started_at: Option<ClusterTime>,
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
