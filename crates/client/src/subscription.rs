//! A stream of updates that outlives any one connection.

use std::time::Duration;

use readyline_proto::{
    WorkloadName,
    limits::HEARTBEAT_INTERVAL,
    v1::{
        Backend, WatchBackendsRequest, WatchBackendsResponse,
        backend_tracker_client::BackendTrackerClient, watch_backends_request,
        watch_backends_response::Event,
    },
};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::{Code, Status, Streaming, transport::Endpoint};

use crate::view::View;

/// Two missed heartbeats and some slack.
const SILENCE: Duration =
    HEARTBEAT_INTERVAL.saturating_mul(2).saturating_add(Duration::from_secs(2));
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Short, because a router that is not connected hears of no new backend.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What to follow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// One workload.
    Workload(WorkloadName),
    /// Every workload of a namespace.
    Namespace(String),
    /// Every workload that the tracker knows.
    Everything,
}

/// What has happened to a [`Subscription`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Update {
    /// These backends are new, changed or gone; one that is gone has the reason `Removed`. Every
    /// snapshot gives one such update, even if it changes nothing.
    Changed(Vec<Backend>),
    /// The tracker has lost a source, or has it back: see [`Subscription::is_stale`].
    Staleness,
    /// A connection failed or was lost. The backends stay as they were, and the next call retries.
    Interrupted(Status),
}

/// The tracker refused the subscription, in a way that trying again would not change.
#[derive(Debug, thiserror::Error)]
#[error("the tracker refused the subscription")]
pub struct Refused(#[source] Status);

impl Refused {
    /// What the tracker said.
    pub fn status(&self) -> &Status {
        &self.0
    }
}

/// Follows a scope on one of several equal trackers, and moves to the next when that one fails.
#[derive(Debug)]
pub struct Subscription {
    trackers: Vec<Endpoint>,
    request: WatchBackendsRequest,
    stream: Option<Streaming<WatchBackendsResponse>>,
    /// While connected, when the stream counts as silent; otherwise, when to connect.
    deadline: Instant,
    pause: Duration,
    view: View,
    stale: bool,
    has_snapshot: bool,
}

impl Subscription {
    /// Nothing connects until [`Self::next`] is called.
    pub fn new(trackers: impl IntoIterator<Item = Endpoint>, scope: Scope) -> Self {
        let scope = match scope {
            Scope::Workload(name) => {
                Some(watch_backends_request::Scope::Workload(name.to_string()))
            }
            Scope::Namespace(name) => Some(watch_backends_request::Scope::Namespace(name)),
            Scope::Everything => None,
        };
        Self {
            trackers: trackers.into_iter().collect(),
            request: WatchBackendsRequest { scope },
            stream: None,
            deadline: Instant::now(),
            pause: FIRST_PAUSE,
            view: View::default(),
            stale: true,
            has_snapshot: false,
        }
    }

    /// Every backend as last known, routable or not.
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.view.backends()
    }

    /// Whether [`Self::backends`] may be out of date: there has been no snapshot since the last
    /// interruption, or the tracker says that it has lost a source.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Waits for the next update. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Update, Refused> {
        loop {
            match self.receive().await {
                Ok(event) => match event.and_then(|event| self.apply(event)) {
                    Some(update) => return Ok(update),
                    None => continue,
                },
                Err(status) => return self.interrupt(status),
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Event>, Status> {
        let silent = |_| Status::unavailable("the tracker has gone silent");
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                sleep_until(self.deadline).await;
                let connect = connect(self.trackers.first(), self.request.clone());
                let stream =
                    timeout_at(Instant::now() + SILENCE, connect).await.map_err(silent)??;
                self.deadline = Instant::now() + SILENCE;
                self.stream.insert(stream)
            }
        };
        let message = timeout_at(self.deadline, stream.message()).await.map_err(silent)??;
        self.deadline = Instant::now() + SILENCE;
        Ok(message.ok_or_else(|| Status::unavailable("the tracker ended the stream"))?.event)
    }

    fn apply(&mut self, event: Event) -> Option<Update> {
        match event {
            Event::Snapshot(chunk) => {
                let stale = chunk.stale;
                let changed = self.view.apply_chunk(chunk)?;
                (self.stale, self.has_snapshot, self.pause) = (stale, true, FIRST_PAUSE);
                Some(Update::Changed(changed))
            }
            Event::Changes(changes) => {
                let changed = self.view.apply_changes(changes);
                (!changed.is_empty()).then_some(Update::Changed(changed))
            }
            Event::Heartbeat(heartbeat) if self.has_snapshot && heartbeat.stale != self.stale => {
                self.stale = heartbeat.stale;
                Some(Update::Staleness)
            }
            Event::Heartbeat(_) => None,
        }
    }

    fn interrupt(&mut self, status: Status) -> Result<Update, Refused> {
        (self.stream, self.stale, self.has_snapshot) = (None, true, false);
        self.view.abandon_snapshot();
        // Jitter keeps the routers of a restarted tracker from all returning at once.
        self.deadline = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        if !self.trackers.is_empty() {
            self.trackers.rotate_left(1);
        }
        match status.code() {
            Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented => Err(Refused(status)),
            _ => Ok(Update::Interrupted(status)),
        }
    }
}

async fn connect(
    tracker: Option<&Endpoint>,
    request: WatchBackendsRequest,
) -> Result<Streaming<WatchBackendsResponse>, Status> {
    let tracker = tracker.ok_or_else(|| Status::invalid_argument("no tracker was given"))?;
    let mut client = BackendTrackerClient::new(tracker.connect_lazy());
    Ok(client.watch_backends(request).await?.into_inner())
}
