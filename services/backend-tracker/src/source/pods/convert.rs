//! Makes the core's Pod from the API server's.

use std::{net::IpAddr, sync::Arc, time::SystemTime};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use readyline_model::{
    address::is_dialable, annotations::is_early_routing_off, conditions::NODE_LOST,
};
use readyline_proto::{WorkloadName, v1::BackendSource};
use readyline_tracker_core::{
    FeedId, Hostname, Identity, NudgeValue, Obstacles, Origin, Pod, ReadyCondition, RevisionId,
    Time, node_clock_correction,
};

use super::{
    address::parse_address,
    cause::cause_of,
    interner::Interner,
    object::{Condition, ContainerStatus, Metadata, PodObject, PodSpec, PodStatus},
    template::{Templates, digest},
};

/// One moment on the wall clock and on the core's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Received {
    pub(super) wall: SystemTime,
    pub(super) time: Time,
}

/// Remembers what Pods have in common, so that each is quicker to convert and smaller.
#[derive(Default)]
pub(super) struct Converter {
    templates: Templates,
    nodes: Interner<str>,
}

impl Converter {
    pub(super) fn convert(
        &mut self,
        object: PodObject<'_>,
        workload: WorkloadName,
        feed: FeedId,
        received: Received,
    ) -> Pod {
        let PodObject { metadata, mut spec, mut status, unreadable } = object;
        let is_ready =
            status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True");
        // The containers of a Pod that is being deleted, or has succeeded, are meant to end.
        let is_ending = metadata.is_terminating || status.phase == "Succeeded";
        let cause = if is_ready || is_ending { None } else { cause_of(&spec, &status) };
        spec.trim();
        status.sort();
        let template = self.templates.of(workload, &metadata, &spec);
        let identity = Identity {
            uid: (*metadata.uid).into(),
            name: (*metadata.name).into(),
            workload: template.spec.workload.clone(),
            source: BackendSource::Pod,
            revision_id: RevisionId::default(),
            node: self.nodes.intern(&*spec.node_name),
            addresses: status.addresses(),
            ports: template.ports.clone(),
            named_ports: template.named_ports.clone(),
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
            version: metadata.resource_version.0.parse().unwrap_or_default(),
            opted_in: metadata.labels.workload.is_some(),
            opted_out: is_early_routing_off(metadata.annotations.early_routing.as_deref()),
            nudge_attempt: None,
            dialable: identity.address().is_some_and(is_dialable),
            has_unknown_port: template.has_unknown_port,
            identity: Arc::new(identity),
            is_partly_read: unreadable.is_some(),
            host_network: spec.host_network,
            is_marked: status.condition("Ready").is_some_and(|ready| ready.reason == NODE_LOST),
            terminating: metadata.is_terminating,
            finished: matches!(&*status.phase, "Succeeded" | "Failed"),
            ready: status.state_of("Ready"),
            containers: template
                .containers
                .iter()
                .map(|name| status.container(name, time_of))
                .collect(),
            obstacles: Obstacles::boxed(unmet.map(ToString::to_string).collect(), cause),
            origin: Some(Box::new(Origin {
                template_hash: metadata.template_hash().into(),
                seconds_before_running: status.seconds_before_running(&metadata, correction),
            })),
            spec: template.spec.clone(),
        };
        let nudge = metadata.annotations.nudge.as_deref().and_then(NudgeValue::parse);
        let nudge =
            nudge.filter(|nudge| nudge.instances == pod.instances_digest() && nudge.attempt > 0);
        pod.nudge_attempt = nudge.map(|nudge| nudge.attempt);
        pod
    }
}

impl PodSpec<'_> {
    fn hostname(&self) -> Option<Box<Hostname>> {
        let (host, subdomain) = (&*self.hostname, &*self.subdomain);
        (!host.is_empty() && !subdomain.is_empty())
            .then(|| Box::new(Hostname { host: host.into(), subdomain: subdomain.into() }))
    }
}

impl PodStatus<'_> {
    /// Orders its lists by name, since a Pod may have thousands of containers and conditions.
    fn sort(&mut self) {
        self.container_statuses.append(&mut self.init_container_statuses);
        self.container_statuses.sort_by(|a, b| a.name.cmp(&b.name));
        self.conditions.sort_by(|a, b| a.r#type.cmp(&b.r#type));
    }

    fn condition(&self, name: &str) -> Option<&Condition<'_>> {
        let first = self.conditions.partition_point(|condition| *condition.r#type < *name);
        self.conditions.get(first).filter(|condition| condition.r#type == name)
    }

    fn status_of(&self, container: &str) -> Option<&ContainerStatus<'_>> {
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
            Some(condition) => {
                ReadyCondition::False(condition.last_transition_time.map(|at| at.as_second()))
            }
        }
    }

    /// See [`Origin`]. `correction` brings the node's times to the control plane's clock.
    fn seconds_before_running(
        &self,
        metadata: &Metadata<'_>,
        correction: SignedDuration,
    ) -> Option<[u32; 3]> {
        let created = metadata.creation_timestamp.filter(|_| !metadata.is_mirror())?;
        let met = |name: &str| {
            let condition = self.condition(name).filter(|own| own.status == "True")?;
            Some(condition.last_transition_time?.as_second())
        };
        let running = self.container_statuses.iter().filter_map(|own| own.state.running.as_ref());
        let started = running.filter_map(|own| Some(own.started_at?.as_second())).max()?;
        let by_node = |second: i64| second.saturating_add(correction.as_secs());
        let mut last = created.as_second();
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
    fn clock_correction(&self, metadata: &Metadata<'_>, now: Timestamp) -> Option<SignedDuration> {
        let created = metadata.creation_timestamp.filter(|_| !metadata.is_mirror())?;
        let scheduled = self.condition("PodScheduled").filter(|own| own.status == "True");
        let scheduled = scheduled.and_then(|own| own.last_transition_time);
        let scheduled = scheduled.map_or(created, |at| at.max(created));
        let running = self.container_statuses.iter().filter_map(|own| own.state.running.as_ref());
        let by_node = running.filter_map(|own| own.started_at.as_ref()).chain(&self.start_time);
        let by_node = by_node.map(|at| at.as_second());
        let (first, newest) = (by_node.clone().min()?, by_node.max()?);
        let seconds = node_clock_correction(scheduled.as_second(), first, newest, now.as_second());
        Some(SignedDuration::from_secs(seconds))
    }

    fn container(
        &self,
        name: &Arc<str>,
        time_of: impl Fn(Timestamp) -> Time,
    ) -> readyline_tracker_core::Container {
        let Some(status) = self.status_of(name) else {
            return readyline_tracker_core::Container {
                name: name.clone(),
                ..readyline_tracker_core::Container::default()
            };
        };
        // Without a time, it counts as having started long ago, so no startup probe is sent.
        let running = status.state.running.as_ref().map(|running| match &running.started_at {
            Some(at) => (at.as_second(), time_of(*at)),
            None => (0, Time::default()),
        });
        // The same in every replica and release, since it names stored start-ups.
        let digest = u64::from_be_bytes(digest(status.container_id.as_bytes()));
        readyline_tracker_core::Container {
            name: name.clone(),
            instance: if status.container_id.is_empty() { 0 } else { digest },
            running,
            has_restarted: status.restart_count > 0,
            started: status.started.unwrap_or_default(),
            ready: status.ready,
        }
    }
}
