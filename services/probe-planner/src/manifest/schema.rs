//! The keys that each object of a pod spec may have.

use crate::document::{Node, Value};

/// The keys of one sort of object.
#[derive(Debug)]
pub(super) struct Schema {
    /// What messages call such an object.
    pub(super) noun: &'static str,
    pub(super) common: &'static [&'static str],
    /// Keys that Knative's schema lacks.
    pub(super) kubernetes_only: &'static [&'static str],
    pub(super) knative_only: &'static [&'static str],
}

const fn schema(
    noun: &'static str,
    common: &'static [&'static str],
    kubernetes_only: &'static [&'static str],
) -> Schema {
    Schema { noun, common, kubernetes_only, knative_only: &[] }
}

/// Keys that Knative's revision spec has beside those of a pod spec.
pub(crate) const REVISION_FIELDS: &[&str] = &[
    "containerConcurrency",
    "idleTimeoutSeconds",
    "responseStartTimeoutSeconds",
    "timeoutSeconds",
];

#[rustfmt::skip]
pub(super) const POD: Schema = Schema {
    noun: "a pod spec",
    common: &[
        "containers", "affinity", "automountServiceAccountToken", "dnsConfig", "dnsPolicy",
        "enableServiceLinks", "hostAliases", "hostIPC", "hostNetwork", "hostPID",
        "imagePullSecrets", "initContainers", "nodeSelector", "priorityClassName",
        "runtimeClassName", "schedulerName", "securityContext", "serviceAccountName",
        "shareProcessNamespace", "tolerations", "topologySpreadConstraints", "volumes",
    ],
    kubernetes_only: &[
        "activeDeadlineSeconds", "ephemeralContainers", "evictionResponders", "hostUsers",
        "hostname", "hostnameOverride", "nodeName", "os", "overhead", "preemptionPolicy",
        "priority", "readinessGates", "resourceClaims", "resources", "restartPolicy",
        "schedulingGates", "schedulingGroup", "serviceAccount", "setHostnameAsFQDN", "subdomain",
        "terminationGracePeriodSeconds", "workloadRef",
    ],
    knative_only: REVISION_FIELDS,
};

#[rustfmt::skip]
pub(super) const CONTAINER: Schema = schema(
    "a container",
    &[
        "name", "image", "ports", "args", "command", "env", "envFrom", "imagePullPolicy",
        "livenessProbe", "readinessProbe", "resources", "securityContext", "startupProbe",
        "terminationMessagePath", "terminationMessagePolicy", "volumeMounts", "workingDir",
    ],
    &[
        "lifecycle", "resizePolicy", "restartPolicy", "restartPolicyRules", "stdin", "stdinOnce",
        "tty", "volumeDevices",
    ],
);

#[rustfmt::skip]
pub(super) const PROBE: Schema = schema(
    "a probe",
    &[
        "exec", "httpGet", "tcpSocket", "grpc", "initialDelaySeconds", "periodSeconds",
        "timeoutSeconds", "successThreshold", "failureThreshold",
    ],
    &["terminationGracePeriodSeconds"],
);

pub(super) const PORT: Schema =
    schema("a port", &["containerPort", "name", "protocol"], &["hostIP", "hostPort"]);
pub(super) const EXEC: Schema = schema("exec", &["command"], &[]);
pub(super) const HTTP_GET: Schema =
    schema("httpGet", &["path", "port", "host", "scheme", "httpHeaders"], &["protocol"]);
pub(super) const HEADER: Schema = schema("a header", &["name", "value"], &[]);
pub(super) const TCP_SOCKET: Schema = schema("tcpSocket", &["port", "host"], &[]);
pub(super) const GRPC: Schema = schema("grpc", &["port", "service"], &["mode"]);
pub(super) const LIFECYCLE: Schema =
    schema("lifecycle", &["postStart", "preStop", "stopSignal"], &[]);
pub(super) const HOOK: Schema = schema("a hook", &["exec", "httpGet", "tcpSocket", "sleep"], &[]);
pub(super) const SLEEP: Schema = schema("sleep", &["seconds"], &[]);
pub(super) const READINESS_GATE: Schema = schema("a readiness gate", &["conditionType"], &[]);

/// Where to look for a key that is right but indented wrongly.
pub(super) const NESTED: [&Schema; 6] = [&PROBE, &HTTP_GET, &CONTAINER, &PORT, &LIFECYCLE, &POD];

impl Schema {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.common.iter().chain(self.kubernetes_only).copied()
    }
}

/// Whether `value` has the type of the field `key`, which is one of those above.
pub(super) fn takes(key: &str, value: &Node<'_>) -> bool {
    let ends = |endings: &[&str]| endings.iter().any(|ending| key.ends_with(ending));
    let is_number = ends(&["Seconds", "seconds", "Threshold", "Port", "priority", "Concurrency"]);
    #[rustfmt::skip]
    let is_mapping = ends(&[
        "Probe", "lifecycle", "postStart", "preStop", "exec", "httpGet", "tcpSocket", "grpc", "sleep",
        "resources", "Context", "affinity", "dnsConfig", "nodeSelector", "overhead", "os", "Ref", "Group",
    ]);
    let is_boolean =
        ends(&["Token", "Links", "IPC", "Network", "PID", "Namespace", "Users", "FQDN"])
            || matches!(key, "stdin" | "stdinOnce" | "tty");
    let is_list = !(is_number || is_mapping || is_boolean)
        && ends(&["s", "command", "env", "envFrom", "resizePolicy"]);
    match value.value {
        Value::Integer(_) => is_number || key == "port",
        Value::Map(_) => is_mapping,
        Value::Bool(_) => is_boolean,
        Value::List(_) => is_list,
        Value::String(_) => !(is_number || is_mapping || is_boolean || is_list),
        Value::Null | Value::Float(_) => false,
    }
}
