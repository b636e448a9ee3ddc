//! Keeps the slices of one Service, with one write in flight at a time.
//!
//! It works in rounds: it takes all that has changed, then writes until the slices say just that.
//! Whatever changes meanwhile is merged in the hub's backlog, and makes the next round.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
    time::Duration,
};

use readyline_serve::{Retry, lock};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    api::SliceApi,
    backends::Backends,
    model::{SliceName, Stored, Write},
    service::{Complaint, Goal, Intent},
    wire::{self, ServiceName},
    zones::Zones,
};
use crate::{
    kubernetes::ApiError,
    outlet::{
        Hub,
        hub::{Delivery, Subscription},
        scope::Scope,
    },
};

/// Short, since the usual failure is a conflict that one read resolves.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A failed write ends this many rounds in a row, which keeps the order of writes. After that a
/// round goes on without it, so that a slice that cannot be created holds back no withdrawal.
const STRICT_ROUNDS: u32 = 3;
/// Between two looks at the built-in controller's slices.
const HAND_OVER_PAUSE: Duration = Duration::from_millis(500);
/// The API server keeps an Event for an hour by default.
const COMPLAIN_AGAIN: Duration = Duration::from_secs(30 * 60);
const COMPLAIN_RETRY: Duration = Duration::from_secs(30);

/// What the workers of one term share.
#[derive(Clone)]
pub(super) struct Surroundings {
    pub(super) api: Arc<SliceApi>,
    pub(super) hub: Hub,
    pub(super) zones: Zones,
    pub(super) zone_changes: watch::Receiver<()>,
}

/// What the watches have shown of one Service. Only the latest of everything is kept.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) intent: watch::Sender<Intent>,
    mail: Mutex<Mail>,
    is_closed: AtomicBool,
    bell: Arc<Bell>,
}

#[derive(Default)]
pub(super) struct Mail {
    pub(super) slices: HashMap<SliceName, Seen>,
    /// All the slices in a new list, which does not say what was deleted.
    pub(super) listed: Option<HashSet<SliceName>>,
}

pub(super) enum Seen {
    Present(Stored),
    Gone { uid: String },
}

/// Rung by the watches and by the hub.
#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Inbox {
    /// Ends the worker, once it has the answer to any write in flight.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.bell.0.notify_one();
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut lock(&self.mail));
        self.bell.0.notify_one();
    }
}

/// How far what the hub has said can be trusted.
#[derive(Default)]
struct Feed {
    subscription: Option<Subscription>,
    has_snapshot: bool,
    is_stale: bool,
    was_current: bool,
}

pub(super) struct Worker {
    service: ServiceName,
    inbox: Arc<Inbox>,
    around: Surroundings,
    intents: watch::Receiver<Intent>,
    intent: Intent,
    feed: Feed,
    backends: Backends,
    /// Slices that must be read, because they may not be as the layout has them.
    doubts: BTreeSet<SliceName>,
    /// The built-in controller's slices at the last look, during a hand-over.
    built_in: BTreeSet<String>,
    /// The last Event, and when it is due again.
    complained: Option<(Complaint, Instant)>,
    failed_rounds: u32,
    retry: Retry,
}

impl Worker {
    pub(super) fn new(service: ServiceName, inbox: Arc<Inbox>, around: Surroundings) -> Self {
        let mut intents = inbox.intent.subscribe();
        intents.mark_changed();
        Self {
            backends: Backends::new(&service.name, around.zones.clone()),
            service,
            inbox,
            around,
            intents,
            intent: Intent::default(),
            feed: Feed::default(),
            doubts: BTreeSet::new(),
            built_in: BTreeSet::new(),
            complained: None,
            failed_rounds: 0,
            retry: Retry::new(FIRST_RETRY, LONGEST_RETRY),
        }
    }

    pub(super) async fn run(mut self) {
        while !self.inbox.is_closed() {
            // News cuts a pause short, but not one that the API server has asked for.
            self.retry.wait_for_retry_after().await;
            let is_done = self.round().await;
            if is_done {
                self.retry.succeeded();
                self.failed_rounds = 0;
            } else {
                self.failed_rounds = self.failed_rounds.saturating_add(1);
            }
            self.complain().await;
            let complaint_due = self.complained.map(|(_, due)| due);
            tokio::select! {
                () = self.inbox.bell.0.notified() => {}
                Ok(()) = self.intents.changed() => self.intents.mark_changed(),
                Ok(()) = self.around.zone_changes.changed() => self.backends.rezone(),
                () = self.retry.wait(), if !is_done => {}
                () = sleep_until(complaint_due.unwrap_or_else(Instant::now)), if complaint_due.is_some() => {}
            }
        }
    }

    /// Returns false if something is left that only trying again can settle.
    async fn round(&mut self) -> bool {
        self.catch_up();
        let mut is_done = self.resolve_doubts().await;
        if self.intent.goal == Goal::HandOver {
            if self.backends.layout.names().next().is_none() {
                return is_done;
            }
            if !self.is_handed_over().await {
                return false;
            }
        }
        let (api, mut blocked) = (self.around.api.clone(), HashSet::new());
        let mut is_first = true;
        while let Some(mut write) = self.next_write(&blocked) {
            let turn = api.turn().await;
            // The wait may have been long. Later in a round, news would starve the withdrawals.
            if mem::take(&mut is_first) {
                self.catch_up();
                let Some(latest) = self.next_write(&blocked) else { break };
                write = latest;
            } else if !self.may_write() {
                break;
            }
            match turn.write(&self.service, &write).await {
                Ok(stamp) => self.backends.layout.written(write, stamp),
                Err(error) => {
                    self.report("write an EndpointSlice", &error);
                    if matches!(error, ApiError::Conflict) {
                        self.doubts.insert(write.name.clone());
                    }
                    if self.failed_rounds < STRICT_ROUNDS || error.retry_after().is_some() {
                        return false;
                    }
                    is_done = false;
                    blocked.insert(write.name);
                }
            }
        }
        // Nothing will ring for these, which the round's second look may have brought.
        let is_unfinished = match self.intent.goal {
            Goal::Publish(_) => self.feed.subscription.is_none(),
            Goal::HandOver => self.built_in.is_empty(),
            Goal::Withdraw => false,
        };
        is_done && !is_unfinished && self.doubts.is_empty()
    }

