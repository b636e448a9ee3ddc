//! The rules that the planner, the store and the tracker must agree on, each written once.
//!
//! For example, the tracker tells routers which port to dial, and the planner decides which port
//! is checked first. If the two differed, a Pod could be routed to before that port is open.
//!
//! Nothing here does I/O. This crate serves Readyline's own binaries and makes no promise to other
//! programs.

pub mod address;
pub mod annotations;
pub mod conditions;
pub mod container;
pub mod gate;
pub mod http;
pub mod labels;
pub mod mesh;
pub mod ports;
pub mod queue_proxy;
pub mod workload;
