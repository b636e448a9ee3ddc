//! Makes the core's Pod from the API server's.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
    sync::Arc,
    time::SystemTime,
};

use readyline_proto::{
    WorkloadName,
    v1::{BackendSource, Port},
};
use readyline_serve::{is_dialable, pod_names};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{
    object::{Container, Metadata, PodObject, PodSpec, PodStatus},
    workload::Untracked,
};
use crate::core::{
    self, FeedId, Hostname, Identity, NamedPort, NudgeValue, Pod, ReadyCondition, Spec, SpecKey,
    Time, Uid,
};

impl PodObject {
    /// Fails with the UID of a Pod that is left out.
    pub(crate) fn into_pod(
        self,
        feed: FeedId,
        time_of: impl Fn(SystemTime) -> Time,
    ) -> Result<Pod, Uid> {
        let Self { metadata, mut spec, status } = self;
        let workload = metadata.workload().map(Arc::new).map_err(|why| {
            if why == Untracked::BadLabel {
                let name = &metadata.name;
                tracing::warn!(?name, "ignoring a Pod whose label does not name a workload");
            }
            Uid::from(metadata.uid.as_str())
        })?;

        spec.init_containers.retain(|init| init.restart_policy.as_deref() == Some("Always"));
        for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
            let is_queue_proxy = container.name == pod_names::QUEUE_PROXY;
            container.env.retain(|v| is_queue_proxy && v.name == pod_names::QUEUE_PROBES_VARIABLE);
        }
        let annotation = metadata.annotations.port.as_deref().unwrap_or_default();
        let annotated = || pod_names::list_items(annotation).map(|item| spec.port(item));
        let identity = Identity {
            uid: metadata.uid.as_str().into(),
            name: metadata.name.as_str().into(),
            workload: workload.clone(),
            source: BackendSource::Pod,
            revision_id: Arc::default(),
            node: spec.node_name.as_str().into(),
            addresses: status.addresses(),
            ports: spec.traffic_ports(annotated().flatten()).into(),
            named_ports: spec.named_ports().collect(),
            hostname: spec.hostname(),
        };
        let conditions = spec.readiness_gates.iter().map(|gate| &gate.condition_type);
        let mut pod = Pod {
            feed,
            version: metadata.resource_version.parse().unwrap_or_default(),
            opted_in: metadata.labels.workload.is_some(),
            // As for the planner, a mistyped value counts as off.
            opted_out: metadata.annotations.early_routing.as_ref().is_some_and(|mode| mode != "on"),
            nudge_attempt: None,
            dialable: identity.address().is_some_and(is_dialable),
            has_unknown_port: annotated().any(|port| port.is_none()),
            identity: Arc::new(identity),
            terminating: metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            ready: status.condition("Ready"),
            containers: spec.all().map(|container| status.of(&container.name, &time_of)).collect(),
            unmet_conditions: conditions
                .filter(|name| status.condition(name) != ReadyCondition::True)
                .cloned()
                .collect(),
            spec: Arc::new(spec_of(workload, &metadata, &spec)),
        };
        let nudge = metadata.annotations.nudge.as_deref().and_then(NudgeValue::parse);
        let nudge =
            nudge.filter(|nudge| nudge.instances == pod.instances_digest() && nudge.attempt > 0);
        pod.nudge_attempt = nudge.map(|nudge| nudge.attempt);
        Ok(pod)
    }
}

fn spec_of(workload: Arc<WorkloadName>, metadata: &Metadata, spec: &PodSpec) -> Spec {
    #[derive(Serialize)]
    struct Trimmed<'a> {
        metadata: &'a Metadata,
        spec: &'a PodSpec,
    }
    // Strings, numbers and maps with string keys always serialize.
    let mut json = serde_json::to_string(&Trimmed { metadata, spec }).unwrap_or_default();
    json.shrink_to_fit();
    let digest = Sha256::new().chain_update(workload.to_string()).chain_update(&json).finalize();
    let key: SpecKey = std::array::from_fn(|index| digest[index]);
    Spec { key, workload, json }
}

