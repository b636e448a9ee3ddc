//! queue-proxy: the container that Knative puts in front of the user's.

use crate::container::{ContainerView, valid_ports};

/// Its name. The name alone does not identify it: see [`is_queue_proxy`].
pub const CONTAINER_NAME: &str = "queue-proxy";
/// The name of its port that routers dial.
pub const PORT_NAME: &str = "queue-port";
/// Holds the probes that it runs. No other environment value is ever read.
pub const PROBES_VARIABLE: &str = "SERVING_READINESS_PROBE";

/// Whether `container` is Knative's queue-proxy. It needs both the name and the port, so that an
/// ordinary sidecar called `queue-proxy` does not get Knative's rules.
pub fn is_queue_proxy(container: &impl ContainerView) -> bool {
    port_number(container).is_some()
}

/// The number of the port that routers dial, if `container` is queue-proxy.
pub(crate) fn port_number(container: &impl ContainerView) -> Option<i32> {
    if container.name() != CONTAINER_NAME {
        return None;
    }
    valid_ports(container).find(|&(name, _)| name == PORT_NAME).map(|(_, number)| number)
}
