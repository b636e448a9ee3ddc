//! Which slices a workload's backends end up in, and in how many writes.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use readyline_proto::v1::Reason;
use readyline_tracker_core::{Hostname, Identity, NamedPort, testing::identity};
use serde_json::{Value, json};

use super::objects::{READY, address, parsed, pod, pod_identity, service, view, web};
use crate::outlet::slices::{
    backends::Backends,
    model::{MAX_ENDPOINTS, ServiceName, SliceName, Verb},
    service::{Goal, Intent, Publication},
    wire,
    zones::Zones,
};

fn publication(publishes_not_ready: bool) -> Option<Arc<Publication>> {
    publication_with("publishNotReadyAddresses", publishes_not_ready.into())
}

fn publication_with(field: &str, value: Value) -> Option<Arc<Publication>> {
    let mut service = service("default", "web");
    (service["spec"]["ipFamilies"], service["spec"][field]) = (json!(["IPv4", "IPv6"]), value);
    let Goal::Publish(publication) = Intent::of(parsed(service)).goal else {
        panic!("the Service asks for slices");
    };
    Some(publication)
}

/// A writer and the slices that it has stored.
struct World {
    service: ServiceName,
    backends: Backends,
    stored: BTreeMap<SliceName, EndpointSlice>,
    version: u64,
}

impl World {
    fn with(pods: u32) -> Self {
        let mut backends = Backends::new("web", Zones::default());
        backends.reset(publication(false), (0..pods).map(|id| pod(id, READY)).collect());
        let mut world = Self { service: web(), backends, stored: BTreeMap::new(), version: 0 };
        world.settle();
        world
    }

    /// Makes the next write, if there is one, as the API server would take it.
    fn step(&mut self, blocked: &HashSet<SliceName>) -> bool {
        let Some(write) = self.backends.layout.next_write(blocked) else { return false };
        let current = self.stored.remove(&write.name).map(|slice| wire::stamp(slice.metadata));
        let (expected, content) = match &write.verb {
            Verb::Create(content) => (None, Some(content)),
            Verb::Update(stamp, content) => (Some(stamp), Some(content)),
            Verb::Delete(stamp) => (Some(stamp), None),
        };
        assert_eq!(current.as_ref(), expected);
        self.version += 1;
        let mut stamp = current.unwrap_or_default();
        stamp.version = self.version.to_string();
        if let Some(content) = content {
            assert!(content.endpoints.len() <= MAX_ENDPOINTS);
            let slice = wire::encode(&self.service, &write.name, Some(&stamp), content);
            self.stored.insert(write.name.clone(), slice);
        }
        self.backends.layout.written(write, stamp);
        true
    }

    /// Returns the number of writes that it took.
    fn settle(&mut self) -> usize {
        (0..100_000).find(|_| !self.step(&HashSet::new())).expect("the writes come to an end")
    }

    fn show(&mut self, slice: EndpointSlice) {
        let name = slice.metadata.name.as_deref().unwrap().into();
        self.backends.layout.observe(&name, wire::decode(&self.service, parsed(slice)).unwrap());
    }

    /// The address, port and readiness of every stored endpoint.
    fn listed(&self) -> Vec<(IpAddr, i32, bool)> {
        let mut listed = Vec::new();
        for slice in self.stored.values() {
            let port = slice.ports.iter().flatten().find_map(|port| port.port).unwrap_or(0);
            for endpoint in slice.endpoints.iter().flatten() {
                let ready = endpoint.conditions.as_ref().unwrap().ready.unwrap();
                listed.push((endpoint.addresses[0].parse().unwrap(), port, ready));
            }
        }
        listed.sort_unstable();
        listed
    }

    fn ready(&self) -> BTreeSet<IpAddr> {
        self.listed().into_iter().filter(|(.., ready)| *ready).map(|(ip, ..)| ip).collect()
    }
}

#[test]
fn in_a_rolling_update_of_5000_pods_each_change_is_one_write() {
    let mut world = World::with(5000);
    // Fifty full slices, and an empty one for IPv6.
    assert_eq!(world.stored.len(), 51);
    for old in (0..5000).step_by(47) {
        let new = old + 5000;
        let changes = [
            (new, Reason::Probing),
            (new, READY),
            (old, Reason::Terminating),
            (old, Reason::Removed),
        ];
        for (id, reason) in changes {
            world.backends.update(pod(id, reason));
            assert_eq!(world.settle(), 1);
        }
    }
    assert!(world.stored.len() <= 52);
    assert_eq!(world.ready().len(), 5000);
}

