//! The planner's calls, from request to response, without any I/O.

use readyline_proto::v1::{
    CompilePodResponse, CompileRequest, CompileResponse, Diagnostic, KnativeOutcome, ManifestFile,
    PlanOptions, ProbeModel, RecompileResponse, RenderRequest, RenderResponse, WorkloadPlan,
};

use crate::{
    Code, Error, Limit,
    admission::{Admitted, admit},
    annotations::Annotations,
    cluster::Cluster,
    diagnose::{self, Services, Subject},
    document::{self, ReadError, Source, Value},
    findings::Findings,
    gates,
    limits::{self, Budget},
    manifest::{Input, Object, POD, Workload},
    model, timeline,
    version::PLANNER_VERSION,
};

/// Plans every workload in the request's files. What is wrong with a manifest is in the response.
pub fn compile(request: &CompileRequest) -> Result<CompileResponse, Error> {
    let (sources, mut call) = Call::start(&request.files, request.options.as_ref())?;
    let input = Input::read(&sources, &call.cluster, &mut call.budget)?;
    let services = Services::index(&input.services);
    // Each tree is freed as soon as it is planned, and its memory goes to the next plans.
    let workloads = (input.workloads.into_iter())
        .map(|object| call.plan(&object, &services, request.include_models))
        .collect::<Result<_, _>>()?;
    Ok(CompileResponse {
        workloads,
        diagnostics: input.diagnostics,
        skipped_objects: input.skipped,
        planner_version: PLANNER_VERSION.to_owned(),
    })
}

/// Shows the Pod of every deployable workload in the request's files as the kubelet will see it.
pub fn render(request: &RenderRequest) -> Result<RenderResponse, Error> {
    let (sources, mut call) = Call::start(&request.files, request.options.as_ref())?;
    let input = Input::read(&sources, &call.cluster, &mut call.budget)?;
    let mut response = RenderResponse {
        pods_json: Vec::new(),
        diagnostics: input.diagnostics,
        skipped_objects: input.skipped,
    };
    for object in &input.workloads {
        let mut findings = Findings::default();
        match call.admit(object, &mut findings)? {
            (_, Some(_)) if object.root.count() > limits::RENDERED_VALUES => {
                return Err(Error::limit(Limit::Rendered, object.source, object.root.offset));
            }
            (workload, Some(admitted)) => {
                response
                    .pods_json
                    .push(crate::render::pod(&workload, &admitted, &call.cluster).to_string());
            }
            (_, None) => response.diagnostics.extend(call.diagnostics(object, findings, &[])?),
        }
    }
    Ok(response)
}

/// Plans a live Pod. The API server has admitted it, so nothing in its spec is refused.
pub fn compile_pod(pod_json: &str) -> Result<CompilePodResponse, Error> {
    let invalid = |problem: String| Error::Invalid { field: "pod_json", problem };
    let root = document::read_json(pod_json).map_err(|error| match error {
        ReadError::Limit(_, limit) => invalid(limit.to_string()),
        ReadError::Syntax(offset, cause) => {
            invalid(format!("not valid JSON at byte {offset}: {cause}"))
        }
        ReadError::Template(_) => invalid("not valid JSON".to_owned()),
    })?;
    if !matches!(root.get("spec").value, Value::Map(_)) {
        return Err(invalid("not a Pod: it has no spec".to_owned()));
    }
    let mut unreported = Findings::default();
    let (workload, spec) = Workload::decode(POD, &root, &mut unreported);
    let model = model::of_pod(&spec, &Annotations::read(&workload, &spec, &mut unreported));
    Ok(CompilePodResponse {
        plan: Some(gates::plan(&model)),
        model: Some(model),
        planner_version: PLANNER_VERSION.to_owned(),
    })
}

/// Plans stored models again, in their order.
pub fn recompile(models: &[ProbeModel]) -> Result<RecompileResponse, Error> {
    if models.len() > limits::RECOMPILED_MODELS {
        let problem = format!("more than the limit of {} models", limits::RECOMPILED_MODELS);
        return Err(Error::Invalid { field: "models", problem });
    }
    let plans = models.iter().map(gates::plan).collect();
    Ok(RecompileResponse { plans, planner_version: PLANNER_VERSION.to_owned() })
}

/// What lasts for one request.
struct Call {
    cluster: Cluster,
    budget: Budget,
}

