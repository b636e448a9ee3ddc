//! The cluster that every measurement on the node shares.

use readyline_integration::cluster::{Cluster, guest::Guest};
use serde_json::{Value, json};

use super::observer::{ANNOUNCEMENTS, Observer};

/// The Namespaces: without our label, and with it.
pub(super) const WAYS: [&str; 2] = ["plain", "nudged"];

pub(super) struct Rig {
    pub(super) cluster: Cluster<Guest>,
    pub(super) observer: Observer,
    pub(super) image: &'static str,
}

impl Rig {
    /// An app that opens port 8080 after `delay_ms`, with a readiness probe of the default period.
    pub(super) fn app(&self, delay_ms: u64) -> Value {
        json!({
            "name": "app",
            "image": self.image,
            "command": [
                "test-backend", "0.0.0.0:8080", format!("--delay-ms={delay_ms}"),
                format!("--announce={ANNOUNCEMENTS}"),
            ],
            "ports": [{"containerPort": 8080}],
            // The guest can take over a second to answer.
            "readinessProbe": {"httpGet": {"port": 8080}, "timeoutSeconds": 5},
        })
    }

    /// Deletes every Deployment and Service, and waits until the node is idle again.
    pub(super) async fn clear(&self) {
        for way in WAYS {
            self.cluster.kubectl(&format!("delete deployments,services --all -n {way}")).await.ok();
        }
        self.observer.until("every Pod is gone", |pods| pods.is_empty().then_some(())).await;
    }
}
