//! Follows revision-state for as long as the tracker runs, resuming wherever it was cut off.

use std::{convert::Infallible, time::Duration};

use readyline_proto::{
    limits::{RESPONSE_BYTES, WATCH_PROGRESS_INTERVAL},
    v1::{EventBatch, SyncTrackerRequest, revision_state_client::RevisionStateClient},
};
use readyline_serve::{DeclaredCidrs, error_chain};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tonic::{Code, Status, transport::Channel};

use super::mirror::Mirror;
use crate::{clock::Clock, driver::Input};

/// Two missed progress batches and some slack.
const SILENCE: Duration =
    WATCH_PROGRESS_INTERVAL.saturating_mul(2).saturating_add(Duration::from_secs(5));
const FIRST_RETRY: Duration = Duration::from_millis(25);
/// Trackers are few, so even steady retries cost the store little and keep its outage short.
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct StoreSource {
    client: RevisionStateClient<Channel>,
    cidrs: DeclaredCidrs,
    clock: Clock,
    inputs: mpsc::Sender<Input>,
    mirror: Mirror,
    /// Empty until a listing is complete.
    resume_token: String,
    /// The core has yet to be given the listing that is in `mirror`.
    is_listing: bool,
    /// The next pause before retrying. `None` while all is well.
    retry: Option<Duration>,
}

impl StoreSource {
    pub(crate) fn new(
        store: Channel,
        cidrs: DeclaredCidrs,
        clock: Clock,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        Self {
            client: RevisionStateClient::new(store).max_decoding_message_size(RESPONSE_BYTES),
            cidrs,
            clock,
            inputs,
            mirror: Mirror::default(),
            resume_token: String::new(),
            is_listing: true,
            retry: None,
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let Err(status) = self.follow().await;
            if status.code() == Code::OutOfRange {
                self.resume_token.clear();
            }
            if self.retry.is_none() {
                tracing::warn!(
                    "no watch on revision-state, so declared backends stay as they are: {}",
                    error_chain(&status)
                );
                _ = self.inputs.send(Input::StoreLost).await;
            }
            let pause = self.retry.unwrap_or(FIRST_RETRY);
            self.retry = Some((pause * 2).min(LONGEST_RETRY));
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible, Status> {
        if self.resume_token.is_empty() {
            (self.mirror, self.is_listing) = (Mirror::default(), true);
        }
        let silent = |_| Status::unavailable("it has gone silent");
        let request = SyncTrackerRequest { resume_token: self.resume_token.clone() };
        let response = timeout(SILENCE, self.client.sync_tracker(request)).await.map_err(silent)?;
        let mut stream = response?.into_inner();
        loop {
            let message = timeout(SILENCE, stream.message()).await.map_err(silent)??;
            let message = message.ok_or_else(|| Status::unavailable("it ended the stream"))?;
            self.apply(message.batch.unwrap_or_default()).await;
        }
    }

    async fn apply(&mut self, batch: EventBatch) {
        let changes = batch.events.into_iter().filter_map(|event| event.change);
        changes.for_each(|change| self.mirror.apply(change));
        self.resume_token = batch.resume_token;
        if !batch.caught_up || self.resume_token.is_empty() {
            return;
        }
        let (declared, removed) = self.mirror.take_changes(&self.cidrs, self.clock);
        let input = if std::mem::take(&mut self.is_listing) {
            Input::Listed(declared)
        } else {
            Input::CaughtUp { declared, removed }
        };
        _ = self.inputs.send(input).await;
        if self.retry.take().is_some() {
            tracing::info!("caught up with revision-state");
        }
    }
}
