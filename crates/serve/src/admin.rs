//! The admin port: health and metrics, in plaintext and to anyone, and nothing else.

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tonic::service::Routes;

use crate::{health::Health, telemetry};

/// `/livez`, `/readyz` and `/metrics`, beside `grpc_health`.
pub(crate) fn routes(grpc_health: Routes, health: Health) -> Routes {
    let http = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .route("/readyz", get(async move || readiness(&health)));
    // gRPC clients read 404 as UNIMPLEMENTED; tonic's own answer would be a 200 to HTTP clients.
    grpc_health.into_axum_router().merge(http).fallback(async || StatusCode::NOT_FOUND).into()
}

async fn metrics() -> impl IntoResponse {
    telemetry::exposition()
        .map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn readiness(health: &Health) -> (StatusCode, String) {
    match health.still_pending().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        pending => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", pending.join(", ")))
        }
    }
}
