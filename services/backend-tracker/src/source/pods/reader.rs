//! Turns one feed's objects into the core's Pods, and reports those that it cannot wholly use.

use std::{collections::BTreeSet, mem};

use readyline_proto::v1::ProblemReason;
use readyline_tracker_core::{Departure, FeedId};

use super::{
    address::parse_address,
    convert::{Converter, Received},
    fingerprints::Fingerprints,
    object::{Metadata, PodObject},
    selection::Selection,
    workload::Untracked,
};
use crate::{
    problems::{ObjectName, Reporter},
    source::input::PodChange,
};

pub(super) struct Reader {
    feed: FeedId,
    selection: Selection,
    converter: Converter,
    /// `None` if every version of a Pod is passed on.
    fingerprints: Option<Fingerprints>,
    reporter: Reporter,
    /// The Pods with a problem that the list which is under way has shown.
    listed_problems: Option<BTreeSet<ObjectName>>,
}

impl Reader {
    pub(super) fn new(
        feed: FeedId,
        selection: Selection,
        reporter: Reporter,
        needs_versions: bool,
    ) -> Self {
        let (converter, fingerprints) =
            (Converter::default(), (!needs_versions).then(Fingerprints::default));
        Self { feed, selection, converter, fingerprints, reporter, listed_problems: None }
    }

    /// `None` if the tracker would make the same of it as of its last state.
    pub(super) fn read_change(
        &mut self,
        object: PodObject<'_>,
        received: Received,
    ) -> Option<PodChange> {
        self.fingerprints
            .as_mut()
            .is_none_or(|all| all.replace(&object))
            .then(|| self.read(object, received))
    }

    /// A Pod that is not to be tracked is a departure, since it may have been until now.
    pub(super) fn read(&mut self, object: PodObject<'_>, received: Received) -> PodChange {
        let workload = object.metadata.workload();
        self.set_problem(&object.metadata, problem_of(&object, workload.as_ref().err()));
        let Ok(workload) = workload else { return Err(self.departure(&object.metadata, false)) };
        let mut pod = self.converter.convert(object, workload, self.feed, received);
        pod.opted_in |= self.selection.is_opt_in;
        Ok(pod)
    }

    /// The API server sends the last state that matched the feed. Only a real deletion has a
    /// deletion timestamp; without one, a label has changed.
    pub(super) fn read_deletion(&mut self, last: &Metadata<'_>) -> Departure {
        self.set_problem(last, None);
        self.fingerprints.iter_mut().for_each(|all| all.remove(&last.uid));
        let is_relabelled = self.selection.is_one_of_several && !last.is_terminating;
        self.departure(last, is_relabelled && last.keeps_workload_unlabelled())
    }

    pub(super) fn begin_list(&mut self) {
        self.listed_problems = Some(BTreeSet::new());
        self.fingerprints.iter_mut().for_each(Fingerprints::clear);
    }

    /// Clears the problems of Pods that the list did not have.
    pub(super) fn end_list(&mut self) {
        let listed = mem::take(&mut self.listed_problems).unwrap_or_default();
        self.reporter.retain(|pod| listed.contains(pod));
    }

    fn departure(&self, metadata: &Metadata<'_>, may_have_moved: bool) -> Departure {
        let version = metadata.resource_version.0.parse().unwrap_or_default();
        Departure { feed: self.feed, uid: (*metadata.uid).into(), version, may_have_moved }
    }

    fn set_problem(&mut self, pod: &Metadata<'_>, problem: Option<(ProblemReason, String)>) {
        if problem.is_none() && self.reporter.is_empty() {
            return;
        }
        let name = ObjectName {
            namespace: pod.namespace.to_string(),
            kind: "Pod",
            name: pod.name.to_string(),
        };
        let Some((reason, message)) = problem else { return self.reporter.clear(&name) };
        self.listed_problems.iter_mut().for_each(|listed| _ = listed.insert(name.clone()));
        self.reporter.report(name, reason, &message);
    }
}

fn problem_of(
    pod: &PodObject<'_>,
    untracked: Option<&Untracked>,
) -> Option<(ProblemReason, String)> {
    let address = &pod.status.pod_ip;
    Some(match (untracked, &pod.unreadable) {
        (Some(Untracked::Job), _) => return None,
        (Some(Untracked::BadLabel), _) => {
            (ProblemReason::Invalid, "its label does not name a workload, so it is ignored".into())
        }
        _ if !address.is_empty() && parse_address(address).is_none() => {
            (ProblemReason::Unreadable, "cannot read status.podIP, so that is not routed to".into())
        }
        (None, Some(field)) => (
            ProblemReason::Unreadable,
            format!("cannot read {field}, so it is routable only while it is Ready"),
        ),
        (None, None) => return None,
    })
}
