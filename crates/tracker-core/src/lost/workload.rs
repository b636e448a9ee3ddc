//! One workload's Pods on lost nodes, and the witness that must answer before they are withdrawn.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use super::{Guard, Member, marks::Mark};
use crate::{Time, Uid};

/// Between questions, until one is answered. Each goes to the next Pod that could answer.
const QUESTION_INTERVAL: Duration = Duration::from_millis(100);
/// After this many in a row have failed, the Pods return, and questions slow down.
const MAX_MISSES: u8 = 8;
const SLOW_QUESTION_INTERVAL: Duration = Duration::from_secs(1);
/// A network policy may reach the witness's node seconds after the lost one, so it is asked again.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Affected {
    pub(super) pods: BTreeMap<Uid, LostPod>,
    pub(super) is_undecided: bool,
    /// How many of `pods` are withdrawn or marked, as of the last decision.
    pub(super) withdrawn: usize,
    witness: Witness,
}

#[derive(Debug)]
pub(super) struct LostPod {
    pub(super) uid: Uid,
    pub(super) node: Arc<str>,
    /// Only a witness that was asked from then on counts for this Pod.
    pub(super) lost_at: Time,
    is_target: bool,
    is_marked: bool,
    /// `None` while it is withdrawn.
    pub(super) guard: Option<Guard>,
    pub(super) has_been_withdrawn: bool,
    pub(super) mark: Mark,
}

#[derive(Debug, Default)]
struct Witness {
    last_asked: Option<Uid>,
    next_question: Option<Time>,
    /// When the latest question was sent that got an answer.
    answered: Option<Time>,
    misses: u8,
}

impl Affected {
    pub(super) fn withdraws(&self, uid: &str) -> bool {
        self.pods.get(uid).is_some_and(|pod| pod.guard.is_none())
    }

    /// A Pod that is new, or could not be asked until now, counts as lost from `lost_at`.
    pub(super) fn update(&mut self, member: &Member, lost_at: Time) {
        let pod = self.pods.entry(member.pod.uid.clone()).or_insert_with(|| LostPod {
            uid: member.pod.uid.clone(),
            node: member.pod.node.clone(),
            lost_at,
            is_target: false,
            is_marked: false,
            guard: Some(Guard::NoWitness),
            has_been_withdrawn: false,
            mark: Mark::default(),
        });
        if !mem::replace(&mut pod.is_target, member.is_target) && pod.guard.is_some() {
            pod.lost_at = lost_at;
            let next = &mut self.witness.next_question;
            *next = Some(next.map_or(lost_at, |next| next.min(lost_at)));
        }
        pod.is_marked = member.is_marked;
        if member.is_marked {
            pod.mark.record_seen();
        }
        self.is_undecided = true;
    }

    /// Returns whether it was the last.
    pub(super) fn remove(&mut self, uid: &str) -> bool {
        self.is_undecided |= self.pods.remove(uid).is_some();
        self.pods.is_empty()
    }

    pub(super) fn next_question(&self) -> Time {
        self.witness.next_question.unwrap_or_default()
    }

    pub(super) fn last_asked(&self) -> &str {
        self.witness.last_asked.as_deref().unwrap_or_default()
    }

    /// `None` if no Pod could be asked, which counts as a question that failed.
    pub(super) fn record_question(&mut self, asked: Option<Uid>, now: Time) {
        let is_slow = self.witness.misses >= MAX_MISSES;
        let interval = if is_slow { SLOW_QUESTION_INTERVAL } else { QUESTION_INTERVAL };
        self.witness.next_question = Some(now + interval);
        match asked {
            Some(uid) => self.witness.last_asked = Some(uid),
            None => self.record_witness(now, false),
        }
    }

    pub(super) fn record_witness(&mut self, sent: Time, has_answered: bool) {
        let witness = &mut self.witness;
        if witness.answered.is_some_and(|answered| answered >= sent) {
            return;
        }
        if has_answered {
            let waiting = self.pods.values().map(|pod| pod.lost_at).filter(|&at| at > sent);
            witness.next_question = waiting.chain([sent + RENEWAL_INTERVAL]).min();
            (witness.answered, witness.misses, self.is_undecided) = (Some(sent), 0, true);
        } else {
            witness.misses = witness.misses.saturating_add(1);
            self.is_undecided |= witness.misses >= MAX_MISSES && witness.answered.take().is_some();
        }
    }

    /// Applies the guards, and yields the Pods that are newly withdrawn or newly kept. While the
    /// tracker `doubts` itself, those that are withdrawn stay so, and no other joins them.
    pub(super) fn decide(
        &mut self,
        routable_elsewhere: usize,
        doubts: Option<Guard>,
    ) -> Vec<&mut LostPod> {
        (self.is_undecided, self.withdrawn) = (false, 0);
        let mut changed: Vec<&mut LostPod> = Vec::new();
        for pod in self.pods.values_mut() {
            let guard = if routable_elsewhere == 0 {
                Some(Guard::LastBackend)
            } else if !pod.is_target && pod.guard.is_some() {
                Some(Guard::SharedAddress)
            } else if self.witness.answered.is_none_or(|asked| asked < pod.lost_at) {
                Some(Guard::NoWitness)
            } else {
                pod.guard.and(doubts)
            };
            self.withdrawn += usize::from(guard.is_none() || pod.is_marked);
            if mem::replace(&mut pod.guard, guard).is_some() != guard.is_some() {
                changed.push(pod);
            }
        }
        changed
    }

    /// Yields those that were withdrawn.
    pub(super) fn keep_all(&mut self, guard: Guard) -> impl Iterator<Item = Uid> {
        let pods = self.pods.values_mut();
        pods.filter_map(move |pod| pod.guard.replace(guard).is_none().then(|| pod.uid.clone()))
    }
}
