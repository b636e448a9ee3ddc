//! What the tracker writes to revision-state: the specs of Pods, and how Pods started. Neither is
//! on the way from a probe or a Pod event to a router.

use std::{sync::Arc, time::Duration};

use readyline_proto::{
    limits::RESPONSE_BYTES,
    time::to_timestamp,
    v1::{
        self, RecordStartupsRequest, RegisterPodRevisionRequest,
        revision_state_client::RevisionStateClient,
    },
};
use readyline_serve::error_chain;
use tokio::{sync::mpsc, time::timeout};
use tonic::{Code, Response, Status, transport::Channel};

use crate::{
    clock::Clock,
    core::{Planned, Spec, Startup},
    source::Backoff,
};

/// Start-ups beyond this, while the store is down or slow, are dropped.
pub(crate) const STARTUP_QUEUE: usize = 10_000;
const STARTUP_BATCH: usize = 500;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct Registry(RevisionStateClient<Channel>);

impl Registry {
    pub(crate) fn new(store: Channel) -> Self {
        Self(RevisionStateClient::new(store).max_decoding_message_size(RESPONSE_BYTES))
    }

    /// `None` if the store refuses the spec. Its Pods are then routed at Kubernetes' pace.
    pub(crate) async fn register(&self, spec: &Spec) -> Option<Planned> {
        let call = || {
            let parent = spec.workload.resource_name();
            let request = RegisterPodRevisionRequest { parent, pod_json: spec.json.clone() };
            let mut client = self.0.clone();
            async move { client.register_pod_revision(request).await }
        };
        let revision =
            persist(&format!("get a plan for {}", spec.workload), call).await?.revision?;
        Some(Planned {
            revision_id: revision.revision_id.into(),
            plan: Arc::new(revision.plan?.into()),
        })
    }

    /// Runs until every sender of `startups` is gone.
    pub(crate) async fn record(self, mut startups: mpsc::Receiver<Startup>, clock: Clock) {
        let mut batch: Vec<Startup> = Vec::new();
        while startups.recv_many(&mut batch, STARTUP_BATCH).await > 0 {
            let startups: Vec<v1::Startup> =
                batch.drain(..).map(|one| encode(&one, clock)).collect();
            let call = || {
                let (mut client, startups) = (self.0.clone(), startups.clone());
                async move { client.record_startups(RecordStartupsRequest { startups }).await }
            };
            persist("record start-ups", call).await;
        }
    }
}

/// Makes a call until it is answered, or refused in a way that trying again would not change.
async fn persist<T, F>(what: &str, call: impl Fn() -> F) -> Option<T>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    let mut has_warned = false;
    loop {
        let late = |_| Err(Status::deadline_exceeded("revision-state did not answer"));
        let status = match timeout(CALL_TIMEOUT, call()).await.unwrap_or_else(late) {
            Ok(response) => return Some(response.into_inner()),
            Err(status) => status,
        };
        if matches!(status.code(), Code::InvalidArgument | Code::AlreadyExists | Code::OutOfRange) {
            tracing::warn!("cannot {what}: {}", error_chain(&status).escape_debug());
            return None;
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("cannot {what}, and will keep trying: {}", error_chain(&status));
        }
        backoff.wait().await;
    }
}

fn encode(startup: &Startup, clock: Clock) -> v1::Startup {
    let Startup { identity, instances, routable_after, ready_after, .. } = startup;
    let revision = identity.workload.revision_name(&identity.revision_id);
    v1::Startup {
        name: format!("{revision}/startups/{}-{instances:016x}", identity.uid),
        workload: identity.workload.to_string(),
        revision_id: identity.revision_id.to_string(),
        backend: identity.name.to_string(),
        start_time: Some(to_timestamp(clock.wall_time_of(startup.running))),
        routable_after: Some((*routable_after).into()),
        ready_after: Some((*ready_after).into()),
        saved: Some(ready_after.saturating_sub(*routable_after).into()),
        observed: startup.observed,
        withdrawn: startup.withdrawn,
    }
}
