//! The protocol's state on one stream, without I/O: what the client wants, what it has been sent,
//! and what it is owed.
//!
//! Each type has at most one response that is not acknowledged. Changes are merged meanwhile, so a
//! slow client skips to the latest state, and a request with a stale nonce is never answered.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Weak},
};

use envoy_types::pb::{
    envoy::service::discovery::v3::{DiscoveryResponse, ResourceError, ResourceName},
    google::{protobuf::Any, rpc},
};
use tokio::time::Instant;
use tonic::Status;

use super::resources::{Kind, Resource};

/// For each type on one stream.
pub(super) const MAX_NAMES: usize = 1000;
/// Above the longest name of a workload with a port.
const MAX_NAME_BYTES: usize = 400;
/// A response of assignments closes once it is this large. Clients accept 4 MiB by default.
const ASSIGNMENT_RESPONSE_BYTES: usize = 1 << 20;
const WILDCARD: &str = "*";

pub(super) type Name = Arc<str>;

/// What a name is answered with.
#[derive(Clone, Debug)]
pub(super) enum Answer {
    Own(Arc<Resource>),
    /// An assignment. The reference is weak so that a stalled client keeps no old version alive.
    Shared(Weak<Resource>),
    Refused(Status),
}

/// A resource, or why a name will never have one.
type Content = Result<Arc<Resource>, Status>;

