//! The marks that a service mesh leaves on a Pod. Behind a mesh, every port looks open.

/// The container that Istio injects.
pub const ISTIO_PROXY: &str = "istio-proxy";

/// Whether this is the name of a container that Istio, Linkerd, Kuma or Consul injects.
pub fn is_proxy(container: &str) -> bool {
    [ISTIO_PROXY, "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "envoy-sidecar"]
        .contains(&container)
}

/// Whether a Pod is in Istio's ambient mesh, given its annotation
/// [`ISTIO_AMBIENT_REDIRECTION`](crate::annotations::ISTIO_AMBIENT_REDIRECTION) and its label
/// [`ISTIO_DATAPLANE_MODE`](crate::labels::ISTIO_DATAPLANE_MODE).
pub fn is_ambient(redirection: Option<&str>, dataplane_mode: Option<&str>) -> bool {
    redirection == Some("enabled") || dataplane_mode == Some("ambient")
}
