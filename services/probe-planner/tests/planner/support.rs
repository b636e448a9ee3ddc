//! Builds small manifests, and plans them.

use readyline_probe_planner::compile;
use readyline_proto::v1::{
    CompileRequest, CompileResponse, ManifestFile, PlanOptions, Severity, WorkloadPlan,
    manifest_file::Source,
};

pub(crate) const SIDECAR_PROBES: &str = "multi-container-probing=enabled";

pub(crate) fn files(content: impl AsRef<[u8]>) -> Vec<ManifestFile> {
    vec![ManifestFile {
        name: "in.yaml".into(),
        source: Some(Source::Content(content.as_ref().into())),
    }]
}

/// Reads words such as `1.28`, `kubelet=1.25`, `ignore=CODE`, `enable=CODE` and `FEATURE=enabled`.
pub(crate) fn options(words: &str) -> PlanOptions {
    let mut options = PlanOptions::default();
    for word in words.split_whitespace() {
        match word.split_once('=') {
            None => options.kubernetes_version = word.into(),
            Some(("kubelet", version)) => options.kubelet_version = version.into(),
            Some(("ignore", code)) => options.ignored_codes.push(code.into()),
            Some(("enable", code)) => options.enabled_codes.push(code.into()),
            Some((name, value)) => _ = options.features.insert(name.into(), value.into()),
        }
    }
    options
}

pub(crate) fn request(content: impl AsRef<[u8]>, cluster: &str) -> CompileRequest {
    CompileRequest { files: files(content), options: Some(options(cluster)), include_models: true }
}

pub(crate) fn response(content: impl AsRef<[u8]>) -> CompileResponse {
    compile(&request(content, "")).unwrap()
}

/// The only workload in `manifest`.
#[track_caller]
pub(crate) fn planned(manifest: &str, cluster: &str) -> WorkloadPlan {
    let mut response = compile(&request(manifest, cluster)).unwrap();
    assert_eq!((response.workloads.len(), &response.diagnostics), (1, &vec![]), "{manifest}");
    response.workloads.remove(0)
}

#[track_caller]
pub(crate) fn codes(manifest: &str, cluster: &str) -> Vec<String> {
    planned(manifest, cluster).diagnostics.into_iter().map(|found| found.code).collect()
}

/// The codes of errors and warnings.
#[track_caller]
pub(crate) fn alarms(manifest: &str, cluster: &str) -> Vec<String> {
    let diagnostics = planned(manifest, cluster).diagnostics.into_iter();
    diagnostics.filter(|found| found.severity() != Severity::Note).map(|found| found.code).collect()
}

/// Asserts that `wrong` draws `code`, and that its look-alikes draw neither it nor any alarm.
#[track_caller]
pub(crate) fn tells_apart(code: &str, cluster: &str, wrong: &[String], right: &[String]) {
    for manifest in wrong {
        let found = codes(manifest, cluster);
        assert!(found.iter().any(|found| found == code), "no {code} in {found:?} for {manifest}");
    }
    for manifest in right {
        assert!(
            !codes(manifest, cluster).iter().any(|found| found == code),
            "{code} for {manifest}"
        );
        assert_eq!(alarms(manifest, cluster), [""; 0], "{manifest}");
    }
}

fn template(api_version: &str, kind: &str, annotations: &str, spec: &str) -> String {
    format!(
        "apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: cart}}\nspec:\n  template:\n    \
         metadata: {{labels: {{app: cart}}, annotations: {{{annotations}}}}}\n    spec: {{{spec}}}\n"
    )
}

/// A Deployment whose pod spec has these entries, in flow style.
pub(crate) fn deployment(spec: &str) -> String {
    annotated("", spec)
}

pub(crate) fn annotated(annotations: &str, spec: &str) -> String {
    template("apps/v1", "Deployment", annotations, spec)
}

/// A Deployment with one container, whose port 8080 is named `web`, and which has these entries.
pub(crate) fn app(entries: &str) -> String {
    deployment(&format!(
        "containers: [{{name: app, ports: [{{name: web, containerPort: 8080}}], {entries}}}]"
    ))
}

/// A Knative Service whose serving container, on port 3000, has these entries.
pub(crate) fn knative(entries: &str) -> String {
    template(
        "serving.knative.dev/v1",
        "Service",
        "",
        &format!("containers: [{{name: app, ports: [{{containerPort: 3000}}], {entries}}}]"),
    )
}

pub(crate) fn knative_with_sidecar(entries: &str, sidecar: &str) -> String {
    knative(&format!("{entries}}}, {{name: side, {sidecar}"))
}

/// `workload`, and a Service that selects it and has these entries in its spec.
pub(crate) fn behind_service(workload: &str, spec: &str) -> String {
    format!(
        "{workload}---\napiVersion: v1\nkind: Service\nmetadata: {{name: front}}\nspec: {{selector: {{app: cart}}, {spec}}}\n"
    )
}

/// A manifest for each probe kind, in a regular container and in a native sidecar. `entries` are
/// the container's others, and `probe` the probe's.
pub(crate) fn everywhere(entries: &str, probe: &str) -> Vec<String> {
    let in_both = |kind| {
        let container = format!("{{name: app, {entries}, {kind}: {{{probe}}}}}");
        let sidecar = container.replace("name: app", "name: app, restartPolicy: Always");
        [
            deployment(&format!("containers: [{container}]")),
            deployment(&format!("initContainers: [{sidecar}], containers: [{{name: main}}]")),
        ]
    };
    ["startupProbe", "readinessProbe", "livenessProbe"].into_iter().flat_map(in_both).collect()
}

pub(crate) const WEB: &str = "ports: [{name: web, containerPort: 8080}]";

/// The same for each hook.
pub(crate) fn in_hooks(entries: &str, handler: &str) -> Vec<String> {
    let hooked = |hook| {
        deployment(&format!(
            "containers: [{{name: app, {entries}, lifecycle: {{{hook}: {{{handler}}}}}}}]"
        ))
    };
    ["postStart", "preStop"].map(hooked).into()
}

/// What the linter makes of these (name, text) files, found in a folder or else named.
pub(crate) fn checked(files: &[(&str, &str)], are_found: bool) -> CompileResponse {
    let file = |&(name, text): &(&str, &str)| ManifestFile {
        name: name.into(),
        source: Some(Source::Text(text.into())),
    };
    let request =
        CompileRequest { files: files.iter().map(file).collect(), ..CompileRequest::default() };
    readyline_probe_planner::check(&request, |_| are_found, || {}).unwrap()
}

/// The codes of all errors and warnings.
pub(crate) fn all_alarms(response: &CompileResponse) -> Vec<&str> {
    let all = response
        .diagnostics
        .iter()
        .chain(response.workloads.iter().flat_map(|workload| &workload.diagnostics));
    all.filter(|found| found.severity() != Severity::Note).map(|found| &*found.code).collect()
}
