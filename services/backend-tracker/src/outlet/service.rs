//! The `BackendTracker` gRPC service.

use readyline_proto::{
    WorkloadName, check_namespace,
    v1::{
        ExplainWorkloadRequest, ExplainWorkloadResponse, WatchBackendsRequest,
        backend_tracker_server::BackendTracker, watch_backends_request,
    },
};
use readyline_serve::invalid_argument;
use tokio::sync::{mpsc, oneshot};
use tonic::{Request, Response, Status};

use super::{
    Hub, encode,
    hub::{MAX_SUBSCRIBERS, Refusal, Scope},
    stream::BackendStream,
};
use crate::{clock::Clock, driver::Input};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;

#[derive(Debug)]
pub(crate) struct Service {
    pub(crate) hub: Hub,
    pub(crate) inputs: mpsc::Sender<Input>,
    pub(crate) clock: Clock,
}

#[tonic::async_trait]
impl BackendTracker for Service {
    type WatchBackendsStream = BackendStream;

    async fn watch_backends(
        &self,
        request: Request<WatchBackendsRequest>,
    ) -> Result<Response<BackendStream>, Status> {
        let scope = match request.into_inner().scope {
            Some(watch_backends_request::Scope::Workload(name)) => {
                Scope::Workload(workload(&name)?)
            }
            Some(watch_backends_request::Scope::Namespace(name)) => {
                check_namespace(&name).map_err(|error| invalid_argument("namespace", error))?;
                Scope::Namespace(name)
            }
            None => Scope::Everything,
        };
        Ok(Response::new(BackendStream::new(self.hub.subscribe(scope)?, self.clock)))
    }

    async fn explain_workload(
        &self,
        request: Request<ExplainWorkloadRequest>,
    ) -> Result<Response<ExplainWorkloadResponse>, Status> {
        let request = request.into_inner();
        let workload = workload(&request.workload)?;
        let page_size = match usize::try_from(request.page_size) {
            Ok(0) => DEFAULT_PAGE_SIZE,
            Ok(size) => size.min(MAX_PAGE_SIZE),
            Err(_) => return Err(invalid_argument("page_size", "must not be negative")),
        };
        let stale = self.hub.staleness()?;

        // One more than a page shows whether there is another.
        let (reply, answer) = oneshot::channel();
        let question =
            Input::Explain { workload, after: request.page_token, limit: page_size + 1, reply };
        self.inputs.send(question).await.map_err(|_| Refusal::Draining)?;
        let mut page = answer.await.map_err(|_| Refusal::Draining)?;
        let has_more = page.len() > page_size;
        page.truncate(page_size);
        let last = page.last().filter(|_| has_more);
        Ok(Response::new(ExplainWorkloadResponse {
            next_page_token: last
                .map(|last| last.view.identity.uid.to_string())
                .unwrap_or_default(),
            backends: page.iter().map(|one| encode::explanation(one, self.clock)).collect(),
            stale,
        }))
    }
}

fn workload(name: &str) -> Result<WorkloadName, Status> {
    name.parse().map_err(|error| invalid_argument("workload", error))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotSynced => {
                Self::unavailable("the tracker has not had its first sync from revision-state yet")
            }
            Refusal::Draining => Self::unavailable("the tracker is shutting down"),
            Refusal::TooManySubscribers => Self::resource_exhausted(format!(
                "the tracker already has its limit of {MAX_SUBSCRIBERS} streams"
            )),
        }
    }
}
