//! Files as people and tools write them, and files that are broken.

use readyline_probe_planner::{INPUT_BYTES, compile};
use readyline_proto::v1::{Diagnostic, ProbeModel};

use crate::support::*;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: cart
spec:
  containers:
    - name: app
      ports:
        - containerPort: 8080
      readinessProbe:
        httpGet:
          path: /prêt
          port: 8080
        periodSeconds: 8
";

const JSON: &str = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "cart"}, "spec": {"containers": [
{"name": "app", "ports": [{"containerPort": 8080}], "livenessProbe": null,
 "readinessProbe": {"httpGet": {"path": "\/pr\u00eat", "port": 8080}, "periodSeconds": 8.0}}]}}"#;

fn models(content: impl AsRef<[u8]>) -> Vec<ProbeModel> {
    let response = response(content);
    assert_eq!(response.diagnostics, []);
    response.workloads.into_iter().map(|workload| workload.model.expect("deployable")).collect()
}

fn only_diagnostic(content: impl AsRef<[u8]>) -> Diagnostic {
    let response = response(content);
    let of_workloads = response.workloads.into_iter().flat_map(|workload| workload.diagnostics);
    let [only] =
        <[_; 1]>::try_from(of_workloads.chain(response.diagnostics).collect::<Vec<_>>()).unwrap();
    only
}

#[test]
fn every_way_of_saving_gives_the_same_model() {
    let marked = format!("\u{feff}{}", POD.replace('\n', "\r\n"));
    let period = |text: &str| POD.replace("periodSeconds: 8", text);
    let texts = [
        marked.clone(),
        POD.replace('\n', "\r"),
        format!("%YAML 1.1\n--- # Source: pod.yaml\n{POD}...\n---\n# nothing\n---\n"),
        JSON.into(),
        format!("Pulled: registry.example/cart:1.0\nDigest: sha256:0a\n---\n{POD}"),
        format!("---\n{JSON} # a comment makes it YAML\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n- {}", POD.replace('\n', "\n  ")),
        format!(
            r#"{{"apiVersion": "v1", "kind": "PodList", "items": [{}]}}"#,
            JSON.replace(r#""apiVersion": "v1", "kind": "Pod","#, "")
        ),
        POD.replace("containerPort: 8080", "containerPort: &port 8080")
            .replace(" port: 8080", " port: *port"),
        period("periodSeconds: 010"),
        period("periodSeconds: 08"),
        period("periodSeconds: 0x8"),
        period("periodSeconds: 0.8e1"),
        period("periodSeconds: !!int '8'"),
        period("periodSeconds: 1\n        periodSeconds: 8"),
        period("<<: {periodSeconds: 1}\n        periodSeconds: 8"),
        period("periodSeconds: 1\n        <<: [{periodSeconds: 8}, {periodSeconds: 2}]"),
    ];
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes]
        .map(|order| marked.encode_utf16().flat_map(order).collect());
    for content in texts.map(String::into_bytes).into_iter().chain(utf16) {
        assert_eq!(models(&content), models(POD), "{}", String::from_utf8_lossy(&content));
    }
    assert_eq!(models(format!("{JSON}\n{JSON}")).len(), 2);
}

#[test]
fn every_workload_kind_is_planned_and_the_rest_are_counted() {
    let template = "{template: {spec: {containers: [{name: app}]}}}";
    let object = |version, kind, spec: &str| {
        format!(
            "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}, spec: {spec}}}\n"
        )
    };
    let workloads = [
        object("apps/v1", "ReplicaSet", template),
        object("v1", "ReplicationController", template),
        object("argoproj.io/v1alpha1", "Rollout", template),
        object("apps.openshift.io/v1", "DeploymentConfig", template),
        object("batch/v1", "CronJob", &format!("{{jobTemplate: {{spec: {template}}}}}")),
        object("serving.knative.dev/v1", "Revision", "{containers: [{}]}"),
    ];
    let others = [
        object("v1", "Service", "{}"),
        object("batch.volcano.sh/v1alpha1", "Job", "{}"),
        object("argoproj.io/v1alpha1", "Rollout", "{workloadRef: {name: a}}"),
    ];
    let all = workloads.concat() + &others.concat();
    assert_eq!((models(&all).len(), response(&all).skipped_objects), (6, 3));
}

