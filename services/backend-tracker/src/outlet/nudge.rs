//! A nudge as a write to the API server.

use kube::api::Patch;
use readyline_model::annotations::NUDGE;
use readyline_tracker_core::{Identity, NudgeOrder};
use serde_json::json;

use super::pod_writer::{PodWrite, patch_status};
use crate::kubernetes::ApiServer;

impl PodWrite for NudgeOrder {
    const VERB: &str = "nudge";

    fn pod(&self) -> &Identity {
        &self.identity
    }

    /// The UID keeps it from a later Pod of the same name.
    async fn write(&self, server: &ApiServer) -> kube::Result<()> {
        let annotations = json!({NUDGE: self.value.to_string()});
        let patch = json!({"metadata": {"uid": *self.identity.uid, "annotations": annotations}});
        patch_status(server, &self.identity, Patch::Merge(patch)).await
    }
}
