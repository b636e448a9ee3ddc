//! Judges a tracker's verdicts, by what it was told and by the truth. It shares no code with the
//! core, and keeps plain records where the core keeps state.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use readyline_proto::v1::Reason;

use super::cluster::{Cluster, Health, PodFacts, Policy, number};
use crate::*;

pub(super) type Verdict = Result<(), String>;

/// With nothing else going on for this long, a tracker has come to the right view. The slowest
/// case is a return from doubt in which it must first search each node for a path that is still open.
const SETTLING_TIME: u64 = 15_000;
/// A shorter stall is no pause.
const SHORTEST_PAUSE: u64 = 300;

macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

#[derive(Debug, Default)]
struct NodeRecord {
    last_answer: Option<u64>,
    /// The first heartbeat since then.
    first_unanswered: Option<u64>,
    /// The Pods at which a heartbeat has failed since then.
    missed: BTreeSet<usize>,
    /// It has been called lost since then.
    is_lost: bool,
    /// A kubelet has undone a mark since the last answer.
    has_overruled: bool,
    /// When one of its Pods last came, went or lost its address to another.
    last_change: u64,
}

#[derive(Debug, Default)]
pub(super) struct Oracle {
    settings: Option<LostNodesSettings>,
    /// As the watch has delivered them.
    pods: BTreeMap<usize, PodFacts>,
    routable: BTreeSet<usize>,
    have_answered: BTreeSet<usize>,
    nodes: BTreeMap<usize, NodeRecord>,
    last_wake: u64,
    is_stale: bool,
    /// The last moment at which the tracker had a reason to doubt itself.
    last_doubt: u64,
    /// The last moment at which anything happened that may delay a verdict or a return.
    pub(super) last_disturbance: u64,
    in_flight: usize,
    /// When each heartbeat was sent, and where.
    pub(super) sent: Vec<(u64, std::net::SocketAddr)>,
    /// When each Pod turned routable or stopped being so.
    pub(super) turns: Vec<(u64, usize, bool)>,
    pub(super) marks: Vec<(u64, usize)>,
    pub(super) verdicts: usize,
    pub(super) withdrawals: usize,
    pub(super) overrules: usize,
    /// How often a Pod that had to be withdrawn by then was found to be.
    pub(super) timely: usize,
}

impl Oracle {
    pub(super) fn new(settings: Option<LostNodesSettings>) -> Self {
        Self { settings, is_stale: true, ..Self::default() }
    }

    fn mode(&self) -> Option<LostNodesMode> {
        self.settings.map(|settings| settings.mode)
    }

    fn counting(&self) -> impl Iterator<Item = &PodFacts> {
        self.pods.values().filter(|pod| pod.is_ready || pod.is_marked)
    }

    /// The Pod that alone has this address, as far as the tracker can know.
    fn holder(&self, address: IpAddr) -> Option<&PodFacts> {
        let mut holders = self.pods.values().filter(|pod| pod.address == address);
        holders.next().filter(|pod| holders.next().is_none() && (pod.is_ready || pod.is_marked))
    }

    fn targets(&self, node: usize) -> impl Iterator<Item = &PodFacts> {
        self.counting().filter(move |pod| pod.node == node && self.holder(pod.address).is_some())
    }

    fn is_heard(&self, node: usize) -> bool {
        self.targets(node).any(|pod| self.have_answered.contains(&pod.id))
    }

    pub(super) fn wake(&mut self, paused_until: u64, now: u64) {
        if paused_until == now && now - self.last_wake >= SHORTEST_PAUSE {
            self.last_doubt = now;
        }
        self.last_wake = now;
    }

    pub(super) fn set_stale(&mut self, is_stale: bool, now: u64) {
        (self.is_stale, self.last_doubt) = (is_stale, now);
    }

