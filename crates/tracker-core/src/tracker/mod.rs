//! All backends: their index, their timers, and what routers were last told of each.

mod declarations;
mod freshness;
mod handover;
mod lost_nodes;
mod nudges;
mod pause;
mod pods;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    ops::Bound,
    sync::Arc,
};

use readyline_proto::{WorkloadName, v1::Reason};

pub use self::handover::Departure;
use self::{handover::Handovers, pause::Pauses};
use super::{
    BackendView, Budgets, Context, Explanation, FeedId, GateView, Identity, Outcome, Output,
    ProbeOrder, Source, Sources, Status, Time, Uid,
    context::Shared,
    declared::Declared,
    lost::{Exit, LostNodes},
    pod,
    specs::Specs,
};

/// What becomes of a Pod whose gates have all passed before it is Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EarlyRouting {
    /// Routers are told at once.
    #[default]
    On,
    /// Routers get Kubernetes' verdict alone, and the time that would have been saved is recorded.
    Observe,
}

#[derive(Debug)]
pub struct Tracker {
    settings: pod::Settings,
    /// Boxed, since up to half of the table is empty.
    by_uid: HashMap<Uid, Box<Backend>>,
    by_workload: HashMap<Arc<WorkloadName>, Workload>,
    /// The Pods that have not finished, by their primary address.
    pods_by_address: BTreeSet<(IpAddr, Uid)>,
    /// The Pods that may yet turn Ready, by their feed. Most Pods are not among them.
    unready_pods: BTreeSet<(FeedId, Uid)>,
    declared: BTreeSet<Uid>,
    lists_begun: u64,
    /// The number of each list that is under way.
    list_by_feed: HashMap<FeedId, u64>,
    handovers: Handovers,
    pauses: Pauses,
    /// `None` with `--lost-nodes off`.
    lost_nodes: Option<Box<LostNodes>>,
    /// At most one entry for each backend.
    timers: BTreeSet<(Time, Uid)>,
    specs: Specs,
    has_listed_declarations: bool,
    shared: Shared,
}

#[derive(Debug, Default)]
struct Workload {
    uids: BTreeSet<Uid>,
    pods: usize,
    /// How many backends routers have been told are ready.
    routable: usize,
    /// Backends found at start-up that may be healthy, but have not been shown to be yet.
    unsettled: HashSet<Uid>,
}

#[derive(Debug)]
struct Backend {
    rules: Rules,
    published: Option<Arc<BackendView>>,
    deadline: Option<Time>,
    /// How many lists had begun when its feed last reported it.
    reported_in: u64,
}

#[derive(Debug)]
enum Rules {
    Declared(Box<Declared>),
    Pod(pod::Tracked),
}

impl Rules {
    fn identity(&self) -> &Arc<Identity> {
        match self {
            Self::Declared(declared) => declared.identity(),
            Self::Pod(tracked) => &tracked.pod().identity,
        }
    }
}

impl Tracker {
    pub fn new(sources: Sources, budgets: Budgets, early_routing: EarlyRouting) -> Self {
        Self {
            settings: pod::Settings {
                observing: early_routing == EarlyRouting::Observe,
                nudging: false,
            },
            by_uid: HashMap::new(),
            by_workload: HashMap::new(),
            pods_by_address: BTreeSet::new(),
            unready_pods: BTreeSet::new(),
            declared: BTreeSet::new(),
            lists_begun: 0,
            list_by_feed: HashMap::new(),
            handovers: Handovers::default(),
            pauses: Pauses::default(),
            lost_nodes: None,
            timers: BTreeSet::new(),
            specs: Specs::default(),
            has_listed_declarations: false,
            shared: Shared::new(sources, budgets),
        }
    }

