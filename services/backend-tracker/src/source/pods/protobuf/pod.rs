//! Reads the fields of a Pod that the tracker uses, and steps over the others.

use std::borrow::Cow;

use k8s_openapi::jiff::Timestamp;
use readyline_model::{annotations, labels};

use crate::{
    kubernetes::protobuf::{Invalid, Value},
    source::pods::object::*,
};

/// Stands for a time that a `Timestamp` cannot hold, such as one in the year 10000.
const OUT_OF_RANGE: Timestamp = Timestamp::MAX;

pub(in crate::source::pods) fn pod(message: &[u8]) -> Result<PodObject<'_>, Invalid> {
    let mut pod = Value::Bytes(message).fold(|pod: &mut PodObject<'_>, number, value| {
        match number {
            1 => pod.metadata = metadata(value)?,
            2 => pod.spec = spec(value)?,
            3 => pod.status = status(value)?,
            _ => {}
        }
        Ok(())
    })?;
    pod.unreadable = first_bad_time(&pod.status);
    if pod.unreadable.is_some() {
        pod.status = readiness_of(pod.status);
    }
    Ok(pod)
}

fn metadata(message: Value<'_>) -> Result<Metadata<'_>, Invalid> {
    message.fold(|metadata: &mut Metadata<'_>, number, value| {
        match number {
            1 => metadata.name = value.text()?,
            3 => metadata.namespace = value.text()?,
            5 => metadata.uid = value.text()?,
            6 => metadata.resource_version = Version(value.text()?),
            8 => metadata.creation_timestamp = time(value)?.filter(|at| *at != OUT_OF_RANGE),
            9 => metadata.is_terminating = time(value)?.is_some(),
            11 => label(&mut metadata.labels, value)?,
            12 => annotation(&mut metadata.annotations, value)?,
            13 => metadata.owner_references.push(owner(value)?),
            _ => {}
        }
        Ok(())
    })
}

fn label<'a>(all: &mut Labels<'a>, entry: Value<'a>) -> Result<(), Invalid> {
    let own: &mut Option<Cow<'a, str>> = match &*entry.field(1)?.text()? {
        labels::WORKLOAD => &mut all.workload,
        labels::KNATIVE_REVISION => &mut all.knative_revision,
        labels::ISTIO_DATAPLANE_MODE => &mut all.dataplane_mode,
        "pod-template-hash" => &mut all.template_hash,
        "rollouts-pod-template-hash" => &mut all.rollout_hash,
        "controller-revision-hash" => &mut all.controller_hash,
        _ => return Ok(()),
    };
    *own = Some(entry.field(2)?.text()?);
    Ok(())
}

fn annotation<'a>(all: &mut Annotations<'a>, entry: Value<'a>) -> Result<(), Invalid> {
    let own: &mut Option<Cow<'a, str>> = match &*entry.field(1)?.text()? {
        annotations::PORT => &mut all.port,
        annotations::EARLY_ROUTING => &mut all.early_routing,
        annotations::NUDGE => &mut all.nudge,
        annotations::MESH => &mut all.mesh,
        annotations::ISTIO_AMBIENT_REDIRECTION => &mut all.ambient_redirection,
        _ => return Ok(()),
    };
    *own = Some(entry.field(2)?.text()?);
    Ok(())
}

fn owner(message: Value<'_>) -> Result<Owner<'_>, Invalid> {
    message.fold(|owner: &mut Owner<'_>, number, value| {
        match number {
            1 => owner.kind = value.text()?,
            3 => owner.name = value.text()?,
            6 => owner.controller = value.flag()?,
            _ => {}
        }
        Ok(())
    })
}

fn spec(message: Value<'_>) -> Result<PodSpec<'_>, Invalid> {
    message.fold(|spec: &mut PodSpec<'_>, number, value| {
        match number {
            2 => spec.containers.push(container(value)?),
            10 => spec.node_name = value.text()?,
            11 => spec.host_network = value.flag()?,
            16 => spec.hostname = value.text()?,
            17 => spec.subdomain = value.text()?,
            20 => spec.init_containers.push(container(value)?),
            28 => {
                let condition_type = value.field(1)?.text()?;
                spec.readiness_gates.push(ReadinessGate { condition_type });
            }
            _ => {}
        }
        Ok(())
    })
}

fn container(message: Value<'_>) -> Result<Container<'_>, Invalid> {
    message.fold(|container: &mut Container<'_>, number, value| {
        match number {
            1 => container.name = value.text()?,
            6 => container.ports.push(port(value)?),
            7 => container.env.push(variable(value)?),
            10 => container.liveness_probe = Some(Probe::Protobuf(value.bytes()?)),
            11 => container.readiness_probe = Some(Probe::Protobuf(value.bytes()?)),
            22 => container.startup_probe = Some(Probe::Protobuf(value.bytes()?)),
            24 => container.restart_policy = Some(value.text()?),
            _ => {}
        }
        Ok(())
    })
}

