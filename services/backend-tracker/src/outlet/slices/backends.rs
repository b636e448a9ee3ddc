//! Turns the backends of a Service's workload into the endpoints that its layout wants. No I/O.

use std::{
    collections::{HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use readyline_model::address::is_dialable;
use readyline_proto::v1::Reason;

use super::{
    layout::Layout,
    model::{Endpoint, Family, Key, Shape},
    service::Publication,
    zones::Zones,
};
use crate::core::{BackendView, Uid};

/// Pods that differ in their named ports come in a few kinds at most. Beyond this, shapes are
/// only not shared.
const SHARED_SHAPES: usize = 16;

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
    shapes: Vec<Arc<Shape>>,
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
            shapes: Vec::new(),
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
        let hostname = identity.hostname.as_ref().filter(|h| *h.subdomain == *publication.name);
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
            let is_vouched_for = index < view.addresses().len();
            let endpoint = Endpoint {
                ready: publication.publishes_not_ready
                    || (is_vouched_for && view.status.is_ready()),
                serving: is_vouched_for && view.status.is_serving(),
                terminating: view.status.reason == Reason::Terminating,
                pod_name: if view.is_pod() { identity.name.clone() } else { Box::default() },
                hostname: hostname.map(|hostname| hostname.host.clone()).unwrap_or_default(),
                node: identity.node.clone(),
                zone: zone.clone(),
            };
            if !view.is_pod() {
                self.declared_by_address.insert(key.address, identity.uid.clone());
            }
            let shape =
                self.share(Shape { family: Some(family), ports: publication.ports_of(identity) });
            self.layout.want(key, shape, endpoint);
        }
        self.by_uid.insert(identity.uid.clone(), (view, zone));
    }

    /// Catches up with a change in the Nodes' zones.
    pub(super) fn rezone(&mut self) {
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
                self.layout.unwant(&key);
            } else if self.declared_by_address.get(&key.address) == Some(uid) {
                self.declared_by_address.remove(&key.address);
                self.layout.unwant(&key);
            }
        }
    }

    fn share(&mut self, shape: Shape) -> Arc<Shape> {
        if let Some(known) = self.shapes.iter().find(|known| ***known == shape) {
            return known.clone();
        }
        self.shapes.truncate(SHARED_SHAPES - 1);
        let shape = Arc::new(shape);
        self.shapes.insert(0, shape.clone());
        shape
    }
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
