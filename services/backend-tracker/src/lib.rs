//! Probes starting backends and streams readiness to routers.
