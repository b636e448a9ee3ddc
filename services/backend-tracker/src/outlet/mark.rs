//! A mark as writes to the API server: the Pod's Ready condition, and an Event that says why.

use std::time::Duration;

use k8s_openapi::{
    api::{authorization::v1::SelfSubjectAccessReview, core::v1::ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{Patch, PostParams},
    runtime::events::{Event, EventType, Recorder},
};
use readyline_model::conditions::NODE_LOST;
use readyline_serve::error_chain;
use readyline_tracker_core::{Identity, MarkOrder, MarkResult};
use serde_json::json;

use super::pod_writer::{PodWrite, WriteOutcome, patch_status};
use crate::kubernetes::{ApiServer, EVENT_CONTROLLER, within};

/// A slow Event must not hold up the marks behind it for long.
const EVENT_TIMEOUT: Duration = Duration::from_secs(2);

impl PodWrite for MarkOrder {
    const VERB: &str = "mark";

    fn pod(&self) -> &Identity {
        &self.identity
    }

    async fn write(&self, server: &ApiServer) -> kube::Result<()> {
        let pod = &*self.identity;
        let message = format!("No Pod of the node {} answers Readyline's tracker", pod.node);
        let ready = json!({
            "type": "Ready",
            "status": "False",
            "reason": NODE_LOST,
            "message": message,
            "lastTransitionTime": Time(Timestamp::now()),
        });
        let mut patch = json!({"metadata": {"uid": *pod.uid}, "status": {"conditions": [ready]}});
        if self.version != 0 {
            patch["metadata"]["resourceVersion"] = self.version.to_string().into();
        }
        // A strategic patch leaves the other conditions as they are.
        patch_status(server, pod, Patch::Strategic(patch)).await?;
        let (workload, name, node) = (&pod.workload, &pod.name, &pod.node);
        tracing::info!(%workload, pod = ?name, ?node, "set Ready to false");
        if let Err(error) = within(EVENT_TIMEOUT, record_event(server, pod, &message)).await {
            let cause = error_chain(&error);
            tracing::warn!("marked the Pod {name}, but cannot record an Event for it: {cause}");
        }
        Ok(())
    }
}

async fn record_event(server: &ApiServer, pod: &Identity, cause: &str) -> kube::Result<()> {
    let event = Event {
        type_: EventType::Warning,
        reason: NODE_LOST.into(),
        note: Some(format!("{cause}, which has set Ready to false. A living kubelet restores it.")),
        action: "MarkNotReady".into(),
        secondary: None,
    };
    let regarding = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.workload.namespace().to_owned()),
        name: Some(pod.name.to_string()),
        uid: Some(pod.uid.to_string()),
        ..ObjectReference::default()
    };
    Recorder::new(server.client(), EVENT_CONTROLLER.into()).publish(&event, &regarding).await
}

/// Says at start-up what would otherwise show only once a node has died. `None` is all namespaces.
pub(crate) async fn warn_without_right(server: ApiServer, namespace: Option<String>) {
    let asked = json!({"verb": "patch", "resource": "pods", "subresource": "status", "namespace": namespace});
    let Ok(review) = serde_json::from_value(json!({"spec": {"resourceAttributes": asked}})) else {
        return;
    };
    let reviews = Api::<SelfSubjectAccessReview>::all(server.client());
    let answer = reviews.create(&PostParams::default(), &review).await;
    if answer.is_ok_and(|review| review.status.is_some_and(|status| !status.allowed)) {
        let place = namespace.as_deref().unwrap_or("all namespaces");
        tracing::warn!(
            "the tracker will not be able to mark Pods in {place}; grant its account patch on pods/status"
        );
    }
}

impl From<&WriteOutcome> for MarkResult {
    fn from(outcome: &WriteOutcome) -> Self {
        match outcome {
            WriteOutcome::Stored => Self::Stored,
            WriteOutcome::Gone => Self::Outdated,
            WriteOutcome::Refused(cause) | WriteOutcome::Failed(cause) => {
                Self::Failed(cause.as_str().into())
            }
        }
    }
}
