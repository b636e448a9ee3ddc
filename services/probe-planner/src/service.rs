//! The gRPC service.

use std::{num::NonZero, sync::Arc, thread};

use readyline_proto::{
    limits::MANIFEST_REQUEST_BYTES,
    v1::{
        CompilePodRequest, CompilePodResponse, CompileRequest, CompileResponse,
        GetPlannerVersionRequest, GetPlannerVersionResponse, RecompileRequest, RecompileResponse,
        RenderRequest, RenderResponse,
        probe_planner_server::{ProbePlanner, ProbePlannerServer},
    },
};
use readyline_serve::{Server, invalid_argument};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::{
    Error,
    compile::{compile, compile_pod, render},
    gates::{self, PLANNER_VERSION},
    limits::RECOMPILED_MODELS,
};

/// A call can hold many times its request in memory, so few run at once even on a large machine.
const MOST_CALLS_AT_ONCE: usize = 4;

/// Adds the `ProbePlanner` service to `server`.
pub fn add_to(server: &mut Server) {
    let at_once = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_CALLS_AT_ONCE);
    let planner = Planner { manifests: Lane::new(at_once), pods: Lane::new(at_once) };
    server.add(ProbePlannerServer::new(planner).max_decoding_message_size(MANIFEST_REQUEST_BYTES));
}

/// A starting Pod waits for its plan, so it never queues behind someone's large files.
struct Planner {
    manifests: Lane,
    pods: Lane,
}

/// Runs a bounded number of calls off the async threads.
struct Lane(Arc<Semaphore>);

impl Lane {
    fn new(at_once: usize) -> Self {
        Self(Arc::new(Semaphore::new(at_once)))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<Response<T>, Status> {
        let permit = self
            .0
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| Status::unavailable("the planner is stopping"))?;
        // The permit goes with the work, which runs on even if the caller hangs up.
        let outcome =
            tokio::task::spawn_blocking(move || (work(), permit).0).await.map_err(|error| {
                tracing::error!("a call failed: {error}");
                Status::internal("the planner failed; its log has the cause")
            })?;
        outcome.map(Response::new).map_err(|error| invalid_argument(error.field(), error))
    }
}

#[tonic::async_trait]
impl ProbePlanner for Planner {
    async fn compile(
        &self,
        request: Request<CompileRequest>,
    ) -> Result<Response<CompileResponse>, Status> {
        self.manifests.run(move || compile(request.get_ref())).await
    }

    async fn render(
        &self,
        request: Request<RenderRequest>,
    ) -> Result<Response<RenderResponse>, Status> {
        self.manifests.run(move || render(request.get_ref())).await
    }

    async fn compile_pod(
        &self,
        request: Request<CompilePodRequest>,
    ) -> Result<Response<CompilePodResponse>, Status> {
        self.pods.run(move || compile_pod(&request.get_ref().pod_json)).await
    }

    async fn recompile(
        &self,
        request: Request<RecompileRequest>,
    ) -> Result<Response<RecompileResponse>, Status> {
        let models = request.into_inner().models;
        if models.len() > RECOMPILED_MODELS {
            return Err(invalid_argument(
                "models",
                format_args!("more than the limit of {RECOMPILED_MODELS} models"),
            ));
        }
        let recompile = move || {
            let plans = models.iter().map(gates::plan).collect();
            Ok(RecompileResponse { plans, planner_version: PLANNER_VERSION.to_owned() })
        };
        self.manifests.run(recompile).await
    }

    async fn get_planner_version(
        &self,
        _: Request<GetPlannerVersionRequest>,
    ) -> Result<Response<GetPlannerVersionResponse>, Status> {
        Ok(Response::new(GetPlannerVersionResponse { planner_version: PLANNER_VERSION.to_owned() }))
    }
}