#[test]
fn a_mistake_is_named_and_placed() {
    let edit = |from, to| POD.replace(from, to);
    for (content, code, place, advice) in [
        (
            edit("readinessProbe", "readynessProbe"),
            "unknown-field",
            (10, 7),
            "did you mean \"readinessProbe\"?",
        ),
        (
            edit("periodSeconds", "period"),
            "unknown-field",
            (14, 9),
            "did you mean \"periodSeconds\"?",
        ),
        (edit("periodSeconds", "  periodSeconds"), "unknown-field", (14, 11), "a field of a probe"),
        (edit(": 8\n", ": 8s\n"), "wrong-type", (14, 9), "digits alone"),
        (edit("name: app", "name: yes"), "wrong-type", (7, 7), "in quotes"),
        (edit(" port: 8080", " port: '8080'"), "invalid-port", (13, 11), "remove the quotes"),
        (edit("          port: 8080\n", ""), "invalid-port", (11, 9), "number of the port"),
        (
            JSON.replace(r#"\u00eat", "port""#, r#"êt", "prot""#),
            "unknown-field",
            (3, 51),
            "did you mean \"port\"?",
        ),
        (edit("Pod", "pod"), "not-a-manifest", (2, 1), "did you mean \"Pod\"?"),
        (edit("Pod", "Ｐｏｄ"), "not-a-manifest", (2, 1), "ASCII"),
        (
            knative("").replace("knative", "kantive"),
            "unserved-api-version",
            (1, 1),
            "serving.knative.dev/v1",
        ),
        (
            knative("").replace("serving.knative.dev/", ""),
            "unserved-api-version",
            (1, 1),
            "serving.knative.dev/v1",
        ),
        (
            knative("").replace("serving.", ""),
            "unserved-api-version",
            (1, 1),
            "serving.knative.dev/v1",
        ),
        ("Pulled: a\nreplicas: 3".into(), "not-a-manifest", (1, 1), "apiVersion"),
        ("replicas: 3".into(), "not-a-manifest", (1, 1), "apiVersion"),
        ("# nothing\n---\n".into(), "empty-file", (1, 1), "wrote it"),
        (edit("cart", "{{ .Release.Name }}"), "unrendered-template", (4, 9), "helm template"),
        (edit("cart", "'{{ .Release.Name }}'"), "unrendered-template", (4, 3), "helm template"),
        (
            format!("{{{{- if .Values.on }}}}\n{POD}{{{{- end }}}}"),
            "unrendered-template",
            (1, 1),
            "helm template",
        ),
        (format!("```yaml\n{POD}```"), "syntax-error", (1, 1), "Markdown"),
        (JSON.replace("8.0}}]}}", "8"), "syntax-error", (3, 88), "brackets"),
    ] {
        let found = only_diagnostic(&content);
        assert_eq!((&*found.code, (found.line, found.column)), (code, place), "{content}");
        assert!(found.fix.contains(advice), "{found:?}");
    }
}

#[test]
fn a_broken_document_hides_no_other() {
    let response = response(format!("{POD}---\nkind: 'unclosed\n---\n{POD}"));
    assert_eq!(
        response.workloads.iter().map(|workload| workload.line).collect::<Vec<_>>(),
        [1, 18]
    );
    assert_eq!((response.diagnostics.len(), response.diagnostics[0].line), (1, 16));
}

#[test]
fn a_header_value_is_in_no_diagnostic() {
    for header in [
        "{name: 'Token: hunter2'}",
        "{name: A, value: '$(hunter2)'}",
        "{name: A, value: [hunter2]}",
        "hunter2",
    ] {
        let found = only_diagnostic(app(&format!(
            "readinessProbe: {{httpGet: {{port: web, httpHeaders: [{header}]}}}}"
        )));
        assert!(!format!("{found:?}").contains("hunter2"), "{found:?}");
    }
}

#[test]
fn a_limit_that_is_passed_is_named() {
    let chain = |links: usize, list: &str| {
        let link = |n| format!("a{n}: &a{n} {}\n", list.replace('*', &format!("*a{}", n - 1)));
        format!("a0: &a0 {{k: v}}\n{}", (1..links).map(link).collect::<String>())
    };
    for (content, limit) in [
        (chain(30, "[*, *, *]"), "aliases expand to more than the limit of 64 MiB"),
        (chain(30, "{<<: [*, *, *]}"), "aliases expand to more than the limit of 64 MiB"),
        (chain(200, "[*]"), "deeper than the limit of 100"),
        ("- ".repeat(10_000), "deeper than the limit of 100"),
        (r#"{"a":"#.repeat(10_000), "deeper than the limit of 100"),
        (format!("[{}]", "0,".repeat(5_000_000)), "more than the limit of 5000000"),
        (" ".repeat(INPUT_BYTES + 1), "larger than the limit of 64 MiB"),
    ] {
        let error = compile(&request(content, "")).unwrap_err().to_string();
        assert!(error.contains(limit), "{error}");
    }
}