    pub(super) fn pod(&mut self, pod: &PodFacts, now: u64) {
        let earlier = match pod.is_deleted {
            true => self.pods.remove(&pod.id),
            false => self.pods.insert(pod.id, pod.clone()),
        };
        let is_overrule = earlier.is_some_and(|earlier| earlier.is_marked) && pod.is_ready;
        self.overrules += usize::from(is_overrule);
        let sharing = self.pods.values().filter(|other| other.address == pod.address);
        for node in sharing.map(|other| other.node).chain([pod.node]).collect::<Vec<_>>() {
            self.nodes.entry(node).or_default().last_change = now;
        }
        self.nodes.entry(pod.node).or_default().has_overruled |= is_overrule && !pod.is_deleted;
    }

    pub(super) fn reply(&mut self, heartbeat: &Heartbeat, reply: Reply, now: u64) {
        self.in_flight -= 1;
        let Some(pod) = self.holder(heartbeat.address.ip()).cloned() else { return };
        let is_answering =
            self.nodes[&pod.node].last_answer > Some(self.nodes[&pod.node].last_change);
        let node = self.nodes.entry(pod.node).or_default();
        match reply {
            Reply::Answer => {
                self.have_answered.insert(pod.id);
                let last_change = node.last_change;
                *node = NodeRecord { last_answer: Some(now), last_change, ..Default::default() };
            }
            Reply::Silence => _ = node.missed.insert(pod.id),
            Reply::NoSocket if is_answering => self.last_doubt = now,
            Reply::NoSocket => {}
        }
    }

    pub(super) fn output(&mut self, output: &Output, cluster: &Cluster, now: u64) -> Verdict {
        let is_about_nodes = matches!(output, Output::Heartbeats(_) | Output::Node(_));
        require!(self.settings.is_some() || !is_about_nodes, "off, and yet {output:?}");
        match output {
            Output::Heartbeats(heartbeats) => self.heartbeats(heartbeats, now),
            Output::Node(NodeEvent::Lost(loss)) => self.verdict(number(&loss.node), cluster, now),
            Output::Node(NodeEvent::Returned(name)) => {
                let node = self.nodes.entry(number(name)).or_default();
                require!(node.last_answer == Some(now), "{name} is back, and has not answered");
                Ok(())
            }
            Output::Updated(view) | Output::Removed(view) => self.view(view, cluster, now),
            _ => Ok(()),
        }
    }

    fn heartbeats(&mut self, heartbeats: &[Heartbeat], now: u64) -> Verdict {
        for heartbeat in heartbeats {
            let node = self.holder(heartbeat.address.ip()).map(|pod| pod.node);
            let node =
                node.ok_or(format!("{} is no one Ready Pod's address", heartbeat.address))?;
            self.nodes.entry(node).or_default().first_unanswered.get_or_insert(now);
            self.sent.push((now, heartbeat.address));
        }
        self.in_flight += heartbeats.len();
        let settings = self.settings.expect("it has sent heartbeats");
        require!(self.in_flight <= settings.max_in_flight, "{} are in flight", self.in_flight);
        let in_second = self.sent.len() - self.sent.partition_point(|(at, _)| at + 1000 <= now);
        let budget = settings.per_second.get() as usize;
        require!(in_second <= 6 * budget, "{in_second} heartbeats in a second");
        Ok(())
    }

    fn verdict(&mut self, node: usize, cluster: &Cluster, now: u64) -> Verdict {
        let lost_after = self.settings.expect("it gave a verdict").lost_after.as_millis() as u64;
        let record = &self.nodes[&node];
        require!(
            self.is_heard(node) || record.is_lost,
            "n{node} is lost, and none of its Pods has ever answered"
        );
        let silent_since = record.first_unanswered.unwrap_or(now);
        require!(now - silent_since >= lost_after, "n{node} is lost, silent since {silent_since}");
        let untried = self.targets(node).find(|pod| !record.missed.contains(&pod.id));
        require!(untried.is_none(), "n{node} is lost, and {untried:?} has not been tried");
        let is_fit = !self.is_stale && now - self.last_doubt >= lost_after;
        require!(is_fit, "n{node} is lost, with cause for doubt until {}", self.last_doubt);
        let others = self.nodes.iter().filter(|(other, _)| **other != node);
        let any_answered =
            others.filter_map(|(_, other)| other.last_answer).any(|at| at > silent_since);
        require!(any_answered, "n{node} is lost, and no other node has answered meanwhile");

        let is_blocked = |pod: &PodFacts| {
            [silent_since, now].iter().any(|&at| cluster.policy_of(pod, at) != Policy::Open)
                || cluster.policy_settles.get(&pod.workload).is_some_and(|&at| at >= silent_since)
        };
        let has_policy = self.targets(node).any(is_blocked);
        let is_true =
            was_down(cluster, node, silent_since) || has_policy || self.lags(node, cluster);
        require!(is_true, "n{node} is lost, and nothing is wrong with it");
        self.verdicts += 1;
        self.nodes.entry(node).or_default().is_lost = true;
        Ok(())
    }

