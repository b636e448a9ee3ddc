//! The admin port: health, in plaintext and to anyone, and nothing else.

use axum::{Router, http::StatusCode, routing::get};
use tonic::service::Routes;

use crate::Health;

/// `/livez` and `/readyz`, beside `grpc_health`.
pub(crate) fn routes(grpc_health: Routes, health: Health) -> Routes {
    let http = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(&health)));
    // gRPC clients read 404 as UNIMPLEMENTED; tonic's own answer would be a 200 to HTTP clients.
    grpc_health.into_axum_router().merge(http).fallback(async || StatusCode::NOT_FOUND).into()
}

fn readiness(health: &Health) -> (StatusCode, String) {
    match health.still_pending().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        pending => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", pending.join(", ")))
        }
    }
}