    /// The probe of `order` came to `outcome` at `finished`. A result that was voided is ignored.
    pub fn handle_result(
        &mut self,
        order: &ProbeOrder,
        outcome: Outcome,
        finished: Time,
        now: Time,
    ) {
        let Some(backend) = self.by_uid.get_mut(&order.uid) else { return };
        let identity = backend.rules.identity().clone();
        let cx = &mut Context::new(&identity, now, &mut self.shared);
        match &mut backend.rules {
            Rules::Declared(declared) => declared.record(order.id, outcome, cx),
            Rules::Pod(tracked) => tracked.record(order.id, outcome, cx),
        }
        self.advance(&order.uid, finished, now);
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.specs.queue_retries(now);
        self.end_handovers(now);
        self.tick_nodes(now);
        if self.shared.nodes.sweep(now) {
            self.shared.announce_nodes();
        }
        while let Some((_, uid)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.advance(&uid, now, now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let backends = self.timers.first().map(|(at, _)| *at);
        [
            backends,
            self.specs.next_retry(),
            self.handovers.next_deadline(),
            self.shared.nodes.next_sweep(),
            self.lost_nodes.as_ref().and_then(|lost| lost.next_tick()),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        let node_event = || self.lost_nodes.as_mut()?.poll_event().map(Output::Node);
        self.shared.outputs.pop_front().or_else(node_event)
    }

    /// See [`Budgets::demand`].
    pub fn retry_demand(&self) -> [u64; 2] {
        self.shared.budgets.demand()
    }

    /// Where each gate of a backend stands. Empty if it is gone.
    pub fn gates_of(&self, uid: &Uid, now: Time) -> Vec<GateView> {
        match self.by_uid.get(uid).map(|backend| &backend.rules) {
            Some(Rules::Declared(declared)) => declared.explain(now),
            Some(Rules::Pod(tracked)) => tracked.explain(now),
            None => Vec::new(),
        }
    }

    /// The workload's backends whose UID follows `after`, in order.
    pub fn explain(
        &self,
        workload: &WorkloadName,
        after: &str,
        now: Time,
    ) -> impl Iterator<Item = Explanation> {
        let range = (Bound::Excluded(after), Bound::Unbounded);
        let uids = self.by_workload.get(workload).map(|w| w.uids.range::<str, _>(range));
        uids.into_iter().flatten().filter_map(move |uid| {
            let backend = self.by_uid.get(uid)?;
            let (gates, instance, nudge) = match &backend.rules {
                Rules::Declared(declared) => {
                    (declared.explain(now), declared.instance().to_owned(), None)
                }
                Rules::Pod(tracked) => {
                    let is_stale = self.shared.is_stale(tracked.pod().feed);
                    (tracked.explain(now), String::new(), tracked.explain_nudges(is_stale, now))
                }
            };
            let view = backend.published.clone()?;
            let node = self.lost_nodes.as_ref().and_then(|lost| lost.explain(&view.identity, now));
            let cause = self.tracked(uid).and_then(|tracked| tracked.pod().cause()).cloned();
            Some(Explanation { view, gates, instance, nudge, node, cause })
        })
    }

    /// Indexes a backend that is not known yet. Routers hear of it at its first `advance`.
    fn insert(&mut self, rules: Rules) {
        let Identity { uid, workload, .. } = &**rules.identity();
        let workload = self.by_workload.entry(workload.clone()).or_default();
        workload.uids.insert(uid.clone());
        workload.pods += usize::from(matches!(rules, Rules::Pod(_)));
        if let Rules::Declared(_) = rules {
            self.declared.insert(uid.clone());
        }
        let (uid, reported_in) = (uid.clone(), self.lists_begun);
        let backend = Backend { rules, published: None, deadline: None, reported_in };
        self.by_uid.insert(uid, Box::new(backend));
    }

    /// Forgets a backend, and tells routers.
    fn remove(&mut self, uid: &Uid, learned: Time, now: Time) -> Option<Rules> {
        let Backend { mut rules, deadline, published, .. } = *self.by_uid.remove(uid)?;
        let identity = rules.identity().clone();
        let cx = &mut Context::new(&identity, now, &mut self.shared);
        match &mut rules {
            Rules::Declared(declared) => {
                declared.stop(cx);
                self.declared.remove(uid);
            }
            Rules::Pod(tracked) => {
                tracked.stop(cx);
                self.unready_pods.remove(&(tracked.pod().feed, uid.clone()));
                if let (Some(lost), Some(view)) = (&mut self.lost_nodes, &published) {
                    lost.remove(&view.identity, Exit::Gone, now);
                }
            }
        }
        if let Some(deadline) = deadline {
            self.timers.remove(&(deadline, uid.clone()));
        }
        let was_ready = published.is_some_and(|view| view.status.is_ready());
        self.count_routable(&identity, was_ready, false, now);
        let status = Status::not_ready(Reason::Removed);
        let view = BackendView { identity: identity.clone(), status, updated: learned };
        self.shared.outputs.push_back(Output::Removed(Arc::new(view)));
        self.settle(&identity);
        if let Some(workload) = self.by_workload.get_mut(&identity.workload) {
            workload.uids.remove(uid);
            workload.pods -= usize::from(matches!(rules, Rules::Pod(_)));
            if workload.uids.is_empty() {
                self.by_workload.remove(&identity.workload);
            }
        }
        Some(rules)
    }

    /// Lets a backend's rules act on what was `learned`, then tells routers if anything changed.
    fn advance(&mut self, uid: &Uid, learned: Time, now: Time) {
        let Some(backend) = self.by_uid.get_mut(uid) else { return };
        let identity = backend.rules.identity().clone();
        let cx = &mut Context::new(&identity, now, &mut self.shared);
        let was_ready = backend.published.as_ref().is_some_and(|view| view.status.is_ready());
        let mut held_until: Option<Time> = None;
        let (deadline, status, settles) = match &mut backend.rules {
            Rules::Declared(declared) => {
                let workload = self.by_workload.get(&identity.workload);
                declared.set_among_pods(workload.is_some_and(|w| w.pods > 0), cx);
                (declared.advance(cx), declared.status(now), declared.is_settled(now))
            }
            Rules::Pod(tracked) => {
                let (deadline, is_stale) = (tracked.advance(cx), cx.is_stale(tracked.pod().feed));
                let mut status = tracked.status(is_stale, now);
                let published = backend.published.as_deref();
                if self.shared.sources.is_catching_up(Source::Pods(tracked.pod().feed))
                    && status.is_ready()
                    && !was_ready
                    && !published.is_some_and(lost_nodes::is_member)
                {
                    held_until = self.pauses.hold_ends(&identity, now);
                }
                if let Some(lost) = self.lost_nodes.as_mut().filter(|_| held_until.is_none()) {
                    status = lost_nodes::overrule(lost, tracked, published, status, now);
                }
                (held_until.or(deadline), status, false)
            }
        };
        debug_assert!(deadline.is_none_or(|at| at > now), "a deadline that has passed would spin");
        if deadline != backend.deadline {
            if let Some(old) = std::mem::replace(&mut backend.deadline, deadline) {
                self.timers.remove(&(old, uid.clone()));
            }
            self.timers.extend(deadline.map(|at| (at, uid.clone())));
        }

        if held_until.is_some() {
            return self.pauses.hold(&identity);
        }
        let is_known = |view: &Arc<BackendView>| view.status == status && view.identity == identity;
        if !backend.published.as_ref().is_some_and(is_known) {
            let view = BackendView { identity: identity.clone(), status, updated: learned };
            let view = backend.published.insert(Arc::new(view)).clone();
            self.count_routable(&identity, was_ready, view.status.is_ready(), now);
            self.shared.outputs.push_back(Output::Updated(view));
        }
        if settles {
            self.settle(&identity);
        }
    }

    /// Routers are about to be told of a change. Before the last backend is withdrawn, they hear
    /// of any replacement that was held back after a pause, or else of the Pods on lost nodes.
    fn count_routable(&mut self, backend: &Identity, was: bool, is: bool, now: Time) {
        let name = &backend.workload;
        let Some(workload) = self.by_workload.get_mut(name).filter(|_| was != is) else { return };
        workload.routable = workload.routable + usize::from(is) - usize::from(was);
        if workload.routable == 0 {
            self.release_held(name, now);
        }
        if let (Some(lost), Some(workload)) = (&mut self.lost_nodes, self.by_workload.get(name)) {
            lost.record_routable(name, workload.routable);
            if workload.routable == 0 {
                self.publish_node_changes(now);
            }
        }
        if was {
            let is_empty = self.by_workload.get(name).is_none_or(|own| own.routable == 0);
            self.pauses.record_withdrawal(backend, is_empty, now);
        }
    }

    /// Nothing is left of any backend.
    #[cfg(any(test, feature = "testing"))]
    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
            && self.by_workload.is_empty()
            && self.pods_by_address.is_empty()
            && self.unready_pods.is_empty()
            && self.declared.is_empty()
            && self.timers.is_empty()
            && self.queued_nudges() == 0
            && self.lost_nodes.as_ref().is_none_or(|lost| lost.is_empty())
            && self.shared.budgets.is_unclaimed()
    }
}
