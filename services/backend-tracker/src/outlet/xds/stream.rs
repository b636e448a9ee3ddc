//! One client's stream: joins its session to the hub and the shared assignments. It has no task or
//! queue of its own; the transport polls it when the client can take more.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{DiscoveryRequest, DiscoveryResponse},
    },
    google::protobuf::value,
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{
        BoxStream, {self},
    },
};
use readyline_proto::check_namespace;
use readyline_serve::{Caller, Permits, invalid_argument};
use readyline_tracker_core::FIRST_SYNC;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_stream::{StreamMap, wrappers::WatchStream};
use tonic::Status;

use super::{
    assignments::Latest,
    resources::{
        Kind, Target, {self},
    },
    session::{Answer, MAX_NAMES, Name, Session},
    shared::Shared,
};
use crate::outlet::{
    hub::{Hub, Refusal},
    scope::Scope,
};

/// Envoy holds a reply back while Clusters warm, which takes 15 s at most by default.
pub(super) const ACK_TIMEOUT: Duration = Duration::from_secs(60);
/// A tracker that is starting usually syncs well within this. One that does not ends the stream, so
/// that the client tries another replica before its own 15 s for a resource are up.
pub(super) const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of a client's own text is logged.
const LOGGED_CHARACTERS: usize = 500;

pub(super) type Requests = BoxStream<'static, Result<DiscoveryRequest, Status>>;

pub(super) struct AdsStream {
    shared: Arc<Shared>,
    caller: Caller,
    requests: Requests,
    session: Session,
    assignments: StreamMap<Name, WatchStream<Latest>>,
    freshness: watch::Receiver<()>,
    workloads: watch::Receiver<()>,
    /// Only the first request is sure to say who the client is.
    peer: Option<Peer>,
    /// Whether its first request for Clusters had a version, and so it has some from an earlier
    /// stream. A response deletes every Cluster that it does not list.
    connected_with_clusters: Option<bool>,
    /// Since when an answer has waited for the tracker to sync, and for what.
    unsynced: Option<(Instant, Refusal)>,
    /// How many warnings this stream has given cause for, logged or not.
    warnings: u64,
    _stream_permit: Permits,
    name_permits: Permits,
}

struct Peer {
    id: String,
    /// What its wildcard covers.
    scope: Scope,
}

/// What can be said of one name.
enum Lookup {
    Served(Target),
    Refused(Status),
    /// Nothing, until the tracker has synced.
    Unsynced(Refusal),
    /// Its Listener and Cluster are served, and its assignment waits for the right to list Pods.
    Forbidden,
}

impl AdsStream {
    pub(super) fn new(
        shared: Arc<Shared>,
        caller: Caller,
        requests: Requests,
    ) -> Result<Self, Status> {
        let permit = shared.streams.take(&caller, 1)?;
        let name_permits = shared.subscriptions.take(&caller, 0)?;
        shared.open_streams.add(1, &[]);
        Ok(Self {
            freshness: shared.hub.freshness_changes(),
            workloads: shared.hub.workload_changes(),
            shared,
            caller,
            requests,
            session: Session::default(),
            assignments: StreamMap::new(),
            peer: None,
            connected_with_clusters: None,
            unsynced: None,
            warnings: 0,
            _stream_permit: permit,
            name_permits,
        })
    }

