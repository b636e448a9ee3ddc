//! Registers the specs of Pods. Each gets one attempt and then gives up its slot, so that a spec
//! that cannot succeed holds back no other. The core queues it again.

use std::{sync::Arc, time::Duration};

use readyline_proto::v1::RegisterPodRevisionRequest;
use readyline_serve::error_chain;
use readyline_tracker_core::{Planned, Spec};
use tokio::task::JoinSet;
use tonic::Status;

use super::{Client, FIRST_RETRY, LONGEST_RETRY, Registry, is_final};
use crate::{
    plan_traces::trace_registration, retries::RetriesByNamespace, tasks::output_unless_cancelled,
};

/// Enough to hide a round trip. More would only queue at the store's one writer.
const AT_ONCE: usize = 4;

pub(crate) struct Registrations {
    registry: Registry,
    in_flight: JoinSet<(Arc<Spec>, Result<Planned, Status>)>,
    retries: RetriesByNamespace,
}

impl Registrations {
    pub(crate) fn new(registry: Registry) -> Self {
        Self {
            registry,
            in_flight: JoinSet::new(),
            retries: RetriesByNamespace::new(FIRST_RETRY, LONGEST_RETRY),
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.in_flight.len() < AT_ONCE
    }

    pub(crate) fn start(&mut self, spec: Arc<Spec>) {
        let registry = self.registry.clone();
        self.in_flight.spawn(async move {
            let planned = trace_registration(&spec, register(&registry, &spec)).await;
            (spec, planned)
        });
    }

    /// The next registration to end, with its plan or else the pause before another attempt. A spec
    /// that is refused for good has no pause, and its Pods are routed at Kubernetes' pace.
    pub(crate) async fn next(&mut self) -> Option<(Arc<Spec>, Result<Planned, Option<Duration>>)> {
        let (spec, answer) = output_unless_cancelled(self.in_flight.join_next().await?)?;
        let (workload, retries) = (&spec.workload, &mut self.retries);
        let outcome = match answer {
            Ok(planned) => {
                retries.succeeded(workload.namespace());
                Ok(planned)
            }
            Err(status) if is_final(&status) => {
                let cause = error_chain(&status);
                tracing::warn!(
                    "cannot get a plan for {workload}: {}",
                    readyline_serve::escape::text(&cause)
                );
                Err(None)
            }
            Err(status) => {
                let retry = retries.of(workload.namespace());
                let what = format!("cannot get a plan for {workload}, and will keep trying");
                retry.failed(what, &status, None);
                Err(Some(retry.next_pause()))
            }
        };
        Some((spec, outcome))
    }
}

async fn register(registry: &Registry, spec: &Spec) -> Result<Planned, Status> {
    let parent = spec.workload.resource_name();
    let request = RegisterPodRevisionRequest { parent, pod_json: spec.json.clone() };
    let call = |mut client: Client| async move { client.register_pod_revision(request).await };
    let revision = registry.call(call).await?.revision.unwrap_or_default();
    let plan = revision.plan.ok_or_else(|| Status::internal("the answer has no plan"))?;
    Ok(Planned { revision_id: revision.revision_id.into(), plan: Arc::new(plan.into()) })
}