#[test]
fn changes_are_merged_and_those_that_no_slice_shows_cost_nothing() {
    let mut world = World::with(50);
    (0..20).for_each(|id| world.backends.update(pod(id, Reason::Removed)));
    (50..100).for_each(|id| world.backends.update(pod(id, Reason::GatesPassed)));
    assert_eq!(world.settle(), 1);
    (50..100).for_each(|id| world.backends.update(pod(id, READY)));
    assert_eq!(world.settle(), 0);
}

#[test]
fn a_new_writer_and_old_echoes_change_nothing() {
    let mut world = World::with(250);
    let old = world.stored.clone();
    world.backends.update(pod(7, Reason::Probing));
    world.settle();
    old.into_values().for_each(|slice| world.show(slice));
    assert_eq!(world.settle(), 0);

    world.backends = Backends::new("web", Zones::default());
    world.stored.clone().into_values().for_each(|slice| world.show(slice));
    let pods = (0..250).rev().map(|id| pod(id, if id == 7 { Reason::Probing } else { READY }));
    world.backends.reset(publication(false), pods.collect());
    assert_eq!(world.settle(), 0);
}

#[test]
fn a_slice_that_cannot_be_created_holds_back_no_withdrawal_and_loses_no_mover() {
    let mut world = World::with(2);
    world.backends.update(view(pod_identity(0, 9090), READY));
    world.backends.update(pod(1, Reason::Removed));
    while world.step(&HashSet::from(["web-readyline-2".into()])) {}
    assert_eq!(world.listed(), [(address(0), 8080, true)]);
    world.settle();
    assert_eq!(world.listed(), [(address(0), 9090, true)]);
}

#[test]
fn an_early_pod_is_ready_on_its_primary_address_alone() {
    let (mut world, second) = (World::with(0), "fd00::1".parse().unwrap());
    let dual = Identity { addresses: [address(1), second].into(), ..pod_identity(1, 8080) };
    world.backends.update(view(dual.clone(), Reason::GatesPassed));
    world.settle();
    assert_eq!(world.listed(), [(address(1), 8080, true), (second, 8080, false)]);
    world.backends.update(view(dual, READY));
    world.settle();
    assert_eq!(world.ready().len(), 2);
}

#[test]
fn a_declared_address_is_listed_if_the_tracker_and_the_api_both_allow_it() {
    let declared = |uid: &str, ip: &str, reason: Reason| {
        let addresses = [ip.parse().unwrap()].into();
        view(Identity { addresses, ..(*identity("default/web", uid)).clone() }, reason)
    };
    let views = vec![
        declared("old", "10.0.0.1", Reason::Probing),
        declared("outside", "10.0.0.2", Reason::AddressNotAllowed),
        declared("intruder", "10.0.0.3", Reason::WorkloadHasPods),
        declared("loopback", "::ffff:127.0.0.1", Reason::GatesPassed),
        declared("link-local", "fe80::1", Reason::GatesPassed),
        declared("new", "10.0.0.1", Reason::Probing),
        declared("old", "10.0.0.1", Reason::Removed),
    ];
    let mut world = World::with(0);
    world.backends.reset(publication(true), views);
    world.settle();
    assert_eq!(world.listed(), [(address(1), 0, true)]);
    assert!(world.backends.has_unusable_address());
}

#[test]
fn under_random_changes_and_drift_what_stays_ready_stays_listed() {
    let (mut world, mut random) = (World::with(0), fastrand::Rng::with_seed(5));
    let mut truth: BTreeMap<IpAddr, (i32, bool)> = BTreeMap::new();
    for _ in 0..150 {
        if random.u8(..4) == 0 {
            // Someone copies one slice's endpoints into another.
            let mut pick = || random.choice(world.stored.values()).unwrap().clone();
            let (from, mut to) = (pick(), pick());
            if from.address_type == to.address_type {
                to.endpoints.as_mut().unwrap().extend(from.endpoints.unwrap());
                world.version += 1;
                to.metadata.resource_version = Some(world.version.to_string());
                world.stored.insert(to.metadata.name.as_deref().unwrap().into(), to.clone());
                world.show(to);
            }
        }
        let before = world.ready();
        let most = random.choice([2, 30, 400]).unwrap();
        for _ in 0..random.usize(..most) {
            let (id, port) = (random.u32(..400), random.choice([8080, 8080, 9090]).unwrap());
            let reason = random.choice([READY, READY, Reason::Probing, Reason::Removed]).unwrap();
            world.backends.update(view(pod_identity(id, port), reason));
            truth.insert(address(id), (port, reason == READY));
            if reason == Reason::Removed {
                truth.remove(&address(id));
            }
        }
        let after: BTreeSet<IpAddr> =
            truth.iter().filter(|(_, t)| t.1).map(|(ip, _)| *ip).collect();
        while world.step(&HashSet::new()) {
            assert!((&before & &after).is_subset(&world.ready()));
        }
        let expected: Vec<_> =
            truth.iter().map(|(ip, (port, ready))| (*ip, *port, *ready)).collect();
        assert_eq!(world.listed(), expected);
    }
    world.backends.reset(None, Vec::new());
    world.settle();
    assert!(world.stored.is_empty());
}

