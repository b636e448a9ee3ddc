//! One node: its Pods, the path on which it last answered, and the evidence against it.

use std::{sync::Arc, time::Duration};

use super::{
    heartbeat::{Heartbeat, Path, Purpose},
    loss::{Loss, LossOutcome, Losses},
};
use crate::{Identity, Time};

/// A node counts as silent once it has left a heartbeat unanswered for this long, which is more
/// than any round trip that a cluster can work with.
const SILENT_AFTER: Duration = Duration::from_millis(750);
/// A verdict needs this many failed heartbeats that were sent in the second half of `lost_after`.
/// If the budget has held retries back, they must have been sent after all of it, or a node that
/// had come back meanwhile could be lost without having been asked.
const LATE_MISSES: u8 = 4;
/// Where only a traffic port answers, the closed port is tried again with every so many heartbeats.
const CLOSED_PORT_TRIAL: usize = 16;

/// A Pod that is Ready, or that a tracker has marked.
#[derive(Debug)]
pub(crate) struct Member {
    pub(super) pod: Arc<Identity>,
    pub(super) is_marked: bool,
    /// It may be dialled, and an answer from its address can only come from its node.
    pub(super) is_target: bool,
    sweep: Sweep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sweep {
    Due,
    Sent,
    Missed,
}

impl Member {
    pub(crate) fn new(pod: Arc<Identity>, is_marked: bool, is_target: bool) -> Self {
        Self { pod, is_marked, is_target, sweep: Sweep::Due }
    }
}

#[derive(Debug)]
pub(super) struct Node {
    /// In the order of their UIDs. A list takes a third of the memory that a map would.
    pub(super) members: Vec<Member>,
    /// It has answered, and its Pod is still a target at the same address.
    pub(super) path: Option<Path>,
    pub(super) last_answer: Time,
    pub(super) next_heartbeat: Time,
    heartbeats: usize,
    /// A cursor that goes round the closed port and the traffic port of each member.
    other_path: usize,
    pub(super) silence: Option<Silence>,
    /// Set while it is lost.
    pub(super) loss: Option<Box<Loss>>,
    /// It was silent when the Pod of its path left, and has not answered since.
    was_silent: bool,
    /// It has been lost, and has not answered since.
    pub(super) was_lost: bool,
    /// Its kubelet has written a Pod's status in this silence, so a mark would only be undone.
    pub(super) has_live_kubelet: bool,
}

#[derive(Debug)]
pub(super) struct Silence {
    /// When the first heartbeat was sent that has had no answer.
    pub(super) since: Time,
    /// From when it counts towards a verdict. Later than `since` once the tracker has doubted itself.
    pub(super) clock: Time,
    pub(super) last_retry: Time,
    /// A retry was due, and the budget had no room for it.
    pub(super) is_starved: bool,
    late_misses: u8,
    /// Of the heartbeats that were sent once `lost_after` had passed.
    pub(super) overdue_sent: usize,
    overdue_misses: u8,
    has_swept: bool,
}

impl Silence {
    fn new(since: Time, clock: Time) -> Self {
        Self {
            since,
            clock,
            last_retry: clock,
            is_starved: false,
            late_misses: 0,
            overdue_sent: 0,
            overdue_misses: 0,
            has_swept: false,
        }
    }
}

impl Node {
    pub(super) fn new(now: Time) -> Self {
        Self {
            members: Vec::new(),
            path: None,
            last_answer: Time::default(),
            next_heartbeat: now,
            heartbeats: 0,
            other_path: 0,
            silence: None,
            loss: None,
            was_silent: false,
            was_lost: false,
            has_live_kubelet: false,
        }
    }

    fn position(&self, uid: &str) -> Result<usize, usize> {
        self.members.binary_search_by(|member| (*member.pod.uid).cmp(uid))
    }

    pub(super) fn member(&self, uid: &str) -> Option<&Member> {
        self.position(uid).ok().map(|index| &self.members[index])
    }

    /// Returns whether the Pod was marked before.
    pub(super) fn update(&mut self, mut member: Member, now: Time) -> bool {
        match self.position(&member.pod.uid) {
            Ok(index) => {
                let known = &self.members[index];
                if member.is_target && known.pod.address() == member.pod.address() {
                    member.sweep = known.sweep;
                } else {
                    self.forget_path_to(&member.pod.uid, now);
                }
                std::mem::replace(&mut self.members[index], member).is_marked
            }
            Err(index) => {
                self.members.insert(index, member);
                false
            }
        }
    }

    pub(super) fn remove(&mut self, uid: &str, now: Time) -> Option<Member> {
        self.forget_path_to(uid, now);
        self.position(uid).ok().map(|index| self.members.remove(index))
    }

    /// The other Pods may be behind a network policy, so the node must be heard anew. A verdict
    /// stands, since it was given while this Pod should have answered.
    fn forget_path_to(&mut self, uid: &str, now: Time) {
        if self.path.take_if(|path| *path.pod.uid == *uid).is_none() || self.was_lost {
            return;
        }
        self.was_silent = self.is_silent(now);
        if !self.was_silent {
            self.end_silence();
        }
        // Ahead of every node that has been heard.
        self.next_heartbeat = Time::default();
    }

    pub(super) fn is_heard(&self) -> bool {
        self.path.is_some() || self.was_lost
    }