    fn next_write(&mut self, blocked: &HashSet<SliceName>) -> Option<Write> {
        if self.may_write() { self.backends.layout.next_write(blocked) } else { None }
    }

    /// Takes in what the watches and the hub have for this Service.
    fn catch_up(&mut self) {
        let mail = mem::take(&mut *lock(&self.inbox.mail));
        let layout = &mut self.backends.layout;
        for (name, seen) in mail.slices {
            match seen {
                Seen::Present(stored) => layout.observe(&name, stored),
                Seen::Gone { uid } => layout.observe_gone(&name, &uid),
            }
        }
        if let Some(listed) = mail.listed {
            self.doubts.extend(layout.names().filter(|name| !listed.contains(*name)).cloned());
        }
        if self.intents.has_changed().unwrap_or_default() {
            self.intent = self.intents.borrow_and_update().clone();
            self.feed = Feed::default();
            self.built_in.clear();
            self.backends.reset(None, Vec::new());
        }
        self.poll_hub();
    }

    fn poll_hub(&mut self) {
        let (Goal::Publish(publication), feed) = (&self.intent.goal, &mut self.feed) else {
            return;
        };
        if feed.subscription.is_none() {
            let scope = Scope::Workload(publication.workload.clone());
            feed.subscription = self.around.hub.subscribe(scope).ok();
        }
        let waker = Waker::from(self.inbox.bell.clone());
        while let Some(subscription) = &feed.subscription {
            match subscription.poll(&waker) {
                Ok(Some(Delivery::Snapshot { views, stale })) => {
                    (feed.has_snapshot, feed.is_stale) = (true, stale);
                    self.backends.reset(Some(publication.clone()), views);
                }
                Ok(Some(Delivery::Changes(views))) => {
                    views.into_iter().for_each(|view| self.backends.update(view));
                }
                Ok(Some(Delivery::Staleness(stale))) => feed.is_stale = stale,
                Ok(None) => break,
                Err(_) => *feed = Feed::default(),
            }
        }
        feed.was_current |= feed.has_snapshot && !feed.is_stale;
    }

    /// Nothing is written from a stale view of Pods. Losing revision-state stops only a writer that
    /// has never been current: another knows at least as much as the slices do, and must still
    /// withdraw a workload's last Pod.
    fn may_write(&self) -> bool {
        match self.intent.goal {
            _ if self.inbox.is_closed() => false,
            Goal::Publish(_) => {
                self.feed.was_current
                    && self.around.hub.sources().has_current_pods(Some(&self.service.namespace))
            }
            Goal::HandOver => !self.built_in.is_empty(),
            Goal::Withdraw => true,
        }
    }

    async fn resolve_doubts(&mut self) -> bool {
        while let Some(name) = self.doubts.first().cloned() {
            let read = self.around.api.turn().await.read(&self.service, &name).await;
            match read.map(|found| found.map(|slice| wire::decode(&self.service, slice))) {
                Ok(Some(None)) => self.backends.layout.avoid(&name),
                Ok(found) => self.backends.layout.replace(&name, found.flatten()),
                Err(error) => {
                    self.report("read an EndpointSlice", &error);
                    return false;
                }
            }
            self.doubts.remove(&name);
        }
        true
    }

    /// Whether the built-in controller has slices, and has stopped adding more.
    async fn is_handed_over(&mut self) -> bool {
        sleep(HAND_OVER_PAUSE).await;
        let found = self.around.api.turn().await.built_in(&self.service).await;
        match found {
            Ok(names) => {
                mem::replace(&mut self.built_in, names) == self.built_in && self.may_write()
            }
            Err(error) => {
                self.report("list EndpointSlices", &error);
                false
            }
        }
    }

    async fn complain(&mut self) {
        let unusable = self.backends.has_unusable_address().then_some(Complaint::UnusableAddress);
        let complaint = self.intent.complaint.or(unusable);
        self.complained.take_if(|(made, due)| Some(*made) != complaint || Instant::now() >= *due);
        let Some(complaint) = complaint.filter(|_| self.complained.is_none()) else { return };
        let turn = self.around.api.turn().await;
        let pause = match turn.complain(&self.service, &self.intent.uid, complaint).await {
            Ok(()) => COMPLAIN_AGAIN,
            Err(error) => {
                self.report("record an Event", &error);
                COMPLAIN_RETRY
            }
        };
        self.complained = Some((complaint, Instant::now() + pause));
    }

    /// Conflicts are routine, and the elector reports a lost Lease.
    fn report(&mut self, action: &str, error: &ApiError) {
        if !matches!(error, ApiError::Conflict | ApiError::Fenced) {
            let ServiceName { namespace, name } = &self.service;
            let what = format!("cannot {action} for the Service {namespace}/{name}");
            self.retry.failed(what, error, error.retry_after());
        }
    }
}
