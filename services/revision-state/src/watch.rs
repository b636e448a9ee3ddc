//! One watch of the store: a listing, and then the log.
//!
//! The listing holds no transaction. It notes the head, pages through the objects that have not
//! changed since, and replays the log from there, which brings every object that it passed over.
//! Only when that replay reaches the head does the watcher hold a state that the store has had,
//! so only then does it get a resume token.

use std::time::Duration;

use readyline_proto::{
    limits::WATCH_PROGRESS_INTERVAL,
    v1::{DeclaredBackend, Event, EventBatch, Revision},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    rules::{
        names::Scope,
        tokens::{PageRequest, Position},
    },
    store::{Page, Store, StoreError, Watched},
};

const BATCH_EVENTS: usize = 500;
/// Leaves a second to read and send the batch that is promised every interval.
const MAX_IDLE: Duration = WATCH_PROGRESS_INTERVAL.saturating_sub(Duration::from_secs(1));

enum Stage {
    Revisions(PageRequest),
    Backends(PageRequest),
    /// Reading what changed during the listing.
    Replaying,
    Following,
}

/// A cursor. It reads only when asked for a batch, so a slow watcher costs no queue.
pub(crate) struct Watcher {
    store: Store,
    scope: Scope,
    stage: Stage,
    position: Position,
    commits: watch::Receiver<i64>,
    /// Whether the last batch given out said so.
    caught_up: bool,
}

impl Watcher {
    /// Starts after `resume`, or with everything that is stored.
    pub(crate) async fn start(
        store: Store,
        scope: Scope,
        resume: Option<Position>,
    ) -> Result<Self, StoreError> {
        let commits = store.commits();
        let (stage, position) = match resume {
            // Reading no changes checks that this history has the position.
            Some(position) => (Stage::Following, store.changes(position, &scope, 0).await?.end),
            None => {
                let first = PageRequest::first(scope.clone(), BATCH_EVENTS);
                (Stage::Revisions(first), store.head().await?)
            }
        };
        Ok(Self { store, scope, stage, position, commits, caught_up: false })
    }

    /// Waits until there is a change to send, or an empty batch is due as a heartbeat.
    pub(crate) async fn next_batch(&mut self) -> Result<EventBatch, StoreError> {
        let due = Instant::now() + MAX_IDLE;
        let mut at_head = self.caught_up;
        loop {
            if at_head {
                _ = timeout_at(due, self.commits.changed()).await;
            }
            let batch = self.read().await?;
            at_head = batch.caught_up;
            if !batch.events.is_empty() || (at_head && !self.caught_up) || Instant::now() >= due {
                self.caught_up = at_head;
                return Ok(batch);
            }
        }
    }

    async fn read(&mut self) -> Result<EventBatch, StoreError> {
        let listed_up_to = self.position.sequence;
        let first_page = PageRequest::first(self.scope.clone(), BATCH_EVENTS);
        let (events, next) = match &self.stage {
            Stage::Revisions(request) => {
                let (events, next) =
                    listed::<Revision>(self.store.page(request, listed_up_to).await?, request);
                (events, next.map_or(Stage::Backends(first_page), Stage::Revisions))
            }
            Stage::Backends(request) => {
                let page = self.store.page(request, listed_up_to).await?;
                let (events, next) = listed::<DeclaredBackend>(page, request);
                (events, next.map_or(Stage::Replaying, Stage::Backends))
            }
            Stage::Replaying | Stage::Following => return self.read_log().await,
        };
        self.stage = next;
        Ok(EventBatch { events, resume_token: String::new(), caught_up: false })
    }

    async fn read_log(&mut self) -> Result<EventBatch, StoreError> {
        // Before the read, so that a commit during it wakes the watcher again.
        self.commits.mark_unchanged();
        let changes = self.store.changes(self.position, &self.scope, BATCH_EVENTS).await?;
        self.position = changes.end;
        if changes.reached_head {
            self.stage = Stage::Following;
        }
        let resumable = matches!(self.stage, Stage::Following);
        Ok(EventBatch {
            events: changes.events,
            resume_token: if resumable { self.position.token() } else { String::new() },
            caught_up: changes.reached_head,
        })
    }
}

/// The events of `page`, and the request for the page after it.
fn listed<T: Watched>(page: Page<T>, request: &PageRequest) -> (Vec<Event>, Option<PageRequest>) {
    let event =
        |(sequence, object): (i64, T)| Event { sequence, change: Some(object.into_change()) };
    let next = page.continues_after.map(|after| PageRequest { after, ..request.clone() });
    (page.objects.into_iter().map(event).collect(), next)
}
