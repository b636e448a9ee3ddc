//! Edits, and the text that they lead to.

use std::collections::HashSet;

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use readyline_probe_planner::Fixer;
use readyline_proto::v1::{Diagnostic, Probe};
use serde_json::{Value, json};

use crate::support::*;

fn found_in(text: &str) -> Vec<Diagnostic> {
    response(text).workloads.into_iter().flat_map(|workload| workload.diagnostics).collect()
}

/// `text` once no edit is left. One that cannot be made fails the test.
#[track_caller]
fn fixed(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..10 {
        let found = found_in(&text);
        let fixable: Vec<&Diagnostic> =
            found.iter().filter(|found| !found.edits.is_empty()).collect();
        if fixable.is_empty() {
            return text;
        }
        let (next, outcomes) = Fixer::new(&text).apply(&fixable);
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?} for {fixable:?} in\n{text}");
        text = next;
    }
    panic!("the edits never end:\n{text}");
}

fn pod(container: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec:\n  containers:\n  - name: a\n    {WEB}\n{container}"
    )
}

#[test]
fn a_delay_becomes_a_startup_probe_and_comments_stay() {
    let before = "    readinessProbe: # one
      httpGet: {port: web}
      initialDelaySeconds: 120 # two
    livenessProbe:
      httpGet: {path: /alive, port: web}
      initialDelaySeconds: 180
      timeoutSeconds: 5
  # three
  hostname: a";
    let startup = "\n    startupProbe:\n      httpGet:\n        path: /alive\n        port: web\n      failureThreshold: 210\n      periodSeconds: 1\n      timeoutSeconds: 5\n  # three";
    let after = before.replace("initialDelaySeconds: 120 ", "").replace("\n  # three", startup);
    assert_eq!(fixed(&pod(before)), pod(&after));
    assert_eq!(fixed(&pod(before).replace('\n', "\r\n")), pod(&after).replace('\n', "\r\n"));
}

#[test]
fn each_fix_keeps_the_style_around_it() {
    for (before, after) in [
        (
            "startupProbe: {grpc: {port: 8080}, failureThreshold: 30}",
            "startupProbe: {grpc: {port: 8080}, failureThreshold: 300, periodSeconds: 1}",
        ),
        (
            "'readynessProbe': {grpc: {port: 8080}, timeoutsecond: 2}",
            "'readinessProbe': {grpc: {port: 8080}, timeoutSeconds: 2}",
        ),
        (
            "readinessProbe: {exec: {command: ['test -n \"a b\" 5 no']}}",
            "readinessProbe: {exec: {command: [test, -n, \"a b\", \"5\", \"no\"]}}",
        ),
        (
            "livenessProbe:\n      exec:\n        command:\n        - sh\n        - -c\n        - test\n        - -f\n        - /up # a",
            "livenessProbe:\n      exec:\n        command:\n        - sh\n        - -c\n        - \"test -f /up\" # a",
        ),
    ] {
        assert_eq!(fixed(&pod(&format!("    {before}\n"))), pod(&format!("    {after}\n")));
    }
}

#[test]
fn a_drain_sleep_is_added_to_the_grace_period_too() {
    let service = "---\napiVersion: v1\nkind: Service\nmetadata: {name: a, annotations: {readyline.dev/workload: pod.a}}\nspec: {ports: [{port: 8080}]}\n";
    let after = "    lifecycle:\n      preStop:\n        sleep:\n          seconds: 5\n  terminationGracePeriodSeconds: 35\n";
    for before in ["", "    lifecycle:\n", "    lifecycle: null\n"] {
        assert_eq!(fixed(&(pod(before) + service)), pod(after) + service);
    }
}

#[test]
fn what_has_no_one_right_answer_is_left_with_a_reason() {
    let slow = "{httpGet: {port: web}, initialDelaySeconds: 60}";
    for (manifest, reason) in [
        (app(&format!("readinessProbe: &a {slow}, livenessProbe: *a")), "alias"),
        (
            app(&format!(
                "livenessProbe: &a {slow}, readinessProbe: {{<<: *a, initialDelaySeconds: 50}}"
            )),
            "alias",
        ),
        (
            app(
                "livenessProbe: {grpc: {port: 8080}, initialDelaySeconds: &a 60}, readinessProbe: {httpGet: {port: web}, initialDelaySeconds: *a}",
            ),
            "alias",
        ),
        (
            format!("# Source: a/templates/a.yaml\n{}", app(&format!("readinessProbe: {slow}"))),
            "rendered",
        ),
        (app(&format!("readinessProbe: {slow}")).replace("httpGet", "tcpSocket"), "warm-up"),
        (app("readinessProbe: {grpc: {port: 1}, timeout: 5s}"), "does not suit"),
        (app("readinessProbe: {grpc: {port: 1}, period: 5, periodSeconds: 6}"), "there too"),
    ] {
        assert_eq!(fixed(&manifest), manifest);
        assert!(
            found_in(&manifest).iter().any(|found| found.no_edit_reason.contains(reason)),
            "{manifest}"
        );
    }
}

