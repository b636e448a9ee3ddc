//! One client's stream: joins its session to the hub and the shared assignments. It has no task or
//! queue of its own; the transport polls it when the client can take more.

use std::{sync::Arc, time::Duration};

use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{DiscoveryRequest, DiscoveryResponse},
    },
    google::protobuf::value,
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use readyline_proto::check_namespace;
use readyline_serve::{Caller, Permits, invalid_argument};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_stream::{StreamMap, wrappers::WatchStream};
use tonic::Status;

use super::{
    Shared,
    assignments::Latest,
    resources::{self, Kind, Target},
    session::{MAX_NAMES, Name, Session},
};
use crate::outlet::{Hub, hub::Refusal, scope::Scope};

/// Envoy holds a reply back while Clusters warm, which takes 15 s at most by default.
pub(super) const REPLY_PATIENCE: Duration = Duration::from_secs(60);
/// A tracker that is starting usually syncs well within this. One that does not ends the stream, so
/// that the client tries another replica before its own 15 s for a resource are up.
pub(super) const SYNC_PATIENCE: Duration = Duration::from_secs(10);
/// How much of a client's own text is logged.
const LOGGED_CHARACTERS: usize = 500;

pub(super) type Requests = BoxStream<'static, Result<DiscoveryRequest, Status>>;

pub(super) struct Conversation {
    shared: Arc<Shared>,
    caller: Caller,
    requests: Requests,
    session: Session,
    assignments: StreamMap<Name, WatchStream<Latest>>,
    standing: watch::Receiver<()>,
    workloads: watch::Receiver<()>,
    /// Only the first request is sure to say who the client is.
    peer: Option<Peer>,
    /// If so, an answer that left out the declared workloads would delete theirs.
    came_with_clusters: Option<bool>,
    /// Since when an answer has waited for the tracker to sync, and for what.
    unsynced: Option<(Instant, Refusal)>,
    complaints: u64,
    _stream_place: Permits,
    name_places: Permits,
}

struct Peer {
    id: String,
    /// What its wildcard covers.
    scope: Scope,
}

/// What can be said of one name.
enum Finding {
    Served(Target),
    Refused(Status),
    /// Nothing, until the tracker has synced.
    Unsynced(Refusal),
}

impl Conversation {
    pub(super) fn new(
        shared: Arc<Shared>,
        caller: Caller,
        requests: Requests,
    ) -> Result<Self, Status> {
        let place = shared.streams.take(&caller, 1)?;
        let name_places = shared.subscriptions.take(&caller, 0)?;
        shared.open_streams.add(1, &[]);
        Ok(Self {
            standing: shared.hub.freshness_changes(),
            workloads: shared.hub.workload_changes(),
            shared,
            caller,
            requests,
            session: Session::default(),
            assignments: StreamMap::new(),
            peer: None,
            came_with_clusters: None,
            unsynced: None,
            complaints: 0,
            _stream_place: place,
            name_places,
        })
    }

