//! A subscription that is followed in the background, and read from any task.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    error::Error,
    future::pending,
    iter,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
};

use http::Uri;
use readyline_proto::v1::{Backend, Reason};
use tokio::sync::watch;

use crate::{
    connection::Connection,
    ejections::Ejections,
    subscription::{Refused, Subscription, Update},
};

/// The latest state of a subscription's backends. Clones share one stream, which ends with the
/// last of them.
///
/// While no tracker answers, or one refuses, the view keeps what it knew, says that it is stale,
/// and goes on trying.
#[derive(Clone, Debug)]
pub struct LiveView {
    state: watch::Receiver<State>,
}

#[derive(Debug, Default)]
struct State {
    by_uid: BTreeMap<String, Backend>,
    /// Two backends can share an address for a moment, while one of them is out of date.
    backends_by_address: BTreeMap<SocketAddr, usize>,
    routable: Arc<[SocketAddr]>,
    ejections: Mutex<Ejections>,
    is_current: bool,
    refused: Option<Refused>,
}

impl LiveView {
    /// Follows `subscription` on a task of the current tokio runtime. Each backend is dialled at
    /// its first traffic port.
    pub fn new(subscription: Subscription) -> Self {
        Self::start(subscription, None)
    }

    /// As [`Self::new`], with the traffic port of this name or number. A backend that lacks it is
    /// not routable.
    pub fn on_port(subscription: Subscription, port: impl Into<String>) -> Self {
        Self::start(subscription, Some(port.into()))
    }

    fn start(subscription: Subscription, port: Option<String>) -> Self {
        let (sender, state) = watch::channel(State::default());
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = follow(subscription, port.as_deref(), &sender) => {}
            }
        });
        Self { state }
    }

    /// Where a request may be sent now, in order and without repeats. Cheap enough to call for
    /// each request.
    pub fn routable(&self) -> Arc<[SocketAddr]> {
        self.state.borrow().routable.clone()
    }

    /// A copy of every backend, routable or not, each with its reason.
    pub fn backends(&self) -> Vec<Backend> {
        self.state.borrow().by_uid.values().cloned().collect()
    }

    /// Whether the view may be out of date: see [`Subscription::is_stale`].
    pub fn is_stale(&self) -> bool {
        !self.state.borrow().is_current
    }

    /// Returns [`Self::routable`] as soon as it is not empty. Fails if it is empty and the tracker
    /// refuses the subscription. It has no time limit of its own.
    pub async fn wait(&self) -> Result<Arc<[SocketAddr]>, Refused> {
        let mut view = self.clone();
        loop {
            {
                let state = view.state.borrow_and_update();
                match &state.refused {
                    _ if !state.routable.is_empty() => return Ok(state.routable.clone()),
                    Some(refused) => return Err(refused.clone()),
                    None => {}
                }
            }
            view.changed().await;
        }
    }

    /// Resolves when a backend or the staleness has changed since this last resolved.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            // The runtime that followed the subscription is gone.
            pending().await
        }
    }

    /// No update comes between the two, so nothing is recorded for an address that has left.
    pub(crate) fn with_ejections<T>(
        &self,
        f: impl FnOnce(&mut Ejections, &[SocketAddr]) -> T,
    ) -> T {
        let state = self.state.borrow();
        let mut ejections = state.ejections.lock().unwrap_or_else(PoisonError::into_inner);
        f(&mut ejections, &state.routable)
    }
}

async fn follow(mut subscription: Subscription, port: Option<&str>, sender: &watch::Sender<State>) {
    // The last cause that was logged for each tracker, since the last update.
    let mut logged: HashMap<Option<String>, String> = HashMap::new();
    loop {
        let update = subscription.next().await;
        let failure = match &update {
            Ok(Update::Interrupted(status)) => Some(status),
            Err(refused) => Some(refused.status()),
            Ok(_) => None,
        };
        if let Some(status) = failure {
            let tracker = subscription.last_tried().and_then(Connection::uri).map(Uri::to_string);
            let root = iter::successors(status.source(), |&cause| cause.source()).last();
            let cause = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
            if logged.insert(tracker.clone(), cause.clone()).as_ref() != Some(&cause) {
                tracing::warn!(tracker, cause, "no stream from a tracker; keeping the last view");
            }
        } else {
            logged.clear();
        }
        sender.send_if_modified(|state| state.apply(update, !subscription.is_stale(), port));
    }
}

impl State {
    /// Returns whether readers may care.
    fn apply(
        &mut self,
        update: Result<Update, Refused>,
        is_current: bool,
        port: Option<&str>,
    ) -> bool {
        let staleness_changed = std::mem::replace(&mut self.is_current, is_current) != is_current;
        match update {
            Ok(Update::Changed(changed)) => {
                self.refused = None;
                let has_changed = staleness_changed || !changed.is_empty();
                let mut routable_changed = false;
                for backend in changed {
                    routable_changed |= self.put(backend, port);
                }
                if routable_changed {
                    self.routable = self.backends_by_address.keys().copied().collect();
                }
                has_changed
            }
            Ok(_) => staleness_changed,
            Err(refused) => self.refused.replace(refused).is_none() || staleness_changed,
        }
    }

    /// Returns whether the backend's routable address is not what it was.
    fn put(&mut self, backend: Backend, port: Option<&str>) -> bool {
        let address = |backend: &Backend| backend.socket_address(port).filter(|_| backend.ready());
        let new = address(&backend);
        let known = match backend.reason() {
            Reason::Removed => self.by_uid.remove(&backend.uid),
            _ => self.by_uid.insert(backend.uid.clone(), backend),
        };
        let old = known.as_ref().and_then(address);
        let ejections = self.ejections.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(new) = new {
            if old != Some(new) {
                // The failures were those of the address's previous holder.
                ejections.forget(new);
            }
            *self.backends_by_address.entry(new).or_default() += 1;
        }
        if let Some(Entry::Occupied(mut count)) = old.map(|old| self.backends_by_address.entry(old))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                ejections.forget(count.remove_entry().0);
            }
        }
        old != new
    }
}