impl PodSpec {
    fn all(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    fn named_ports(&self) -> impl Iterator<Item = NamedPort> {
        let ports = self.all().flat_map(|container| &container.ports);
        ports.filter(|port| !port.name.is_empty()).map(|port| NamedPort {
            name: port.name.as_str().into(),
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            number: port.container_port,
        })
    }

    fn hostname(&self) -> Option<Box<Hostname>> {
        let (host, subdomain) = (self.hostname.as_str(), self.subdomain.as_str());
        (!host.is_empty() && !subdomain.is_empty())
            .then(|| Box::new(Hostname { host: host.into(), subdomain: subdomain.into() }))
    }

    /// The port that `item` gives by number, or by the name that it is declared with.
    fn port(&self, item: &str) -> Option<Port> {
        let number = item.parse::<u16>().ok().filter(|&number| number != 0).map(i32::from);
        let declared = tcp_ports(self.all()).find(|p| p.name == item || Some(p.number) == number);
        declared.or(number.map(|number| Port { name: String::new(), number }))
    }

    /// The ports that routers dial. They come from the Pod alone, so that no Pod waits for a plan.
    fn traffic_ports(&self, annotated: impl Iterator<Item = Port>) -> Vec<Port> {
        let queue_proxy = self.containers.iter().filter(|c| c.name == pod_names::QUEUE_PROXY);
        if let Some(port) = tcp_ports(queue_proxy).find(|port| port.name == pod_names::QUEUE_PORT) {
            return vec![port];
        }
        let mut seen: HashSet<i32> = HashSet::new();
        let distinct = annotated.filter(|port| seen.insert(port.number));
        let annotated: Vec<Port> = distinct.take(pod_names::MAX_TRAFFIC_PORTS).collect();
        if !annotated.is_empty() {
            return annotated;
        }
        tcp_ports(self.containers.iter().filter(|c| !pod_names::is_mesh_proxy(&c.name)))
            .take(1)
            .collect()
    }
}

fn tcp_ports<'a>(containers: impl Iterator<Item = &'a Container>) -> impl Iterator<Item = Port> {
    containers
        .flat_map(|container| &container.ports)
        .filter(|port| matches!(port.protocol.as_deref(), None | Some("TCP")))
        .map(|port| Port { name: port.name.clone(), number: port.container_port })
}

impl PodStatus {
    fn addresses(&self) -> Box<[IpAddr]> {
        let others = self.pod_ips.iter().map(|entry| &entry.ip).filter(|ip| **ip != self.pod_ip);
        [&self.pod_ip].into_iter().chain(others).filter_map(|ip| ip.parse().ok()).collect()
    }

    fn condition(&self, name: &str) -> ReadyCondition {
        match self.conditions.iter().find(|condition| condition.r#type == name) {
            None => ReadyCondition::Absent,
            Some(condition) if condition.status == "True" => ReadyCondition::True,
            Some(condition) => ReadyCondition::False(
                condition.last_transition_time.as_ref().map(|at| at.0.as_second()),
            ),
        }
    }

    fn of(&self, container: &str, time_of: impl Fn(SystemTime) -> Time) -> core::Container {
        let mut all = self.container_statuses.iter().chain(&self.init_container_statuses);
        let Some(status) = all.find(|status| status.name == container) else {
            return core::Container { name: container.into(), ..core::Container::default() };
        };
        let running = status.state.running.as_ref().map(|running| {
            // Without a time, it counts as having started long ago, which admits nothing early.
            let at = running.started_at.as_ref().map(|at| at.0).unwrap_or_default();
            (at.as_second(), time_of(at.into()))
        });
        // Unkeyed, so that every replica gives a start-up the same name.
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&status.container_id);
        core::Container {
            name: container.into(),
            instance: if status.container_id.is_empty() { 0 } else { digest },
            running,
            started: status.started.unwrap_or_default(),
            ready: status.ready,
        }
    }
}