    /// Whether a Pod of the node has gone, or lost its address, and the watch has not said so yet.
    fn lags(&self, node: usize, cluster: &Cluster) -> bool {
        let is_about = |pod: &PodFacts| cluster.changes.iter().any(|c| c.address == pod.address);
        self.targets(node).any(is_about)
    }

    fn view(&mut self, view: &BackendView, cluster: &Cluster, now: u64) -> Verdict {
        let (id, is_routable) = (number(&view.identity.uid), view.status.is_ready());
        let has_turned =
            if is_routable { self.routable.insert(id) } else { self.routable.remove(&id) };
        self.turns.extend(has_turned.then_some((now, id, is_routable)));
        let is_ready = self.pods.get(&id).is_some_and(|pod| pod.is_ready);
        require!(is_ready || !is_routable, "p{id} is routable and not Ready");

        let workload = cluster.pods[id].workload;
        let mut ready = self.pods.values().filter(|pod| pod.workload == workload && pod.is_ready);
        let is_emptied = ready.clone().any(|pod| self.has_been_routable(pod.id))
            && !ready.any(|pod| self.routable.contains(&pod.id));
        require!(!(has_turned && is_emptied), "w{workload} has Ready Pods and none routable");

        if is_ready && !is_routable {
            require!(view.status.reason == Reason::NodeLost, "p{id} is Ready, and {view}");
            let may = matches!(self.mode(), Some(LostNodesMode::Withdraw | LostNodesMode::Mark));
            require!(may, "p{id} is withdrawn under {:?}", self.mode());
        }
        if is_ready && has_turned && !is_routable {
            self.withdrawal(&cluster.pods[id], cluster, now)?;
        }
        Ok(())
    }

    /// A Pod that has only just turned Ready may be held back after a pause.
    fn has_been_routable(&self, id: usize) -> bool {
        self.turns.iter().any(|&(_, pod, _)| pod == id)
    }

    fn withdrawal(&mut self, pod: &PodFacts, cluster: &Cluster, now: u64) -> Verdict {
        let (PodFacts { id, node, .. }, record) = (pod, &self.nodes[&pod.node]);
        require!(record.is_lost, "p{id} is withdrawn without a verdict on n{node}");
        require!(!self.is_stale && self.last_doubt < now, "p{id} is withdrawn in doubt");
        let silent_since = record.first_unanswered.unwrap_or(now);
        // While a policy spreads, a node that has it cannot be told from a dead one.
        let settles = cluster.policy_settles.get(&pod.workload);
        let is_spreading = settles.is_some_and(|&settles| settles >= silent_since + 1500);
        let is_true =
            was_down(cluster, *node, silent_since) || is_spreading || self.lags(*node, cluster);
        require!(is_true, "p{id} is withdrawn, and routers can reach it");
        self.withdrawals += 1;
        Ok(())
    }

    pub(super) fn mark(&mut self, id: usize, now: u64) -> Verdict {
        require!(
            self.mode() == Some(LostNodesMode::Mark),
            "p{id} is marked under {:?}",
            self.mode()
        );
        let pod = &self.pods[&id];
        require!(pod.is_ready && !self.routable.contains(&id), "p{id} is marked and not withdrawn");
        require!(!self.is_stale && self.last_doubt < now, "p{id} is marked in doubt");
        require!(!self.nodes[&pod.node].has_overruled, "p{id} is marked after an overrule");
        let is_left = |other: &PodFacts| {
            other.workload == pod.workload && other.is_ready && other.node != pod.node
        };
        require!(self.pods.values().any(is_left), "p{id} is marked, and is the last Ready Pod");
        self.marks.push((now, id));
        Ok(())
    }

