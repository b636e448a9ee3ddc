//! A watcher that keeps a copy of the store.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use readyline_proto::v1::{
    Event, EventBatch, SyncTrackerRequest, WatchRequest, event::Change,
    revision_state_client::RevisionStateClient,
};
use tonic::Status;

use super::{Api, soon};

pub(crate) struct Mirror {
    batches: BoxStream<'static, Result<EventBatch, Status>>,
    pub(crate) objects_by_name: BTreeMap<String, Change>,
    pub(crate) token: String,
}

impl Mirror {
    pub(crate) async fn watch(api: &Api, namespace: &str, token: &str) -> Result<Self, Status> {
        let request = WatchRequest { namespace: namespace.into(), resume_token: token.into() };
        let stream = api.client().watch(request).await?.into_inner();
        Ok(Self::new(stream.map_ok(|response| response.batch.unwrap()).boxed()))
    }

    pub(crate) async fn tracker(api: &Api) -> Self {
        // On a connection of its own, whose window it may fill without stalling the test's calls.
        let mut client = RevisionStateClient::new(api.address.channel());
        let stream = client.sync_tracker(SyncTrackerRequest::default()).await.unwrap();
        Self::new(stream.into_inner().map_ok(|response| response.batch.unwrap()).boxed())
    }

    /// Watches everything, and reads the listing.
    pub(crate) async fn synced(api: &Api) -> Self {
        let mut mirror = Self::watch(api, "", "").await.unwrap();
        mirror.catch_up().await;
        mirror
    }

    fn new(batches: BoxStream<'static, Result<EventBatch, Status>>) -> Self {
        Self { batches, objects_by_name: BTreeMap::new(), token: String::new() }
    }

    pub(crate) async fn next(&mut self) -> Result<EventBatch, Status> {
        let batch = soon(self.batches.next()).await.expect("a watch never ends with OK")?;
        for event in &batch.events {
            let name = name(event).to_owned();
            match event.change.clone().unwrap() {
                Change::DeletedRevision(_) | Change::DeletedBackend(_) => {
                    self.objects_by_name.remove(&name)
                }
                stored => self.objects_by_name.insert(name, stored),
            };
        }
        self.token.clone_from(&batch.resume_token);
        Ok(batch)
    }

    /// The events up to the next batch that has caught up.
    pub(crate) async fn catch_up(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let batch = self.next().await.unwrap();
            events.extend(batch.events);
            if batch.caught_up {
                return events;
            }
        }
    }

    /// At least the next `count` events.
    pub(crate) async fn events(&mut self, count: usize) -> Vec<Event> {
        let mut events = Vec::new();
        soon(async {
            while events.len() < count {
                events.extend(self.next().await.unwrap().events);
            }
        })
        .await;
        events
    }
}

pub(crate) fn name(event: &Event) -> &str {
    match event.change.as_ref().unwrap() {
        Change::Revision(revision) => &revision.name,
        Change::Backend(backend) => &backend.name,
        Change::DeletedRevision(name) | Change::DeletedBackend(name) => name,
    }
}