#[test]
fn a_replacement_is_ready_before_what_it_replaces_is_withdrawn() {
    for replacement in [150, 200] {
        let mut world = World::with(200);
        (1..200).for_each(|id| world.backends.update(pod(id, Reason::Probing)));
        world.settle();
        world.backends.update(pod(0, Reason::Terminating));
        world.backends.update(pod(replacement, READY));
        assert!(world.step(&HashSet::new()));
        assert_eq!(world.ready(), [address(0), address(replacement)].into());
        assert_eq!(world.settle(), 1);
        assert_eq!(world.ready(), [address(replacement)].into());
    }
}

#[test]
fn a_field_that_the_api_refuses_in_a_slice_is_left_out_and_its_pod_is_not() {
    let mut world = World::with(0);
    let long = "a".repeat(254);
    for (id, name) in (0..).zip(["node-1", "Bad_Name", "a..b", "-a", "é", &long]) {
        let hostname = Some(Box::new(Hostname { host: name.into(), subdomain: "web".into() }));
        let port = if id == 0 { 8080 } else { 70_000 };
        let identity = Identity { node: name.into(), hostname, ..pod_identity(id, port) };
        world.backends.update(view(identity, READY));
    }
    world.settle();
    let ports: Vec<i32> = world.listed().into_iter().map(|(_, port, _)| port).collect();
    assert_eq!(ports, [8080, 0, 0, 0, 0, 0]);
    let endpoints = world.stored.values().flat_map(|slice| slice.endpoints.iter().flatten());
    let names: Vec<_> = endpoints.flat_map(|e| e.node_name.iter().chain(&e.hostname)).collect();
    assert_eq!(names, ["node-1", "node-1"]);
}

#[test]
fn a_slice_of_ours_that_cannot_be_read_is_replaced() {
    let mut world = World::with(1);
    let name = SliceName::from("web-readyline-0");
    world.stored.get_mut(&name).unwrap().metadata.resource_version = Some("99".into());
    let mut odd = json!(world.stored[&name]);
    odd["ports"] = "unreadable".into();
    world.backends.layout.observe(&name, wire::decode(&web(), parsed(odd)).unwrap());
    world.settle();
    assert!(!world.stored.contains_key(&name));
    assert_eq!(world.listed(), [(address(0), 8080, true)]);
}

/// Large enough that a scan of the slices for each write would make the test run for many minutes.
#[test]
fn pods_that_each_have_their_own_port_take_one_write_each_and_reuse_names() {
    const PODS: u32 = 10_000;
    let mut world = World::with(0);
    let own_port = |id: u32, reason| view(pod_identity(id, 1 + id as i32), reason);
    (0..PODS).for_each(|id| world.backends.update(own_port(id, READY)));
    assert_eq!(world.settle(), PODS as usize);
    let names: Vec<SliceName> = world.stored.keys().cloned().collect();
    (0..PODS).step_by(2).for_each(|id| world.backends.update(own_port(id, Reason::Removed)));
    assert_eq!(world.settle(), PODS as usize / 2);
    (0..PODS).step_by(2).for_each(|id| world.backends.update(own_port(id, READY)));
    assert_eq!(world.settle(), PODS as usize / 2);
    assert!(world.stored.keys().eq(&names));
}

#[test]
fn each_of_many_named_ports_is_the_first_with_its_name_and_protocol() {
    const PORTS: i32 = 5000;
    let named = |n: i32, protocol: &str, number| NamedPort {
        name: format!("p{n}").into(),
        protocol: protocol.into(),
        number,
    };
    let named_ports =
        (1..=PORTS).flat_map(|n| [named(n, "UDP", 1), named(n, "TCP", n), named(n, "TCP", 1)]);
    let named_ports = Arc::new(Vec::from_iter(named_ports));
    let pods =
        (0..10).map(|id| Identity { named_ports: named_ports.clone(), ..pod_identity(id, 1) });
    let ports = (1..=PORTS).map(|n| json!({"port": n, "targetPort": format!("p{n}")}));
    let mut world = World::with(0);
    let publication = publication_with("ports", ports.collect());
    world.backends.reset(publication, pods.map(|pod| view(pod, READY)).collect());
    assert_eq!(world.settle(), 1);
    let stored = world.stored["web-readyline-0"].ports.iter().flatten();
    assert!(stored.map(|port| port.port.unwrap()).eq(1..=PORTS));
}