impl Answer {
    /// `None` if a newer version has replaced it, which the session will be given next.
    fn content(&self) -> Option<Content> {
        match self {
            Self::Own(resource) => Some(Ok(resource.clone())),
            Self::Shared(resource) => resource.upgrade().map(Ok),
            Self::Refused(status) => Some(Err(status.clone())),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Session {
    by_kind: [Subscribed; Kind::ALL.len()],
    responses: u64,
}

#[derive(Debug, Default)]
struct Subscribed {
    named: BTreeSet<Name>,
    has_ever_named: bool,
    /// `None` while the client does not ask for everything.
    wildcard: Option<Wildcard>,
    by_name: BTreeMap<Name, Slot>,
    /// The names that have not been given to the caller to look up.
    unresolved: BTreeSet<Name>,
    /// The assignments that the client lacks, oldest first, so that a busy one starves no other.
    owed: VecDeque<Name>,
    /// A Listener or Cluster has been asked for, or is gone.
    owes_whole_set: bool,
    /// The nonce of the response that has not been acknowledged, and when that was sent.
    awaited: Option<(String, Instant)>,
}

#[derive(Debug)]
enum Wildcard {
    Unknown,
    Covers(Vec<Name>),
}

#[derive(Debug, Default)]
struct Slot {
    answer: Option<Answer>,
    /// The version that the client was last sent.
    sent: Option<u64>,
    is_owed: bool,
}

fn version(content: &Content) -> u64 {
    content.as_ref().map_or(0, |resource| resource.version)
}

impl Session {
    fn of(&mut self, kind: Kind) -> &mut Subscribed {
        &mut self.by_kind[kind as usize]
    }

    /// Takes a request's whole subscription, and returns whether it replies to the last response.
    ///
    /// The names count even under a stale nonce. A client that drops a name and asks for it again
    /// before it has seen our response has forgotten the resource, and must be sent it anew.
    pub(super) fn handle_request(
        &mut self,
        kind: Kind,
        names: Vec<String>,
        nonce: &str,
    ) -> Result<bool, Status> {
        if names.len() > MAX_NAMES {
            return Err(too_many(kind));
        }
        if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Status::invalid_argument(format!("a name is over {MAX_NAME_BYTES} bytes")));
        }
        let subscribed = self.of(kind);
        subscribed.has_ever_named |= !names.is_empty();
        let mut named: BTreeSet<Name> = names.into_iter().map(Name::from).collect();
        let wants_all =
            kind != Kind::Assignment && (named.remove(WILDCARD) || !subscribed.has_ever_named);
        if named != subscribed.named || wants_all != subscribed.wildcard.is_some() {
            // A name that the wildcard covered must be sent again when it is asked for outright.
            subscribed.owes_whole_set |= !named.is_subset(&subscribed.named);
            subscribed.named = named;
            let known = subscribed.wildcard.take();
            subscribed.wildcard = wants_all.then(|| known.unwrap_or(Wildcard::Unknown));
            subscribed.reconcile(kind)?;
        }
        Ok(subscribed.awaited.take_if(|(awaited, _)| awaited == nonce).is_some())
    }

    pub(super) fn has_wildcard(&self, kind: Kind) -> bool {
        self.by_kind[kind as usize].wildcard.is_some()
    }

    /// Whether it asks for everything, and has not been told what that is.
    pub(super) fn lacks_wildcard(&self, kind: Kind) -> bool {
        matches!(self.by_kind[kind as usize].wildcard, Some(Wildcard::Unknown))
    }

    /// Says what "everything" is now.
    pub(super) fn set_wildcard(&mut self, kind: Kind, names: Vec<Name>) -> Result<(), Status> {
        let subscribed = self.of(kind);
        match &subscribed.wildcard {
            None => return Ok(()),
            Some(Wildcard::Covers(known)) if *known == names => return Ok(()),
            Some(_) => subscribed.wildcard = Some(Wildcard::Covers(names)),
        }
        subscribed.owes_whole_set = true;
        subscribed.reconcile(kind)
    }

    /// Offers each new name to `resolve`, which returns false to be offered it again later.
    pub(super) fn resolve(
        &mut self,
        kind: Kind,
        mut resolve: impl FnMut(&mut Self, &Name) -> Result<bool, Status>,
    ) -> Result<(), Status> {
        for name in std::mem::take(&mut self.of(kind).unresolved) {
            if !resolve(self, &name)? {
                self.of(kind).unresolved.insert(name);
            }
        }
        Ok(())
    }

    pub(super) fn answer(&mut self, kind: Kind, name: &Name, answer: Answer) {
        let subscribed = self.of(kind);
        let Some(slot) = subscribed.by_name.get_mut(name) else { return };
        slot.answer = Some(answer);
        if kind == Kind::Assignment && !std::mem::replace(&mut slot.is_owed, true) {
            subscribed.owed.push_back(name.clone());
        }
    }

    /// Whether the client still wants the assignment that was last resolved under `name`.
    pub(super) fn follows(&self, name: &str) -> bool {
        let subscribed = &self.by_kind[Kind::Assignment as usize];
        subscribed.by_name.contains_key(name) && !subscribed.unresolved.contains(name)
    }

    /// The names of `kind` that the client wants, outright or through its wildcard.
    pub(super) fn names(&self, kind: Kind) -> impl Iterator<Item = &Name> {
        self.by_kind[kind as usize].by_name.keys()
    }

    pub(super) fn has_name(&self, kind: Kind, name: &str) -> bool {
        self.by_kind[kind as usize].by_name.contains_key(name)
    }

    pub(super) fn subscriptions(&self) -> usize {
        self.by_kind.iter().map(|subscribed| subscribed.by_name.len()).sum()
    }

    /// When the oldest response that is not acknowledged was sent.
    pub(super) fn awaits_since(&self) -> Option<Instant> {
        self.by_kind.iter().filter_map(|subscribed| Some(subscribed.awaited.as_ref()?.1)).min()
    }

    pub(super) fn poll_response(&mut self, now: Instant) -> Option<DiscoveryResponse> {
        let (kind, contents) = Kind::ALL.into_iter().find_map(|kind| {
            let subscribed = self.of(kind);
            let contents = match kind {
                _ if subscribed.awaited.is_some() => None,
                Kind::Assignment => subscribed.take_owed(),
                Kind::Cluster | Kind::Listener => subscribed.take_whole_set(),
            };
            Some((kind, contents?))
        })?;
        if kind == Kind::Cluster {
            self.warm(&contents);
        }
        self.responses += 1;
        let nonce = self.responses.to_string();
        let subscribed = self.of(kind);
        subscribed.awaited = Some((nonce.clone(), now));
        Some(DiscoveryResponse { nonce, ..subscribed.respond(kind, contents) })
    }

    /// Envoy does not use a Cluster that is new to it, or changed, until an assignment follows it,
    /// even one that it already has.
    fn warm(&mut self, clusters: &[(Name, Content)]) {
        for (name, _) in clusters {
            if self.of(Kind::Cluster).by_name[name].sent.is_none()
                && let Some(slot) = self.of(Kind::Assignment).by_name.get_mut(name)
                && let Some(answer) = slot.answer.clone()
            {
                slot.sent = None;
                self.answer(Kind::Assignment, name, answer);
            }
        }
    }
}

impl Subscribed {
    /// Makes the slots those of the names that are wanted now.
    fn reconcile(&mut self, kind: Kind) -> Result<(), Status> {
        let mut wanted: BTreeSet<&Name> = self.named.iter().collect();
        if let Some(Wildcard::Covers(names)) = &self.wildcard {
            wanted.extend(names);
        }
        if wanted.len() > MAX_NAMES {
            return Err(too_many(kind));
        }
        self.by_name.retain(|name, _| wanted.contains(name));
        self.unresolved.retain(|name| wanted.contains(name));
        self.owed.retain(|name| wanted.contains(name));
        for name in wanted {
            if !self.by_name.contains_key(name) {
                self.by_name.insert(name.clone(), Slot::default());
                self.unresolved.insert(name.clone());
            }
        }
        Ok(())
    }

