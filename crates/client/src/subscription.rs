//! A stream of updates that outlives any one connection.

use std::{future::ready, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use readyline_proto::{
    WorkloadName,
    limits::HEARTBEAT_INTERVAL,
    v1::{
        Backend, WatchBackendsRequest, WatchBackendsResponse,
        backend_tracker_client::BackendTrackerClient, watch_backends_request,
        watch_backends_response::Event,
    },
};
use tokio::{
    task::JoinSet,
    time::{Instant, error::Elapsed, sleep_until, timeout, timeout_at},
};
use tonic::{Code, Status, Streaming, transport::Endpoint};

use crate::{connection::Connection, credentials::Credentials, known::Known};

/// Two missed heartbeats and some slack.
const SILENCE: Duration =
    HEARTBEAT_INTERVAL.saturating_mul(2).saturating_add(Duration::from_secs(2));
/// How long a stale snapshot is held back while the other trackers are asked. Short, because a
/// tracker that has lost only the store is stale too, and what it says of Pods is still current.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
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
#[derive(Clone, Debug, thiserror::Error)]
#[error("the tracker refused the subscription")]
pub struct Refused(#[source] Status);

impl Refused {
    /// What the tracker said.
    pub fn status(&self) -> &Status {
        &self.0
    }
}

/// Follows a scope on one of several equal trackers, and moves to the next when that one fails.
/// While its tracker is stale it asks the others, and moves to the first that is not.
#[derive(Debug)]
pub struct Subscription {
    trackers: Vec<Connection>,
    request: WatchBackendsRequest,
    /// A task, so that a caller who stops waiting does not make it start again.
    dialling: JoinSet<Result<Streaming<WatchBackendsResponse>, Status>>,
    stream: Option<Streaming<WatchBackendsResponse>>,
    /// Looks for a tracker that is current.
    search: JoinSet<Option<Found>>,
    /// The start of a stale snapshot, while the search looks for a better one.
    held: Option<Event>,
    has_searched: bool,
    /// When to connect, to take what is held, or to count the stream as silent.
    deadline: Instant,
    pause: Duration,
    known: Known,
    stale: bool,
    has_snapshot: bool,
}

/// A stream that has begun with a snapshot that is not stale.
#[derive(Debug)]
struct Found {
    /// The tracker's index in `Subscription::trackers`.
    index: usize,
    stream: Streaming<WatchBackendsResponse>,
    first: Event,
}

impl Subscription {
    /// Nothing connects until [`Self::next`] is called.
    pub fn new(trackers: impl IntoIterator<Item = Endpoint>, scope: Scope) -> Self {
        Self::with_credentials(trackers, scope, Credentials::default())
    }

    /// As [`Self::new`], for trackers that need TLS or an identity. The files that `credentials`
    /// name are read at each connection.
    pub fn with_credentials(
        trackers: impl IntoIterator<Item = Endpoint>,
        scope: Scope,
        credentials: Credentials,
    ) -> Self {
        let connect = |tracker| Connection::new(tracker, credentials.clone());
        Self::over(trackers.into_iter().map(connect), scope)
    }

    /// As [`Self::new`], for trackers that each have credentials or a channel of their own.
    pub fn over(trackers: impl IntoIterator<Item = Connection>, scope: Scope) -> Self {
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
            dialling: JoinSet::new(),
            stream: None,
            search: JoinSet::new(),
            held: None,
            has_searched: false,
            deadline: Instant::now(),
            pause: FIRST_PAUSE,
            known: Known::default(),
            stale: true,
            has_snapshot: false,
        }
    }

    /// Every backend as last known, routable or not.
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.known.backends()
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

    /// The tracker that was tried last, after an interruption or a refusal.
    pub(crate) fn last_tried(&self) -> Option<&Connection> {
        self.trackers.last()
    }

    async fn receive(&mut self) -> Result<Option<Event>, Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let stream = self.dial().await?;
                self.deadline = Instant::now() + SILENCE;
                self.stream.insert(stream)
            }
        };
        let event = tokio::select! {
            message = timeout_at(self.deadline, stream.message()), if self.held.is_none() => {
                let ended = || Status::unavailable("the tracker ended the stream");
                message.map_err(silent)??.ok_or_else(ended)?.event
            }
            () = sleep_until(self.deadline), if self.held.is_some() => self.held.take(),
            Some(searched) = self.search.join_next() => match (searched, self.held.take()) {
                (Ok(Some(found)), _) => {
                    self.trackers.rotate_left(found.index);
                    self.known.abandon_snapshot();
                    *stream = found.stream;
                    Some(found.first)
                }
                (_, None) => return Ok(None),
                (_, held) => held,
            },
        };
        self.deadline = Instant::now() + SILENCE;
        Ok(event)
    }

    async fn dial(&mut self) -> Result<Streaming<WatchBackendsResponse>, Status> {
        if self.dialling.is_empty() {
            let (tracker, request) = (self.trackers.first().cloned(), self.request.clone());
            let pause = sleep_until(self.deadline);
            self.dialling.spawn(async move {
                pause.await;
                timeout(SILENCE, connect(tracker.as_ref(), request)).await.map_err(silent)?
            });
        }
        let dialled = self.dialling.join_next().await.and_then(Result::ok);
        dialled.unwrap_or_else(|| Err(Status::unavailable("the runtime is stopping")))
    }

    /// While the tracker in use is stale, asks the others whether one is current. It runs on each
    /// heartbeat, so they are asked at most once in each heartbeat interval.
    fn search_if_stale(&mut self) {
        if !self.stale {
            self.search = JoinSet::new();
        } else if self.search.is_empty() && self.trackers.len() > 1 {
            self.search.spawn(find_current(self.trackers.clone(), self.request.clone()));
        }
    }

    fn apply(&mut self, event: Event) -> Option<Update> {
        match event {
            // A stale snapshot may be older than what we know, so first look for a current tracker.
            Event::Snapshot(chunk)
                if chunk.stale && !self.has_searched && self.trackers.len() > 1 =>
            {
                (self.held, self.has_searched) = (Some(Event::Snapshot(chunk)), true);
                self.deadline = Instant::now() + LONGEST_HOLD;
                self.search = JoinSet::new();
                self.search.spawn(find_current(self.trackers.clone(), self.request.clone()));
                None
            }
            Event::Snapshot(chunk) => {
                self.has_searched = true;
                let stale = chunk.stale;
                let changed = self.known.apply_chunk(chunk)?;
                (self.stale, self.has_snapshot, self.pause) = (stale, true, FIRST_PAUSE);
                Some(Update::Changed(changed))
            }
            Event::Changes(changes) => {
                let changed = self.known.apply_changes(changes);
                (!changed.is_empty()).then_some(Update::Changed(changed))
            }
            Event::Heartbeat(heartbeat) => {
                let has_changed = self.has_snapshot && heartbeat.stale != self.stale;
                self.stale ^= has_changed;
                self.search_if_stale();
                has_changed.then_some(Update::Staleness)
            }
        }
    }

    fn interrupt(&mut self, status: Status) -> Result<Update, Refused> {
        let was_admitted = self.stream.take().is_some();
        (self.stale, self.has_snapshot, self.has_searched) = (true, false, false);
        self.search = JoinSet::new();
        self.known.abandon_snapshot();
        // Jitter keeps the routers of a restarted tracker from all returning at once.
        self.deadline = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        if !self.trackers.is_empty() {
            self.trackers.rotate_left(1);
        }
        match status.code() {
            // A stream ends with its token or certificate, whose file has a new one by now.
            Code::Unauthenticated if was_admitted => Ok(Update::Interrupted(status)),
            Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented => Err(Refused(status)),
            _ => Ok(Update::Interrupted(status)),
        }
    }
}

fn silent(_: Elapsed) -> Status {
    Status::unavailable("the tracker has gone silent")
}

/// Asks each tracker but the first, which is the one in use.
async fn find_current(trackers: Vec<Connection>, request: WatchBackendsRequest) -> Option<Found> {
    let ask = async |(index, tracker): (usize, Connection)| {
        let mut stream = connect(Some(&tracker), request.clone()).await.ok()?;
        let first = stream.message().await.ok()??.event?;
        let is_current = matches!(&first, Event::Snapshot(chunk) if !chunk.stale);
        is_current.then_some(Found { index, stream, first })
    };
    let asked: FuturesUnordered<_> = trackers.into_iter().enumerate().skip(1).map(ask).collect();
    timeout(HEARTBEAT_INTERVAL, asked.filter_map(ready).next()).await.ok()?
}

async fn connect(
    tracker: Option<&Connection>,
    request: WatchBackendsRequest,
) -> Result<Streaming<WatchBackendsResponse>, Status> {
    let tracker = tracker.ok_or_else(|| Status::invalid_argument("no tracker was given"))?;
    let mut client = BackendTrackerClient::new(tracker.new_connection());
    Ok(client.watch_backends(request).await?.into_inner())
}
