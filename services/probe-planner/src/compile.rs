//! The planner's calls, from request to response, without any I/O.

use readyline_proto::v1::{
    CompilePodResponse, CompileRequest, CompileResponse, Diagnostic, KnativeOutcome, ManifestFile,
    PlanOptions, ProbeModel, RecompileResponse, RenderRequest, RenderResponse, WorkloadPlan,
};

use crate::{
    Code, Error, Limit,
    admission::{Admitted, admit},
    annotations::{self, Annotations},
    cluster::Cluster,
    diagnose::{self, Services, Subject, TrackedNames},
    document::{self, ReadError, Source, Value},
    findings::Findings,
    gates,
    limits::{self, Budget},
    manifest::{Folders, Input, Object, POD, ServiceObject, Workload},
    model, timeline,
    version::PLANNER_VERSION,
};

/// Plans every workload in the request's files. What is wrong with a manifest is in the response.
pub fn compile(request: &CompileRequest) -> Result<CompileResponse, Error> {
    let (sources, call) = Call::start(&request.files, request.options.as_ref(), |_| false)?;
    call.plan_all(&sources, None, request.include_models, &mut || {})
}

/// As [`compile`], for a linter. It also checks the containers in Templates and custom resources,
/// and skips what is not a manifest among the files that `is_found` says were found in a folder.
/// `progress` is called each time a file has been read.
pub fn check(
    request: &CompileRequest,
    is_found: impl Fn(&str) -> bool,
    mut progress: impl FnMut(),
) -> Result<CompileResponse, Error> {
    let (sources, call) = Call::start(&request.files, request.options.as_ref(), &is_found)?;
    let folders = Folders::survey(&sources, is_found);
    call.plan_all(&sources, Some(&folders), request.include_models, &mut progress)
}

/// The findings in an object that the API server has admitted. They repeat no variable's value.
#[cfg(feature = "server")]
pub(crate) fn check_live(
    file: &ManifestFile,
    options: &PlanOptions,
) -> Result<Vec<Diagnostic>, Error> {
    let (sources, mut call) = Call::start(std::slice::from_ref(file), Some(options), |_| false)?;
    call.cluster.is_live = true;
    let response = call.plan_all(&sources, Some(&Folders::default()), false, &mut || {})?;
    let deployable = response.workloads.into_iter().filter(WorkloadPlan::deployable);
    Ok(deployable.flat_map(|workload| workload.diagnostics).collect())
}

