//! The truth: nodes, Pods, the network between them and the tracker, and Kubernetes' own reactions.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use fastrand::Rng;

use crate::{testing::*, *};

pub(super) const TRAFFIC_PORT: u16 = 8080;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    #[default]
    Up,
    Dead,
    /// No packet reaches its Pods, and its kubelet lives.
    NoPodNetwork,
}

/// What a network policy lets the tracker reach. Routers are always let through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Policy {
    #[default]
    Open,
    TrafficPortOnly,
    Denied,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    pub(super) health: Health,
    /// When it was last anything but up.
    pub(super) last_down: Option<u64>,
    /// When the node controller gives up on it, while it is dead.
    grace_ends: u64,
    pub(super) cut_until: u64,
    /// By workload, each with the time at which it reaches this node.
    policies: BTreeMap<usize, Vec<(u64, Policy)>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PodFacts {
    pub(super) id: usize,
    pub(super) workload: usize,
    pub(super) node: usize,
    pub(super) address: IpAddr,
    pub(super) is_ready: bool,
    pub(super) is_marked: bool,
    /// Its kubelet has found it failing its readiness probe.
    pub(super) is_failing: bool,
    pub(super) is_deleted: bool,
    pub(super) version: u64,
}

#[derive(Debug, Default)]
pub(super) struct Cluster {
    pub(super) nodes: Vec<Node>,
    pub(super) pods: Vec<PodFacts>,
    /// Pod changes that the watch has yet to deliver, in order.
    pub(super) changes: Vec<PodFacts>,
    pub(super) loss_percent: u8,
    /// In each direction.
    pub(super) max_delay: u64,
    pub(super) tracker_cut_until: u64,
    /// When the last policy of each workload has reached every node.
    pub(super) policy_settles: BTreeMap<usize, u64>,
    version: u64,
}

impl Cluster {
    pub(super) fn add_pod(&mut self, workload: usize, node: usize) -> usize {
        self.add_pod_at(workload, node, Ipv4Addr::from(0x0a00_0000 + self.pods.len() as u32).into())
    }

    /// Packets to an address go to the Pod that got it last.
    pub(super) fn add_pod_at(&mut self, workload: usize, node: usize, address: IpAddr) -> usize {
        let (id, is_ready, is_marked, is_deleted) = (self.pods.len(), true, false, false);
        let pod = PodFacts {
            id,
            workload,
            node,
            address,
            is_ready,
            is_marked,
            is_failing: false,
            is_deleted,
            version: 0,
        };
        self.pods.push(pod);
        self.change(id, |_| {});
        id
    }

    pub(super) fn change(&mut self, id: usize, change: impl FnOnce(&mut PodFacts)) {
        self.version += 1;
        change(&mut self.pods[id]);
        self.pods[id].version = self.version;
        self.changes.push(self.pods[id].clone());
    }

    pub(super) fn set_health(&mut self, node: usize, health: Health, grace: u64, now: u64) {
        (self.nodes[node].health, self.nodes[node].grace_ends) = (health, now + grace);
        self.nodes[node].last_down = Some(now);
    }

    /// `lag` says how much later than `now` it reaches a node.
    pub(super) fn set_policy(
        &mut self,
        workload: usize,
        policy: Policy,
        now: u64,
        mut lag: impl FnMut(usize) -> u64,
    ) {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let arrives = now + lag(index);
            node.policies.entry(workload).or_default().push((arrives, policy));
            let settles = self.policy_settles.entry(workload).or_default();
            *settles = arrives.max(*settles);
        }
    }

    pub(super) fn policy_of(&self, pod: &PodFacts, now: u64) -> Policy {
        let mut all = self.nodes[pod.node].policies.get(&pod.workload).into_iter().flatten();
        all.rfind(|(arrives, _)| *arrives <= now).map_or(Policy::Open, |(_, policy)| *policy)
    }

    /// What the node controller and the kubelets do. Each kubelet looks at its Pods every 10 s.
    pub(super) fn reconcile(&mut self, now: u64) {
        for node in self.nodes.iter_mut().filter(|node| node.health != Health::Up) {
            node.last_down = Some(now);
        }
        for id in 0..self.pods.len() {
            let (pod, node) = (&self.pods[id], &self.nodes[self.pods[id].node]);
            let is_kubelets_turn = (now + 1300 * pod.node as u64).is_multiple_of(10_000);
            if pod.is_deleted || pod.is_failing {
            } else if node.health != Health::Dead && !pod.is_ready && is_kubelets_turn {
                self.change(id, |pod| (pod.is_ready, pod.is_marked) = (true, false));
            } else if node.health == Health::Dead && pod.is_ready && now >= node.grace_ends {
                self.change(id, |pod| pod.is_ready = false);
            }
        }
    }

    /// The node that a packet to `address` reaches, if any Pod there is listening.
    pub(super) fn receiver(&self, address: SocketAddr, now: u64) -> Option<usize> {
        let pod = self.pods.iter().rfind(|pod| pod.address == address.ip() && !pod.is_deleted)?;
        let is_allowed = match self.policy_of(pod, now) {
            Policy::Open => true,
            Policy::TrafficPortOnly => address.port() == TRAFFIC_PORT,
            Policy::Denied => false,
        };
        is_allowed.then_some(pod.node)
    }

    /// Whether one packet between the tracker and `node` arrives.
    pub(super) fn carries(&self, node: usize, rng: &mut Rng, now: u64) -> bool {
        let node = &self.nodes[node];
        node.health == Health::Up
            && now >= node.cut_until.max(self.tracker_cut_until)
            && rng.u8(0..100) >= self.loss_percent
    }
}

pub(super) fn pod_name(id: usize) -> String {
    format!("p{id}")
}

pub(super) fn node_name(node: usize) -> String {
    format!("n{node}")
}

/// The number in the name of a Pod or a node.
pub(super) fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl PodFacts {
    pub(super) fn to_pod(&self) -> Pod {
        changed(&ready(&pod(&pod_name(self.id))), |pod| {
            let workload = Arc::new(format!("default/w{}", self.workload).parse().unwrap());
            let key = [self.workload as u8; 16];
            pod.spec = Arc::new(Spec { key, workload, json: String::new() });
            let identity = Arc::make_mut(&mut pod.identity);
            identity.workload = pod.spec.workload.clone();
            (identity.node, identity.addresses) =
                (node_name(self.node).into(), [self.address].into());
            (pod.version, pod.is_marked) = (self.version, self.is_marked);
            pod.containers[0].ready = !self.is_failing;
            if !self.is_ready {
                pod.ready = ReadyCondition::False(Some(100));
            }
        })
    }
}