    /// One answer brings a node back at once.
    pub(super) fn check_turn(&self, now: u64) -> Verdict {
        let has_answered = |pod: &&PodFacts| self.nodes[&pod.node].last_answer == Some(now);
        let is_out = |pod: &&PodFacts| {
            pod.is_ready && !self.routable.contains(&pod.id) && self.last_turn(pod.id).is_some()
        };
        let out = self.pods.values().filter(has_answered).find(is_out);
        // After a pause, news of Ready is held back for a moment.
        require!(
            out.is_none() || now < self.last_doubt + 2100,
            "{out:?} is out, and its node answers"
        );
        Ok(())
    }

    fn last_turn(&self, id: usize) -> Option<u64> {
        self.turns.iter().rfind(|&&(_, pod, _)| pod == id).map(|&(at, ..)| at)
    }

    /// Once all has been calm for a while, the Pods that routers can reach are in, and those that
    /// no guard protects are out.
    pub(super) fn check_progress(&mut self, cluster: &Cluster, now: u64) -> Verdict {
        let last_change = self.nodes.values().map(|node| node.last_change).max().unwrap_or(0);
        let settles = cluster.policy_settles.values().copied().max().unwrap_or(0);
        let calm_since = self
            .last_disturbance
            .max(self.last_doubt)
            .max(last_change)
            .max(settles)
            .max(cluster.tracker_cut_until);
        let has_budget = self.settings.is_some_and(|own| own.per_second.get() >= 1000);
        if now < calm_since + SETTLING_TIME || self.is_stale || !has_budget {
            return Ok(());
        }
        let is_reachable = |pod: &PodFacts| {
            cluster.nodes[pod.node].health == Health::Up
                && cluster.policy_of(pod, now) != Policy::Denied
                && self.holder(pod.address).is_some()
        };
        let nodes: BTreeSet<usize> = self.counting().map(|pod| pod.node).collect();
        let answering = nodes.iter().filter(|&&node| self.targets(node).any(is_reachable)).count();
        // These stay heard for certain, since none of their Pods has changed since they answered.
        let is_steady =
            |node: usize| self.nodes[&node].last_answer > Some(self.nodes[&node].last_change + 700);
        let silent = nodes.iter().filter(|&&node| !self.targets(node).any(is_reachable));
        let surely_silent = silent.filter(|&&node| is_steady(node) && self.is_heard(node)).count();
        // On a lossy link a live node is now and then silent too, which can tip a close count.
        let margin = if cluster.loss_percent > 0 { 3 } else { 0 };
        let mut timely = 0;
        for pod in self.pods.values().filter(|pod| pod.is_ready) {
            let (id, is_routable) = (pod.id, self.routable.contains(&pod.id));
            let is_up = cluster.nodes[pod.node].health == Health::Up;
            // Traffic for an address that has been reused would reach another Pod.
            let is_own = self.holder(pod.address).is_some();
            require!(
                is_routable || !is_up || !is_own,
                "p{id} is still out, and routers can reach it"
            );
            require!(
                is_routable || surely_silent <= answering,
                "p{id} is out, with most nodes silent"
            );
            let is_witness = |other: &PodFacts| {
                other.workload == pod.workload && other.is_ready && is_reachable(other)
            };
            let must_be_out = !is_up
                && self.mode() != Some(LostNodesMode::Observe)
                && 2 * answering >= nodes.len() + margin
                && is_own
                && is_steady(pod.node)
                && self.is_heard(pod.node)
                && self.pods.values().any(is_witness);
            require!(!(must_be_out && is_routable), "p{id} is still routable on a dead node");
            timely += usize::from(must_be_out);
        }
        self.timely += timely;
        Ok(())
    }
}

fn was_down(cluster: &Cluster, node: usize, since: u64) -> bool {
    cluster.nodes[node].last_down.is_some_and(|at| at >= since)
}
