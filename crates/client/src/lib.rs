//! Follow Readyline's readiness stream from a Rust router.
