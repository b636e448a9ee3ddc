//! What the Pods of one template have in common. It is worked out for the first, and then shared.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use readyline_model::{annotations, container::ContainerView, labels, ports, queue_proxy};
use readyline_proto::{WorkloadName, v1::Port};
use readyline_tracker_core::{NamedPort, Spec, SpecKey};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::{
    fingerprints::Fields,
    interner::{Interner, is_sweep_due},
    object::{Container, Metadata, PodSpec, Probe, ReadinessGate},
    protobuf::probe_as_json,
};

#[derive(Debug)]
pub(super) struct Template {
    pub(super) spec: Arc<Spec>,
    pub(super) ports: Arc<[Port]>,
    pub(super) named_ports: Arc<Vec<NamedPort>>,
    /// The names of its regular containers and native sidecars.
    pub(super) containers: Box<[Arc<str>]>,
    pub(super) has_unknown_port: bool,
}

#[derive(Default)]
pub(super) struct Templates {
    /// By a digest of the fields as they came, which is much cheaper than their JSON.
    by_fields: HashMap<[u8; 16], Template>,
    fields: Fields,
    used_at_last_sweep: usize,
    names: Interner<str>,
    ports: Interner<[Port]>,
    named_ports: Interner<Vec<NamedPort>>,
}

impl Templates {
    /// `spec` must have been trimmed.
    pub(super) fn of(
        &mut self,
        workload: WorkloadName,
        metadata: &Metadata<'_>,
        spec: &PodSpec<'_>,
    ) -> &Template {
        if is_sweep_due(self.by_fields.len(), self.used_at_last_sweep) {
            self.by_fields.retain(|_, template| Arc::strong_count(&template.spec) > 1);
            self.used_at_last_sweep = self.by_fields.len();
        }
        let fields = self.fields.of((&workload, metadata.for_planner(), spec.for_planner()));
        self.by_fields.entry(digest(fields)).or_insert_with(|| {
            let annotation = metadata.annotations.port.as_deref().unwrap_or_default();
            let annotated = ports::read_annotation(annotation, spec.all());
            Template {
                has_unknown_port: annotated.first_unknown.is_some(),
                ports: self.ports.intern(ports::traffic_ports(spec.all(), annotated.ports)),
                named_ports: self.named_ports.intern(Vec::from_iter(spec.named_ports())),
                containers: spec.all().map(|own| self.names.intern(&*own.name)).collect(),
                spec: Arc::new(spec_of(workload, metadata, spec)),
            }
        })
    }
}

/// The start of the SHA-256 of `bytes`.
pub(super) fn digest<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let whole = Sha256::digest(bytes);
    std::array::from_fn(|index| whole[index])
}

fn spec_of(workload: WorkloadName, metadata: &Metadata<'_>, spec: &PodSpec<'_>) -> Spec {
    #[derive(Serialize)]
    struct Trimmed<M, S> {
        metadata: M,
        spec: S,
    }
    let trimmed = Trimmed { metadata: metadata.for_planner(), spec: spec.for_planner() };
    // Strings, numbers and maps with string keys always serialize.
    let mut json = serde_json::to_string(&trimmed).unwrap_or_default();
    json.shrink_to_fit();
    let key: SpecKey = digest(format!("{workload}{json}").as_bytes());
    Spec { key, workload: Arc::new(workload), json }
}

impl Metadata<'_> {
    /// It must hold nothing that differs between the Pods of one revision.
    fn for_planner(&self) -> impl Hash + Serialize {
        #[derive(Hash, Serialize)]
        struct Trimmed<'a> {
            labels: Given<'a, 1>,
            annotations: Given<'a, 4>,
        }
        let own = &self.annotations;
        Trimmed {
            labels: Given([(labels::ISTIO_DATAPLANE_MODE, self.labels.dataplane_mode.as_deref())]),
            annotations: Given([
                (annotations::PORT, own.port.as_deref()),
                (annotations::EARLY_ROUTING, own.early_routing.as_deref()),
                (annotations::MESH, own.mesh.as_deref()),
                (annotations::ISTIO_AMBIENT_REDIRECTION, own.ambient_redirection.as_deref()),
            ]),
        }
    }
}

/// A map of those keys that have a value.
struct Given<'a, const N: usize>([(&'static str, Option<&'a str>); N]);

impl<const N: usize> Hash for Given<'_, N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|(_, value)| value.hash(state));
    }
}

impl<const N: usize> Serialize for Given<'_, N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().filter(|(_, value)| value.is_some()).copied())
    }
}

impl PodSpec<'_> {
    /// Drops the init containers that end, and every variable but queue-proxy's probes.
    pub(super) fn trim(&mut self) {
        self.init_containers.retain(|init| init.restart_policy.as_deref() == Some("Always"));
        self.init_containers.iter_mut().for_each(|sidecar| sidecar.is_native_sidecar = true);
        for container in self.containers.iter_mut().chain(&mut self.init_containers) {
            let is_queue_proxy = queue_proxy::is_queue_proxy(container);
            container.env.retain(|v| is_queue_proxy && v.name == queue_proxy::PROBES_VARIABLE);
        }
    }

    /// It must hold nothing that differs between the Pods of one revision.
    pub(super) fn for_planner(&self) -> impl Hash + Serialize {
        #[derive(Hash, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Trimmed<'a> {
            host_network: bool,
            readiness_gates: &'a [ReadinessGate<'a>],
            containers: &'a [Container<'a>],
            init_containers: &'a [Container<'a>],
        }
        let Self { host_network, readiness_gates, containers, init_containers, .. } = self;
        Trimmed { host_network: *host_network, readiness_gates, containers, init_containers }
    }

    fn all(&self) -> impl Iterator<Item = &Container<'_>> + Clone {
        self.containers.iter().chain(&self.init_containers)
    }

    fn named_ports(&self) -> impl Iterator<Item = NamedPort> {
        let ports = self.all().flat_map(|container| &container.ports);
        ports.filter(|port| !port.name.is_empty()).map(|port| NamedPort {
            name: (*port.name).into(),
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            number: port.container_port,
        })
    }
}

impl Serialize for Probe<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Json(probe) => probe.serialize(serializer),
            Self::Protobuf(message) => probe_as_json(message).serialize(serializer),
        }
    }
}

impl ContainerView for Container<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_native_sidecar(&self) -> bool {
        self.is_native_sidecar
    }

    fn tcp_ports(&self) -> impl Iterator<Item = (&str, i32)> {
        let tcp = self.ports.iter().filter(|p| matches!(p.protocol.as_deref(), None | Some("TCP")));
        tcp.map(|port| (&*port.name, port.container_port))
    }
}