    pub(super) fn responses(self) -> BoxStream<'static, Result<DiscoveryResponse, Status>> {
        let next = async |mut own: Self| Ok(own.next().await?.map(|response| (response, own)));
        stream::try_unfold(self, next).boxed()
    }

    /// `None` once the client has closed its side.
    async fn next(&mut self) -> Result<Option<DiscoveryResponse>, Status> {
        loop {
            if self.freshness.has_changed().unwrap_or(true) {
                // A stream that always has something to send must notice a drain too.
                self.shared.hub.check_running()?;
            }
            while let Some(Some((name, latest))) = self.assignments.next().now_or_never() {
                self.take_assignment(&name, latest);
            }
            if let Some(response) = self.session.poll_response(Instant::now()) {
                return Ok(Some(response));
            }
            let replies_by = self.session.awaits_since().map(|since| since + ACK_TIMEOUT);
            let syncs_by = self.unsynced.as_ref().map(|(since, _)| *since + SYNC_TIMEOUT);
            tokio::select! {
                request = self.requests.next() => match request {
                    Some(request) => self.take_request(request?)?,
                    None => return Ok(None),
                },
                Some((name, latest)) = self.assignments.next() => self.take_assignment(&name, latest),
                _ = self.freshness.changed() => self.look_up(true)?,
                _ = self.workloads.changed(), if self.session.has_wildcard(Kind::Cluster) => {
                    self.look_up(true)?;
                }
                () = until(replies_by) => return Err(Status::deadline_exceeded(format!(
                    "a response was not acknowledged within {} s", ACK_TIMEOUT.as_secs()
                ))),
                () = until(syncs_by) => {
                    return Err(self.unsynced.take().map_or(Refusal::Draining, |(_, why)| why).into());
                }
            }
        }
    }

    fn take_assignment(&mut self, name: &Name, latest: Latest) {
        if let Some(resource) = latest {
            self.session.answer(Kind::Assignment, name, Answer::Shared(Arc::downgrade(&resource)));
        }
    }

    fn take_request(&mut self, request: DiscoveryRequest) -> Result<(), Status> {
        let DiscoveryRequest { node, type_url, resource_names, response_nonce, .. } = request;
        if self.peer.is_none() {
            self.peer = Some(Peer::of(node.unwrap_or_default())?);
        }
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.type_url() == type_url) else {
            self.warn("an xDS client asks for a type that is not served", &type_url, "");
            return Ok(());
        };
        if kind == Kind::Cluster {
            self.connected_with_clusters.get_or_insert(!request.version_info.is_empty());
        }
        let is_reply = self.session.handle_request(kind, resource_names, &response_nonce)?;
        if let Some(error) = request.error_detail.filter(|_| is_reply) {
            self.shared.nacks.add(1, &[kind.label()]);
            self.warn("an xDS client refused a response", kind.name(), &error.message);
        }
        let dropped = self.assignments.keys().filter(|name| !self.session.follows(name));
        for name in dropped.cloned().collect::<Vec<Name>>() {
            self.assignments.remove(&name);
        }
        // Until the store has synced, the wildcard includes the assignments that the client names.
        self.look_up(kind == Kind::Assignment && self.shared.hub.sources().lacks_declared())
    }

    /// The Clusters that a wildcard stands for now.
    fn wildcard_clusters(&self, scope: &Scope) -> Result<Vec<Name>, Refusal> {
        let (hub, session) = (&self.shared.hub, &self.session);
        let is_returning = self.connected_with_clusters == Some(true);
        // Read before the workloads, which are then no older than this.
        let lacks_declared = hub.sources().lacks_declared();
        // Envoy takes no traffic until each of its first Clusters has an assignment, so one whose
        // declared backends are still being probed is added later.
        let workloads = hub.workload_names(scope, MAX_NAMES + 1, |workload| {
            is_returning || session.has_name(Kind::Cluster, &workload.to_string())
        })?;
        let mut names: BTreeSet<Name> = workloads.iter().map(|w| w.to_string().into()).collect();
        if is_returning && lacks_declared {
            // The client may have Clusters of declared workloads, which the tracker does not know
            // yet and must not delete. It asks for an assignment for each, so those are kept.
            let mut kept = session.names(Kind::Assignment).peekable();
            kept.peek().ok_or_else(|| Refusal::NotSynced(FIRST_SYNC.to_owned()))?;
            names.extend(
                kept.filter(|name| name.parse().is_ok_and(|w| scope.contains(&w))).cloned(),
            );
        }
        Ok(names.into_iter().collect())
    }

    /// Finds what can be said of the names that have no answer yet.
    fn look_up(&mut self, wildcard_changed: bool) -> Result<(), Status> {
        let Shared { hub, assignments, .. } = &*self.shared;
        hub.check_running()?;
        let mut unsynced: Option<Refusal> = None;

        // Listeners are made for gRPC clients when they name them; Envoy has no use for any.
        self.session.set_wildcard(Kind::Listener, Vec::new())?;
        if self.session.has_wildcard(Kind::Cluster)
            && (wildcard_changed || self.session.lacks_wildcard(Kind::Cluster))
            && let Some(peer) = &self.peer
        {
            self.caller.check(peer.scope.namespace())?;
            match self.wildcard_clusters(&peer.scope) {
                Ok(names) => self.session.set_wildcard(Kind::Cluster, names)?,
                Err(refusal @ (Refusal::NotSynced(_) | Refusal::Forbidden(_))) => {
                    unsynced = Some(refusal)
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        self.name_permits.resize(self.session.subscriptions())?;

        let mut refused: Option<(Name, Status)> = None;
        for kind in Kind::ALL {
            self.session.resolve(kind, |session, name| {
                match (kind, look_up_name(hub, &self.caller, name)?) {
                    (_, Lookup::Unsynced(refusal)) => {
                        unsynced = Some(refusal);
                        return Ok(false);
                    }
                    // A client's other targets share the stream, so one bad name must not end it.
                    (_, Lookup::Refused(status)) => {
                        session.answer(kind, name, Answer::Refused(status.clone()));
                        refused = Some((name.clone(), status));
                    }
                    (Kind::Listener, _) => {
                        session.answer(kind, name, Answer::Own(resources::listener(name)))
                    }
                    (Kind::Cluster, _) => {
                        session.answer(kind, name, Answer::Own(resources::cluster(name)))
                    }
                    (Kind::Assignment, Lookup::Forbidden) => return Ok(false),
                    (Kind::Assignment, Lookup::Served(target)) => {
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
            self.warn("an xDS client asks for a name that is not served", &name, status.message());
        }
        Ok(())
    }

    /// Logs the first warnings on a stream and ever fewer later, so that no client floods the log.
    fn warn(&mut self, what: &'static str, about: &str, cause: &str) {
        self.warnings += 1;
        if self.warnings <= 4 || self.warnings.is_power_of_two() {
            let node = self.peer.as_ref().map_or("", |peer| &peer.id);
            let (about, cause) = (shortened(about), shortened(cause));
            tracing::warn!(?node, ?about, ?cause, so_far = self.warnings, "{what}");
        }
    }
}

impl Drop for AdsStream {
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
fn look_up_name(hub: &Hub, caller: &Caller, name: &str) -> Result<Lookup, Refusal> {
    let allowed = name
        .parse::<Target>()
        .and_then(|target| caller.check(Some(target.workload.namespace())).map(|()| target));
    let target = match allowed {
        Ok(target) => target,
        Err(status) => return Ok(Lookup::Refused(status)),
    };
    match hub.is_stale(&Scope::Workload(target.workload.clone())) {
        Ok(_) => Ok(Lookup::Served(target)),
        Err(refusal @ Refusal::NotSynced(_)) => Ok(Lookup::Unsynced(refusal)),
        // If other namespaces are served, one that is forbidden must not end the stream.
        Err(Refusal::Forbidden(_)) if hub.sources().has_listed_pods() => Ok(Lookup::Forbidden),
        Err(refusal @ Refusal::Forbidden(_)) => Ok(Lookup::Unsynced(refusal)),
        Err(refusal @ Refusal::NotWatched(_)) => Ok(Lookup::Refused(refusal.into())),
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
