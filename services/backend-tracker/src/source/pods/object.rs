//! The few fields of a Pod that the tracker reads. The rest is skipped while parsing, and never
//! held. Text is borrowed from protobuf, and copied from JSON.
//!
//! The benchmark's baseline includes this file, so it uses nothing else of the crate.

use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub(super) resource_version: String,
    pub(super) r#continue: String,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(crate) struct PodObject<'a> {
    pub(super) metadata: Metadata<'a>,
    pub(super) spec: PodSpec<'a>,
    pub(super) status: PodStatus<'a>,
    /// The field that could not be read, if this holds only what rule 2 needs.
    #[serde(skip)]
    pub(super) unreadable: Option<String>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata<'a> {
    pub(super) name: Cow<'a, str>,
    pub(super) namespace: Cow<'a, str>,
    pub(super) uid: Cow<'a, str>,
    pub(super) resource_version: Version<'a>,
    /// `None` if it is out of range, so that a Pod's metadata can always be read.
    #[serde(deserialize_with = "time_or_none")]
    pub(super) creation_timestamp: Option<Timestamp>,
    #[serde(rename = "deletionTimestamp", deserialize_with = "is_set")]
    pub(super) is_terminating: bool,
    pub(super) owner_references: Vec<Owner<'a>>,
    pub(super) labels: Labels<'a>,
    pub(super) annotations: Annotations<'a>,
}

/// Left out of a Pod's hash, since every event has a new one.
#[derive(Default, Deserialize)]
pub(super) struct Version<'a>(pub(super) Cow<'a, str>);

impl Hash for Version<'_> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(super) struct Owner<'a> {
    pub(super) kind: Cow<'a, str>,
    pub(super) name: Cow<'a, str>,
    pub(super) controller: bool,
}

#[derive(Default, Deserialize, Hash)]
pub(super) struct Labels<'a> {
    #[serde(rename = "readyline.dev/workload")]
    pub(super) workload: Option<Cow<'a, str>>,
    #[serde(rename = "serving.knative.dev/revision")]
    pub(super) knative_revision: Option<Cow<'a, str>>,
    #[serde(rename = "pod-template-hash")]
    pub(super) template_hash: Option<Cow<'a, str>>,
    /// Argo Rollouts' name for the same.
    #[serde(rename = "rollouts-pod-template-hash")]
    pub(super) rollout_hash: Option<Cow<'a, str>>,
    /// The same on the Pods of a StatefulSet or a DaemonSet.
    #[serde(rename = "controller-revision-hash")]
    pub(super) controller_hash: Option<Cow<'a, str>>,
    #[serde(rename = "istio.io/dataplane-mode")]
    pub(super) dataplane_mode: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize, Hash)]
pub(super) struct Annotations<'a> {
    #[serde(rename = "readyline.dev/port")]
    pub(super) port: Option<Cow<'a, str>>,
    #[serde(rename = "readyline.dev/early-routing")]
    pub(super) early_routing: Option<Cow<'a, str>>,
    #[serde(rename = "readyline.dev/nudge")]
    pub(super) nudge: Option<Cow<'a, str>>,
    #[serde(rename = "readyline.dev/mesh")]
    pub(super) mesh: Option<Cow<'a, str>>,
    #[serde(rename = "ambient.istio.io/redirection")]
    pub(super) ambient_redirection: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec<'a> {
    pub(super) node_name: Cow<'a, str>,
    pub(super) hostname: Cow<'a, str>,
    pub(super) subdomain: Cow<'a, str>,
    pub(super) host_network: bool,
    pub(super) readiness_gates: Vec<ReadinessGate<'a>>,
    pub(super) containers: Vec<Container<'a>>,
    pub(super) init_containers: Vec<Container<'a>>,
}

#[derive(Default, Deserialize, Hash, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ReadinessGate<'a> {
    pub(super) condition_type: Cow<'a, str>,
}

