//! Whether this tracker can write slices: for the election, the metrics and `status`.
//!
//! A tracker that cannot write stays ready, since the routers of the other outlets still need it.

use std::{collections::BTreeSet, convert::Infallible, sync::Mutex, time::Duration};

use opentelemetry::metrics::Gauge;
use readyline_proto::v1::ProblemReason;
use readyline_serve::{lock, telemetry::meter};
use readyline_tracker_core::{Source, Sources};
use tokio::time::sleep;

use super::{
    shared_failures::SharedFailures,
    watches::{STALL_AFTER, WatchesHealth},
};
use crate::{
    kubernetes::{Candidate, Fitness},
    outlet::Hub,
    problems::{ObjectName, Problems, Reporter},
};

const REPORT_PERIOD: Duration = Duration::from_millis(500);

pub(super) struct WriterHealth {
    hub: Hub,
    /// `None` for all. The watches below are in the same order.
    namespaces: Vec<Option<String>>,
    /// The watches that every replica keeps. They show whether it could lead.
    standby: Vec<WatchesHealth>,
    /// The leader's own, while this tracker holds the Lease.
    leading: Mutex<Option<Vec<WatchesHealth>>>,
    problems: Reporter,
    failures: SharedFailures,
    leader: Gauge<u64>,
    stalled: Gauge<u64>,
}

impl WriterHealth {
    pub(super) fn new(
        hub: Hub,
        namespaces: Vec<Option<String>>,
        standby: Vec<WatchesHealth>,
        problems: &Problems,
    ) -> Self {
        let gauge = |name, text| meter().u64_gauge(name).with_description(text).build();
        Self {
            hub,
            namespaces,
            standby,
            leading: Mutex::new(None),
            problems: problems.reporter(),
            failures: SharedFailures::new(problems),
            leader: gauge(
                "readyline.slices.leader",
                "1 while this tracker holds the Lease and writes EndpointSlices",
            ),
            stalled: gauge(
                "readyline.slices.stalled",
                "Namespaces whose watch on Services or EndpointSlices is stalled; 1 for all",
            ),
        }
    }

    /// `None` once the Lease is lost.
    pub(super) fn set_leading(&self, watches: Option<Vec<WatchesHealth>>) {
        *lock(&self.leading) = watches;
        self.report();
    }

    pub(super) async fn keep_reporting(&self) -> Infallible {
        loop {
            self.report();
            sleep(REPORT_PERIOD).await;
        }
    }

    fn report(&self) {
        let leading = lock(&self.leading);
        let is_writing = leading.iter().flatten().any(WatchesHealth::is_working);
        let mut stalled = BTreeSet::new();
        for (namespace, watches) in
            self.namespaces.iter().zip(leading.as_ref().unwrap_or(&self.standby))
        {
            let Some((kind, cause)) = watches.stall() else { continue };
            let namespace = namespace.clone().unwrap_or_default();
            let all = ObjectName { namespace, kind, name: "*".to_owned() };
            let message = format!(
                "this tracker cannot keep EndpointSlices current, because it has had no watch on \
                 {kind}s for {} s or more: {cause}",
                STALL_AFTER.as_secs()
            );
            self.problems.report(all.clone(), ProblemReason::WriteFailed, &message);
            stalled.insert(all);
        }
        self.problems.retain(|object| stalled.contains(object));
        self.leader.record(is_writing.into(), &[]);
        self.stalled.record(stalled.len() as u64, &[]);
    }

    fn namespaces_where(
        &self,
        watches: &[WatchesHealth],
        is_usable: impl Fn(&WatchesHealth) -> bool,
    ) -> Vec<Option<&str>> {
        let usable = self.namespaces.iter().zip(watches).filter(|(_, own)| is_usable(own));
        usable.map(|(namespace, _)| namespace.as_deref()).collect()
    }
}

impl Candidate for WriterHealth {
    /// One namespace that works is enough: another that is closed to every replica must not leave
    /// the rest without a writer.
    fn fitness(&self) -> Fitness {
        let usable = match &*lock(&self.leading) {
            // A new leader's lists are given time.
            Some(leading) => self.namespaces_where(leading, |own| own.stall().is_none()),
            None => self.namespaces_where(&self.standby, WatchesHealth::is_working),
        };
        let sources = self.hub.sources();
        if usable.is_empty() {
            Fitness::Unfit("the watch on Services or EndpointSlices is stalled")
        } else if usable.into_iter().any(|own| sources.has_current_permanent_feeds(own)) {
            Fitness::Fit
        } else if is_catching_up(&sources) {
            Fitness::CatchingUp
        } else {
            Fitness::Unfit("the watch on Pods is lost")
        }
    }

    fn note(&self) -> Option<String> {
        self.failures.note()
    }

    fn observe_note(&self, note: Option<&str>) {
        self.failures.observe_note(note);
    }
}

fn is_catching_up(sources: &Sources) -> bool {
    let mut all = sources.stale_since().map(|(source, _)| source);
    all.any(|source| matches!(source, Source::Pods(_)) && sources.is_catching_up(source))
}
