//! What a Service asks of the writer. No I/O.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use readyline_model::annotations::WORKLOAD as WORKLOAD_LABEL;
use readyline_proto::WorkloadName;

use super::{
    model::{Family, Header, Port},
    wire::{HEADLESS_LABEL, MANAGED_BY_LABEL, MANAGER, SERVICE_LABEL},
};
use crate::core::Identity;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Intent {
    pub(super) uid: String,
    pub(super) goal: Goal,
    /// Why its annotation has no effect.
    pub(super) complaint: Option<Complaint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Goal {
    Publish(Arc<Publication>),
    /// It has a selector, so our slices go once the built-in controller has written its own.
    HandOver,
    #[default]
    Withdraw,
}

/// The subject of a warning Event on a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Complaint {
    HasSelector,
    ExternalName,
    InvalidWorkload,
    UnusableAddress,
}

#[derive(Debug, PartialEq)]
pub(super) struct Publication {
    pub(super) name: String,
    pub(super) workload: WorkloadName,
    pub(super) header: Arc<Header>,
    pub(super) families: Vec<Family>,
    pub(super) publishes_not_ready: bool,
    ports: Vec<ServicePort>,
}

impl Intent {
    pub(super) fn of(service: Service) -> Self {
        let (name, uid) = (service.name_any(), service.uid().unwrap_or_default());
        let namespace = service.namespace().unwrap_or_default();
        let annotation = service.annotations().get(WORKLOAD_LABEL);
        let workload = annotation.map(|workload| WorkloadName::new(&namespace, workload));
        let (metadata, spec) = (service.metadata, service.spec.unwrap_or_default());
        let (goal, complaint) = match workload {
            // The garbage collector may be deleting its slices, which must not come back.
            _ if metadata.deletion_timestamp.is_some() => (Goal::Withdraw, None),
            _ if spec.type_.as_deref() == Some("ExternalName") => {
                (Goal::Withdraw, workload.map(|_| Complaint::ExternalName))
            }
            _ if spec.selector.is_some_and(|selector| !selector.is_empty()) => {
                (Goal::HandOver, workload.map(|_| Complaint::HasSelector))
            }
            None => (Goal::Withdraw, None),
            Some(Err(_)) => (Goal::Withdraw, Some(Complaint::InvalidWorkload)),
            Some(Ok(workload)) => {
                let mut labels = metadata.labels.unwrap_or_default();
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
                    ports: spec.ports.unwrap_or_default(),
                };
                (Goal::Publish(Arc::new(publication)), None)
            }
        };
        Self { uid, goal, complaint }
    }

    /// Whether it concerns the writer even if the Service has no slice of ours.
    pub(super) fn is_annotated(&self) -> bool {
        matches!(self.goal, Goal::Publish(_)) || self.complaint.is_some()
    }
}

impl Publication {
    /// The Service's ports on one backend. A name that it does not declare is left out.
    pub(super) fn ports_of(&self, backend: &Identity) -> Vec<Port> {
        let resolve = |port: &ServicePort| {
            let protocol = port.protocol.as_deref().unwrap_or("TCP");
            let number = match &port.target_port {
                None => port.port,
                Some(IntOrString::Int(number)) => *number,
                Some(IntOrString::String(name)) => backend.port_named(name, protocol)?,
            };
            Some(Port {
                name: port.name.clone().unwrap_or_default(),
                number: Some(number),
                protocol: protocol.to_owned(),
                app_protocol: port.app_protocol.clone(),
            })
        };
        self.ports.iter().filter_map(resolve).collect()
    }
}

impl Complaint {
    /// The Event's reason and its message.
    pub(super) fn text(self) -> (&'static str, &'static str) {
        match self {
            Self::HasSelector => (
                "HasSelector",
                "The annotation readyline.dev/workload is ignored, because this Service has a selector \
                 and so Kubernetes writes its EndpointSlices. Remove the selector or the annotation.",
            ),
            Self::ExternalName => (
                "ExternalName",
                "The annotation readyline.dev/workload is ignored, because a Service of type \
                 ExternalName has no endpoints.",
            ),
            Self::InvalidWorkload => (
                "InvalidWorkload",
                "The annotation readyline.dev/workload is ignored, because it is not a workload's name. \
                 Give the value of the Pods' label readyline.dev/workload, without a namespace.",
            ),
            Self::UnusableAddress => (
                "UnusableAddress",
                "A backend is left out, because its address is loopback, link-local or otherwise not \
                 allowed in an EndpointSlice. `readyline why` lists the backends.",
            ),
        }
    }
}
