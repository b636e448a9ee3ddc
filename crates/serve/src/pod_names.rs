//! The names in a Pod that the planner and the tracker must read alike.

/// Opts a Pod in, and names its workload.
pub const WORKLOAD_LABEL: &str = "readyline.dev/workload";
/// Names the workload of a Knative pod.
pub const KNATIVE_REVISION_LABEL: &str = "serving.knative.dev/revision";

/// The container that Knative puts in front of the user's.
pub const QUEUE_PROXY: &str = "queue-proxy";
/// The port of that container that routers dial.
pub const QUEUE_PORT: &str = "queue-port";
/// Holds the probes that queue-proxy runs. No other environment value is ever read.
pub const QUEUE_PROBES_VARIABLE: &str = "SERVING_READINESS_PROBE";

/// As many ports as an EndpointSlice can have.
pub const MAX_TRAFFIC_PORTS: usize = 100;

/// Whether this is one of the containers that Istio, Linkerd, Kuma and Consul inject.
pub fn is_mesh_proxy(container: &str) -> bool {
    ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "envoy-sidecar"]
        .contains(&container)
}

/// The items of an annotation that holds a list.
pub fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}