    /// To leave a Listener or Cluster out is to delete it, so they go all together or not yet.
    fn take_whole_set(&mut self) -> Option<Vec<(Name, Content)>> {
        let is_complete =
            self.unresolved.is_empty() && !matches!(self.wildcard, Some(Wildcard::Unknown));
        let content =
            |(name, slot): (&Name, &Slot)| Some((name.clone(), slot.answer.as_ref()?.content()?));
        (is_complete && std::mem::take(&mut self.owes_whole_set))
            .then(|| self.by_name.iter().filter_map(content).collect())
    }

    fn take_owed(&mut self) -> Option<Vec<(Name, Content)>> {
        let (mut contents, mut bytes) = (Vec::new(), 0);
        while bytes < ASSIGNMENT_RESPONSE_BYTES
            && let Some(name) = self.owed.pop_front()
            && let Some(slot) = self.by_name.get_mut(&name)
        {
            slot.is_owed = false;
            let content = slot.answer.as_ref().and_then(Answer::content);
            if let Some(content) = content.filter(|content| Some(version(content)) != slot.sent) {
                bytes += content.as_ref().map_or(0, |resource| resource.encoded.len());
                contents.push((name, content));
            }
        }
        (!contents.is_empty()).then_some(contents)
    }

    fn respond(&mut self, kind: Kind, contents: Vec<(Name, Content)>) -> DiscoveryResponse {
        let type_url = kind.type_url().to_owned();
        let mut response = DiscoveryResponse::default();
        for (name, content) in contents {
            let Some(slot) = self.by_name.get_mut(&name) else { continue };
            slot.sent = Some(version(&content));
            match content {
                Ok(resource) => response
                    .resources
                    .push(Any { type_url: type_url.clone(), value: resource.encoded.clone() }),
                Err(status) => response.resource_errors.push(resource_error(&name, &status)),
            }
        }
        let version = self.by_name.values().filter_map(|slot| slot.sent).fold(0, u64::wrapping_add);
        DiscoveryResponse { version_info: format!("{version:016x}"), type_url, ..response }
    }
}

fn resource_error(name: &str, status: &Status) -> ResourceError {
    let (code, message) = (status.code().into(), status.message().to_owned());
    ResourceError {
        resource_name: Some(ResourceName { name: name.to_owned(), ..ResourceName::default() }),
        error_detail: Some(rpc::Status { code, message, details: Vec::new() }),
    }
}

fn too_many(kind: Kind) -> Status {
    Status::resource_exhausted(format!(
        "one stream may follow {MAX_NAMES} of {} at most; name fewer, or narrow a wildcard with \
         the node's metadata `namespace`",
        kind.name()
    ))
}
