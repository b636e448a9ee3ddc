//! Kubeconfigs for stand-ins.

use std::net::SocketAddr;

use serde_json::json;

/// The text of a kubeconfig for a stand-in API server, which has neither TLS nor users.
pub fn plain_kubeconfig(server: SocketAddr) -> String {
    let config = json!({
        "current-context": "stand-in",
        "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in"}}],
        "clusters": [{"name": "stand-in", "cluster": {"server": format!("http://{server}")}}],
    });
    config.to_string()
}
