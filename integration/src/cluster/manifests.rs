//! The objects that tests create, and how to read a Pod.

use std::{net::IpAddr, sync::LazyLock, time::SystemTime};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

/// Whether Kubernetes calls this Pod Ready.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// A container, `app`, that runs `test-backend` on port 8080 with these flags and is probed there
/// over HTTP.
pub fn app_container(flags: &[&str], period_seconds: u32) -> Value {
    json!({
        "name": "app",
        "image": "local/test-backend",
        "args": ([&["$(POD_IP):8080"], flags].concat()),
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": "http"},
            "periodSeconds": period_seconds,
        },
    })
}

/// A Pod of `workload`, also labelled `pod: NAME`.
pub fn workload_pod(workload: &str, name: &str, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"readyline.dev/workload": workload, "pod": name}},
        "spec": {"containers": containers},
    })
}

/// A patch that reports the containers of `pod` running at `ips`, ready or not, and the Pod Ready
/// or not. It is for Pods that the stand-in kubelet leaves alone.
pub fn running_status(pod: &Value, ips: &[IpAddr], containers_ready: bool, ready: bool) -> Value {
    // The same for every call, since a later patch speaks of the same containers.
    static STARTED: LazyLock<String> =
        LazyLock::new(|| humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    let status = |container: &Value| {
        json!({
            "name": container["name"], "image": "elsewhere", "imageID": "", "restartCount": 0,
            "containerID": "test://1", "started": true, "ready": containers_ready,
            "state": {"running": {"startedAt": *STARTED}},
        })
    };
    json!({"status": {
        "phase": "Running",
        "podIP": ips[0],
        "podIPs": ips.iter().map(|ip| json!({"ip": ip})).collect::<Vec<_>>(),
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": *STARTED}],
        "containerStatuses": pod["spec"]["containers"].as_array().unwrap().iter().map(status).collect::<Vec<_>>(),
    }})
}

/// A Deployment whose Pods are the workload of the same name. It rolls one Pod at a time.
pub fn deployment(name: &str, replicas: u32, containers: &[Value]) -> Value {
    let labels = json!({"readyline.dev/workload": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": containers, "terminationGracePeriodSeconds": 300},
            },
        },
    })
}

/// A Deployment of Pods with this `spec` and a Service that selects them, on port 80 for their
/// 8080. Neither has anything of Readyline's. The Pods are labelled `app: NAME`, and roll one at a
/// time.
pub fn ordinary_deployment(namespace: &str, name: &str, replicas: u32, spec: Value) -> Value {
    let (metadata, labels) = (json!({"name": name, "namespace": namespace}), json!({"app": name}));
    let mut deployment = deployment(name, replicas, &[]);
    deployment["metadata"] = metadata.clone();
    deployment["spec"]["selector"]["matchLabels"] = labels.clone();
    deployment["spec"]["template"] = json!({"metadata": {"labels": labels}, "spec": spec});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]},
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [deployment, service]})
}

/// A Service, for the built-in controller to make EndpointSlices for, that selects the Pod of the
/// same name.
pub fn service_of_pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": {"pod": name}, "ports": [{"port": 80, "targetPort": "http"}]},
    })
}

/// A Service without a selector, for a tracker to write the EndpointSlices of `workload` for.
pub fn service_of_workload(name: &str, workload: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "annotations": {"readyline.dev/workload": workload}},
        "spec": {"ports": [{"port": 80, "targetPort": "http"}]},
    })
}
