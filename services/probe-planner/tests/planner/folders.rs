//! What is skipped in a folder, and what is still an error there.

use readyline_proto::v1::SkipReason::{self, *};

use crate::support::*;

const PATCH: &str =
    "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: cart}\nspec: {replicas: 2}\n";

#[test]
fn what_is_not_a_manifest_is_skipped_in_a_folder_and_an_error_when_named() {
    let files: [(&str, &str, SkipReason); 14] = [
        ("chart/Chart.yaml", "apiVersion: v2\nname: a", HelmValues),
        ("chart/ci/a.yaml", "kind: Deployment\ncontainers: []", HelmValues),
        ("chart/templates/a.yaml", "{{- if .Values.a }}\na: b", HelmTemplate),
        (
            "./prod/kustomization.yaml",
            "resources: [../base]\npatches: [{path: ../common/a.yaml}]",
            KustomizeSettings,
        ),
        ("common/a.yaml", PATCH, KustomizePatch),
        ("prod/unlisted.yaml", PATCH, KustomizePatch),
        ("elsewhere/a.yaml", &format!("{PATCH}$patch: delete"), KustomizePatch),
        ("jinja.yaml", "apiVersion: v1\nkind: Pod\n{% if a %}\nb: c", Template),
        ("envsubst.yaml", "apiVersion: v1\nkind: Pod\nspec: {a: ${B}}", Template),
        ("ytt.yaml", &PATCH.replace("{replicas: 2}", "#@ spec()"), Template),
        ("comments.yaml", "# kind: Pod\n# apiVersion: v1\n---\n", Empty),
        ("compose.yaml", "services: {a: {image: b}}", Other),
        ("tsconfig.json", "{\n// a\n\"b\": [1,,]}", Other),
        ("deep.json", &format!("[\"apiVersion\", {}", "[".repeat(500)), Other),
    ];
    let response = checked(&files.map(|(name, text, _)| (name, text)), true);
    let skipped: Vec<_> =
        response.skipped_files.iter().map(|skipped| (&*skipped.file, skipped.reason())).collect();
    assert_eq!(skipped, files.map(|(name, _, reason)| (name, reason)));
    assert!(response.workloads.is_empty() && response.diagnostics.is_empty());
    assert_eq!(
        (&response.charts[..], &response.overlays[..]),
        (&["chart".to_owned()][..], &["prod".to_owned()][..])
    );
    for (name, text, _) in &files[..13] {
        assert!(!all_alarms(&checked(&[(name, text)], false)).is_empty(), "{name}");
    }
}

#[test]
fn a_broken_manifest_in_a_folder_is_an_error() {
    let whole = app("image: a");
    for (text, code) in [
        (whole.replace("  template:", "\ttemplate: ["), "syntax-error"),
        (format!("{whole}---\na: ["), "syntax-error"),
        (whole.replace("kind: Deployment\n", ""), "not-a-manifest"),
        (whole.replace("Deployment", "Deploymnet"), "not-a-manifest"),
        (whole.replace("apiVersion: apps/v1\n", ""), "unserved-api-version"),
        (whole.replace("\nkind", "\n kind"), "syntax-error"),
        (app("command: ['${A}', '{%']]"), "syntax-error"),
        (app("args: ['$#@ '], readinessProbe: {tcpSocket: {port: nope}}"), "unknown-port-name"),
        (PATCH.to_owned(), "no-containers"),
        (
            app("readinessProbe: {httpGet: {port: web, path: '$(BASE)/up'}}"),
            "variable-not-expanded",
        ),
    ] {
        assert_eq!(all_alarms(&checked(&[("dispatch/a.yaml", &text)], true)), [code], "{text}");
    }
    let listed = checked(&[("kustomization.yaml", "resources: [a.yaml]"), ("a.yaml", PATCH)], true);
    assert_eq!(all_alarms(&listed), ["no-containers"]);
}

#[test]
fn a_placeholder_is_no_mistake_and_hides_no_other() {
    let found = |text: &str| checked(&[("a.yaml", text)], true);
    let wrong = app("readinessProbe: {httpGet: {port: nope, path: '${BASE}/up'}}");
    assert_eq!(
        all_alarms(&found(&wrong.replace("{name: cart}", "{name: '${APP}'}"))),
        ["unknown-port-name"]
    );
    let unknown = found(&wrong.replace("nope", "'${PORT}'"));
    assert_eq!(
        (all_alarms(&unknown).len(), unknown.skipped_kinds["Deployment with placeholders"]),
        (0, 1)
    );
}

#[test]
fn what_a_patch_may_add_is_not_missed_and_its_probes_are_not_edited() {
    let base = app("readinessProbe: {httpGet: {port: admin}, initialDelaySeconds: 60}");
    let with = |patch: &str| {
        let kustomization = format!(
            "resources: [a.yaml]\npatches: [{{target: {{name: my-cart}}, patch: '{patch}'}}]"
        );
        checked(&[("kustomization.yaml", &kustomization), ("a.yaml", &base)], true)
    };
    assert_eq!(all_alarms(&with("path: /spec/replicas")), ["unknown-port-name"]);
    assert_eq!(all_alarms(&with("path: /spec/template/spec/containers/0/ports/-")), [""; 0]);
    let base_alone = checked(
        &[("base/kustomization.yaml", "resources: [a.yaml]"), ("base/a.yaml", &base)],
        true,
    );
    assert!(
        base_alone.workloads[0]
            .diagnostics
            .iter()
            .any(|found| found.no_edit_reason.contains("overlays"))
    );
    let has_edits =
        |patch| with(patch).workloads[0].diagnostics.iter().any(|found| !found.edits.is_empty());
    assert!(
        has_edits("path: /spec/replicas")
            && !has_edits("path: /spec/template/spec/containers/0/livenessProbe")
    );
}
