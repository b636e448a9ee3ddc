//! One tracker in a [`Cluster`], on a virtual clock, with the oracle watching.

use std::{collections::BTreeMap, mem, num::NonZeroU32, time::Duration};

use fastrand::Rng;

use super::{
    cluster::{Cluster, Health, number},
    oracle::{Oracle, Verdict},
};
use crate::{testing::*, *};

/// Between two turns of Kubernetes' controllers, and so the usual lag of the watch.
const STEP: u64 = 100;
/// Far more than a node's grace, for a node that Kubernetes is not to notice.
pub(super) const NEVER: u64 = 1 << 40;

pub(super) fn settings(mode: LostNodesMode) -> LostNodesSettings {
    let (lost_after, per_second) = (Duration::from_secs(2), NonZeroU32::new(2500).unwrap());
    LostNodesSettings { mode, lost_after, per_second, max_in_flight: 5000 }
}

enum Packet {
    /// On its way to the Pod.
    Out(Heartbeat, u64),
    /// On its way back from this node.
    Back(Heartbeat, u64, usize),
    Ended(Heartbeat, Reply),
}

pub(super) struct Run {
    pub(super) cluster: Cluster,
    pub(super) tracker: Tracker,
    pub(super) oracle: Oracle,
    pub(super) rng: Rng,
    pub(super) now: u64,
    pub(super) paused_until: u64,
    pub(super) no_sockets_until: u64,
    pub(super) stale_until: u64,
    /// The API server refuses marks with this, if anything.
    pub(super) mark_refusal: Option<&'static str>,
    is_stale: bool,
    packets: BTreeMap<(u64, usize), Packet>,
    packets_made: usize,
    /// What the tracker's kernel has for it, and it has not read.
    unread: Vec<(Heartbeat, Reply)>,
}

impl Run {
    pub(super) fn new(cluster: Cluster, settings: Option<LostNodesSettings>, seed: u64) -> Self {
        let sources = Sources::new(Vec::new(), [None], false, at(0));
        let tracker = Tracker::new(sources, budgets(1, 1), EarlyRouting::On);
        Self {
            cluster,
            tracker: tracker.watching_nodes(settings),
            oracle: Oracle::new(settings),
            rng: Rng::with_seed(seed),
            now: 0,
            paused_until: 0,
            no_sockets_until: 0,
            stale_until: 0,
            mark_refusal: None,
            is_stale: true,
            packets: BTreeMap::new(),
            packets_made: 0,
            unread: Vec::new(),
        }
    }

    /// Kubernetes notices after `grace`.
    pub(super) fn kill(&mut self, node: usize, grace: u64) {
        self.cluster.set_health(node, Health::Dead, grace, self.now);
        self.oracle.last_disturbance = self.now;
    }

    pub(super) fn set_health(&mut self, node: usize, health: Health) {
        self.cluster.set_health(node, health, NEVER, self.now);
        self.oracle.last_disturbance = self.now;
    }

    pub(super) fn until(&mut self, end: u64) -> Verdict {
        while self.now < end {
            let is_running = self.now >= self.paused_until;
            let timer = self.tracker.next_wake().map(millis).filter(|_| is_running);
            let packet = self.packets.first_key_value().map(|((time, _), _)| *time);
            let step = (self.now / STEP + 1) * STEP;
            let resume = (!is_running).then_some(self.paused_until);
            let next = [timer, packet, resume].into_iter().flatten().fold(step.min(end), u64::min);
            self.now = next.max(self.now + 1);
            self.move_packets();
            if self.now == step {
                self.cluster.reconcile(self.now);
            }
            if self.now >= self.paused_until {
                self.turn(self.now == step)?;
            }
        }
        Ok(())
    }

    fn schedule(&mut self, time: u64, packet: Packet) {
        self.packets_made += 1;
        self.packets.insert((time, self.packets_made), packet);
    }

    fn delay(&mut self) -> u64 {
        self.now + self.rng.u64(0..=self.cluster.max_delay)
    }