#[test]
fn a_line_that_needs_a_shell_or_may_be_a_path_is_not_split() {
    for line in
        ["/opt/My App", "ls /tmp/a?", "ls {a,b}", "eval a", "A=b check", "a > b", "check $A"]
    {
        let manifest = app(&format!("readinessProbe: {{exec: {{command: ['{line}']}}}}"));
        assert_eq!(
            (fixed(&manifest), &*found_in(&manifest)[0].code),
            (manifest.clone(), "command-in-one-item")
        );
    }
}

#[test]
fn an_edit_that_would_lose_a_comment_is_not_made() {
    let text = pod(
        "    readinessProbe:\n      grpc: {port: 8080}\n      initialDelaySeconds: # a\n        60\n",
    );
    let (after, outcomes) = Fixer::new(&text).apply(&[&found_in(&text)[0]]);
    assert!(after == text && outcomes[0].is_err());
}

fn probe() -> impl Strategy<Value = Value> {
    let handler = select(vec![
        json!({"httpGet": {"port": "web", "path": "/up", "httpHeaders": [{"name": "A", "value": "no"}]}}),
        json!({"httpGet": {"port": 9}}),
        json!({"tcpSocket": {"port": 8080}}),
        json!({"grpc": {"port": 8080}}),
        json!({"exec": {"command": ["sh", "-c", "a\nb\n"]}}),
        json!({"exec": {"command": ["curl -m 3 localhost"]}}),
        json!({"exec": {"command": ["curl", "-m", "3", "localhost"]}}),
        json!({"exec": {"command": ["sh", "-c", "test", "-f", "/a b"]}}),
    ]);
    let number = |choices: &'static [i32]| option::of(select(choices));
    (handler, number(&[0, 5, 30, 400]), number(&[1, 6, 30]), number(&[1, 4, 30]), number(&[1, 20]))
        .prop_map(|(mut probe, delay, period, failures, timeout)| {
            let timings = [
                ("initialDelaySeconds", delay),
                ("periodSeconds", period),
                ("failureThreshold", failures),
                ("timeoutSeconds", timeout),
            ];
            timings
                .iter()
                .for_each(|(key, value)| value.iter().for_each(|value| probe[key] = json!(value)));
            probe
        })
}

fn objects() -> impl Strategy<Value = Value> {
    let probes = [
        option::weighted(0.3, probe()),
        option::weighted(0.8, probe()),
        option::weighted(0.7, probe()),
    ];
    (vec(probes, 1..4), option::of(select(vec![0, 10, 60]))).prop_map(|(all, grace)| {
        let container = |(index, probes): (usize, [Option<Value>; 3])| {
            let mut container = json!({"name": format!("c{index}"), "ports": [{"name": "web", "containerPort": 8080}]});
            for (key, probe) in ["startupProbe", "readinessProbe", "livenessProbe"].into_iter().zip(probes) {
                probe.into_iter().for_each(|probe| container[key] = probe);
            }
            container
        };
        let mut containers: Vec<Value> = all.into_iter().enumerate().map(container).collect();
        let mut sidecars = containers.split_off(containers.len().min(2));
        sidecars.iter_mut().for_each(|sidecar| sidecar["restartPolicy"] = "Always".into());
        let mut spec = json!({"containers": containers, "initContainers": sidecars});
        grace.into_iter().for_each(|grace| spec["terminationGracePeriodSeconds"] = grace.into());
        json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": {"selector": {"a": "b"}, "ports": [{"port": 8080}]}},
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": {"template": {"metadata": {"labels": {"a": "b"}}, "spec": spec}}},
        ]})
    })
}

fn written(value: &Value, style: u8) -> String {
    let block = || serde_saphyr::to_string(value).unwrap();
    match style {
        0 => value.to_string(),
        1 => serde_json::to_string_pretty(value).unwrap(),
        2 => block().trim_end().to_owned(),
        _ => block()
            .lines()
            .map(|line| format!("{line}{}\r\n", if line.ends_with(':') { " # é" } else { "" }))
            .collect(),
    }
}

