//! EndpointSlices as the writer holds them: smaller than the API's types, and shared.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use kube::{Resource, ResourceExt};
use readyline_tracker_core::Uid;
use sha2::{Digest, Sha256};

use crate::problems::ObjectName;

/// The built-in controller's limit. Every change sends a whole slice to every node.
pub(super) const MAX_ENDPOINTS: usize = 100;
/// Comes between a Service's name and a number, in the name of each of its slices.
pub(super) const NAME_INFIX: &str = "-readyline-";

pub(super) type SliceName = Arc<str>;
pub(super) type Endpoints = BTreeMap<Key, Arc<Endpoint>>;
/// A digest of a [`Shape`], so that comparing two takes no longer for a Service with many ports.
pub(super) type ShapeId = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ServiceName {
    pub(super) namespace: String,
    pub(super) name: String,
}

/// What makes two endpoints the same one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(super) address: IpAddr,
    /// `None` for a declared backend.
    pub(super) pod: Option<Uid>,
}

/// Text that is empty is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub(super) ready: bool,
    pub(super) serving: bool,
    pub(super) terminating: bool,
    pub(super) pod_name: Box<str>,
    pub(super) hostname: Box<str>,
    pub(super) node: Arc<str>,
    pub(super) zone: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Family {
    V4,
    V6,
}

/// What all endpoints of one slice have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    /// `None` in a slice of host names, which the writer never makes.
    pub(super) family: Option<Family>,
    pub(super) ports: Vec<Port>,
    pub(super) id: ShapeId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) number: Option<i32>,
    pub(super) protocol: String,
    pub(super) app_protocol: Option<String>,
}

/// What all slices of one Service have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    /// The Service's UID.
    pub(super) owner: String,
    pub(super) labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Content {
    /// `None` if the slice holds something that the writer would not have put there.
    pub(super) header: Option<Arc<Header>>,
    pub(super) shape: Arc<Shape>,
    pub(super) endpoints: Endpoints,
}

/// Which stored object a write is meant for, and what others have attached to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) uid: String,
    pub(super) version: String,
    pub(super) annotations: Option<BTreeMap<String, String>>,
    pub(super) finalizers: Option<Vec<String>>,
}

/// A slice in the API server.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub(super) stamp: Stamp,
    pub(super) content: Content,
}

#[derive(Clone, Debug)]
pub(super) struct Write {
    pub(super) name: SliceName,
    pub(super) verb: Verb,
}

#[derive(Clone, Debug)]
pub(super) enum Verb {
    Create(Content),
    Update(Stamp, Content),
    Delete(Stamp),
}

impl ServiceName {
    pub(super) fn of(service: &impl Resource) -> Self {
        Self { namespace: service.namespace().unwrap_or_default(), name: service.name_any() }
    }

    pub(super) fn object_name(&self) -> ObjectName {
        ObjectName { namespace: self.namespace.clone(), kind: "Service", name: self.name.clone() }
    }
}

impl Shape {
    pub(super) fn new(family: Option<Family>, ports: Vec<Port>) -> Self {
        let id = Sha256::digest(format!("{family:?} {ports:?}")).into();
        Self { family, ports, id }
    }
}

impl Family {
    pub(super) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::V4, Self::V6].into_iter().find(|family| family.name() == name)
    }
}

impl Stamp {
    /// The versions of one kind of object are numbers that grow. If they ever are not, the worst
    /// that follows is a refused write.
    pub(super) fn is_after(&self, other: &Self) -> bool {
        match (self.version.parse::<u128>(), other.version.parse::<u128>()) {
            (Ok(own), Ok(other)) => own > other,
            _ => self.version != other.version,
        }
    }
}
