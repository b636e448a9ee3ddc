//! Recordings of a real kubelet, replayed through the real parser and planner.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use readyline_proto::v1::{CompileRequest, ManifestFile, manifest_file::Source};
use readyline_tracker_core::{BackendView, Outcome, Startup, testing::*};
use serde_json::Value;

use super::{
    convert::{Converter, Received},
    object::PodObject,
};

/// Each recording, and the events after which a Pod whose app answers every probe is early.
const TRACES: [(&str, &[u64]); 10] = [
    ("crash-restart", &[2314, 9439]),
    ("exec-sidecar", &[]),
    ("graceful-deletion", &[1180]),
    ("init-container-3s", &[6404]),
    ("liveness-kill", &[1350, 10_549]),
    ("native-sidecar", &[4426]),
    ("plain-http", &[1721]),
    ("poststart-3s", &[4433]),
    ("readiness-gate", &[]),
    ("startup-probe", &[1337, 4374]),
];

fn events(trace: &str) -> Vec<Value> {
    let path = format!("{}/testdata/traces/{trace}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn replica(first: &Value, answer: Outcome) -> World {
    let source = Some(Source::Text(first["object"].to_string()));
    let request = CompileRequest {
        files: vec![ManifestFile { source, ..Default::default() }],
        ..Default::default()
    };
    let compiled = readyline_probe_planner::compile(&request).unwrap().workloads.remove(0);
    let mut world = World::new(move |_, _, _| answer);
    world.store = Some(Arc::new(compiled.plan.unwrap().into()));
    world.relist(&[]);
    world
}

/// Delivers an event at its time, lets probes run for a moment, and returns what routers see.
fn replay(world: &mut World, first: &Value, event: &Value) -> Option<Arc<BackendView>> {
    let created = first["object"]["metadata"]["creationTimestamp"].as_str().unwrap();
    let created = SystemTime::from(created.parse::<k8s_openapi::jiff::Timestamp>().unwrap());
    let object: PodObject = serde_json::from_value(event["object"].clone()).unwrap();
    let (workload, now) = (object.metadata.workload().unwrap(), event["ms"].as_u64().unwrap());
    // The Pod was created at some moment within that second.
    let received = Received { wall: created + Duration::from_millis(now), time: at(now) };
    let pod = Converter::default().convert(object, workload, 0, received);
    world.run_until(now);
    if event["type"] == "DELETED" {
        world.delete(&pod.identity.uid);
    } else {
        world.see(&pod);
    }
    world.run_until(now).views.last().cloned()
}

/// The conditions that the EndpointSlice controller would publish: (ready, serving).
fn kubernetes_says(event: &Value) -> (bool, bool) {
    let conditions = event["object"]["status"]["conditions"].as_array().into_iter().flatten();
    let serving = conditions.into_iter().any(|c| c["type"] == "Ready" && c["status"] == "True");
    (serving && event["object"]["metadata"]["deletionTimestamp"].is_null(), serving)
}

#[test]
fn an_old_replica_and_a_fresh_one_at_every_point_give_the_same_verdicts() {
    for (trace, early_at) in TRACES {
        let events = events(trace);
        for (answer, early_at) in [(PASS, early_at), (REFUSED, &[])] {
            for start in 0..events.len() {
                let mut world = replica(&events[0], answer);
                for event in &events[start..] {
                    let ms = event["ms"].as_u64().unwrap();
                    let view = replay(&mut world, &events[0], event);
                    let got =
                        view.map(|v| (v.status.is_ready(), v.status.is_serving(), v.is_early()));
                    let (early, (ready, serving)) =
                        (early_at.contains(&ms), kubernetes_says(event));
                    let place = format!("{trace} at {ms} ms, from event {start}, on {answer:?}");
                    assert_eq!(
                        got.unwrap_or_default(),
                        (ready || early, serving || early, early),
                        "{place}"
                    );
                }
                assert!(world.tracker.is_empty());
            }
        }
    }
}

#[test]
fn each_start_of_a_restarted_pod_is_recorded_once() {
    let events = events("crash-restart");
    let mut world = replica(&events[0], PASS);
    events.iter().for_each(|event| _ = replay(&mut world, &events[0], event));
    let took: Vec<u128> = world.startups.iter().map(|one| one.ready_after.as_millis()).collect();
    assert_eq!(took, [2343 - 2314, 10_398 - 9439]);
    assert_ne!(world.startups[0].instances, world.startups[1].instances);
}

/// The phases of each start in a recording, in milliseconds, for an app that passes at once.
fn phases(trace: &str) -> Vec<Vec<u128>> {
    let events = events(trace);
    let mut world = replica(&events[0], PASS);
    events.iter().for_each(|event| _ = replay(&mut world, &events[0], event));
    let millis = |one: &Startup| one.phases.iter().map(|(_, took)| took.as_millis()).collect();
    world.startups.iter().map(millis).collect()
}

#[test]
fn a_start_is_divided_into_phases_from_its_creation_and_a_restart_from_its_container() {
    assert_eq!(phases("init-container-3s"), [[0, 5000, 1000, 0, 404, 0, 42]]);
    assert_eq!(phases("crash-restart"), [vec![0, 0, 2000, 0, 314, 0, 29], vec![0, 439, 0, 959]]);
}
