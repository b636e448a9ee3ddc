//! A node with a real kubelet, containerd and kube-proxy, inside a machine that QEMU emulates. They
//! change only the guest's kernel. The guest is reached through a tap device, so call this inside
//! [`super::in_own_network`]; Pod and Service addresses can then be dialled.

mod disk;
mod image;
mod machine;
mod switched;

pub use self::{
    disk::build_disk,
    image::{BUSYBOX, with_test_backend, write_busybox, write_readyline},
    machine::{GUEST_TIMEOUT, Guest},
    switched::{SWITCHED_PERIOD, open_port, switched_container},
};
pub use super::guest_network::HOST;
