//! Between the API's EndpointSlices and the writer's own.
//!
//! A slice is owned by its Service and carries its labels. Others' edits to its endpoints, ports,
//! labels or owner are undone, and their annotations and finalizers are kept. One whose
//! `managed-by` label is changed stops being ours, and is left alone.

use std::sync::Arc;

use k8s_openapi::{
    api::{core::v1::ObjectReference, discovery::v1 as api},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::ResourceExt;
use serde::Deserialize;

use super::model::{
    Content, Endpoint, Endpoints, Family, Header, Key, NAME_INFIX, Port, ServiceName, Shape, Stamp,
    Stored,
};
use crate::kubernetes::{Fields, Object};

pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub(super) const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
pub(super) const MANAGED_BY_LABEL: &str = readyline_model::labels::SLICE_MANAGER;
/// The value of that label on our slices. No other slice is ever written.
pub(super) const MANAGER: &str = readyline_model::labels::OUR_SLICE_MANAGER;
pub(super) const BUILT_IN_MANAGER: &str = "endpointslice-controller.k8s.io";

pub(super) type SliceObject = Object<SliceFields>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SliceFields {
    address_type: String,
    endpoints: Option<Vec<api::Endpoint>>,
    ports: Option<Vec<api::EndpointPort>>,
}

impl Fields for SliceFields {
    type Kind = api::EndpointSlice;
}

/// The Service of a slice that carries our label. Its name counts first, since that cannot drift.
pub(super) fn service_of(slice: &SliceObject) -> Option<ServiceName> {
    let name = slice.metadata.name.as_deref()?;
    let by_name = name.rsplit_once(NAME_INFIX).filter(|(_, n)| n.parse::<usize>().is_ok());
    let by_label = || slice.labels().get(SERVICE_LABEL).map(String::as_str);
    let name = by_name.map(|(service, _)| service).or_else(by_label)?;
    Some(ServiceName { namespace: slice.namespace()?, name: name.to_owned() })
}

pub(super) fn stamp(metadata: ObjectMeta) -> Stamp {
    Stamp {
        uid: metadata.uid.unwrap_or_default(),
        version: metadata.resource_version.unwrap_or_default(),
        annotations: metadata.annotations,
        finalizers: metadata.finalizers,
    }
}

/// `None` unless the slice is ours, is `service`'s, and is not being deleted.
pub(super) fn decode(service: &ServiceName, mut slice: SliceObject) -> Option<Stored> {
    let is_ours = slice.labels().get(MANAGED_BY_LABEL).is_some_and(|manager| manager == MANAGER)
        && service_of(&slice).as_ref() == Some(service);
    if !is_ours || slice.is_terminating {
        return None;
    }
    let owners = slice.owner_references();
    let owner = owners.first().map(|owner| owner.uid.clone()).unwrap_or_default();
    let mut is_regular = owners == [owner_reference(service, &owner)];
    // It then has no family, so the layout deletes it once its endpoints are in another slice.
    let fields = slice.fields.unwrap_or_else(|cause| {
        let name = slice.metadata.name.as_deref().unwrap_or_default();
        let line = format!("replacing the EndpointSlice {}/{name}: {cause}", service.namespace);
        tracing::warn!("{}", readyline_serve::escape::text(&line));
        SliceFields::default()
    });
    let mut endpoints = Endpoints::new();
    for given in fields.endpoints.iter().flatten() {
        let Some((key, endpoint)) = decode_endpoint(given) else {
            is_regular = false;
            continue;
        };
        is_regular &= encode_endpoint(service, &key, &endpoint) == *given;
        is_regular &= endpoints.insert(key, Arc::new(endpoint)).is_none();
    }
    let ports = fields.ports.into_iter().flatten().map(|port| Port {
        name: port.name.unwrap_or_default(),
        number: port.port,
        protocol: port.protocol.unwrap_or_default(),
        app_protocol: port.app_protocol,
    });
    let labels = slice.metadata.labels.take().unwrap_or_default();
    let content = Content {
        header: is_regular.then(|| Arc::new(Header { owner, labels })),
        shape: Arc::new(Shape::new(Family::named(&fields.address_type), ports.collect())),
        endpoints,
    };
    Some(Stored { stamp: stamp(slice.metadata), content })
}

/// With a `stamp`, the API server takes it only in place of that very version of that very object.
pub(super) fn encode(
    service: &ServiceName,
    name: &str,
    stamp: Option<&Stamp>,
    content: &Content,
) -> api::EndpointSlice {
    let Content { header, shape, endpoints } = content;
    let ports = shape.ports.iter().map(|port| api::EndpointPort {
        name: Some(port.name.clone()),
        port: port.number,
        protocol: Some(port.protocol.clone()),
        app_protocol: port.app_protocol.clone(),
    });
    api::EndpointSlice {
        metadata: ObjectMeta {
            namespace: Some(service.namespace.clone()),
            name: Some(name.to_owned()),
            labels: header.as_ref().map(|header| header.labels.clone()),
            owner_references: header.as_ref().map(|h| vec![owner_reference(service, &h.owner)]),
            uid: stamp.map(|stamp| stamp.uid.clone()),
            resource_version: stamp.map(|stamp| stamp.version.clone()),
            annotations: stamp.and_then(|stamp| stamp.annotations.clone()),
            finalizers: stamp.and_then(|stamp| stamp.finalizers.clone()),
            ..ObjectMeta::default()
        },
        address_type: shape.family.map_or("FQDN", Family::name).to_owned(),
        ports: Some(ports.collect()),
        endpoints: Some(endpoints.iter().map(|(k, e)| encode_endpoint(service, k, e)).collect()),
    }
}

/// Without `blockOwnerDeletion`, which some clusters allow only with a right to change Services.
fn owner_reference(service: &ServiceName, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: "v1".into(),
        kind: "Service".into(),
        name: service.name.clone(),
        uid: uid.to_owned(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

fn decode_endpoint(given: &api::Endpoint) -> Option<(Key, Endpoint)> {
    let (target, conditions) = (given.target_ref.as_ref(), given.conditions.as_ref());
    let key = Key {
        address: given.addresses.first()?.parse().ok()?,
        pod: target.and_then(|target| target.uid.as_deref()).map(Into::into),
    };
    let endpoint = Endpoint {
        ready: conditions.and_then(|conditions| conditions.ready).unwrap_or(true),
        serving: conditions.and_then(|conditions| conditions.serving).unwrap_or(true),
        terminating: conditions.and_then(|conditions| conditions.terminating).unwrap_or(false),
        pod_name: target.and_then(|target| target.name.as_deref()).unwrap_or_default().into(),
        hostname: given.hostname.as_deref().unwrap_or_default().into(),
        node: given.node_name.as_deref().unwrap_or_default().into(),
        zone: given.zone.as_deref().unwrap_or_default().into(),
    };
    Some((key, endpoint))
}

fn encode_endpoint(service: &ServiceName, key: &Key, endpoint: &Endpoint) -> api::Endpoint {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    api::Endpoint {
        addresses: vec![key.address.to_string()],
        conditions: Some(api::EndpointConditions {
            ready: Some(endpoint.ready),
            serving: Some(endpoint.serving),
            terminating: Some(endpoint.terminating),
        }),
        hostname: text(&endpoint.hostname),
        node_name: text(&endpoint.node),
        zone: text(&endpoint.zone),
        target_ref: key.pod.as_deref().map(|uid| ObjectReference {
            kind: Some("Pod".into()),
            namespace: Some(service.namespace.clone()),
            name: text(&endpoint.pod_name),
            uid: text(uid),
            ..ObjectReference::default()
        }),
        ..api::Endpoint::default()
    }
}