impl Call {
    fn start<'f>(
        files: &'f [ManifestFile],
        options: Option<&PlanOptions>,
    ) -> Result<(Vec<Source<'f>>, Self), Error> {
        let cluster = Cluster::new(options.unwrap_or(&PlanOptions::default()))?;
        if files.is_empty() {
            return Err(Error::Invalid {
                field: "files",
                problem: "give at least one file".to_owned(),
            });
        }
        if files.iter().any(|file| file.name.len() > limits::FILE_NAME_BYTES) {
            let problem = format!(
                "a file's name is longer than the limit of {} bytes",
                limits::FILE_NAME_BYTES
            );
            return Err(Error::Invalid { field: "files", problem });
        }
        if files.iter().map(|file| document::file_bytes(file).len()).sum::<usize>()
            > limits::INPUT_BYTES
        {
            return Err(Error::Invalid { field: "files", problem: Limit::InputBytes.to_string() });
        }
        Ok((files.iter().map(Source::new).collect(), Self { cluster, budget: Budget::default() }))
    }

    fn admit<'a>(
        &mut self,
        object: &'a Object<'a>,
        findings: &mut Findings,
    ) -> Result<(Workload<'a>, Option<Admitted<'a>>), Error> {
        let (workload, spec) = Workload::decode(object.kind, &object.root, findings);
        (self.budget.spend_containers(spec.all_containers().count()))
            .map_err(|limit| Error::limit(limit, object.source, object.root.offset))?;
        let admitted = admit(object, &workload, spec, &self.cluster, findings);
        Ok((workload, admitted))
    }

    fn plan<'a>(
        &mut self,
        object: &'a Object<'a>,
        services: &Services<'a>,
        include_model: bool,
    ) -> Result<WorkloadPlan, Error> {
        let mut findings = Findings::default();
        let (workload, admitted) = self.admit(object, &mut findings)?;
        let mut planned = WorkloadPlan {
            api_version: object.api_version.clone(),
            kind: object.kind.name.to_owned(),
            namespace: workload.namespace.to_owned(),
            name: workload.name.to_owned(),
            file: object.source.name.to_owned(),
            line: object.source.position(object.root.offset).line,
            deployable: Some(admitted.is_some()),
            ..WorkloadPlan::default()
        };
        let Some(admitted) = admitted else {
            planned.diagnostics = self.diagnostics(object, findings, &[])?;
            return Ok(planned);
        };

        let annotations = Annotations::read(&workload, &admitted.spec, &mut findings);
        let model = match &admitted.knative {
            Some(pod) => model::of_knative_manifest(&admitted.spec, pod, &annotations),
            None => model::of_pod(&admitted.spec, &annotations),
        };
        let mut plan = gates::plan(&model);
        let subject = Subject {
            workload: &workload,
            admitted: &admitted,
            model: &model,
            plan: &plan,
            cluster: &self.cluster,
            services: services.selecting(&workload),
        };
        diagnose::run(&subject, &mut findings);
        planned.timeline = Some(timeline::of(&subject, findings.is_never_ready()));
        planned.diagnostics = self.diagnostics(object, findings, &annotations.ignored)?;
        planned.knative = (model.knative.as_ref()).map(|_| KnativeOutcome {
            probe_optimization: Some(gates::allows_probe_optimization(&model)),
        });
        if include_model {
            planned.model = Some(model);
        } else {
            plan.redact();
        }
        planned.plan = Some(plan);
        Ok(planned)
    }

    /// The findings that are not silenced, in the order of the file.
    fn diagnostics(
        &mut self,
        object: &Object<'_>,
        findings: Findings,
        ignored: &[Code],
    ) -> Result<Vec<Diagnostic>, Error> {
        let is_silenced = |code| ignored.contains(&code) || self.cluster.ignored.contains(&code);
        let mut diagnostics: Vec<Diagnostic> = (findings.into_shown(is_silenced).into_iter())
            .map(|finding| {
                let offset = object.root.locate(&finding.path);
                finding.at(object.source, offset)
            })
            .collect();
        diagnostics.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        (self.budget.spend_diagnostics(diagnostics.len()))
            .map_err(|limit| Error::limit(limit, object.source, object.root.offset))?;
        Ok(diagnostics)
    }
}
