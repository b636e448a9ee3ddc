//! The addresses that the emulated node and the control plane must agree on.

use std::net::Ipv4Addr;

/// This side of the tap device, where the control plane and cluster DNS listen. These ranges are
/// reserved for benchmarks.
pub const HOST: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub(super) const NODE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub(super) const PODS: &str = "198.18.1.0/24";
pub(super) const SERVICES: &str = "198.18.2.0/24";
