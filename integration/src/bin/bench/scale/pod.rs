//! Pods in the JSON of one that a real kubelet ran: 4.9 KB each, managed fields and all.

use std::{
    io::Write,
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use readyline_integration::repository;
use serde_json::{Value, json};

const RECORDING: &str = "services/backend-tracker/testdata/traces/plain-http.jsonl";
/// Kubernetes' limit for a cluster.
pub(super) const NODES: u32 = 5000;
pub(super) const PORT: u16 = 8080;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Running,
    Ready,
    Terminating,
}

#[derive(Clone, Debug)]
pub(super) struct Pod {
    /// Its name, UID, container and node all follow from this.
    pub(super) number: u32,
    /// `NAMESPACE/NAME`.
    pub(super) workload: Arc<str>,
    pub(super) ip: Ipv4Addr,
    pub(super) state: State,
    /// When its container started, and when Ready last changed.
    pub(super) started: SystemTime,
    pub(super) turned: SystemTime,
    pub(super) has_tcp_probe: bool,
    /// If not, only its controller names its workload.
    pub(super) has_label: bool,
}

/// The recorded Pod, cut at each `@`: text and the names of blanks, in turn.
static TEMPLATE: LazyLock<Vec<String>> = LazyLock::new(|| {
    let recording = std::fs::read_to_string(repository().join(RECORDING)).expect("it is there");
    let events = recording.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    let mut pod = events.map(|mut event| event["object"].take()).find(is_ready).unwrap();

    for field in ["name", "namespace", "uid", "resourceVersion", "deletionTimestamp"] {
        pod["metadata"][field] = format!("@{field}@").into();
    }
    pod["metadata"]["labels"] = json!({"@label@": "@workload@", "pod-template-hash": "7d9f8b6c54"});
    pod["metadata"]["ownerReferences"] =
        json!([{"kind": "ReplicaSet", "name": "@workload@-7d9f8b6c54", "controller": true}]);
    pod["spec"]["nodeName"] = "@node@".into();
    pod["spec"]["containers"][0]["ports"][0]["name"] = "http".into();
    pod["spec"]["containers"][0]["readinessProbe"]["httpGet"] = "@handler@".into();
    let status = &mut pod["status"];
    (status["podIP"], status["podIPs"]) = ("@ip@".into(), json!([{"ip": "@ip@"}]));
    let container = &mut status["containerStatuses"][0];
    container["containerID"] = "containerd://@container@".into();
    container["state"]["running"]["startedAt"] = "@started@".into();
    container["ready"] = "@ready@".into();
    for condition in status["conditions"].as_array_mut().unwrap() {
        if condition["type"] == "Ready" || condition["type"] == "ContainersReady" {
            condition["status"] = "@status@".into();
            condition["lastTransitionTime"] = "@turned@".into();
        }
    }
    let text = pod.to_string().replace(r#""httpGet":"@handler@""#, "@handler@");
    let text = text.replace(r#""deletionTimestamp":"@deletionTimestamp@","#, "@deletion@");
    text.replace(r#""@ready@""#, "@ready@").split('@').map(str::to_owned).collect()
});

impl Pod {
    /// One that started a minute ago, at a loopback address of its own.
    pub(super) fn new(number: u32, workload: &Arc<str>, state: State) -> Self {
        let started = SystemTime::now() - std::time::Duration::from_secs(60);
        let (workload, ip) = (workload.clone(), Self::ip_of(number));
        Self {
            number,
            workload,
            ip,
            state,
            started,
            turned: started,
            has_tcp_probe: false,
            has_label: true,
        }
    }

    pub(super) fn ip_of(number: u32) -> Ipv4Addr {
        Ipv4Addr::from(0x7f01_0000 + number)
    }

    pub(super) fn starting_now(number: u32, workload: &Arc<str>) -> Self {
        let now = SystemTime::now();
        Self { started: now, turned: now, ..Self::new(number, workload, State::Running) }
    }

    pub(super) fn turn(self, state: State) -> Self {
        Self { state, turned: SystemTime::now(), ..self }
    }

    pub(super) fn number_of(name: &str) -> Option<u32> {
        name.rsplit('-').next()?.parse().ok()
    }

    pub(super) fn write(&self, version: u64, out: &mut Vec<u8>) {
        let Self { number, state, .. } = *self;
        let (namespace, workload) = self.workload.split_once('/').expect("it is a full name");
        let time = humantime::format_rfc3339_seconds;
        for pair in TEMPLATE.chunks(2) {
            out.extend_from_slice(pair[0].as_bytes());
            let written = match pair.get(1).map_or("", String::as_str) {
                "name" => write!(out, "{workload}-7d9f8b6c54-{number}"),
                "namespace" => write!(out, "{namespace}"),
                "workload" => write!(out, "{workload}"),
                "label" => {
                    write!(out, "{}", if self.has_label { "readyline.dev/workload" } else { "app" })
                }
                "uid" => write!(out, "{number:08x}-2aff-4f57-8faf-7758524dceb6"),
                "resourceVersion" => write!(out, "{version}"),
                "node" => write!(out, "pool-general-amd64-node-{}", number % NODES),
                "ip" => write!(out, "{}", self.ip),
                "container" => write!(out, "{number:064x}"),
                "started" => write!(out, "{}", time(self.started)),
                "turned" => write!(out, "{}", time(self.turned)),
                "ready" => write!(out, "{}", state != State::Running),
                "status" => {
                    write!(out, "{}", if state == State::Running { "False" } else { "True" })
                }
                "deletion" if state == State::Terminating => {
                    write!(out, r#""deletionTimestamp":"{}","#, time(self.turned))
                }
                "handler" if self.has_tcp_probe => write!(out, r#""tcpSocket":{{"port":{PORT}}}"#),
                "handler" => {
                    write!(out, r#""httpGet":{{"path":"/","port":{PORT},"scheme":"HTTP"}}"#)
                }
                _ => Ok(()),
            };
            written.expect("a vector takes any write");
        }
    }
}
