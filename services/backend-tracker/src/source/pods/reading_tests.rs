//! What is made of one Pod's JSON.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, SystemTime},
};

use readyline_model::{annotations, labels};
use readyline_tracker_core::{Pod, ReadyCondition, testing::at};
use serde_json::{Value, json};

use super::{
    convert::Received,
    object::PodObject,
    reader::Reader,
    selection::{Pods, Selection},
};
use crate::problems::Problems;

/// 1970-01-01T01:00:00Z, on both clocks.
const NOW: u64 = 3600;

fn object(metadata: Value, spec: Value, status: Value) -> PodObject<'static> {
    let mut pod = json!({"spec": spec, "status": status, "metadata": {
        "name": "a", "namespace": "shop", "uid": "a", "labels": {labels::WORKLOAD: "web"}}});
    pod["metadata"].as_object_mut().unwrap().extend(metadata.as_object().unwrap().clone());
    super::json::pod(pod.to_string().as_bytes()).unwrap()
}

fn reader(knative: bool) -> Reader {
    let selection = Selection::permanent(Pods::Labelled, &[], knative).remove(0);
    Reader::new(0, selection, Problems::default().reporter(), false)
}

thread_local! {
    /// The same for all of a test's Pods, so that a template which is wrongly shared shows.
    static READER: RefCell<Reader> = RefCell::new(reader(false));
}

fn read_with(metadata: Value, spec: Value, status: Value) -> Pod {
    let object = object(metadata, spec, status);
    let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(NOW);
    READER.with_borrow_mut(|it| it.read(object, Received { wall, time: at(NOW * 1000) })).unwrap()
}

fn read(metadata: Value, spec: Value) -> Pod {
    read_with(metadata, spec, json!({}))
}

#[test]
fn the_spec_holds_no_command_no_variable_and_nothing_of_one_pod() {
    let spec = |node: &str, secret: &str| {
        json!({"nodeName": node, "initContainers": [{"name": secret}], "containers": [{
            "name": "app", "image": secret, "args": [secret], "env": [{"name": "SERVING_READINESS_PROBE", "value": secret}],
            "readinessProbe": {"exec": {"command": [secret]}, "novelty": 1}}]})
    };
    let (one, other) =
        (read(json!({}), spec("n1", "hunter2")), read(json!({"uid": "b"}), spec("n2", "other")));
    assert!(
        !one.spec.json.contains("hunter2") && one.spec.json.contains("novelty"),
        "{}",
        one.spec.json
    );
    assert!(Arc::ptr_eq(&one.spec, &other.spec));
    let meshed =
        read(json!({"annotations": {"readyline.dev/mesh": "true"}}), spec("n1", "hunter2"));
    assert_ne!(one.spec.key, meshed.spec.key);
}

#[test]
fn traffic_ports_come_from_the_pod_alone() {
    let container =
        |name: &str, ports: Value| json!({"name": name, "ports": ports, "restartPolicy": "Always"});
    let app = container(
        "app",
        json!([{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 8080}, {"name": "grpc", "containerPort": 9000}]),
    );
    let spec = json!({
        "initContainers": [container("tunnel", json!([{"containerPort": 7000}]))],
        "containers": [container("istio-proxy", json!([{"containerPort": 15090}])), app],
    });
    let ports = |pod: Pod| pod.identity.ports.iter().map(|port| port.number).collect::<Vec<_>>();
    let annotated = |list: &str| json!({"annotations": {"readyline.dev/port": list}});
    assert_eq!(ports(read(json!({}), spec.clone())), [8080]);
    assert_eq!(ports(read(annotated("grpc, 81,9000, nope,0"), spec.clone())), [9000, 81]);
    assert!(read(annotated("nope"), spec.clone()).has_unknown_port);
    assert_eq!(ports(read(annotated("nope"), spec)), [8080]);

    let queue_proxy =
        container("queue-proxy", json!([{"name": "queue-port", "containerPort": 8012}]));
    let labels = json!({"labels": {"serving.knative.dev/revision": "hello-00001"}});
    let knative = read(labels, json!({"containers": [app, queue_proxy]}));
    assert_eq!(
        (knative.identity.workload.to_string(), ports(knative)),
        ("shop/hello-00001".into(), vec![8012])
    );
}

