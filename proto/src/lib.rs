//! The `readyline.v1` gRPC API: generated messages, clients and servers, and the conventions
//! (names, limits, times) that both ends of a call share.
//!
//! Messages gain fields between releases. Build them with `..Default::default()`.

mod codec;
pub mod limits;
mod names;
mod ports;
mod redact;
pub mod time;

pub use names::{NameError, WorkloadName, check_namespace, parse_namespace};

/// The generated messages, clients and servers. Messages serialize with serde as proto3 JSON.
#[allow(missing_docs, unreachable_pub, clippy::all, clippy::use_self, clippy::manual_let_else)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/readyline.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/readyline.v1.serde.rs"));
}

/// The encoded `FileDescriptorSet` of the API, with its comments.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
