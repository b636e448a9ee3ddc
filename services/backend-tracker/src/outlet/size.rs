//! How large a backend's view is, without encoding it.

use readyline_tracker_core::{BackendView, Gate, Warning};

/// Tags, flags, a timestamp and the fixed part of the reason's sentence.
const MESSAGE_BASE_BYTES: usize = 128;
/// An IPv6 address as text.
const ADDRESS_BYTES: usize = 40;
/// The allocator's rounding of a view's dozen small allocations, and its place in a shared map.
const HEAP_BASE_BYTES: usize = 384;

/// About the length of its `Backend` message.
pub(super) fn encoded_bytes(view: &BackendView) -> usize {
    let BackendView { identity, status, .. } = view;
    let workload = identity.workload.namespace().len() + identity.workload.name().len();
    let names =
        identity.uid.len() + identity.name.len() + identity.revision_id.len() + identity.node.len();
    let ports: usize = identity.ports.iter().map(|port| port.name.len() + 8).sum();
    let gate_bytes = |gate: &Gate| gate.id.len() + gate.target.len() + MESSAGE_BASE_BYTES;
    let warning = match &status.warning {
        Some(Warning::Redirected(gate, _) | Warning::NeverReached(gate, _)) => gate_bytes(gate),
        Some(_) => MESSAGE_BASE_BYTES,
        None => 0,
    };
    let sentences = status.gate.as_deref().map_or(0, gate_bytes) + warning;
    let addresses = identity.addresses.len() * ADDRESS_BYTES;
    MESSAGE_BASE_BYTES + workload + names + ports + sentences + addresses
}

/// About the memory that it keeps alive, if nothing else shares any part of it.
pub(super) fn heap_bytes(view: &BackendView) -> usize {
    let identity = &view.identity;
    let named = identity.named_ports.iter().map(|port| port.name.len() + port.protocol.len());
    let lists = size_of_val(&*identity.ports) + size_of_val(identity.named_ports.as_slice());
    let hostname = identity.hostname.as_ref().map_or(0, |h| h.host.len() + h.subdomain.len());
    HEAP_BASE_BYTES + encoded_bytes(view) + lists + named.sum::<usize>() + hostname
}
