//! The bridge, the nodes' namespaces behind it, and the rules that cut them off.

use std::{net::Ipv4Addr, ops::Range, time::Duration};

use tokio::process::Command;

use crate::{
    cluster::network::is_inside,
    process::{Process, binary, repository, run},
};

/// This namespace's address on the bridge. The range is reserved for benchmarks.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const CUTS: &str = "table bridge cuts {
    set ports { type ifname; }
    chain from_node { type filter hook prerouting priority 0; iifname @ports drop; }
    chain to_node { type filter hook postrouting priority 0; oifname @ports drop; }
}";

/// What happens to each frame, in each direction. It needs `python3`.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// How many in a hundred are lost.
    pub loss_percent: u8,
    /// The others are delayed by anything up to this.
    pub max_delay: Duration,
}

#[derive(Debug)]
pub(super) struct Network {
    /// Each holds its node's namespace open.
    _backends: Vec<Process>,
    _link: Option<Process>,
}

pub(super) fn pod_ip(node: usize, pod: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 19, 1 + node as u8, pod)
}

/// Runs nftables commands in the caller's own network namespace.
pub async fn nft(commands: &str) {
    assert!(is_inside(), "rules are for a network namespace of the test's own");
    run(Command::new("nft").arg(commands)).await.ok();
}

async fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).await.ok();
}

impl Network {
    pub(super) async fn start(count: usize, noise: Option<Noise>) -> Self {
        nft(CUTS).await;
        // Without an address of its own, a bridge changes it as ports are added.
        shell("ip link add nodes address 02:00:00:00:00:01 up type bridge").await;
        let link = match noise {
            Some(noise) => Some(noisy_link(noise).await),
            None => None,
        };
        let device = if link.is_some() { "near" } else { "nodes" };
        shell(&format!("ip address add {GATEWAY}/24 dev {device}")).await;
        let mut backends: Vec<Process> = Vec::new();
        for node in 0..count {
            backends.push(start_node(node).await);
        }
        Self { _backends: backends, _link: link }
    }

    pub(super) async fn cut(&self, nodes: Range<usize>) {
        let ports: Vec<String> = nodes.map(|node| format!("port{node}")).collect();
        nft(&format!("add element bridge cuts ports {{ {} }}", ports.join(", "))).await;
    }

    pub(super) async fn restore(&self) {
        nft("flush set bridge cuts ports").await;
    }
}

async fn noisy_link(noise: Noise) -> Process {
    let mut python = Command::new("python3");
    python.arg(repository().join("integration/python/noisy_link.py")).args(["near", "far"]);
    python.args([noise.loss_percent.to_string(), noise.max_delay.as_millis().to_string()]);
    let link = Process::spawn_with_input(&mut python);
    link.printed("open").await;
    shell("ip link set far master nodes up; ip link set near up").await;
    link.type_line("up").await;
    link
}

async fn start_node(node: usize) -> Process {
    let mut unshare = Command::new("unshare");
    let backend =
        Process::spawn(unshare.arg("--net").arg(binary("test-backend")).arg("0.0.0.0:8080"));
    backend.printed("opened at").await;
    let (id, ip, pods) =
        (backend.id(), Ipv4Addr::new(198, 19, 0, 10 + node as u8), pod_ip(node, 0));
    // An address on `lo` makes its whole range local.
    shell(&format!(
        "ip link add port{node} type veth peer name eth0 netns {id}
         ip link set port{node} master nodes up
         ip route add {pods}/24 via {ip}
         inside() {{ nsenter --target {id} --net ip \"$@\"; }}
         inside link set lo up; inside address add {pods}/24 dev lo
         inside link set eth0 up; inside address add {ip}/24 dev eth0"
    ))
    .await;
    backend
}