fn port(message: Value<'_>) -> Result<ContainerPort<'_>, Invalid> {
    message.fold(|port: &mut ContainerPort<'_>, number, value| {
        match number {
            1 => port.name = value.text()?,
            3 => port.container_port = value.int32()?,
            4 => port.protocol = unless_empty(value)?,
            _ => {}
        }
        Ok(())
    })
}

fn variable(message: Value<'_>) -> Result<Variable<'_>, Invalid> {
    Ok(Variable { name: message.field(1)?.text()?, value: unless_empty(message.field(2)?)? })
}

fn status(message: Value<'_>) -> Result<PodStatus<'_>, Invalid> {
    message.fold(|status: &mut PodStatus<'_>, number, value| {
        match number {
            1 => status.phase = value.text()?,
            2 => status.conditions.push(condition(value)?),
            3 => status.message = value.text()?,
            4 => status.reason = value.text()?,
            6 => status.pod_ip = value.text()?,
            7 => status.start_time = time(value)?,
            8 => status.container_statuses.push(container_status(value)?),
            10 => status.init_container_statuses.push(container_status(value)?),
            12 => status.pod_ips.push(PodIp { ip: value.field(1)?.text()? }),
            _ => {}
        }
        Ok(())
    })
}

fn condition(message: Value<'_>) -> Result<Condition<'_>, Invalid> {
    message.fold(|condition: &mut Condition<'_>, number, value| {
        match number {
            1 => condition.r#type = value.text()?,
            2 => condition.status = value.text()?,
            4 => condition.last_transition_time = time(value)?,
            5 => condition.reason = value.text()?,
            6 => condition.message = value.text()?,
            _ => {}
        }
        Ok(())
    })
}

fn container_status(message: Value<'_>) -> Result<ContainerStatus<'_>, Invalid> {
    message.fold(|status: &mut ContainerStatus<'_>, number, value| {
        match number {
            1 => status.name = value.text()?,
            2 => status.state = state(value)?,
            3 => status.last_state.terminated = state(value)?.terminated,
            4 => status.ready = value.flag()?,
            5 => status.restart_count = value.integer()?,
            8 => status.container_id = value.text()?,
            9 => status.started = Some(value.flag()?),
            _ => {}
        }
        Ok(())
    })
}

fn state(message: Value<'_>) -> Result<ContainerState<'_>, Invalid> {
    message.fold(|state: &mut ContainerState<'_>, number, value| {
        match number {
            1 => {
                let (reason, message) = (value.field(1)?.text()?, value.field(2)?.text()?);
                state.waiting = Some(Waiting { reason, message });
            }
            2 => state.running = Some(Running { started_at: time(value.field(1)?)? }),
            3 => state.terminated = Some(terminated(value)?),
            _ => {}
        }
        Ok(())
    })
}

fn terminated(message: Value<'_>) -> Result<Terminated<'_>, Invalid> {
    message.fold(|exit: &mut Terminated<'_>, number, value| {
        match number {
            1 => exit.exit_code = value.int32()?,
            3 => exit.reason = value.text()?,
            _ => {}
        }
        Ok(())
    })
}

/// Go writes the empty text that its JSON leaves out.
fn unless_empty(value: Value<'_>) -> Result<Option<Cow<'_, str>>, Invalid> {
    Ok(Some(value.text()?).filter(|text| !text.is_empty()))
}

/// A time that is not set is an empty message.
fn time(message: Value<'_>) -> Result<Option<Timestamp>, Invalid> {
    message.fold(|time: &mut Option<Timestamp>, number, value| {
        if number == 1 {
            *time = Some(Timestamp::from_second(value.integer()?).unwrap_or(OUT_OF_RANGE));
        }
        Ok(())
    })
}

/// Its path in the Pod.
fn first_bad_time(status: &PodStatus<'_>) -> Option<String> {
    let is_bad = |time: &Option<Timestamp>| *time == Some(OUT_OF_RANGE);
    let among = |list: &str, all: &[ContainerStatus<'_>]| {
        let is_bad = |running: &Running| is_bad(&running.started_at);
        let index = all.iter().position(|own| own.state.running.as_ref().is_some_and(is_bad))?;
        Some(format!("status.{list}[{index}].state.running.startedAt"))
    };
    (status.conditions.iter().position(|own| is_bad(&own.last_transition_time)))
        .map(|index| format!("status.conditions[{index}].lastTransitionTime"))
        .or_else(|| is_bad(&status.start_time).then(|| "status.startTime".to_owned()))
        .or_else(|| among("initContainerStatuses", &status.init_container_statuses))
        .or_else(|| among("containerStatuses", &status.container_statuses))
}

/// The part of a status that says whether the Pod is Ready, and at which addresses.
fn readiness_of(status: PodStatus<'_>) -> PodStatus<'_> {
    let PodStatus { phase, pod_ip, pod_ips, conditions, .. } = status;
    let conditions = (conditions.into_iter()).map(|Condition { r#type, status, .. }| Condition {
        r#type,
        status,
        ..Default::default()
    });
    PodStatus { phase, pod_ip, pod_ips, conditions: conditions.collect(), ..PodStatus::default() }
}