    fn move_packets(&mut self) {
        while let Some(due) = self.packets.first_entry().filter(|due| due.key().0 <= self.now) {
            match due.remove() {
                Packet::Out(heartbeat, deadline) => {
                    let node = self.cluster.receiver(heartbeat.address, self.now);
                    match node.filter(|&node| self.cluster.carries(node, &mut self.rng, self.now)) {
                        Some(node) => {
                            let arrives = self.delay();
                            self.schedule(arrives, Packet::Back(heartbeat, deadline, node));
                        }
                        None => self.schedule(deadline, Packet::Ended(heartbeat, Reply::Silence)),
                    }
                }
                Packet::Back(heartbeat, deadline, node) => {
                    match self.now < deadline && self.cluster.carries(node, &mut self.rng, self.now)
                    {
                        true => self.unread.push((heartbeat, Reply::Answer)),
                        false => self.schedule(deadline, Packet::Ended(heartbeat, Reply::Silence)),
                    }
                }
                Packet::Ended(heartbeat, reply) => self.unread.push((heartbeat, reply)),
            }
        }
    }

    /// Timers come first, which is the worst order after a pause.
    fn turn(&mut self, reads_watch: bool) -> Verdict {
        let now = at(self.now);
        self.oracle.wake(self.paused_until, self.now);
        self.tracker.handle_wake(now);
        self.tracker.handle_timeout(now);
        self.collect()?;
        for (heartbeat, reply) in mem::take(&mut self.unread) {
            self.oracle.reply(&heartbeat, reply, self.now);
            self.tracker.handle_reply(&heartbeat, reply, now);
            self.collect()?;
        }
        if reads_watch {
            self.read_watch()?;
            self.oracle.check_progress(&self.cluster, self.now)?;
        }
        self.write_marks()
    }

    /// A tracker that is cut off hears nothing from its watch, and does not know it for 45 s.
    fn read_watch(&mut self) -> Verdict {
        let now = at(self.now);
        if self.now < self.stale_until {
            self.is_stale = true;
            self.oracle.set_stale(true, self.now);
            self.tracker.handle_source_lost(Source::Pods(0), "lost", now);
        } else if self.now >= self.cluster.tracker_cut_until {
            for pod in mem::take(&mut self.cluster.changes) {
                self.oracle.pod(&pod, self.now);
                let seen = pod.to_pod();
                if pod.is_deleted {
                    let (uid, version) = (seen.identity.uid.clone(), pod.version);
                    let departure = Departure { feed: 0, uid, version, may_have_moved: false };
                    self.tracker.handle_pod_gone(departure, now, now);
                } else {
                    self.tracker.handle_pod(seen, now, now);
                }
                self.collect()?;
            }
            if mem::take(&mut self.is_stale) {
                self.oracle.set_stale(false, self.now);
            }
            self.tracker.handle_source_current(Source::Pods(0), now, now);
        }
        self.collect()
    }

    fn write_marks(&mut self) -> Verdict {
        while let Some(order) = self.tracker.poll_mark(at(self.now)) {
            let id = number(&order.identity.uid);
            self.oracle.mark(id, self.now)?;
            let is_cut = self.now < self.cluster.tracker_cut_until;
            let result = match self.mark_refusal.or(is_cut.then_some("no answer")) {
                Some(cause) => MarkResult::Failed(cause.into()),
                None if self.cluster.pods[id].version != order.version => MarkResult::Outdated,
                None => {
                    self.cluster.change(id, |pod| (pod.is_ready, pod.is_marked) = (false, true));
                    MarkResult::Stored
                }
            };
            self.tracker.handle_marked(&order, result, at(self.now));
        }
        Ok(())
    }

    fn collect(&mut self) -> Verdict {
        while let Some(output) = self.tracker.poll_output() {
            self.oracle.output(&output, &self.cluster, self.now)?;
            let Output::Heartbeats(heartbeats) = output else { continue };
            for heartbeat in heartbeats {
                if self.now < self.no_sockets_until {
                    self.schedule(self.now, Packet::Ended(heartbeat, Reply::NoSocket));
                } else {
                    let deadline = self.now + heartbeat.timeout.as_millis() as u64;
                    let arrives = self.delay();
                    self.schedule(arrives, Packet::Out(heartbeat, deadline));
                }
            }
        }
        self.oracle.check_turn(self.now)
    }
}