/// The first second at which the kubelet can kill a container whose checks all pass from `up`
/// until `down`, and otherwise fail, whatever the phase of its timers.
fn earliest_kill(
    startup: Option<&Probe>,
    liveness: Option<&Probe>,
    up: i32,
    down: i32,
) -> Option<i32> {
    let window = |probe: &Probe| (probe.failure_threshold - 1) * probe.period_seconds;
    let first = startup.map_or(0, |probe| probe.initial_delay_seconds);
    let started = startup.map_or(0, |_| first.max(up));
    if let Some(probe) = startup.filter(|probe| first + window(probe) < up || started >= down) {
        return Some(first + window(probe));
    }
    let probe = liveness?;
    let from = started.max(probe.initial_delay_seconds);
    Some(if from + window(probe) < up { from } else { from.max(down) } + window(probe))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_fixed_file_has_no_new_finding_and_is_fixed_once(objects in objects(), style in 0..4_u8) {
        let (before, after) = (written(&objects, style), fixed(&written(&objects, style)));
        let identities = |text| -> HashSet<_> { found_in(text).into_iter().map(|found| (found.code, found.path)).collect() };
        prop_assert!(identities(&after).is_subset(&identities(&before)), "{:?} in\n{after}", &identities(&after) - &identities(&before));
        prop_assert_eq!(fixed(&after), after);
    }

    #[test]
    fn a_fixed_file_differs_only_at_the_edits(objects in objects(), style in 1..4_u8) {
        let text = written(&objects, style);
        for found in found_in(&text).iter().filter(|found| !found.edits.is_empty()) {
            let after = Fixer::new(&text).apply(&[found]).0;
            let (mut old, mut new): (Value, Value) = (objects.clone(), serde_saphyr::from_str(&after).unwrap());
            prop_assert_ne!(&old, &new);
            for (parent, key) in found.edits.iter().filter_map(|edit| edit.pointer.rsplit_once('/')) {
                for root in [&mut old, &mut new] {
                    root.pointer_mut(parent).and_then(Value::as_object_mut).map(|mapping| mapping.remove(key));
                }
            }
            prop_assert_eq!(old, new);
            // Lines that hold none of the edited fields stay, in their order and with their ends.
            let is_edited = |line: &str| found.edits.iter().any(|edit| {
                let key = edit.pointer.rsplit('/').next().unwrap();
                line.contains(key) && key != "command" || key == "command" && (!line.contains(':') || line.contains("\"command\""))
            });
            let mut remaining = after.split('\n').map(|line| line.trim_end_matches(','));
            for line in text.split('\n').filter(|line| !is_edited(line)) {
                prop_assert!(remaining.any(|kept| kept == line.trim_end_matches(',')), "{line:?} is lost in\n{after}");
            }
        }
    }

    #[test]
    fn odd_yaml_is_edited_exactly_or_not_at_all(
        objects in objects(),
        odd in vec((any::<prop::sample::Index>(), select(vec![" &a", " !!map", " !x", " # a\n", "\n\n", "\r", "\t", " &b # a", "\n? k", "\n..."])), 1..6),
    ) {
        let mut text = serde_saphyr::to_string(&objects["items"][1]).unwrap();
        for (place, piece) in odd {
            let colons: Vec<usize> = text.match_indices(':').map(|(at, _)| at + 1).collect();
            text.insert_str(*place.get(&colons), piece);
        }
        let found = found_in(&text);
        let after = Fixer::new(&text).apply(&Vec::from_iter(found.iter().filter(|found| !found.edits.is_empty()))).0;
        prop_assert_eq!(response(&after).diagnostics.len(), response(&text).diagnostics.len());
        prop_assert_eq!(after.matches('#').count(), text.matches('#').count());
    }

    #[test]
    fn no_fix_brings_a_kill_forward(objects in objects(), lives in vec((0..500, 1..500), 20)) {
        let text = written(&objects, 1);
        let after = fixed(&text);
        let containers = |text: &str| planned(text, "").model.unwrap().containers;
        for (old, new) in containers(&text).iter().zip(containers(&after)) {
            for &(up, life) in &lives {
                let [old, new] = [old, &new].map(|c| earliest_kill(c.startup_probe.as_ref(), c.liveness_probe.as_ref(), up, up + life));
                prop_assert!(new.unwrap_or(i32::MAX) >= old.unwrap_or(i32::MAX), "{new:?} < {old:?} for {up}+{life} in\n{after}");
            }
        }
        let time_to_stop = |text: &str| {
            let spec = serde_json::from_str::<Value>(text).unwrap()["items"][1]["spec"]["template"]["spec"].take();
            let sleep = &spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
            spec["terminationGracePeriodSeconds"].as_i64().unwrap_or(30) - sleep.as_i64().unwrap_or(0)
        };
        prop_assert_eq!(time_to_stop(&after), time_to_stop(&text));
    }
}
