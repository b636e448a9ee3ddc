//! Keeps each name's assignment up to date and encoded, once for all the clients that want it.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    future::poll_fn,
    net::SocketAddr,
    sync::{Arc, Mutex},
    task::Poll,
};

use futures_util::FutureExt;
use readyline_proto::v1::Port;
use readyline_serve::{Caller, Quota, lock};
use readyline_tracker_core::{BackendView, Uid};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::resources::{
    Resource, Target, {self},
};
use crate::outlet::{
    hub::{Delivery, Hub, Subscription},
    scope::Scope,
};

/// Twice the workloads that one tracker is sized for.
const MAX_ASSIGNMENTS: usize = 20_000;

/// `None` until the hub has given a snapshot.
pub(super) type Latest = Option<Arc<Resource>>;

#[derive(Clone, Debug)]
pub(super) struct Assignments {
    hub: Hub,
    quota: Quota,
    by_name: Arc<Mutex<HashMap<Arc<str>, watch::Sender<Latest>>>>,
    task_died: CancellationToken,
}

impl Assignments {
    pub(super) fn new(hub: Hub) -> Self {
        let quota = Quota::new(MAX_ASSIGNMENTS, "distinct xDS assignments");
        Self { hub, quota, by_name: Arc::default(), task_died: CancellationToken::new() }
    }

    pub(super) fn task_died(&self) -> impl Future<Output = ()> + Send + use<> {
        self.task_died.clone().cancelled_owned()
    }

    /// If `task` does not run to its end, [`Self::task_died`] resolves.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let guard = self.task_died.clone().drop_guard();
        tokio::spawn(async move {
            task.await;
            guard.disarm();
        });
    }

    /// The assignment is kept for as long as anyone holds a receiver of it, and counts against the
    /// caller who asked first.
    pub(super) fn follow(
        &self,
        name: &Arc<str>,
        target: Target,
        caller: &Caller,
    ) -> Result<watch::Receiver<Latest>, Status> {
        let mut by_name = lock(&self.by_name);
        if let Some(sender) = by_name.get(name) {
            return Ok(sender.subscribe());
        }
        let permit = self.quota.take(caller, 1)?;
        let subscription = self.hub.subscribe(Scope::Workload(target.workload))?;
        let (sender, receiver) = watch::channel(None);
        by_name.insert(name.clone(), sender.clone());
        let members = Members { port: target.port, ..Members::default() };
        let updates = self.clone().publish_updates(name.clone(), subscription, members, sender);
        self.spawn(updates.map(|()| drop(permit)));
        Ok(receiver)
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.by_name.lock().unwrap().len()
    }

    /// Runs until no client follows `name`.
    async fn publish_updates(
        self,
        name: Arc<str>,
        subscription: Subscription,
        mut members: Members,
        sender: watch::Sender<Latest>,
    ) {
        loop {
            tokio::select! {
                () = members.changed(&subscription) => {
                    let endpoints = members.by_address.values().map(|member| &*member.encoded);
                    sender.send_replace(Some(resources::assignment(&name, endpoints)));
                    // In a storm of changes, this lets the clients have some of them.
                    tokio::task::yield_now().await;
                }
                () = sender.closed() => {
                    // Receivers are made under this lock, so none can appear after the check.
                    let mut by_name = lock(&self.by_name);
                    if sender.is_closed() {
                        by_name.remove(&name);
                        return;
                    }
                }
            }
        }
    }
}

/// The routable addresses of one target.
#[derive(Debug, Default)]
struct Members {
    port: Option<String>,
    address_by_uid: HashMap<Uid, SocketAddr>,
    by_address: BTreeMap<SocketAddr, Member>,
}

#[derive(Debug)]
struct Member {
    /// Two Pods can share an address for a moment, and gRPC refuses one that is listed twice.
    backends: usize,
    encoded: Vec<u8>,
}

impl Members {
    /// Takes all that the hub has, and resolves if clients must hear of it. Once the hub drains it
    /// never does; the streams end on their own.
    async fn changed(&mut self, subscription: &Subscription) {
        poll_fn(|cx| {
            let mut has_changed = false;
            while let Ok(Some(delivery)) = subscription.poll(cx.waker()) {
                let views = match delivery {
                    Delivery::Snapshot { views, .. } => {
                        self.address_by_uid.clear();
                        self.by_address.clear();
                        has_changed = true;
                        views
                    }
                    Delivery::Changes(views) => views,
                    Delivery::Staleness(_) => continue,
                };
                views.iter().for_each(|view| has_changed |= self.put(view));
            }
            if has_changed { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Returns whether the backend's routable address is not what it was.
    fn put(&mut self, view: &BackendView) -> bool {
        let identity = &view.identity;
        let endpoint = identity.address().zip(Port::select(&identity.ports, self.port.as_deref()));
        let new = endpoint.filter(|_| view.status.is_ready()).map(SocketAddr::from);
        let old = match new {
            Some(address) => self.address_by_uid.insert(identity.uid.clone(), address),
            None => self.address_by_uid.remove(&identity.uid),
        };
        if let Some(address) = new {
            let member = || Member { backends: 0, encoded: resources::endpoint(address) };
            self.by_address.entry(address).or_insert_with(member).backends += 1;
        }
        if let Some(Entry::Occupied(mut member)) = old.map(|old| self.by_address.entry(old)) {
            member.get_mut().backends -= 1;
            if member.get().backends == 0 {
                member.remove();
            }
        }
        old != new
    }
}
