//! Containers inside OpenShift Templates and custom resources.

use crate::support::*;

fn custom(spec: &str) -> String {
    format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w}}\nspec: {{{spec}}}\n")
}

fn alarms_of(manifest: &str) -> Vec<String> {
    all_alarms(&checked(&[("in.yaml", manifest)], false)).into_iter().map(str::to_owned).collect()
}

#[test]
fn containers_are_found_wherever_a_custom_resource_holds_them() {
    let container =
        format!("{{name: a, image: a, {WEB}, readinessProbe: {{httpGet: {{port: nope}}}}}}");
    let kserve =
        custom(&format!("predictor: {{model: {container}}}")).replace("Widget", "InferenceService");
    for (manifest, path) in [
        (custom(&format!("containers: [{container}]")), "spec.containers[0]"),
        (
            custom(&format!("groups: [{{template: {{spec: {{containers: [{container}]}}}}}}]")),
            "spec.groups[0].template.spec.containers[0]",
        ),
        (kserve, "spec.predictor.model"),
    ] {
        let found = &checked(&[("in.yaml", &manifest)], false).workloads[0].diagnostics[0];
        assert_eq!(
            (&*found.code, &*found.path),
            ("unknown-port-name", &*format!("{path}.readinessProbe.httpGet.port"))
        );
        // No revision can be stored for them, so the service's own call leaves them out.
        assert_eq!(
            (response(&manifest).workloads.len(), response(&manifest).skipped_objects),
            (0, 1)
        );
    }
}

#[test]
fn only_what_no_operator_can_mend_is_reported() {
    let with = |entries: &str| alarms_of(&custom(&format!("containers: [{{name: a, {entries}}}]")));
    for right in [
        "readinessProbe: {failureThreshold: 10}",
        "readinessProbe: {httpGet: {port: web}}",
        "readinessProbe: {httpGet: {path: /up}}",
        "image: a, readinessProbe: {enabled: true, type: http}",
        "readinessProbe: {httpGet: {port: '{{ .Port }}'}}",
        "readinessProbe: {httpGet: {port: 80}, timeoutSeconds: 60}",
        "lifecycle: {preStop: {sleep: {seconds: 90}}}",
        "readinessProbe: {httpGet: {port: 80}, initialDelaySeconds: 90}, livenessProbe: {httpGet: {port: 80}}",
    ] {
        assert_eq!(with(right), [""; 0], "{right}");
    }
    for (wrong, code) in [
        ("readinessProbe: {exec: {command: ['test -f /up']}}", "command-in-one-item"),
        ("readinessProbe: {httpGet: {port: 70000}}", "invalid-port"),
        ("readinessProbe: {initialDelaySecond: 5}", "unknown-field"),
        ("livenessProbe: {successThreshold: 2}", "invalid-timing"),
    ] {
        assert_eq!(with(wrong), [code]);
    }
    let wrong = "[{name: a, readinessProbe: {exec: {command: ['a b']}}}]";
    assert_eq!(
        alarms_of(&custom(&format!("sidecars: {wrong}, worker: {{containers: {wrong}}}"))).len(),
        2
    );
    let policy = custom("containers: [{name: '*', livenessProbe: {periodSeconds: '>0'}}]");
    assert_eq!(alarms_of(&policy.replace("example.com", "kyverno.io")), [""; 0]);
}

#[test]
fn a_template_is_checked_with_its_parameters() {
    let template = |container: &str| {
        let object = format!(
            "{{apiVersion: v1, kind: DeploymentConfig, metadata: {{name: '${{NAME}}'}}, spec: {{template: {{spec: {{containers: [{{name: '${{NAME}}', {WEB}, {container}}}]}}}}}}}}"
        );
        let parameters = "[{name: NAME, required: true}, {name: PORT, value: '8080'}, {name: TO, value: nope}, {name: LATE}]";
        alarms_of(&format!(
            "apiVersion: template.openshift.io/v1\nkind: Template\nparameters: {parameters}\nobjects: [{object}]"
        ))
    };
    assert_eq!(
        template(
            "readinessProbe: {httpGet: {port: '${{PORT}}', path: '/${LATE}'}}, capabilities: {}"
        ),
        [""; 0]
    );
    assert_eq!(template("readinessProbe: {httpGet: {port: '${{LATE}}'}}"), [""; 0]);
    assert_eq!(template("readinessProbe: {httpGet: {port: '${TO}'}}"), ["unknown-port-name"]);
    assert_eq!(template("readinessProbe: {httpGet: {port: '${PORT}'}}"), ["invalid-port"]);
    assert_eq!(template("privileged: true"), ["field-ignored"]);
}
