//! A planner that speaks the real protocol and reads a toy language.
//!
//! Each line of a file is `NAMESPACE/NAME PORT [HEADER_BYTES]`, or anything else, which is an error.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use readyline_proto::{
    limits,
    v1::{
        manifest_file::Source,
        probe::Handler,
        probe_planner_server::{ProbePlanner, ProbePlannerServer},
        *,
    },
};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::{Request, Response, Status, transport::Server};

/// Every probe has a header whose value starts with this.
pub(crate) const SECRET: &str = "hunter2";
/// Recompile refuses a model with this port.
pub(crate) const REFUSED_PORT: i32 = 13;

#[derive(Clone)]
pub(crate) struct FakePlanner {
    pub(crate) address: SocketAddr,
    /// `None` while it is down.
    version: Arc<Mutex<Option<&'static str>>>,
}

impl FakePlanner {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let planner = Self { address, version: Arc::new(Mutex::new(Some("one"))) };
        let service = ProbePlannerServer::new(planner.clone())
            .max_decoding_message_size(limits::MANIFEST_REQUEST_BYTES);
        let incoming =
            futures_util::TryStreamExt::inspect_ok(TcpListenerStream::new(listener), |socket| {
                socket.set_nodelay(true).unwrap();
            });
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        planner
    }

    pub(crate) fn set_version(&self, version: Option<&'static str>) {
        *self.version.lock().unwrap() = version;
    }

    fn version(&self) -> Result<String, Status> {
        let version = *self.version.lock().unwrap();
        version.map(str::to_owned).ok_or_else(|| Status::unavailable("down"))
    }
}

fn model(port: i32, header_bytes: usize) -> ProbeModel {
    let value = SECRET.to_owned() + &"x".repeat(header_bytes);
    let headers = vec![HttpHeader { name: "Authorization".to_owned(), value, redacted: false }];
    let get = HttpGetAction { port, headers, ..Default::default() };
    let container = Container {
        name: "app".to_owned(),
        ports: vec![Port { name: String::new(), number: port }],
        readiness_probe: Some(Probe { handler: Some(Handler::HttpGet(get)), ..Default::default() }),
        ..Default::default()
    };
    ProbeModel { containers: vec![container], ..Default::default() }
}

/// Each gate's reason is the version that compiled it.
fn plan(model: &ProbeModel, version: &str) -> Plan {
    let app = &model.containers[0];
    let gate = |id: &str, kind: GateKind, judge: Judge| Gate {
        id: id.to_owned(),
        kind: kind.into(),
        judge: judge.into(),
        reason: version.to_owned(),
        probe: app.readiness_probe.clone().filter(|_| judge == Judge::Tracker),
        ..Default::default()
    };
    Plan {
        serving_port: app.ports[0].number,
        gates: vec![
            gate("app/running", GateKind::Running, Judge::Kubelet),
            gate("app/readiness", GateKind::Readiness, Judge::Tracker),
            gate("side/readiness", GateKind::Readiness, Judge::Kubelet),
        ],
        liveness_checks: vec![gate("side/liveness", GateKind::Liveness, Judge::Kubelet)],
        ..Default::default()
    }
}

fn workload(text: &str, version: &str) -> Option<WorkloadPlan> {
    let mut words = text.split(' ');
    let (namespace, name) = words.next()?.split_once('/')?;
    let port = words.next()?.parse().ok()?;
    let model = model(port, words.next().map_or(0, |bytes| bytes.parse().unwrap()));
    Some(WorkloadPlan {
        kind: "Deployment".to_owned(),
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        deployable: Some(true),
        plan: Some(plan(&model, version)),
        model: Some(model),
        ..Default::default()
    })
}

#[tonic::async_trait]
impl ProbePlanner for FakePlanner {
    async fn render(&self, _: Request<RenderRequest>) -> Result<Response<RenderResponse>, Status> {
        Err(Status::unimplemented("revision-state never renders"))
    }

    async fn compile(
        &self,
        request: Request<CompileRequest>,
    ) -> Result<Response<CompileResponse>, Status> {
        let request = request.into_inner();
        assert!(request.include_models);
        if request.options.is_some_and(|options| options.kubernetes_version == "bad") {
            return Err(readyline_serve::invalid_argument("options.kubernetes_version", "unknown"));
        }
        let mut response =
            CompileResponse { planner_version: self.version()?, ..Default::default() };
        for ManifestFile { name: file, source } in request.files {
            let Some(Source::Text(text)) = source else { continue };
            for (line, text) in (1..).zip(text.lines()) {
                let file = file.clone();
                match workload(text, &response.planner_version) {
                    Some(found) => response.workloads.push(WorkloadPlan { file, line, ..found }),
                    None => response.diagnostics.push(Diagnostic {
                        severity: Severity::Error.into(),
                        message: "cannot be read".to_owned(),
                        file,
                        line,
                        ..Default::default()
                    }),
                }
            }
        }
        Ok(Response::new(response))
    }

    async fn compile_pod(
        &self,
        request: Request<CompilePodRequest>,
    ) -> Result<Response<CompilePodResponse>, Status> {
        let planner_version = self.version()?;
        // A port, and perhaps the bytes of a header.
        let mut words = request.get_ref().pod_json.split(' ').map(|word| word.parse().unwrap());
        let model = model(words.next().unwrap(), words.next().unwrap_or(0) as usize);
        let plan = Some(plan(&model, &planner_version));
        Ok(Response::new(CompilePodResponse { model: Some(model), plan, planner_version }))
    }

    async fn recompile(
        &self,
        request: Request<RecompileRequest>,
    ) -> Result<Response<RecompileResponse>, Status> {
        let planner_version = self.version()?;
        let plans: Vec<Plan> =
            request.get_ref().models.iter().map(|model| plan(model, &planner_version)).collect();
        if plans.iter().any(|plan| plan.serving_port == REFUSED_PORT) {
            return Err(Status::invalid_argument("unlucky"));
        }
        Ok(Response::new(RecompileResponse { plans, planner_version }))
    }

    async fn get_planner_version(
        &self,
        _: Request<GetPlannerVersionRequest>,
    ) -> Result<Response<GetPlannerVersionResponse>, Status> {
        Ok(Response::new(GetPlannerVersionResponse { planner_version: self.version()? }))
    }
}