#[test]
fn each_label_and_annotation_that_bears_on_a_plan_reaches_the_planner() {
    use annotations::{EARLY_ROUTING, ISTIO_AMBIENT_REDIRECTION, MESH, PORT};
    let keys =
        [PORT, EARLY_ROUTING, MESH, ISTIO_AMBIENT_REDIRECTION].map(|key| ("annotations", key));
    for (field, key) in keys.into_iter().chain([("labels", labels::ISTIO_DATAPLANE_MODE)]) {
        let pod = read(json!({field: {key: "x"}}), json!({}));
        assert!(pod.spec.json.contains(key), "{key}");
    }
}

#[test]
fn a_pod_that_is_partly_read_keeps_its_address_its_ports_and_ready() {
    let spec = |probe: Value| json!({"containers": [{"name": "app", "ports": [{"containerPort": 80}], "readinessProbe": probe}]});
    let status = |time: &str| {
        json!({"podIP": "10.0.0.077", "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": time}}}]})
    };
    for (probe, time, is_partly_read) in [
        (json!({}), "2026-01-01T00:00:00Z", false),
        (json!({}), "0000-01-01T00:00:00Z", false),
        (json!({}), "9999-12-31T23:59:59Z", true),
        (json!({}), "10000-01-01T00:59:59Z", true),
        (json!(["of a later Kubernetes"]), "2026-01-01T00:00:00Z", true),
    ] {
        let pod = read_with(json!({}), spec(probe), status(time));
        assert_eq!(
            (pod.is_partly_read, pod.ready),
            (is_partly_read, ReadyCondition::True),
            "{time}"
        );
        assert_eq!(pod.identity.address().unwrap().to_string(), "10.0.0.77");
        assert_eq!(pod.identity.ports[0].number, 80);
    }
}

#[test]
fn a_start_is_moved_by_as_much_as_the_pod_proves_its_nodes_clock_wrong() {
    let started = |metadata: Value, acknowledged: &str, started: &str| {
        let time = |clock: &str| format!("1970-01-01T{clock}Z");
        let status = json!({"startTime": time(acknowledged), "containerStatuses": [
            {"name": "app", "state": {"running": {"startedAt": time(started)}}}]});
        let pod = read_with(metadata, json!({"containers": [{"name": "app"}]}), status);
        at(NOW * 1000).since(pod.containers[0].running.unwrap().1).as_secs()
    };
    let created = || json!({"creationTimestamp": "1970-01-01T00:59:50Z"});
    // Each container started 2 s ago.
    assert_eq!(started(created(), "00:59:50", "00:59:58"), 2);
    assert_eq!(started(created(), "00:59:20", "00:59:28"), 3);
    assert_eq!(started(created(), "01:00:20", "01:00:28"), 3);

    let mut mirror = created();
    mirror["ownerReferences"] = json!([{"kind": "Node", "name": "n", "controller": true}]);
    assert_eq!(started(mirror, "00:59:20", "00:59:28"), 32);
}

#[test]
fn only_a_relabelled_pod_that_may_keep_its_workload_is_waited_for() {
    let may_have_moved = |knative: bool, metadata: Value| {
        let last = object(metadata, json!({}), json!({})).metadata;
        reader(knative).read_deletion(&last).may_have_moved
    };
    let both = json!({"labels": {labels::WORKLOAD: "web", labels::KNATIVE_REVISION: "web"}});
    assert!(may_have_moved(true, both.clone()));
    assert!(!may_have_moved(false, both.clone()) && !may_have_moved(true, json!({})));
    let mut deleted = both;
    deleted["deletionTimestamp"] = "1970-01-01T01:00:00Z".into();
    assert!(!may_have_moved(true, deleted));
}
