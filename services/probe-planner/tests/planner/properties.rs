//! What holds for any manifest. The cases are drawn from a fixed seed.

use std::collections::HashSet;

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use readyline_probe_planner::compile;
use readyline_proto::v1::{CompileResponse, Judge, probe::Handler};
use serde_json::{Value, json};

use crate::support::*;

/// Mostly values that are valid, or no manifest would get as far as a plan.
fn mostly(valid: Value, odd: Value) -> BoxedStrategy<Value> {
    let one_of = |values: Value| select(values.as_array().unwrap().clone());
    prop_oneof![40 => one_of(valid), 1 => one_of(odd)].boxed()
}

fn probe() -> impl Strategy<Value = Value> {
    let port = mostly(json!([8080, 8081]), json!(["web", "80", 0, -1, 70000, null, 1.5, "é$("]));
    let text = mostly(json!(["/", "yes", "$(A)", "/é%"]), json!([7, {}, "\u{1b}\n"]));
    let host = mostly(json!(["", "", "", "localhost"]), json!([true]));
    let number = || mostly(json!([1, 1, 30, i32::MAX]), json!([0, -1, "1", 1_i64 << 40]));
    (0..4, port, text, host, number(), number()).prop_map(|(handler, port, text, host, a, b)| {
        let mut probe = match handler {
            0 => json!({"exec": {"command": ["sleep", text]}}),
            1 => json!({"httpGet": {"port": port, "path": text, "host": host}}),
            2 => json!({"tcpSocket": {"port": port, "host": host}}),
            _ => json!({"grpc": {"port": port, "service": text}}),
        };
        (probe["periodSeconds"], probe["failureThreshold"]) = (a, b);
        probe
    })
}

fn manifest() -> impl Strategy<Value = Value> {
    let probes = (option::of(probe()), option::of(probe()), option::of(probe()));
    (vec(probes, 1..4), any::<[bool; 3]>()).prop_map(|(probes, [is_knative, host_network, mesh])| {
        let container = |(index, (startup, readiness, liveness))| {
            let ports = if index == 0 { json!([{"containerPort": 8080}]) } else { json!([]) };
            json!({"name": format!("c{index}"), "ports": ports, "startupProbe": startup, "readinessProbe": readiness, "livenessProbe": liveness})
        };
        let (version, kind) = if is_knative { ("serving.knative.dev/v1", "Revision") } else { ("v1", "Pod") };
        json!({
            "apiVersion": version,
            "kind": kind,
            "metadata": {"name": "a", "annotations": {"readyline.dev/mesh": mesh.to_string()}},
            "spec": {"hostNetwork": host_network, "containers": probes.into_iter().enumerate().map(container).collect::<Value>()},
        })
    })
}

fn block_yaml(value: &Value, depth: usize) -> String {
    let line = |lead: String, value| {
        format!("\n{}{lead} {}", "  ".repeat(depth), block_yaml(value, depth + 1))
    };
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            entries.iter().map(|(key, value)| line(format!("{key}:"), value)).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| line("-".into(), item)).collect()
        }
        other => other.to_string(),
    }
}

fn compiled(text: &str) -> CompileResponse {
    compile(&request(text, SIDECAR_PROBES)).unwrap()
}

fn without_places(mut response: CompileResponse) -> CompileResponse {
    for workload in &mut response.workloads {
        workload.line = 0;
        workload.diagnostics.iter_mut().for_each(|found| (found.line, found.column) = (0, 0));
        workload.diagnostics.sort_by_key(|found| (found.path.clone(), found.code.clone()));
    }
    response
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_answer_is_the_same_each_time_and_for_yaml_and_json(manifest in manifest()) {
        let json = compiled(&manifest.to_string());
        prop_assert_eq!(&json, &compiled(&manifest.to_string()));
        prop_assert_eq!(without_places(json), without_places(compiled(&block_yaml(&manifest, 0))));
    }

    #[test]
    fn the_tracker_judges_only_what_it_can_dial(manifest in manifest()) {
        let plan = compiled(&manifest.to_string()).workloads.remove(0).plan;
        prop_assume!(plan.is_some());
        let plan = plan.unwrap();
        let mut ids = HashSet::new();
        for gate in plan.gates.into_iter().chain(plan.liveness_checks) {
            prop_assert!(ids.insert(gate.id.clone()));
            let is_tracked = gate.judge() == Judge::Tracker;
            let (port, host) = match gate.probe.and_then(|probe| probe.handler) {
                Some(Handler::HttpGet(get)) => (get.port, get.host),
                Some(Handler::TcpSocket(tcp)) => (tcp.port, tcp.host),
                Some(Handler::Grpc(grpc)) => (grpc.port, String::new()),
                Some(Handler::Exec(_)) | None => (0, String::new()),
            };
            prop_assert!(!is_tracked || (1..=65535).contains(&port) && host.is_empty());
        }
    }

    #[test]
    fn a_damaged_file_gets_an_answer_and_no_panic(
        manifest in manifest(),
        as_yaml: bool,
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let text = if as_yaml { block_yaml(&manifest, 0) } else { manifest.to_string() };
        let mut bytes = text.into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let answer = response(bytes);
        prop_assert!(answer.workloads.len() + answer.diagnostics.len() > 0 || answer.skipped_objects > 0);
    }
}