    pub(super) fn responses(self) -> BoxStream<'static, Result<DiscoveryResponse, Status>> {
        let next = async |mut conversation: Self| {
            Ok(conversation.next().await?.map(|response| (response, conversation)))
        };
        stream::try_unfold(self, next).boxed()
    }

    /// `None` once the client has closed its side.
    async fn next(&mut self) -> Result<Option<DiscoveryResponse>, Status> {
        loop {
            if self.standing.has_changed().unwrap_or(true) {
                // A stream that always has something to send must notice a drain too.
                self.shared.hub.check_running()?;
            }
            while let Some(Some((name, latest))) = self.assignments.next().now_or_never() {
                self.take_assignment(&name, latest);
            }
            if let Some(response) = self.session.poll_response(Instant::now()) {
                return Ok(Some(response));
            }
            let replies_by = self.session.awaits_since().map(|since| since + REPLY_PATIENCE);
            let syncs_by = self.unsynced.as_ref().map(|(since, _)| *since + SYNC_PATIENCE);
            tokio::select! {
                request = self.requests.next() => match request {
                    Some(request) => self.take_request(request?)?,
                    None => return Ok(None),
                },
                Some((name, latest)) = self.assignments.next() => self.take_assignment(&name, latest),
                _ = self.standing.changed() => self.look_up(false)?,
                _ = self.workloads.changed(), if self.session.has_wildcard(Kind::Cluster) => {
                    self.look_up(true)?;
                }
                () = until(replies_by) => return Err(Status::deadline_exceeded(format!(
                    "a response was not acknowledged within {} s", REPLY_PATIENCE.as_secs()
                ))),
                () = until(syncs_by) => {
                    return Err(self.unsynced.take().map_or(Refusal::Draining, |(_, why)| why).into());
                }
            }
        }
    }

    fn take_assignment(&mut self, name: &Name, latest: Latest) {
        if let Some(resource) = latest {
            self.session.answer(Kind::Assignment, name, Ok(resource));
        }
    }

    fn take_request(&mut self, request: DiscoveryRequest) -> Result<(), Status> {
        let DiscoveryRequest { node, type_url, resource_names, response_nonce, .. } = request;
        if self.peer.is_none() {
            self.peer = Some(Peer::of(node.unwrap_or_default())?);
        }
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.type_url() == type_url) else {
            self.complain("an xDS client asks for a type that is not served", &type_url, "");
            return Ok(());
        };
        if kind == Kind::Cluster {
            self.came_with_clusters.get_or_insert(!request.version_info.is_empty());
        }
        let is_reply = self.session.handle_request(kind, resource_names, &response_nonce)?;
        if let Some(error) = request.error_detail.filter(|_| is_reply) {
            self.shared.nacks.add(1, &[kind.label()]);
            self.complain("an xDS client refused a response", kind.name(), &error.message);
        }
        let dropped = self.assignments.keys().filter(|name| !self.session.follows(name));
        for name in dropped.cloned().collect::<Vec<Name>>() {
            self.assignments.remove(&name);
        }
        self.look_up(false)
    }

    /// Finds what can be said of the names that have no answer yet.
    fn look_up(&mut self, workloads_changed: bool) -> Result<(), Status> {
        let Shared { hub, assignments, .. } = &*self.shared;
        hub.check_running()?;
        let mut unsynced: Option<Refusal> = None;

        // Listeners are made for gRPC clients when they name them; Envoy has no use for any.
        self.session.set_wildcard(Kind::Listener, Vec::new())?;
        if (workloads_changed || self.session.lacks_wildcard(Kind::Cluster))
            && let Some(peer) = &self.peer
        {
            self.caller.check(peer.scope.namespace())?;
            match hub.workload_names(
                &peer.scope,
                MAX_NAMES + 1,
                self.came_with_clusters == Some(true),
            ) {
                Ok(names) => {
                    let names = names.iter().map(|name| name.to_string().into()).collect();
                    self.session.set_wildcard(Kind::Cluster, names)?;
                }
                Err(refusal @ Refusal::NotSynced(_)) => unsynced = Some(refusal),
                Err(refusal) => return Err(refusal.into()),
            }
        }
        self.name_places.resize(self.session.subscriptions())?;

        let mut refused: Option<(Name, Status)> = None;
        for kind in Kind::ALL {
            self.session.resolve(kind, |session, name| {
                match (kind, find(hub, &self.caller, name)?) {
                    (_, Finding::Unsynced(refusal)) => {
                        unsynced = Some(refusal);
                        return Ok(false);
                    }
                    // A client's other targets share the stream, so one bad name must not end it.
                    (_, Finding::Refused(status)) => {
                        session.answer(kind, name, Err(status.clone()));
                        refused = Some((name.clone(), status));
                    }
                    (Kind::Listener, _) => {
                        session.answer(kind, name, Ok(resources::listener(name)))
                    }
                    (Kind::Cluster, _) => session.answer(kind, name, Ok(resources::cluster(name))),
                    (Kind::Assignment, Finding::Served(target)) => {
                        let latest =
                            WatchStream::new(assignments.follow(name, target, &self.caller)?);
                        self.assignments.insert(name.clone(), latest);
                    }
                }
                Ok(true)
            })?;
        }
        let since = self.unsynced.take().map_or_else(Instant::now, |(since, _)| since);
        self.unsynced = unsynced.map(|refusal| (since, refusal));
        if let Some((name, status)) = refused {
            self.complain(
                "an xDS client asks for a name that is not served",
                &name,
                status.message(),
            );
        }
        Ok(())
    }

    /// Logs the first complaints on a stream and ever fewer later, so that no client floods the log.
    fn complain(&mut self, what: &'static str, about: &str, cause: &str) {
        self.complaints += 1;
        if self.complaints <= 4 || self.complaints.is_power_of_two() {
            let node = self.peer.as_ref().map_or("", |peer| &peer.id);
            let (about, cause) = (shortened(about), shortened(cause));
            tracing::warn!(?node, ?about, ?cause, so_far = self.complaints, "{what}");
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.shared.open_streams.add(-1, &[]);
    }
}

impl Peer {
    fn of(node: Node) -> Result<Self, Status> {
        let namespace = node.metadata.and_then(|mut all| all.fields.remove("namespace")?.kind);
        let scope = match namespace {
            None => Scope::Everything,
            Some(value::Kind::StringValue(name)) if check_namespace(&name).is_ok() => {
                Scope::Namespace(name)
            }
            Some(_) => {
                return Err(invalid_argument("node.metadata.namespace", "expected a namespace"));
            }
        };
        Ok(Self { id: shortened(&node.id), scope })
    }
}

/// Fails only for what ends the whole stream.
fn find(hub: &Hub, caller: &Caller, name: &str) -> Result<Finding, Refusal> {
    let allowed = name
        .parse::<Target>()
        .and_then(|target| caller.check(Some(target.workload.namespace())).map(|()| target));
    let target = match allowed {
        Ok(target) => target,
        Err(status) => return Ok(Finding::Refused(status)),
    };
    match hub.is_stale(&Scope::Workload(target.workload.clone())) {
        Ok(_) => Ok(Finding::Served(target)),
        Err(refusal @ Refusal::NotSynced(_)) => Ok(Finding::Unsynced(refusal)),
        Err(refusal @ Refusal::NotWatched(_)) => Ok(Finding::Refused(refusal.into())),
        Err(refusal) => Err(refusal),
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(LOGGED_CHARACTERS).collect()
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
