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
use readyline_serve::{Server, catch_panic, invalid_argument};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::{
    compile::{compile, compile_pod, recompile, render},
    error::Error,
    version::PLANNER_VERSION,
};

/// A call can hold many times its request in memory, so few run at once even on a large machine.
const MOST_CALLS_AT_ONCE: usize = 4;

/// Adds the `ProbePlanner` service to `server`.
pub fn add_to(server: &mut Server) {
    let at_once = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_CALLS_AT_ONCE);
    let planner = Planner { manifests: Workers::new(at_once), pods: Workers::new(at_once) };
    server.add(ProbePlannerServer::new(planner).max_decoding_message_size(MANIFEST_REQUEST_BYTES));
}

/// A starting Pod waits for its plan, so it never queues behind someone's large files.
struct Planner {
    manifests: Workers,
    pods: Workers,
}

/// Runs a bounded number of calls off the async threads.
struct Workers(Arc<Semaphore>);

impl Workers {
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
        // A panic fails only this call. Callers retry, so otherwise one manifest or Pod that the
        // planner cannot handle would end every replica in turn.
        let outcome = tokio::task::spawn_blocking(move || (catch_panic(work), permit).0).await;
        let outcome = (outcome.ok().flatten())
            .ok_or_else(|| Status::internal("the planner failed; its log has the cause"))?;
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
        self.manifests.run(move || recompile(&request.get_ref().models)).await
    }

    async fn get_planner_version(
        &self,
        _: Request<GetPlannerVersionRequest>,
    ) -> Result<Response<GetPlannerVersionResponse>, Status> {
        Ok(Response::new(GetPlannerVersionResponse { planner_version: PLANNER_VERSION.to_owned() }))
    }
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    use clap::{Args, FromArgMatches};
    use readyline_serve::{TelemetryOptions, run_main};

    use super::*;

    /// The test runs itself again, since what a panic does is set for the whole process.
    #[test]
    fn a_panic_fails_one_call_and_the_process_goes_on() {
        if env::var_os("IS_CHILD").is_some() {
            let flags = TelemetryOptions::augment_args(clap::Command::new("test"))
                .get_matches_from(["test"]);
            run_main("test", &TelemetryOptions::from_arg_matches(&flags).unwrap(), async {
                let workers = Workers::new(1);
                let failed = workers.run::<()>(|| panic!("a bug in a rule")).await.unwrap_err();
                assert_eq!(failed.code(), tonic::Code::Internal);
                assert_eq!(workers.run(|| Ok(7)).await.unwrap().into_inner(), 7);
                Ok(())
            });
            return;
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap()]);
        let output = child.env_clear().env("IS_CHILD", "1").output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && log.contains("a bug in a rule"), "{log}");
    }
}