#[derive(Default, Deserialize, Hash, Serialize)]
#[serde(default, rename_all = "camelCase", bound(serialize = "Probe<'a>: Serialize"))]
pub(super) struct Container<'a> {
    pub(super) name: Cow<'a, str>,
    pub(super) restart_policy: Option<Cow<'a, str>>,
    #[serde(skip)]
    pub(super) is_native_sidecar: bool,
    pub(super) ports: Vec<ContainerPort<'a>>,
    pub(super) env: Vec<Variable<'a>>,
    pub(super) startup_probe: Option<Probe<'a>>,
    pub(super) readiness_probe: Option<Probe<'a>>,
    pub(super) liveness_probe: Option<Probe<'a>>,
}

/// It stays untyped, so that the planner sees a field that it does not know.
#[derive(Hash)]
pub(super) enum Probe<'a> {
    Json(Map<String, Value>),
    Protobuf(&'a [u8]),
}

#[derive(Default, Deserialize, Hash, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerPort<'a> {
    pub(super) name: Cow<'a, str>,
    pub(super) container_port: i32,
    pub(super) protocol: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize, Hash, Serialize)]
#[serde(default)]
pub(super) struct Variable<'a> {
    pub(super) name: Cow<'a, str>,
    pub(super) value: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus<'a> {
    pub(super) phase: Cow<'a, str>,
    pub(super) reason: Cow<'a, str>,
    pub(super) message: Cow<'a, str>,
    pub(super) start_time: Option<Timestamp>,
    #[serde(rename = "podIP")]
    pub(super) pod_ip: Cow<'a, str>,
    #[serde(rename = "podIPs")]
    pub(super) pod_ips: Vec<PodIp<'a>>,
    pub(super) conditions: Vec<Condition<'a>>,
    pub(super) container_statuses: Vec<ContainerStatus<'a>>,
    pub(super) init_container_statuses: Vec<ContainerStatus<'a>>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(super) struct PodIp<'a> {
    pub(super) ip: Cow<'a, str>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition<'a> {
    pub(super) r#type: Cow<'a, str>,
    pub(super) status: Cow<'a, str>,
    pub(super) reason: Cow<'a, str>,
    pub(super) message: Cow<'a, str>,
    pub(super) last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(super) struct ContainerStatus<'a> {
    pub(super) name: Cow<'a, str>,
    #[serde(rename = "containerID")]
    pub(super) container_id: Cow<'a, str>,
    pub(super) state: ContainerState<'a>,
    #[serde(rename = "lastState")]
    pub(super) last_state: LastState<'a>,
    pub(super) started: Option<bool>,
    #[serde(rename = "restartCount")]
    pub(super) restart_count: i64,
    pub(super) ready: bool,
}

#[derive(Default, Deserialize, Hash)]
pub(super) struct ContainerState<'a> {
    pub(super) running: Option<Running>,
    pub(super) waiting: Option<Waiting<'a>>,
    pub(super) terminated: Option<Terminated<'a>>,
}

#[derive(Default, Deserialize, Hash)]
pub(super) struct LastState<'a> {
    pub(super) terminated: Option<Terminated<'a>>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(super) struct Waiting<'a> {
    pub(super) reason: Cow<'a, str>,
    pub(super) message: Cow<'a, str>,
}

/// Its `message` is the container's own output, and is never read.
#[derive(Default, Deserialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Terminated<'a> {
    pub(super) exit_code: i32,
    pub(super) reason: Cow<'a, str>,
}

#[derive(Deserialize, Hash)]
#[serde(rename_all = "camelCase")]
pub(super) struct Running {
    pub(super) started_at: Option<Timestamp>,
}

/// A command may hold a secret, and nothing in Readyline has a use for it.
impl<'de> Deserialize<'de> for Probe<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut probe = Map::deserialize(deserializer)?;
        if let Some(exec) = probe.get_mut("exec") {
            *exec = Value::Object(Map::new());
        }
        Ok(Self::Json(probe))
    }
}

fn time_or_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}

fn is_set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(deserializer)?.is_some())
}
