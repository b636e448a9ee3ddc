//! A tracker that is sent protobuf makes the same of a Pod as one that is sent JSON.

use readyline_integration::{
    Readyline,
    cluster::{Cluster, ShortWatches, running_status, workload_pod},
    eventually,
};
use serde_json::{Value, json};

/// The kubelet does not run this image, and so leaves the status to the test.
fn container(name: &str, fields: Value) -> Value {
    let mut container = json!({"name": name, "image": "elsewhere"});
    merge(&mut container, fields);
    container
}

/// Between them they have each kind of probe and of cause, and the annotations that change a plan.
/// Each is a workload of its own, and comes with what is merged into a running status.
fn pods() -> Vec<(Value, Value)> {
    let ports = json!([{"name": "http", "containerPort": 8080}, {"containerPort": 53, "protocol": "UDP"}, {"name": "grpc", "containerPort": 9000}]);
    let headers = json!([{"name": "X-A", "value": "é"}, {"name": "X-Empty", "value": ""}]);
    let app = container(
        "app",
        json!({
            "ports": ports,
            "startupProbe": {"tcpSocket": {"port": "grpc"}, "initialDelaySeconds": 3000, "terminationGracePeriodSeconds": 7},
            "readinessProbe": {"httpGet": {"path": "/up?a=b", "port": "http", "scheme": "HTTPS", "httpHeaders": headers},
                               "timeoutSeconds": 2, "periodSeconds": 4, "successThreshold": 5, "failureThreshold": 6},
            "livenessProbe": {"grpc": {"port": 9000, "service": "live"}},
        }),
    );
    let sidecar = container(
        "sidecar",
        json!({
            "restartPolicy": "Always",
            "readinessProbe": {"exec": {"command": ["true"]}},
            "livenessProbe": {"httpGet": {"host": "example.com", "port": 81}},
            "startupProbe": {"tcpSocket": {"host": "example.com", "port": 82}},
        }),
    );
    let queue_proxy = container(
        "queue-proxy",
        json!({
            "ports": [{"name": "queue-port", "containerPort": 8012}],
            "readinessProbe": {"httpGet": {"port": 8012}, "initialDelaySeconds": 3000},
            "env": [{"name": "SERVING_READINESS_PROBE", "value": r#"{"tcpSocket":{"port":8080},"periodSeconds":3}"#}],
        }),
    );
    let state = |state: Value| {
        let last = json!({"terminated": {"exitCode": -1, "reason": "OOMKilled"}});
        json!([{"name": "app", "image": "i", "imageID": "", "ready": false, "restartCount": 4, "state": state, "lastState": last}])
    };
    let unschedulable = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]);
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let inits = json!([container("migrate", json!({})), sidecar]);
    let cases = [
        (
            json!({"spec": {"initContainers": inits, "readinessGates": [{"conditionType": "example.com/lb"}]}}),
            json!({}),
        ),
        (json!({"spec": {"containers": [app, queue_proxy]}}), json!({})),
        (json!({"spec": {"hostNetwork": true}}), json!({})),
        (json!({"metadata": {"labels": {"istio.io/dataplane-mode": "ambient"}}}), json!({})),
        (annotated("readyline.dev/port", "grpc"), json!({})),
        (annotated("readyline.dev/early-routing", "off"), json!({})),
        (annotated("readyline.dev/mesh", "true"), json!({})),
        (annotated("ambient.istio.io/redirection", "enabled"), json!({})),
        (
            json!({}),
            json!({"conditions": [{"type": "Ready", "status": "True"}], "podIP": "127.9.8.7", "podIPs": [{"ip": "127.9.8.7"}, {"ip": "fd00::1"}]}),
        ),
        (json!({}), json!({"conditions": unschedulable})),
        (json!({}), json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"})),
        (
            json!({}),
            json!({"containerStatuses": state(json!({"waiting": {"reason": "CrashLoopBackOff", "message": "later"}}))}),
        ),
        (
            json!({}),
            json!({"containerStatuses": state(json!({"terminated": {"exitCode": 3, "reason": "Error"}}))}),
        ),
    ];
    let case = |(index, (fields, status)): (usize, (Value, Value))| {
        let name = format!("pod-{index}");
        let mut pod = workload_pod(&name, &name, std::slice::from_ref(&app));
        merge(&mut pod, fields);
        let mut patch = running_status(&pod, &[[127, 9, 9, index as u8 + 1].into()], false, false);
        merge(&mut patch["status"], status);
        (pod, patch)
    };
    cases.into_iter().enumerate().map(case).collect()
}

fn merge(into: &mut Value, from: Value) {
    match from {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(key, own)| merge(&mut into[key], own))
        }
        other => *into = other,
    }
}

/// All that it says of the workload, but for times and counts.
async fn explained(server: &Readyline, workload: &str) -> String {
    let text = server.cli(&format!("why default/{workload} -o json")).await.ok();
    let varies = |line: &&str| line.contains("Time\":") || line.contains("\"attempts\":");
    Vec::from_iter(text.lines().filter(|line| !varies(line))).join("\n")
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn both_encodings_give_the_same_revisions_and_verdicts() {
    let cluster = Cluster::start().await;
    // It passes no header on, so the API server answers in JSON.
    let relay = ShortWatches::start(cluster.client.clone()).await;
    let json = cluster.launcher().env("KUBECONFIG", relay.kubeconfig()).start().await;
    let watching = cluster.up(&[]).await;
    for (pod, status) in pods() {
        let name = pod["metadata"]["name"].as_str().unwrap();
        cluster.apply(&pod).await;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, status.to_string()).unwrap();
        cluster
            .kubectl(&format!(
                "patch pod {name} --subresource status --type merge --patch-file {}",
                file.path().display()
            ))
            .await
            .ok();
    }
    let listing = cluster.up(&[]).await;
    json.process.printed("in JSON").await;

    for server in [&watching, &listing] {
        server.process.printed("in protobuf").await;
        for (pod, _) in pods() {
            let name = pod["metadata"]["name"].as_str().unwrap();
            eventually(&format!("they agree on {name}"), async || {
                let (ours, theirs) = (explained(server, name).await, explained(&json, name).await);
                ours == theirs && ours.contains("revisionId") && ours.contains("127.9.")
            })
            .await;
        }
    }
}
