//! When a node is lost, when it no longer is, and what follows for its Pods.

use std::{sync::Arc, time::Duration};

use readyline_proto::WorkloadName;

use super::{
    LostNodes, LostNodesMode, TICK,
    loss::{Loss, LossOutcome, NodeEvent},
};
use crate::{Time, Uid};

/// Kubernetes needs up to 55 s to call a dead node's Pods unready, and longer when a zone is lost.
const AGREEMENT_TIME: Duration = Duration::from_secs(120);

impl LostNodes {
    /// Gives and lifts the verdicts that are due.
    pub(crate) fn tick(&mut self, now: Time) {
        let due = self.check.next_tick.unwrap_or(now);
        self.check.record_time(due, now);
        self.review_losses(now);
        self.nodes.retain(|_, node| !node.members.is_empty());
        let next = if due + TICK > now { due + TICK } else { now + TICK };
        self.check.next_tick = (!self.nodes.is_empty()).then_some(next);
        if self.affected.is_empty() {
            self.marks_due.clear();
        }

        // After a pause, answers wait unread, and their nodes only seem silent.
        if !self.check.is_late(now) || self.nodes.is_empty() {
            self.check_majority(now);
        }
        if self.check.take_recovery(now) {
            let undecided = self.nodes.values_mut().filter(|node| node.loss.is_none());
            undecided.for_each(|node| node.restart_clock(now));
            self.affected.values_mut().for_each(|affected| affected.is_undecided = true);
        }
        if self.check.guard(now).is_none() {
            self.newly_lost(now).iter().for_each(|name| self.lose(name, now));
        }
    }

    /// Gives an outcome to the losses that have no Pod left, and to those that Kubernetes has had time for.
    fn review_losses(&mut self, now: Time) {
        for node in self.nodes.values_mut() {
            let Some(loss) = &node.loss else { continue };
            if node.members.is_empty() {
                self.losses.conclude(node.loss.as_mut(), LossOutcome::PodsGone, now);
            } else if loss.outcome.is_none() && now.since(loss.lost_at) >= AGREEMENT_TIME {
                // A kubelet that is alive undoes a mark within 10 s.
                let outcome = match node.members.iter().any(|member| member.is_marked) {
                    true => LossOutcome::Unopposed,
                    false => LossOutcome::Disputed,
                };
                self.losses.conclude(node.loss.as_mut(), outcome, now);
            }
        }
    }

    fn check_majority(&mut self, now: Time) {
        let heard = self.nodes.values().filter(|node| node.counts_for_majority());
        let (silent, heard) = heard.fold((0, 0), |(silent, all), node| {
            (silent + usize::from(node.is_silent(now)), all + 1)
        });
        if self.check.record_silent(silent, heard, now) {
            let lost = self.nodes.iter().filter(|(_, node)| node.loss.is_some());
            let lost: Vec<Arc<str>> = lost.map(|(name, _)| name.clone()).collect();
            lost.iter().for_each(|name| self.lift(name, LossOutcome::Lifted, now));
        }
    }

    /// In a large cluster most nodes may not have been asked since this one fell silent. So it is
    /// not enough that few are silent: half must have answered since.
    fn newly_lost(&self, now: Time) -> Vec<Arc<str>> {
        let mut proven: Vec<(&Arc<str>, Time)> = (self.nodes.iter())
            .filter(|(_, node)| node.is_heard() && node.loss.is_none())
            .filter(|(_, node)| node.is_proven_silent(self.settings.lost_after, now))
            .filter_map(|(name, node)| Some((name, node.silence.as_ref()?.clock)))
            .collect();
        if !proven.is_empty() {
            let heard = self.nodes.values().filter(|node| node.counts_for_majority());
            let mut answers: Vec<Time> = heard.map(|node| node.last_answer).collect();
            let middle = answers.len() / 2;
            let half_answered = *answers.select_nth_unstable(middle).1;
            proven.retain(|(_, clock)| *clock < half_answered);
        }
        proven.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn lose(&mut self, name: &Arc<str>, now: Time) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let silent_since = node.silence.as_ref().map_or(now, |silence| silence.since);
        let loss = Loss { node: name.clone(), silent_since, lost_at: now, pods: 0, outcome: None };
        self.losses.events.push_back(NodeEvent::Lost(loss.clone()));
        (node.loss, node.was_lost) = (Some(Box::new(loss)), true);
        for member in &node.members {
            let affected = self.affected.entry(member.pod.workload.clone()).or_default();
            affected.update(member, now);
        }
    }

    /// Brings a node's Pods back, if it is lost.
    pub(super) fn lift(&mut self, name: &Arc<str>, outcome: LossOutcome, now: Time) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let Some(mut loss) = node.loss.take() else { return };
        self.losses.conclude(Some(&mut loss), outcome, now);
        if outcome == LossOutcome::Answered {
            self.losses.events.push_back(NodeEvent::Returned(name.clone()));
        }
        let pods: Vec<_> = node.members.iter().map(|member| member.pod.clone()).collect();
        for pod in pods {
            self.forget_verdict(&pod);
            self.changed.push(pod.uid.clone());
        }
    }

    /// The workloads in which something has changed that bears on a Pod of a lost node.
    pub(crate) fn undecided(&self) -> Vec<Arc<WorkloadName>> {
        let undecided = self.affected.iter().filter(|(_, affected)| affected.is_undecided);
        undecided.map(|(name, _)| name.clone()).collect()
    }

    /// Withdraws or keeps each Pod that the workload has on a lost node. Routers have been told of
    /// `routable_elsewhere` backends that are not among them.
    pub(crate) fn decide(
        &mut self,
        name: &Arc<WorkloadName>,
        routable_elsewhere: usize,
        now: Time,
    ) {
        let Some(affected) = self.affected.get_mut(name) else { return };
        for pod in affected.decide(routable_elsewhere, self.check.guard(now)) {
            self.changed.push(pod.uid.clone());
            if pod.guard.is_some() {
                continue;
            }
            let loss = self.nodes.get_mut(&pod.node).and_then(|node| node.loss.as_mut());
            if let Some(loss) = loss.filter(|_| !pod.has_been_withdrawn) {
                loss.pods += 1;
            }
            pod.has_been_withdrawn = true;
            if self.settings.mode == LostNodesMode::Mark && pod.mark.begin(now) {
                self.marks_due.insert((now, name.clone(), pod.uid.clone()));
            }
        }
    }

    /// The workload's Pods that are on a lost node.
    pub(crate) fn pods_on_lost_nodes(&self, name: &WorkloadName) -> impl Iterator<Item = &Uid> {
        self.affected.get(name).into_iter().flat_map(|affected| affected.pods.keys())
    }
}