    /// Whether it bears on the question of a majority. Otherwise, while the tracker is cut off, a
    /// rollout would shrink the number of silent nodes until the rest could be called lost.
    pub(super) fn counts_for_majority(&self) -> bool {
        self.is_heard() || self.was_silent
    }

    pub(super) fn is_silent(&self, now: Time) -> bool {
        self.silence.as_ref().is_some_and(|silence| now.since(silence.since) >= SILENT_AFTER)
    }

    /// Whether the reply to `heartbeat` still speaks of this node.
    pub(super) fn is_target(&self, heartbeat: &Heartbeat) -> bool {
        self.member(&heartbeat.pod.uid).is_some_and(|member| {
            member.is_target && member.pod.address() == Some(heartbeat.address.ip())
        })
    }

    /// Where the next regular heartbeat goes. A silent node is asked on its other paths in turn.
    pub(super) fn take_regular(&mut self, now: Time) -> [Option<Path>; 2] {
        self.heartbeats = self.heartbeats.wrapping_add(1);
        let prefers_other = self.is_silent(now) && self.heartbeats.is_multiple_of(2);
        self.silence.get_or_insert_with(|| Silence::new(now, now));
        match self.path.clone().filter(|_| !prefers_other) {
            Some(path) => {
                let is_trial =
                    !path.is_closed() && self.heartbeats.is_multiple_of(CLOSED_PORT_TRIAL);
                [is_trial.then(|| Path::closed(&path.pod)), Some(path)]
            }
            None => [self.take_other_path(), None],
        }
    }

    /// The path that last answered, and the next of all the others.
    pub(super) fn take_retries(&mut self, now: Time) -> [Option<Path>; 2] {
        self.silence.iter_mut().for_each(|silence| silence.last_retry = now);
        [self.path.clone(), self.take_other_path()]
    }

    fn take_other_path(&mut self) -> Option<Path> {
        let paths = 2 * self.members.len();
        (0..paths).find_map(|_| {
            let index = self.other_path % paths;
            self.other_path = index + 1;
            let member = Some(&self.members[index / 2]).filter(|member| member.is_target)?;
            Some(if index.is_multiple_of(2) { Path::closed } else { Path::traffic }(&member.pod))
        })
    }

    /// Up to `limit` of the Pods that have not been tried in this silence.
    pub(super) fn take_sweep(&mut self, limit: usize) -> Vec<Path> {
        self.silence.iter_mut().for_each(|silence| silence.has_swept = true);
        let due = self.members.iter_mut().filter(|own| own.is_target && own.sweep == Sweep::Due);
        let send = |member: &mut Member| {
            member.sweep = Sweep::Sent;
            Path::traffic(&member.pod)
        };
        due.take(limit).map(send).collect()
    }

    /// Whether `lost_after` has passed, and too few heartbeats have been sent since for a verdict.
    pub(super) fn needs_overdue_retries(&self, lost_after: Duration, now: Time) -> bool {
        self.silence.as_ref().is_some_and(|silence| {
            now.since(silence.clock) >= lost_after && silence.overdue_sent < LATE_MISSES.into()
        })
    }

    pub(super) fn record_miss(&mut self, heartbeat: &Heartbeat, lost_after: Duration) {
        let index = self.position(&heartbeat.pod.uid);
        let Some(silence) = self.silence.as_mut().filter(|own| own.clock <= heartbeat.sent) else {
            return;
        };
        if heartbeat.sent >= silence.clock + lost_after / 2 {
            silence.late_misses = silence.late_misses.saturating_add(1);
        }
        if heartbeat.sent >= silence.clock + lost_after {
            silence.overdue_misses = silence.overdue_misses.saturating_add(1);
        }
        if let (Ok(index), Purpose::Sweep) = (index, heartbeat.purpose) {
            self.members[index].sweep = Sweep::Missed;
        }
    }

    pub(super) fn record_answer(&mut self, heartbeat: &Heartbeat, now: Time) {
        let path = Path { pod: heartbeat.pod.clone(), port: heartbeat.address.port() };
        let is_better = |known: &Path| path.is_closed() && !known.is_closed();
        if self.silence.is_some() || self.path.as_ref().is_none_or(is_better) {
            self.path = Some(path);
        }
        (self.last_answer, self.has_live_kubelet) = (now, false);
        (self.was_silent, self.was_lost) = (false, false);
        self.end_silence();
    }

    fn end_silence(&mut self) -> Option<Silence> {
        let silence = self.silence.take()?;
        if silence.has_swept {
            self.members.iter_mut().for_each(|member| member.sweep = Sweep::Due);
        }
        Some(silence)
    }

    /// Voids the evidence so far.
    pub(super) fn restart_clock(&mut self, now: Time) {
        self.silence = self.end_silence().map(|silence| Silence::new(silence.since, now));
    }

    /// Whether its own silence is enough for a verdict.
    pub(super) fn is_proven_silent(&self, lost_after: Duration, now: Time) -> bool {
        self.silence.as_ref().is_some_and(|silence| {
            let misses =
                if silence.is_starved { silence.overdue_misses } else { silence.late_misses };
            now.since(silence.clock) >= lost_after
                && misses >= LATE_MISSES
                && self.members.iter().all(|own| !own.is_target || own.sweep == Sweep::Missed)
        })
    }

    pub(super) fn record_live_kubelet(&mut self, losses: &mut Losses, now: Time) {
        self.has_live_kubelet = true;
        losses.conclude(self.loss.as_mut(), LossOutcome::Disputed, now);
    }
}
