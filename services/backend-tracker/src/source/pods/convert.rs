//! Makes the core's Pod from the API server's.

use std::{net::IpAddr, sync::Arc, time::SystemTime};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use readyline_model::{
    address::is_dialable, annotations::is_early_routing_off, conditions::NODE_LOST,
    container::ContainerView, ports, queue_proxy,
};
use readyline_proto::{WorkloadName, v1::BackendSource};
use readyline_tracker_core::{
    FeedId, Hostname, Identity, NamedPort, NudgeValue, Obstacles, Origin, Pod, ReadyCondition,
    Spec, SpecKey, Time, node_clock_correction,
};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{
    address::parse_address,
    cause::cause_of,
    object::{Condition, Container, ContainerStatus, Metadata, PodObject, PodSpec, PodStatus},
};

/// One moment on the wall clock and on the core's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Received {
    pub(super) wall: SystemTime,
    pub(super) time: Time,
}

impl PodObject {
    pub(super) fn into_pod(self, workload: WorkloadName, feed: FeedId, received: Received) -> Pod {
        let Self { metadata, mut spec, mut status, unreadable } = self;
        let workload = Arc::new(workload);
        let is_ready =
            status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True");
        // The containers of a Pod that is being deleted, or has succeeded, are meant to end.
        let is_ending = metadata.deletion_timestamp.is_some() || status.phase == "Succeeded";
        let cause = if is_ready || is_ending { None } else { cause_of(&spec, &status) };
        spec.trim();
        status.sort();
        let annotation = metadata.annotations.port.as_deref().unwrap_or_default();
        let annotated = ports::read_annotation(annotation, spec.all());
        let identity = Identity {
            uid: metadata.uid.as_str().into(),
            name: metadata.name.as_str().into(),
            workload: workload.clone(),
            source: BackendSource::Pod,
            revision_id: Arc::default(),
            node: spec.node_name.as_str().into(),
            addresses: status.addresses(),
            ports: ports::traffic_ports(spec.all(), annotated.ports).into(),
            named_ports: spec.named_ports().collect(),
            hostname: spec.hostname(),
        };
        let wall = Timestamp::try_from(received.wall).unwrap_or_default();
        let correction = status.clock_correction(&metadata, wall).unwrap_or_default();
        // A time ahead of ours counts as now.
        let time_of = |by_node: Timestamp| {
            let age = wall.duration_since(by_node).saturating_sub(correction);
            received.time.minus(age.try_into().unwrap_or_default())
        };
        let conditions = spec.readiness_gates.iter().map(|gate| &gate.condition_type);
        let unmet = conditions.filter(|name| status.state_of(name) != ReadyCondition::True);
        let mut pod = Pod {
            feed,
            version: metadata.resource_version.parse().unwrap_or_default(),
            opted_in: metadata.labels.workload.is_some(),
            opted_out: is_early_routing_off(metadata.annotations.early_routing.as_deref()),
            nudge_attempt: None,
            dialable: identity.address().is_some_and(is_dialable),
            has_unknown_port: annotated.first_unknown.is_some(),
            identity: Arc::new(identity),
            is_partly_read: unreadable.is_some(),
            host_network: spec.host_network,
            is_marked: status.condition("Ready").is_some_and(|ready| ready.reason == NODE_LOST),
            terminating: metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            ready: status.state_of("Ready"),
            containers: spec.all().map(|own| status.container(&own.name, time_of)).collect(),
            obstacles: Obstacles::boxed(unmet.cloned().collect(), cause),
            origin: Some(Box::new(Origin {
                template_hash: metadata.template_hash().into(),
                seconds_before_running: status.seconds_before_running(&metadata, correction),
            })),
            spec: Arc::new(spec_of(workload, &metadata, &spec)),
        };
        let nudge = metadata.annotations.nudge.as_deref().and_then(NudgeValue::parse);
        let nudge =
            nudge.filter(|nudge| nudge.instances == pod.instances_digest() && nudge.attempt > 0);
        pod.nudge_attempt = nudge.map(|nudge| nudge.attempt);
        pod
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

impl ContainerView for Container {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_native_sidecar(&self) -> bool {
        self.is_native_sidecar
    }

    fn tcp_ports(&self) -> impl Iterator<Item = (&str, i32)> {
        let tcp = self.ports.iter().filter(|p| matches!(p.protocol.as_deref(), None | Some("TCP")));
        tcp.map(|port| (port.name.as_str(), port.container_port))
    }
}

impl PodSpec {
    /// Drops the init containers that end, and every variable but queue-proxy's probes.
    fn trim(&mut self) {
        self.init_containers.retain(|init| init.restart_policy.as_deref() == Some("Always"));
        self.init_containers.iter_mut().for_each(|sidecar| sidecar.is_native_sidecar = true);
        for container in self.containers.iter_mut().chain(&mut self.init_containers) {
            let is_queue_proxy = queue_proxy::is_queue_proxy(container);
            container.env.retain(|v| is_queue_proxy && v.name == queue_proxy::PROBES_VARIABLE);
        }
    }

    fn all(&self) -> impl Iterator<Item = &Container> + Clone {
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
}

impl PodStatus {
    /// Orders its lists by name, since a Pod may have thousands of containers and conditions.
    fn sort(&mut self) {
        self.container_statuses.append(&mut self.init_container_statuses);
        self.container_statuses.sort_by(|a, b| a.name.cmp(&b.name));
        self.conditions.sort_by(|a, b| a.r#type.cmp(&b.r#type));
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        let first = self.conditions.partition_point(|condition| *condition.r#type < *name);
        self.conditions.get(first).filter(|condition| condition.r#type == name)
    }

    fn status_of(&self, container: &str) -> Option<&ContainerStatus> {
        let first = self.container_statuses.partition_point(|status| *status.name < *container);
        self.container_statuses.get(first).filter(|status| status.name == container)
    }

    fn addresses(&self) -> Box<[IpAddr]> {
        let primary = parse_address(&self.pod_ip);
        let all = self.pod_ips.iter().filter_map(|entry| parse_address(&entry.ip));
        primary.into_iter().chain(all.filter(|ip| Some(*ip) != primary)).collect()
    }

    fn state_of(&self, condition: &str) -> ReadyCondition {
        match self.condition(condition) {
            None => ReadyCondition::Absent,
            Some(condition) if condition.status == "True" => ReadyCondition::True,
            Some(condition) => ReadyCondition::False(
                condition.last_transition_time.as_ref().map(|at| at.0.as_second()),
            ),
        }
    }

    /// See [`Origin`]. `correction` brings the node's times to the control plane's clock.
    fn seconds_before_running(
        &self,
        metadata: &Metadata,
        correction: SignedDuration,
    ) -> Option<[u32; 3]> {
        let created = metadata.creation_timestamp.as_ref().filter(|_| !metadata.is_mirror())?;
        let met = |name: &str| {
            let condition = self.condition(name).filter(|own| own.status == "True")?;
            Some(condition.last_transition_time.as_ref()?.0.as_second())
        };
        let running = self.container_statuses.iter().filter_map(|own| own.state.running.as_ref());
        let started =
            running.filter_map(|own| Some(own.started_at.as_ref()?.0.as_second())).max()?;
        let by_node = |second: i64| second.saturating_add(correction.as_secs());
        let mut last = created.parse::<Timestamp>().ok()?.as_second();
        // The kubelet may report Initialized a moment after it has started the containers.
        let ends =
            [met("PodScheduled")?, by_node(met("Initialized")?.min(started)), by_node(started)];
        Some(ends.map(|end| {
            let seconds = end.saturating_sub(last).max(0);
            last += seconds;
            u32::try_from(seconds).unwrap_or(u32::MAX)
        }))
    }

    /// See [`node_clock_correction`]. `None` if the Pod has too few times to tell.
    fn clock_correction(&self, metadata: &Metadata, now: Timestamp) -> Option<SignedDuration> {
        let created = metadata.creation_timestamp.as_ref().filter(|_| !metadata.is_mirror())?;
        let scheduled = self.condition("PodScheduled").filter(|own| own.status == "True");
        let scheduled = scheduled.and_then(|own| Some(own.last_transition_time.as_ref()?.0));
        let scheduled = scheduled.max(created.parse::<Timestamp>().ok())?;
        let running = self.container_statuses.iter().filter_map(|own| own.state.running.as_ref());
        let by_node = running.filter_map(|own| own.started_at.as_ref()).chain(&self.start_time);
        let by_node = by_node.map(|at| at.0.as_second());
        let (first, newest) = (by_node.clone().min()?, by_node.max()?);
        let seconds = node_clock_correction(scheduled.as_second(), first, newest, now.as_second());
        Some(SignedDuration::from_secs(seconds))
    }

    fn container(
        &self,
        name: &str,
        time_of: impl Fn(Timestamp) -> Time,
    ) -> readyline_tracker_core::Container {
        let Some(status) = self.status_of(name) else {
            return readyline_tracker_core::Container {
                name: name.into(),
                ..readyline_tracker_core::Container::default()
            };
        };
        // Without a time, it counts as having started long ago, so no startup probe is sent.
        let running = status.state.running.as_ref().map(|running| match &running.started_at {
            Some(at) => (at.0.as_second(), time_of(at.0)),
            None => (0, Time::default()),
        });
        // The same in every replica and release, since it names stored start-ups.
        let digest = Sha256::digest(&status.container_id);
        let digest = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        readyline_tracker_core::Container {
            name: name.into(),
            instance: if status.container_id.is_empty() { 0 } else { digest },
            running,
            has_restarted: status.restart_count > 0,
            started: status.started.unwrap_or_default(),
            ready: status.ready,
        }
    }
}