/// Shows the Pod of every deployable workload in the request's files as the kubelet will see it.
pub fn render(request: &RenderRequest) -> Result<RenderResponse, Error> {
    let (sources, mut call) = Call::start(&request.files, request.options.as_ref(), |_| false)?;
    let input = Input::read(&sources, None, &call.cluster, &mut call.budget, &mut || {})?;
    let mut response = RenderResponse {
        pods_json: Vec::new(),
        diagnostics: input.diagnostics,
        skipped_objects: input.skipped_kinds.values().sum(),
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
        is_found: impl Fn(&str) -> bool,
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
        let named = files.iter().filter(|file| !is_found(&file.name));
        if named.map(|file| document::file_bytes(file).len()).sum::<usize>() > limits::INPUT_BYTES {
            return Err(Error::Invalid { field: "files", problem: Limit::InputBytes.to_string() });
        }
        Ok((files.iter().map(Source::new).collect(), Self { cluster, budget: Budget::default() }))
    }

    fn plan_all<'s>(
        mut self,
        sources: &'s [Source<'s>],
        folders: Option<&'s Folders<'s>>,
        include_models: bool,
        progress: &mut dyn FnMut(),
    ) -> Result<CompileResponse, Error> {
        let mut input = Input::read(sources, folders, &self.cluster, &mut self.budget, progress)?;
        let services = Services::index(&input.services, &input.workloads);
        input.diagnostics.extend(self.check_services(&input.services, &input.workloads));
        let mut workloads = Vec::with_capacity(input.workloads.len());
        // Each tree is freed as soon as it is planned, and its memory goes to the next plans.
        for object in input.workloads {
            match self.plan(&object, &services, include_models)? {
                Some(planned) => workloads.push(planned),
                None => {
                    *input
                        .skipped_kinds
                        .entry(format!("{} with placeholders", object.kind.name))
                        .or_default() += 1
                }
            }
        }
        Ok(CompileResponse {
            workloads,
            diagnostics: input.diagnostics,
            skipped_objects: input.skipped_kinds.values().sum(),
            skipped_kinds: input.skipped_kinds,
            skipped_files: input.skipped_files,
            charts: folders.map(Folders::charts).unwrap_or_default(),
            overlays: folders.map(Folders::overlays).unwrap_or_default(),
            planner_version: PLANNER_VERSION.to_owned(),
        })
    }

    fn check_services(
        &self,
        services: &[ServiceObject<'_>],
        workloads: &[Object<'_>],
    ) -> Vec<Diagnostic> {
        if services.is_empty() {
            return Vec::new();
        }
        let names = TrackedNames::of(workloads);
        let check = |service: &ServiceObject<'_>| {
            let finding = names.check(service).filter(|found| {
                !self.cluster.ignored.contains(&found.code)
                    && !annotations::silences(&service.root, found.code)
            })?;
            let offset = service.root.locate(&finding.path);
            Some(finding.at(service.source, offset))
        };
        services.iter().filter_map(check).collect()
    }

    fn admit<'a>(
        &mut self,
        object: &'a Object<'a>,
        findings: &mut Findings,
    ) -> Result<(Workload<'a>, Option<Admitted<'a>>), Error> {
        let (workload, spec) = object.decode(findings);
        (self.budget.spend_containers(spec.all_containers().count()))
            .map_err(|limit| Error::limit(limit, object.source, object.root.offset))?;
        let admitted = admit(object, &workload, spec, &self.cluster, findings);
        Ok((workload, admitted))
    }

    /// `None` if placeholders stand where the rules need values.
    fn plan<'a>(
        &mut self,
        object: &'a Object<'a>,
        services: &Services<'a>,
        include_model: bool,
    ) -> Result<Option<WorkloadPlan>, Error> {
        let mut findings = Findings::default();
        let (workload, admitted) = self.admit(object, &mut findings)?;
        let mut planned = WorkloadPlan {
            api_version: object.api_version.clone(),
            kind: object.kind_name().to_owned(),
            namespace: workload.namespace.to_owned(),
            name: workload.name.to_owned(),
            file: object.source.name.to_owned(),
            line: object.source.position(object.root.offset).line,
            deployable: Some(admitted.is_some()),
            embedded_path: object.embedded_path.clone(),
            origin: object.origin().to_owned(),
            ..WorkloadPlan::default()
        };
        let Some(admitted) = admitted else {
            findings.discard(|found| object.is_about_placeholder(found));
            if findings.refusals() == 0 {
                return Ok(None);
            }
            planned.diagnostics = self.diagnostics(object, findings, &[])?;
            return Ok(Some(planned));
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
            services: services.selecting(object),
        };
        diagnose::run(&subject, &mut findings);
        findings
            .discard(|found| object.is_about_placeholder(found) || object.patch_may_mend(found));
        let lost_seconds = findings.lost_seconds;
        planned.timeline = Some(timeline::of(&subject, findings.is_never_ready()));
        planned.diagnostics = self.diagnostics(object, findings, &annotations.ignored)?;
        let is_waste = |code: &str| {
            matches!(Code::named(code), Some(Code::LongInitialDelay | Code::SlowStartupProbe))
        };
        if planned.diagnostics.iter().any(|shown| is_waste(&shown.code)) {
            planned.lost_seconds = lost_seconds;
        }
        planned.knative = (model.knative.as_ref()).map(|_| KnativeOutcome {
            probe_optimization: Some(gates::allows_probe_optimization(&model)),
        });
        if include_model {
            planned.model = Some(model);
        } else {
            plan.redact();
        }
        planned.plan = Some(plan);
        Ok(Some(planned))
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
            .map(|finding| object.diagnostic(finding))
            .collect();
        diagnostics.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        (self.budget.spend_diagnostics(diagnostics.len()))
            .map_err(|limit| Error::limit(limit, object.source, object.root.offset))?;
        Ok(diagnostics)
    }
}
