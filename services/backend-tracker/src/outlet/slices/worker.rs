//! The task of one Service: runs its reconciler when there is news or a retry is due, and reports
//! what is wrong.

use std::{sync::Arc, time::Duration};

use readyline_proto::v1::ProblemReason;
use readyline_serve::Retry;
use tokio::{sync::watch, time::Instant};

use super::{
    api::SliceApi,
    events::{EventApi, Warnings},
    mailbox::Mailbox,
    model::ServiceName,
    reconciler::{Reconciler, Round},
    service::Goal,
    warning::Warning,
    workload::lacks_backends,
    zones::Zones,
};
use crate::{kubernetes::ApiError, outlet::Hub, problems::Reporter};

/// Short, since the usual failure is a conflict that one read resolves.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Shorter failures are only logged.
const REPORT_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Worker {
    service: ServiceName,
    mailbox: Arc<Mailbox>,
    hub: Hub,
    reconciler: Reconciler,
    retry: Retry,
    failing_since: Option<Instant>,
    /// Once requests have been failing for [`REPORT_AFTER`].
    write_failure: Option<Warning>,
    /// As of when the tracker could last tell.
    no_backends: Option<Warning>,
    problems: Reporter,
}

impl Worker {
    pub(super) fn new(
        service: ServiceName,
        mailbox: Arc<Mailbox>,
        api: Arc<SliceApi>,
        hub: Hub,
        zones: Zones,
        problems: Reporter,
    ) -> Self {
        Self {
            reconciler: Reconciler::new(service.clone(), mailbox.clone(), api, hub.clone(), zones),
            service,
            mailbox,
            hub,
            retry: Retry::new(FIRST_RETRY, LONGEST_RETRY),
            failing_since: None,
            write_failure: None,
            no_backends: None,
            problems,
        }
    }

    /// Ends when its mailbox is closed.
    pub(super) async fn run(self, events: Arc<EventApi>, zone_changes: watch::Receiver<()>) {
        let (service, (warnings, changes)) =
            (self.service.clone(), watch::channel(Warnings::default()));
        // Side by side, so that no write waits for an Event.
        tokio::select! {
            () = self.reconcile(&warnings, zone_changes) => {}
            never = events.keep_recording(&service, changes) => match never {},
        }
    }

    async fn reconcile(
        mut self,
        warnings: &watch::Sender<Warnings>,
        mut zone_changes: watch::Receiver<()>,
    ) {
        while !self.mailbox.is_closed() {
            // News cuts a pause short, but not one that the API server has asked for.
            self.retry.wait_for_retry_after().await;
            let round = self.reconciler.round().await;
            self.record(&round);
            let latest = self.warnings();
            if *warnings.borrow() != latest {
                warnings.send_replace(latest);
            }
            let needs_retry = matches!(round, Round::Unfinished | Round::Failed { .. });
            tokio::select! {
                () = self.mailbox.woken() => {}
                Ok(()) = zone_changes.changed() => self.reconciler.backends.update_zones(),
                () = self.retry.wait(), if needs_retry => {}
            }
        }
    }

    fn record(&mut self, round: &Round) {
        match round {
            Round::InSync => {
                self.retry.succeeded();
                self.failing_since = None;
                if self.write_failure.take().is_some() {
                    self.problems.clear(&self.service.object_name());
                }
            }
            // Conflicts are routine, and the elector reports a lost Lease.
            Round::Failed { error: ApiError::Conflict | ApiError::Fenced, .. }
            | Round::Stale
            | Round::Unfinished => {}
            Round::Failed { action, error } => {
                let ServiceName { namespace, name } = &self.service;
                let what = format!("cannot {action} for the Service {namespace}/{name}");
                let cause = self.retry.failed(what, error, error.retry_after());
                if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= REPORT_AFTER {
                    let warning = Warning::WriteFailed(format!("cannot {action}: {cause}"));
                    let (object, message) = (self.service.object_name(), warning.to_string());
                    self.problems.report(object, ProblemReason::WriteFailed, &message);
                    self.write_failure = Some(warning);
                }
            }
        }
    }

    fn warnings(&mut self) -> Warnings {
        let (intent, mut is_current) = (self.reconciler.intent(), true);
        match &intent.goal {
            Goal::Publish(publication) => match lacks_backends(&self.hub, &publication.workload) {
                Some(lacks) => {
                    let warning = || Warning::NoBackends(publication.workload.clone());
                    self.no_backends = lacks.then(warning);
                }
                None => is_current = false,
            },
            _ => self.no_backends = None,
        }
        let all = [
            intent.warning.clone(),
            self.reconciler.backends.has_unusable_address().then_some(Warning::UnusableAddress),
            self.no_backends.clone(),
            self.write_failure.clone(),
        ];
        Warnings { uid: intent.uid.clone(), all: all.into_iter().flatten().collect(), is_current }
    }
}
