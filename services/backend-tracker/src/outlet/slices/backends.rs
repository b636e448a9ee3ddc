//! Turns the backends of a Service's workload into the endpoints that its layout wants. No I/O.
//!
//! Every Pod that has an IP and has not finished is listed, ready or not, once for each of the
//! Service's `ipFamilies`. `publishNotReadyAddresses` makes `ready` always true. An endpoint has a
//! `hostname` only if its Pod's `subdomain` is the Service. A declared backend has no `targetRef`,
//! node or zone.

use std::{
    collections::{HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use readyline_model::address::is_dialable;
use readyline_proto::v1::Reason;
use readyline_tracker_core::{BackendView, Identity, Uid};

use super::{
    layout::Layout,
    model::{Endpoint, Family, Key, Shape},
    service::{Publication, TargetPorts},
    zones::Zones,
};

/// The cache of shapes is emptied once it has this many more than four for each backend.
const SPARE_SHAPES: usize = 16;

#[derive(Debug)]
pub(super) struct Backends {
    pub(super) layout: Layout,
    publication: Option<Arc<Publication>>,
    zones: Zones,
    /// Each backend as last seen, and the zone that it was given.
    by_uid: HashMap<Uid, (Arc<BackendView>, Arc<str>)>,
    /// An address that is declared again has a new UID, which may arrive before the old one leaves.
    declared_by_address: HashMap<IpAddr, Uid>,
    unusable: HashSet<Uid>,
    shapes: HashMap<(Family, TargetPorts), Arc<Shape>>,
}

impl Backends {
    pub(super) fn new(service: &str, zones: Zones) -> Self {
        Self {
            layout: Layout::new(service),
            publication: None,
            zones,
            by_uid: HashMap::new(),
            declared_by_address: HashMap::new(),
            unusable: HashSet::new(),
            shapes: HashMap::new(),
        }
    }

    /// Starts again from a snapshot. Without a `publication`, every slice is to go.
    pub(super) fn reset(
        &mut self,
        publication: Option<Arc<Publication>>,
        views: Vec<Arc<BackendView>>,
    ) {
        for (view, _) in mem::take(&mut self.by_uid).into_values() {
            self.withdraw(&view);
        }
        match &publication {
            Some(wanted) => self.layout.set_service(wanted.header.clone(), &wanted.families),
            None => self.layout.set_service(Arc::default(), &[]),
        }
        self.publication = publication;
        self.shapes.clear();
        views.into_iter().for_each(|view| self.update(view));
    }

    pub(super) fn update(&mut self, view: Arc<BackendView>) {
        if let Some((earlier, _)) = self.by_uid.remove(&view.identity.uid) {
            self.withdraw(&earlier);
        }
        let Some(publication) = self.publication.clone().filter(|_| is_listed(&view)) else {
            return;
        };
        let (identity, zone) = (&view.identity, self.zones.of(&view.identity.node));
        let hostname = (identity.hostname.as_ref())
            .filter(|own| *own.subdomain == *publication.name && is_hostname(&own.host));
        let node =
            if is_node_name(&identity.node) { identity.node.clone() } else { Arc::default() };
        for (index, key) in keys(&view).enumerate() {
            let family = Family::of(key.address);
            if !publication.families.contains(&family) {
                continue;
            }
            // The API server would refuse the whole slice.
            if !is_dialable(key.address) || key.address.is_loopback() {
                self.unusable.insert(identity.uid.clone());
                continue;
            }
            let is_given_to_routers = index < view.addresses().len();
            let endpoint = Endpoint {
                ready: publication.publishes_not_ready
                    || (is_given_to_routers && view.status.is_ready()),
                serving: is_given_to_routers && view.status.is_serving(),
                terminating: view.status.is_terminating(),
                pod_name: if view.is_pod() { identity.name.clone() } else { Box::default() },
                hostname: hostname.map(|hostname| hostname.host.clone()).unwrap_or_default(),
                node: node.clone(),
                zone: zone.clone(),
            };
            if !view.is_pod() {
                self.declared_by_address.insert(key.address, identity.uid.clone());
            }
            let shape = self.shape_of(&publication, family, identity);
            self.layout.insert(key, shape, endpoint);
        }
        self.by_uid.insert(identity.uid.clone(), (view, zone));
    }

    /// Catches up with a change in the Nodes' zones.
    pub(super) fn update_zones(&mut self) {
        let moved =
            self.by_uid.values().filter(|(v, zone)| self.zones.of(&v.identity.node) != *zone);
        let moved: Vec<Arc<BackendView>> = moved.map(|(view, _)| view.clone()).collect();
        moved.into_iter().for_each(|view| self.update(view));
    }

    pub(super) fn has_unusable_address(&self) -> bool {
        !self.unusable.is_empty()
    }

    fn withdraw(&mut self, view: &BackendView) {
        let uid = &view.identity.uid;
        self.unusable.remove(uid);
        for key in keys(view) {
            if view.is_pod() {
                self.layout.remove(&key);
            } else if self.declared_by_address.get(&key.address) == Some(uid) {
                self.declared_by_address.remove(&key.address);
                self.layout.remove(&key);
            }
        }
    }

    /// Built once for all backends that have the same target ports, since a Service may have many.
    fn shape_of(&mut self, publication: &Publication, family: Family, of: &Identity) -> Arc<Shape> {
        if self.shapes.len() > 4 * self.by_uid.len() + SPARE_SHAPES {
            self.shapes.clear();
        }
        let entry = self.shapes.entry((family, publication.target_ports_of(of)));
        let new = |(_, targets): &(Family, TargetPorts)| {
            Arc::new(Shape::new(Some(family), publication.ports_with(targets)))
        };
        entry.or_insert_with_key(new).clone()
    }
}

/// Whether the API server takes `name` as an endpoint's `nodeName`. It does not check the name in a
/// Pod's binding, and one that it refuses here would fail the whole slice.
fn is_node_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_name_part)
}

fn is_hostname(name: &str) -> bool {
    name.len() <= 63 && is_name_part(name)
}

fn is_name_part(part: &str) -> bool {
    part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !(part.is_empty() || part.starts_with('-') || part.ends_with('-'))
}

/// A declared address that the tracker refuses stays out even under `publishNotReadyAddresses`.
fn is_listed(view: &BackendView) -> bool {
    !matches!(
        view.status.reason,
        Reason::Removed | Reason::Finished | Reason::AddressNotAllowed | Reason::WorkloadHasPods
    )
}

fn keys(view: &BackendView) -> impl Iterator<Item = Key> {
    let pod = view.is_pod().then(|| view.identity.uid.clone());
    let addresses = view.identity.addresses.iter();
    addresses.map(move |address| Key { address: address.to_canonical(), pod: pod.clone() })
}
