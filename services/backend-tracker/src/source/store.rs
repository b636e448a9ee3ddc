//! Follows revision-state for as long as the tracker runs, resuming wherever it was cut off.

use std::{mem, pin::pin, time::Duration};

use readyline_proto::{
    limits::{RESPONSE_BYTES, WATCH_PROGRESS_INTERVAL},
    v1::{EventBatch, SyncTrackerRequest, revision_state_client::RevisionStateClient},
};
use readyline_serve::{Channel, DeclaredCidrs, Retry};
use readyline_tracker_core::{Source, Time};
use tokio::{sync::mpsc, time::timeout};
use tonic::{Code, Status};

use super::{
    input::{Input, Resumptions},
    mirror::Mirror,
};
use crate::{clock::Clock, plan_traces::trace_plans};

/// Two missed progress batches and some slack.
const SILENCE: Duration =
    WATCH_PROGRESS_INTERVAL.saturating_mul(2).saturating_add(Duration::from_secs(5));
const FIRST_RETRY: Duration = Duration::from_millis(25);
/// Trackers are few, so even steady retries cost the store little and keep its outage short.
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct StoreSource {
    store: Channel,
    cidrs: DeclaredCidrs,
    /// Empty means all.
    namespaces: Vec<String>,
    clock: Clock,
    inputs: mpsc::Sender<Input>,
    resumptions: Resumptions,
    mirror: Mirror,
    /// Empty until a listing is complete.
    resume_token: String,
    /// The core has yet to be given the listing that is in `mirror`.
    is_listing: bool,
    has_listed: bool,
    retry: Retry,
}

impl StoreSource {
    pub(crate) fn new(
        store: Channel,
        cidrs: DeclaredCidrs,
        namespaces: Vec<String>,
        clock: Clock,
        inputs: mpsc::Sender<Input>,
        resumptions: Resumptions,
    ) -> Self {
        Self {
            store,
            cidrs,
            namespaces,
            clock,
            inputs,
            resumptions,
            mirror: Mirror::default(),
            resume_token: String::new(),
            is_listing: true,
            has_listed: false,
            retry: Retry::new(FIRST_RETRY, LONGEST_RETRY),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let Err(status) = self.follow().await else { continue };
            if status.code() == Code::OutOfRange {
                self.resume_token.clear();
            }
            let what = "no watch on revision-state, so declared backends stay as they are";
            let cause = self.retry.failed(what, &status, None);
            _ = self.inputs.send(Input::Lost(Source::Store, cause)).await;
            self.retry.wait().await;
        }
    }

    /// Ends with `Ok` after a pause of the process: only a new stream says when it has caught up.
    async fn follow(&mut self) -> Result<(), Status> {
        let as_of = self.clock.now();
        let mut resumed = pin!(self.resumptions.after(as_of));
        if self.resume_token.is_empty() {
            (self.mirror, self.is_listing) = (Mirror::default(), true);
        }
        let silent = |_| Status::unavailable("it has gone silent");
        let request = SyncTrackerRequest {
            resume_token: self.resume_token.clone(),
            namespaces: self.namespaces.clone(),
        };
        // The last replica may be alive, and cut off from its database.
        self.store = self.store.new_connection();
        let mut client =
            RevisionStateClient::new(self.store.clone()).max_decoding_message_size(RESPONSE_BYTES);
        let response = timeout(SILENCE, client.sync_tracker(request)).await.map_err(silent)?;
        let mut stream = response?.into_inner();
        loop {
            let message = tokio::select! {
                biased;
                // A listing cannot be resumed, and might never end if each pause began it again.
                () = &mut resumed, if !self.is_listing => return Ok(()),
                message = timeout(SILENCE, stream.message()) => message.map_err(silent)??,
            };
            let message = message.ok_or_else(|| Status::unavailable("it ended the stream"))?;
            trace_plans(&message, self.is_listing);
            self.apply(message.batch.unwrap_or_default(), as_of).await;
        }
    }

    async fn apply(&mut self, batch: EventBatch, as_of: Time) {
        let changes = batch.events.into_iter().filter_map(|event| event.change);
        changes.for_each(|change| self.mirror.apply(change));
        self.resume_token = batch.resume_token;
        if !batch.caught_up || self.resume_token.is_empty() {
            return;
        }
        let (mut declared, removed) = self.mirror.take_changes(&self.cidrs, self.clock);
        declared.retain(|one| {
            let namespace = one.identity.workload.namespace();
            self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace)
        });
        let is_listing = mem::take(&mut self.is_listing);
        // A second listing may be of another store, which lacks the revisions of our Pods.
        let is_relisting = is_listing && mem::replace(&mut self.has_listed, true);
        if mem::take(&mut self.mirror.pod_plans_outdated) || is_relisting {
            _ = self.inputs.send(Input::PlansOutdated).await;
        }
        let input = if is_listing {
            Input::Declarations(declared)
        } else {
            Input::DeclarationsChanged { declared, removed }
        };
        _ = self.inputs.send(input).await;
        _ = self.inputs.send(Input::Current(Source::Store, as_of)).await;
        if self.retry.succeeded() {
            tracing::info!("caught up with revision-state");
        }
    }
}
