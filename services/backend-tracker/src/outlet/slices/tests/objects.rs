//! The Services, slices and Pods that the tests are made of.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use readyline_proto::v1::{BackendSource, Reason};
use readyline_tracker_core::{
    BackendView, Identity, NamedPort, Routability, Time,
    testing::{identity, status},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    kubernetes::{Fields, Object},
    outlet::slices::model::ServiceName,
};

pub(super) const READY: Reason = Reason::KubernetesReady;

/// As a watch would deliver it.
pub(super) fn parsed<F: Fields>(object: impl Serialize) -> Object<F> {
    Object::deserialize(json!(object)).unwrap()
}

pub(super) fn web() -> ServiceName {
    ServiceName { namespace: "default".into(), name: "web".into() }
}

/// A Service that asks for the slices of the workload `web`.
pub(super) fn service(namespace: &str, name: &str) -> Value {
    json!({
        "metadata": {
            "namespace": namespace, "name": name, "uid": "owner",
            "annotations": {"readyline.dev/workload": "web"},
        },
        "spec": {"ipFamilies": ["IPv4"], "ports": [{"port": 80, "targetPort": "http"}]},
    })
}

/// An empty slice of the Service `default/web`.
pub(super) fn slice(name: &str, manager: &str) -> Value {
    let labels = json!({
        "kubernetes.io/service-name": "web", "endpointslice.kubernetes.io/managed-by": manager,
    });
    json!({
        "metadata": {"namespace": "default", "name": name, "uid": name, "labels": labels},
        "addressType": "IPv4",
    })
}

pub(super) fn address(id: u32) -> IpAddr {
    Ipv4Addr::from(0x0a00_0000 + id).into()
}

pub(super) fn view(identity: Identity, reason: Reason) -> Arc<BackendView> {
    let (identity, mut status) = (Arc::new(identity), status(reason));
    if identity.source == BackendSource::Pod && reason == Reason::GatesPassed {
        status.routability = Routability::Early;
    }
    Arc::new(BackendView { identity, status, updated: Time::default() })
}

pub(super) fn pod_identity(id: u32, port: i32) -> Identity {
    Identity {
        source: BackendSource::Pod,
        addresses: [address(id)].into(),
        named_ports: vec![NamedPort { name: "http".into(), protocol: "TCP".into(), number: port }]
            .into(),
        ..(*identity("default/web", &id.to_string())).clone()
    }
}

pub(super) fn pod(id: u32, reason: Reason) -> Arc<BackendView> {
    view(pod_identity(id, 8080), reason)
}
