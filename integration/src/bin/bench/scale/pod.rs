//! Pods like one that a real kubelet ran, managed fields and all: 4.9 KB each in JSON.

use std::{
    cell::RefCell, collections::HashMap, io::Write, net::Ipv4Addr, sync::Arc, time::SystemTime,
};

use readyline_integration::repository;
use serde_json::{Value, json};

use super::{
    answers::Encoding,
    protobuf::{self, Part},
};

const RECORDING: &str = "services/backend-tracker/testdata/traces/plain-http.jsonl";
/// Kubernetes' limit for a cluster.
pub(super) const NODES: u32 = 5000;
pub(super) const PORT: u16 = 8080;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    Running,
    Ready,
    Terminating,
}

/// What names a Pod's workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Own,
    /// With `--knative`, such Pods have a watch of their own.
    Knative,
    /// Only its controller does.
    None,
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
    pub(super) label: Label,
}

thread_local! {
    /// By encoding, state, and whether the probe is TCP.
    static TEMPLATES: RefCell<HashMap<(Encoding, State, bool), Vec<Part>>> = RefCell::default();
}

/// The recorded Pod, with the name of a blank between each two `@`.
fn with_blanks(state: State, has_tcp_probe: bool) -> Value {
    let recording = std::fs::read_to_string(repository().join(RECORDING)).expect("it is there");
    let events = recording.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    let mut pod = events.map(|mut event| event["object"].take()).find(is_ready).unwrap();

    let metadata = &mut pod["metadata"];
    for field in ["name", "namespace", "uid", "resourceVersion"] {
        metadata[field] = format!("@{field}@").into();
    }
    if state == State::Terminating {
        metadata["deletionTimestamp"] = "@turned@".into();
    }
    metadata["labels"] = json!({"@label@": "@workload@", "pod-template-hash": "7d9f8b6c54"});
    metadata["ownerReferences"] =
        json!([{"kind": "ReplicaSet", "name": "@workload@-7d9f8b6c54", "controller": true}]);
    pod["spec"]["nodeName"] = "@node@".into();
    pod["spec"]["containers"][0]["ports"][0]["name"] = "http".into();
    if has_tcp_probe {
        let probe = pod["spec"]["containers"][0]["readinessProbe"].as_object_mut().unwrap();
        probe.remove("httpGet");
        probe.insert("tcpSocket".into(), json!({"port": PORT}));
    }
    let status = &mut pod["status"];
    (status["podIP"], status["podIPs"]) = ("@ip@".into(), json!([{"ip": "@ip@"}]));
    let container = &mut status["containerStatuses"][0];
    container["containerID"] = "containerd://@container@".into();
    container["state"]["running"]["startedAt"] = "@started@".into();
    container["ready"] = (state != State::Running).into();
    for condition in status["conditions"].as_array_mut().unwrap() {
        if condition["type"] == "Ready" || condition["type"] == "ContainersReady" {
            condition["status"] = if state == State::Running { "False" } else { "True" }.into();
            condition["lastTransitionTime"] = "@turned@".into();
        }
    }
    pod
}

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
            label: Label::Own,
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

    pub(super) fn write(&self, encoding: Encoding, version: u64, out: &mut Vec<u8>) {
        TEMPLATES.with_borrow_mut(|all| {
            let template =
                all.entry((encoding, self.state, self.has_tcp_probe)).or_insert_with(|| {
                    let pod = with_blanks(self.state, self.has_tcp_probe);
                    match encoding {
                        Encoding::Json => protobuf::text_template(&pod.to_string()),
                        Encoding::Protobuf => protobuf::template(&pod),
                    }
                });
            self.fill(template, version, out);
        });
    }

    fn fill(&self, template: &[Part], version: u64, out: &mut Vec<u8>) {
        for part in template {
            match part {
                Part::Bytes(bytes) => out.extend_from_slice(bytes),
                Part::Text(blank) => self.fill_text(blank, version, out),
                Part::Time(blank) => {
                    prost::encoding::uint64::encode(1, &protobuf::seconds(self.time(blank)), out);
                }
                Part::Field(number, parts) => {
                    protobuf::write_field(*number, out, |out| self.fill(parts, version, out));
                }
            }
        }
    }

    fn time(&self, blank: &str) -> SystemTime {
        if blank == "started" { self.started } else { self.turned }
    }

    fn fill_text(&self, blank: &str, version: u64, out: &mut Vec<u8>) {
        let number = self.number;
        let (namespace, workload) = self.workload.split_once('/').expect("it is a full name");
        let written = match (blank, self.label) {
            ("name", _) => write!(out, "{workload}-7d9f8b6c54-{number}"),
            ("namespace", _) => write!(out, "{namespace}"),
            ("workload", _) => write!(out, "{workload}"),
            ("label", Label::Own) => write!(out, "readyline.dev/workload"),
            ("label", Label::Knative) => write!(out, "serving.knative.dev/revision"),
            ("label", Label::None) => write!(out, "app"),
            ("uid", _) => write!(out, "{number:08x}-2aff-4f57-8faf-7758524dceb6"),
            ("resourceVersion", _) => write!(out, "{version}"),
            ("node", _) => write!(out, "pool-general-amd64-node-{}", number % NODES),
            ("ip", _) => write!(out, "{}", self.ip),
            ("container", _) => write!(out, "{:056}{number:08x}", 0),
            _ => write!(out, "{}", humantime::format_rfc3339_seconds(self.time(blank))),
        };
        written.expect("a vector takes any write");
    }
}
