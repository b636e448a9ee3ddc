//! What the shared rules need to know of a container.

use readyline_proto::v1;

/// A regular container or a native sidecar, in whatever type its owner keeps it.
///
/// Functions that take several expect a Pod's regular containers in their order, then its native
/// sidecars, and no other init container.
pub trait ContainerView {
    /// Its name.
    fn name(&self) -> &str;
    /// Whether it is an init container with `restartPolicy: Always`.
    fn is_native_sidecar(&self) -> bool;
    /// The name, which may be empty, and the number of each TCP port that it declares.
    fn tcp_ports(&self) -> impl Iterator<Item = (&str, i32)>;
}

impl ContainerView for v1::Container {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_native_sidecar(&self) -> bool {
        self.native_sidecar
    }

    fn tcp_ports(&self) -> impl Iterator<Item = (&str, i32)> {
        self.ports.iter().map(|port| (port.name.as_str(), port.number))
    }
}

/// Whether `number` is from 1 to 65535.
pub fn is_port_number(number: i32) -> bool {
    (1..=65535).contains(&number)
}

/// The container's TCP ports, without any whose number is out of range.
pub(crate) fn valid_ports(container: &impl ContainerView) -> impl Iterator<Item = (&str, i32)> {
    container.tcp_ports().filter(|&(_, number)| is_port_number(number))
}
