//! Holds the planner against what Knative and Kubernetes answered: see `../conformance/README.md`.

use readyline_probe_planner::{compile, render};
use readyline_proto::v1::{RenderRequest, Severity, WorkloadPlan};
use serde_json::{Map, Value, json};

use crate::support::request;

const PROBES: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];

#[test]
fn knative_cases_agree() {
    assert_eq!(
        include_str!("../conformance/knative.jsonl")
            .lines()
            .map(check)
            .filter(|agrees| *agrees)
            .count(),
        526
    );
}

#[test]
fn kubernetes_cases_agree() {
    assert_eq!(
        include_str!("../conformance/kubernetes.jsonl")
            .lines()
            .map(check)
            .filter(|agrees| *agrees)
            .count(),
        293
    );
}

/// Prints how a case differs, if it does.
fn check(line: &str) -> bool {
    let case: Value = serde_json::from_str(line).unwrap();
    let (got, want) = answers(&case);
    if got != want {
        eprintln!("{}:\n   got {got}\n  want {want}", case["name"]);
    }
    got == want
}

/// The planner's answer and the recorded one, in the same form.
fn answers(case: &Value) -> (Value, Value) {
    let features = case["features"].as_object().into_iter().flatten();
    let cluster: String =
        features.map(|(name, value)| format!(" {name}={}", value.as_str().unwrap())).collect();
    let request = request(case["manifest"].to_string(), &format!("1.34{cluster}"));
    let workload = compile(&request).unwrap().workloads.remove(0);
    let (expect, spec) = (&case["expect"], &case["manifest"]["spec"]);
    let spec = spec.pointer("/template/spec").unwrap_or(spec);
    let is_deployable = expect["accepted"] == true && expect.get("deployFails").is_none();
    if !is_deployable || !workload.deployable() {
        // Knative files an init container's errors under the wrong list.
        let is_misfiled = case.get("features").is_some() && spec["initContainers"][0].is_object();
        let missed = if is_misfiled { Vec::new() } else { unblamed_probes(&workload, expect) };
        return (json!([workload.deployable(), missed]), json!([is_deployable, []]));
    }

    let rendered =
        render(&RenderRequest { files: request.files, options: request.options }).unwrap();
    let pod: Value = serde_json::from_str(&rendered.pods_json[0]).unwrap();
    let containers =
        || ["containers", "initContainers"].into_iter().flat_map(|list| items(&pod["spec"][list]));
    let probes = probes_by_name(
        containers().map(|container| (container["name"].as_str().unwrap(), container)),
        Value::clone,
    );
    let Some(recorded) = expect["kubeletProbes"].as_object() else {
        return (without_zeros(&probes), without_zeros(&expect["probes"]));
    };

    let env =
        items(&containers().find(|container| container["name"] == "queue-proxy").unwrap()["env"]);
    let variable =
        env.iter().find(|variable| variable["name"] == "SERVING_READINESS_PROBE").unwrap();
    let queued: Value = serde_json::from_str(variable["value"].as_str().unwrap()).unwrap();
    let queued = if queued.is_array() { queued } else { json!([queued]) };
    let has_exec = items(&spec["containers"])
        .iter()
        .any(|container| container["readinessProbe"]["exec"].is_object());
    let got = json!([
        workload.plan.unwrap().serving_port,
        workload.knative.unwrap().probe_optimization,
        probes,
        queued
    ]);
    let recorded =
        probes_by_name(recorded.iter().map(|(name, probes)| (&**name, probes)), defaulted);
    let want = json!([
        expect["servingPort"],
        expect["probeOptimization"] == true && !has_exec,
        recorded,
        expect["queueProbes"]
    ]);
    (without_zeros(&got), without_zeros(&want))
}

/// The probes that the record blames and the planner does not.
fn unblamed_probes<'e>(workload: &WorkloadPlan, expect: &'e Value) -> Vec<&'e str> {
    let errors: Vec<_> =
        workload.diagnostics.iter().filter(|found| found.severity() == Severity::Error).collect();
    assert_eq!(errors.is_empty(), workload.deployable());
    let blamed = items(&expect["errorPaths"]).iter().filter_map(|path| {
        let path = path.as_str()?;
        let (container, rest) = path.split_once("].")?;
        let probe = PROBES.iter().find(|probe| rest.starts_with(**probe))?;
        Some(&path[..container.len() + "].".len() + probe.len()])
    });
    blamed.filter(|probe| !errors.iter().any(|error| error.path.starts_with(probe))).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn probes_by_name<'c>(
    containers: impl Iterator<Item = (&'c str, &'c Value)>,
    prepare: fn(&Value) -> Value,
) -> Value {
    let probes = |container: &Value| -> Value {
        PROBES.iter().filter_map(|&kind| Some((kind, prepare(container.get(kind)?)))).collect()
    };
    containers.map(|(name, container)| (name, probes(container))).collect()
}

fn defaulted(probe: &Value) -> Value {
    let fill = |object: &mut Value, defaults: Value| {
        for (key, value) in defaults.as_object().unwrap() {
            object.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
    };
    let mut probe = without_zeros(probe);
    fill(
        &mut probe,
        json!({"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}),
    );
    if let Some(get) = probe.get_mut("httpGet") {
        fill(get, json!({"path": "/", "scheme": "HTTP"}));
    }
    probe
}

fn without_zeros(value: &Value) -> Value {
    match value {
        Value::Object(entries) => {
            let kept = entries.iter().filter(|(_, value)| {
                ![json!(0), json!(""), json!([]), Value::Null].contains(value)
            });
            kept.map(|(key, value)| (key.clone(), without_zeros(value)))
                .collect::<Map<_, _>>()
                .into()
        }
        Value::Array(items) => items.iter().map(without_zeros).collect(),
        other => other.clone(),
    }
}
