//! The `BackendTracker` gRPC service.

use readyline_proto::{
    WorkloadName, check_namespace,
    limits::TRACKER_REQUEST_BYTES,
    v1::{
        ExplainWorkloadRequest, ExplainWorkloadResponse, ListWorkloadsRequest,
        ListWorkloadsResponse, WatchBackendsRequest, WatchBackendsResponse,
        backend_tracker_server::{BackendTracker, BackendTrackerServer},
        watch_backends_request,
    },
};
use readyline_serve::{Caller, Quota, invalid_argument};
use readyline_tracker_core::{Explanation, NodeReport};
use tokio::sync::{mpsc, oneshot};
use tonic::{Request, Response, Status};

use super::{
    encode,
    encode_nodes::lost_nodes,
    hub::{Hub, Refusal},
    scope::Scope,
    send::{Account, Budgeted, Streamed, streamed},
    stream::BackendStream,
    turns::SnapshotTurns,
};
use crate::{clock::Clock, problems::Problems};

/// Five times the streams that one tracker is sized for.
const MAX_STREAMS: usize = 50_000;
const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_PROBLEMS: usize = 100;
const MAX_NODES: usize = 100;
/// Further callers wait for room.
pub(crate) const QUESTION_QUEUE: usize = 16;

/// What only the driver can answer.
#[derive(Debug)]
pub(crate) enum Question {
    /// Up to `limit` backends whose UID follows `after`, with their gates.
    Backends {
        workload: WorkloadName,
        after: String,
        limit: usize,
        reply: oneshot::Sender<Vec<Explanation>>,
    },
    /// Up to `limit` of the nodes that do not answer, and as many verdicts.
    Nodes { limit: usize, reply: oneshot::Sender<Option<NodeReport>> },
}

#[derive(Debug)]
pub(crate) struct Service {
    hub: Hub,
    questions: mpsc::Sender<Question>,
    problems: Problems,
    clock: Clock,
    streams: Quota,
    turns: SnapshotTurns,
    nudging: bool,
}

impl Service {
    pub(crate) fn new(
        hub: Hub,
        questions: mpsc::Sender<Question>,
        problems: Problems,
        clock: Clock,
        nudging: bool,
    ) -> Self {
        Self {
            hub,
            questions,
            problems,
            clock,
            streams: Quota::new(MAX_STREAMS, "streams of backends"),
            turns: SnapshotTurns::default(),
            nudging,
        }
    }

    async fn ask<T>(
        &self,
        question: impl FnOnce(oneshot::Sender<T>) -> Question,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.questions.send(question(reply)).await.map_err(|_| Refusal::Draining)?;
        answer.await.map_err(|_| Refusal::Draining)
    }

    pub(crate) fn into_server(self) -> Budgeted<BackendTrackerServer<Self>> {
        let budget = self.hub.budget().clone();
        let server = BackendTrackerServer::new(self);
        Budgeted::new(server.max_decoding_message_size(TRACKER_REQUEST_BYTES), budget)
    }
}

#[tonic::async_trait]
impl BackendTracker for Service {
    type WatchBackendsStream = Streamed<WatchBackendsResponse>;

    async fn watch_backends(
        &self,
        request: Request<WatchBackendsRequest>,
    ) -> Result<Response<Self::WatchBackendsStream>, Status> {
        let (caller, account) = (Caller::of(&request)?, Account::of(&request)?);
        let scope = match request.into_inner().scope {
            Some(watch_backends_request::Scope::Workload(name)) => {
                Scope::Workload(workload(&name)?)
            }
            Some(watch_backends_request::Scope::Namespace(name)) => namespace(name)?,
            None => Scope::Everything,
        };
        caller.check(scope.namespace())?;
        let permit = self.streams.take(&caller, 1)?;
        let is_wide = !matches!(scope, Scope::Workload(_));
        let stream = BackendStream::new(&self.hub, scope, account, self.clock, permit)?;
        Ok(streamed(self.turns.pace(stream, is_wide)))
    }

    async fn explain_workload(
        &self,
        request: Request<ExplainWorkloadRequest>,
    ) -> Result<Response<ExplainWorkloadResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let workload = workload(&request.workload)?;
        caller.check(Some(workload.namespace()))?;
        let page_size = page_size(request.page_size)?;
        let stale = self.hub.is_stale(&Scope::Workload(workload.clone()))?;

        // One more than a page shows whether there is another.
        let (after, limit) = (request.page_token, page_size + 1);
        let mut page =
            self.ask(|reply| Question::Backends { workload, after, limit, reply }).await?;
        let next_page_token =
            end_page(&mut page, page_size, |last| last.view.identity.uid.to_string());
        Ok(Response::new(ExplainWorkloadResponse {
            next_page_token,
            backends: page.iter().map(|one| encode::explanation(one, self.clock)).collect(),
            stale,
            stale_reason: self.hub.stale_reason(stale),
        }))
    }

    async fn list_workloads(
        &self,
        request: Request<ListWorkloadsRequest>,
    ) -> Result<Response<ListWorkloadsResponse>, Status> {
        let caller = Caller::of(&request)?;
        let ListWorkloadsRequest { namespace: name, page_size: size, page_token } =
            request.into_inner();
        let scope = if name.is_empty() { Scope::Everything } else { namespace(name)? };
        caller.check(scope.namespace())?;
        let after =
            (!page_token.is_empty()).then(|| page_token.parse::<WorkloadName>()).transpose();
        let after =
            after.map_err(|_| invalid_argument("page_token", "expected a next_page_token"))?;
        let (size, stale) = (page_size(size)?, self.hub.is_stale(&scope)?);
        let mut workloads = self.hub.workloads(&scope, after.as_ref(), size + 1);
        let next_page_token = end_page(&mut workloads, size, |last| last.workload.clone());
        let (problems, problem_count) = self.problems.list(scope.namespace(), MAX_PROBLEMS);
        // Nodes are in no namespace, so only a caller who may read all learns of them.
        let nodes = match (&scope, after) {
            (Scope::Everything, None) => {
                self.ask(|reply| Question::Nodes { limit: MAX_NODES, reply }).await?
            }
            _ => None,
        };
        Ok(Response::new(ListWorkloadsResponse {
            lost_nodes: nodes.map(|report| lost_nodes(&report, self.clock)),
            problems,
            problem_count: i32::try_from(problem_count).unwrap_or(i32::MAX),
            workloads,
            next_page_token,
            stale,
            stale_reason: self.hub.stale_reason(stale),
            nudging: self.nudging,
            nodes_ignoring_nudges: match scope {
                Scope::Everything => self.hub.nodes_ignoring_nudges(),
                _ => Vec::new(),
            },
        }))
    }
}

fn page_size(asked: i32) -> Result<usize, Status> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) => Ok(size.min(MAX_PAGE_SIZE)),
        Err(_) => Err(invalid_argument("page_size", "must not be negative")),
    }
}

/// Cuts `items` to `size`, and returns the next page's token if that left any out.
fn end_page<T>(items: &mut Vec<T>, size: usize, token: impl Fn(&T) -> String) -> String {
    let has_more = items.len() > size;
    items.truncate(size);
    items.last().filter(|_| has_more).map(token).unwrap_or_default()
}

fn namespace(name: String) -> Result<Scope, Status> {
    check_namespace(&name).map_err(|error| invalid_argument("namespace", error))?;
    Ok(Scope::Namespace(name))
}

fn workload(name: &str) -> Result<WorkloadName, Status> {
    name.parse().map_err(|error| invalid_argument("workload", error))
}
