//! Watches the store, on one replica and then the other.

use std::{net::SocketAddr, time::Duration};

use fastrand::Rng;
use readyline_integration::endpoint;
use readyline_proto::{
    limits::WATCH_PROGRESS_INTERVAL,
    v1::{self, WatchRequest, event, revision_state_client::RevisionStateClient},
};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::{
    pace::RETRY_PAUSE,
    writer::{NAMESPACE, REGISTERED, revision_key},
};
use crate::history::{Change, Event, History};

const SILENCE: Duration = WATCH_PROGRESS_INTERVAL.saturating_add(Duration::from_secs(2));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Behaviour {
    /// Leaves a replica only when its stream fails.
    Stays,
    /// Also leaves after a few batches.
    Hops,
    /// And sometimes forgets its token.
    Relists,
}

pub(crate) struct Watcher {
    id: usize,
    behaviour: Behaviour,
    token: String,
    rng: Rng,
    history: History,
}

impl Watcher {
    pub(crate) fn new(id: usize, behaviour: Behaviour, rng: Rng, history: History) -> Self {
        Self { id, behaviour, token: String::new(), rng, history }
    }

    pub(crate) async fn run(mut self, stores: [SocketAddr; 2]) {
        for replica in (self.id..).map(|turn| turn % 2) {
            if self.behaviour == Behaviour::Relists && self.rng.u8(..3) == 0 {
                self.token.clear();
            }
            if let Err(status) = self.follow(replica, stores[replica]).await {
                if status.code() == Code::OutOfRange {
                    self.history.record(Event::TokenRefused { watcher: self.id, replica });
                    self.token.clear();
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn follow(&mut self, replica: usize, address: SocketAddr) -> Result<(), Status> {
        let (watcher, silent) = (self.id, |_| Status::unavailable("silent"));
        let mut client = RevisionStateClient::new(endpoint(address).connect_lazy());
        let request = WatchRequest { resume_token: self.token.clone(), ..Default::default() };
        let mut stream =
            timeout(SILENCE, client.watch(request)).await.map_err(silent)??.into_inner();
        self.history.record(if self.token.is_empty() {
            Event::Listing { watcher }
        } else {
            Event::Resumed { watcher, replica }
        });
        let batches =
            if self.behaviour == Behaviour::Stays { usize::MAX } else { self.rng.usize(1..40) };
        for _ in 0..batches {
            let message = timeout(SILENCE, stream.message()).await.map_err(silent)??;
            let batch =
                message.and_then(|m| m.batch).ok_or_else(|| Status::unavailable("ended"))?;
            self.token = batch.resume_token;
            let changes = batch.events.into_iter().map(summarize).collect();
            self.history.record(Event::Batch {
                watcher,
                changes,
                has_token: !self.token.is_empty(),
            });
        }
        Ok(())
    }
}

fn summarize(event: v1::Event) -> (i64, Change) {
    let key = |name: String| match name.split_once("/revisions/") {
        Some((workload, _)) if name.split('/').nth(1) == Some(NAMESPACE) => revision_key(workload),
        _ => name,
    };
    let (name, value) = match event.change.expect("an event has a change") {
        event::Change::Revision(revision) => (key(revision.name), Some(REGISTERED.to_owned())),
        event::Change::DeletedRevision(name) => (key(name), None),
        event::Change::Backend(backend) => (backend.name, Some(backend.instance)),
        event::Change::DeletedBackend(name) => (name, None),
    };
    (event.sequence, Change { name, value })
}
