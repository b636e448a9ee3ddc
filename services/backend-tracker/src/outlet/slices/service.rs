//! What a Service asks of the writer. No I/O.
//!
//! A numbered `targetPort` is written as it is. A named one is looked up, with its protocol, in the
//! Pod's containers and native sidecars. A Service that is being deleted loses its slices at once,
//! even while a finalizer holds it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use readyline_model::annotations::WORKLOAD;
use readyline_proto::WorkloadName;
use readyline_tracker_core::Identity;
use serde::Deserialize;

use super::{
    model::{Family, Header, Port},
    warning::Warning,
    wire::{HEADLESS_LABEL, MANAGED_BY_LABEL, MANAGER, SERVICE_LABEL},
};
use crate::kubernetes::{Fields, Object};

pub(super) type ServiceObject = Object<ServiceFields>;
/// The numbers that one backend has for the Service's named target ports, by name and protocol.
pub(super) type TargetPorts = BTreeMap<(String, String), i32>;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ServiceFields {
    spec: Option<ServiceSpec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServiceSpec {
    r#type: Option<String>,
    selector: Option<BTreeMap<String, String>>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<String>,
    ip_families: Option<Vec<String>>,
    publish_not_ready_addresses: Option<bool>,
    ports: Option<Vec<ServicePort>>,
}

impl Fields for ServiceFields {
    type Kind = Service;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Intent {
    pub(super) uid: String,
    pub(super) goal: Goal,
    /// Why its annotation has no effect.
    pub(super) warning: Option<Warning>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Goal {
    Publish(Arc<Publication>),
    /// It has a selector, so our slices go once the built-in controller has written its own.
    HandOver,
    #[default]
    Withdraw,
    /// Its spec cannot be read, for this reason, so its slices stay as they are.
    Unknown(String),
}

#[derive(Debug, PartialEq)]
pub(super) struct Publication {
    pub(super) name: String,
    pub(super) workload: WorkloadName,
    pub(super) header: Arc<Header>,
    pub(super) families: Vec<Family>,
    pub(super) publishes_not_ready: bool,
    ports: Vec<ServicePort>,
    /// The names among the `targetPort`s.
    target_names: HashSet<String>,
}

impl Intent {
    pub(super) fn of(service: ServiceObject) -> Self {
        let (name, uid) = (service.name_any(), service.uid().unwrap_or_default());
        let namespace = service.namespace().unwrap_or_default();
        let annotation = service.annotations().get(WORKLOAD);
        let workload = annotation.map(|workload| WorkloadName::new(&namespace, workload));
        let spec = match service.fields {
            Ok(fields) => fields.spec.unwrap_or_default(),
            Err(cause) => return Self { uid, goal: Goal::Unknown(cause), warning: None },
        };
        let (goal, warning) = match workload {
            // The garbage collector may be deleting its slices, which must not come back.
            _ if service.is_terminating => (Goal::Withdraw, None),
            _ if spec.r#type.as_deref() == Some("ExternalName") => {
                (Goal::Withdraw, workload.map(|_| Warning::ExternalName))
            }
            _ if spec.selector.is_some_and(|selector| !selector.is_empty()) => {
                (Goal::HandOver, workload.map(|_| Warning::HasSelector))
            }
            None => (Goal::Withdraw, None),
            Some(Err(_)) => (Goal::Withdraw, Some(Warning::InvalidWorkload)),
            Some(Ok(workload)) => {
                let mut labels = service.metadata.labels.unwrap_or_default();
                labels.insert(SERVICE_LABEL.into(), name.clone());
                labels.insert(MANAGED_BY_LABEL.into(), MANAGER.into());
                labels.remove(HEADLESS_LABEL);
                if spec.cluster_ip.as_deref() == Some("None") {
                    labels.insert(HEADLESS_LABEL.into(), String::new());
                }
                let families = spec.ip_families.iter().flatten();
                let publication = Publication {
                    name,
                    workload,
                    header: Arc::new(Header { owner: uid.clone(), labels }),
                    families: families.filter_map(|family| Family::named(family)).collect(),
                    publishes_not_ready: spec.publish_not_ready_addresses.unwrap_or_default(),
                    target_names: spec.ports.iter().flatten().filter_map(target_name).collect(),
                    ports: spec.ports.unwrap_or_default(),
                };
                (Goal::Publish(Arc::new(publication)), None)
            }
        };
        Self { uid, goal, warning }
    }

    /// Whether it concerns the writer even if the Service has no slice of ours.
    pub(super) fn is_annotated(&self) -> bool {
        matches!(self.goal, Goal::Publish(_)) || self.warning.is_some()
    }
}

impl Publication {
    /// The first port that has a name counts. A declared backend has only its traffic ports, which
    /// are all TCP.
    pub(super) fn target_ports_of(&self, backend: &Identity) -> TargetPorts {
        let named = backend.named_ports.iter().map(|p| (&*p.name, &*p.protocol, p.number));
        let traffic = backend.ports.iter().map(|port| (port.name.as_str(), "TCP", port.number));
        let mut targets = TargetPorts::new();
        for (name, protocol, number) in named.chain(traffic) {
            if self.target_names.contains(name) && (1..=u16::MAX.into()).contains(&number) {
                targets.entry((name.to_owned(), protocol.to_owned())).or_insert(number);
            }
        }
        targets
    }

    /// The Service's ports on a backend. One whose name is not among its `targets` is left out.
    pub(super) fn ports_with(&self, targets: &TargetPorts) -> Vec<Port> {
        let resolve = |port: &ServicePort| {
            let protocol = port.protocol.clone().unwrap_or_else(|| "TCP".to_owned());
            let number = match &port.target_port {
                None => port.port,
                Some(IntOrString::Int(number)) => *number,
                Some(IntOrString::String(name)) => {
                    *targets.get(&(name.clone(), protocol.clone()))?
                }
            };
            Some(Port {
                name: port.name.clone().unwrap_or_default(),
                number: Some(number),
                protocol,
                app_protocol: port.app_protocol.clone(),
            })
        };
        self.ports.iter().filter_map(resolve).collect()
    }
}

fn target_name(port: &ServicePort) -> Option<String> {
    match port.target_port.as_ref()? {
        IntOrString::String(name) => Some(name.clone()),
        IntOrString::Int(_) => None,
    }
}
