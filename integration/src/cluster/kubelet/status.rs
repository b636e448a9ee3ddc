//! A Pod's `status`, from its containers.

use std::{collections::HashMap, net::IpAddr};

use serde_json::{Value, json};

use super::{container::Container, time::now};

pub(super) struct Status {
    ip: IpAddr,
    start_time: Value,
    /// Each condition's value, and when it took it.
    transitions_by_type: HashMap<&'static str, (bool, Value)>,
}

impl Status {
    pub(super) fn new(ip: IpAddr) -> Self {
        Self { ip, start_time: now(), transitions_by_type: HashMap::new() }
    }

    /// `finished` says that the Pod has been deleted and its containers have ended. Until then
    /// deletion changes nothing here: a terminating Pod stays Ready.
    pub(super) fn compute(&mut self, containers: &[Container], finished: bool) -> Value {
        let has_run = containers.iter().all(Container::has_run);
        let ready = containers.iter().all(|container| container.verdict().ready);
        let phase = match (finished, has_run) {
            (true, _) if containers.iter().all(Container::has_succeeded) => "Succeeded",
            (true, _) => "Failed",
            (false, true) => "Running",
            (false, false) => "Pending",
        };
        let mut status = json!({
            "phase": phase,
            "startTime": self.start_time,
            "conditions": [
                self.condition("PodReadyToStartContainers", has_run && !finished),
                self.condition("Initialized", true),
                self.condition("Ready", ready),
                self.condition("ContainersReady", ready),
                self.condition("PodScheduled", true),
            ],
            "containerStatuses": containers.iter().map(Container::status).collect::<Value>(),
        });
        if has_run {
            status["podIP"] = json!(self.ip);
            status["podIPs"] = json!([{"ip": self.ip}]);
        }
        status
    }

    fn condition(&mut self, kind: &'static str, holds: bool) -> Value {
        let transition = self.transitions_by_type.entry(kind).or_insert_with(|| (holds, now()));
        if transition.0 != holds {
            *transition = (holds, now());
        }
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": transition.1})
    }
}
