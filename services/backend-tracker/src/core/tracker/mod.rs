//! All backends: their index, their timers, and what routers were last told of each.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use readyline_proto::{WorkloadName, v1::Reason};

use super::{
    BackendView, Budgets, Context, Declaration, Explanation, Identity, Outcome, Output, ProbeOrder,
    Status, Time, Uid, context::Shared, declared::Declared,
};

#[derive(Debug)]
pub(crate) struct Tracker {
    by_uid: HashMap<Uid, Backend>,
    by_workload: HashMap<Arc<WorkloadName>, Workload>,
    /// At most one entry for each backend.
    timers: BTreeSet<(Time, Uid)>,
    shared: Shared,
    has_listed_declarations: bool,
}

#[derive(Debug, Default)]
struct Workload {
    uids: BTreeSet<Uid>,
    /// Backends found at start-up that may be healthy, but have not been shown to be yet.
    unsettled: HashSet<Uid>,
}

#[derive(Debug)]
struct Backend {
    rules: Declared,
    published: Option<Arc<BackendView>>,
    deadline: Option<Time>,
}

fn context<'a>(identity: &'a Identity, now: Time, shared: &'a mut Shared) -> Context<'a> {
    let Identity { uid, workload, address, .. } = identity;
    Context { now, uid, workload, address: *address, shared }
}

impl Tracker {
    pub(crate) fn new(budgets: Budgets) -> Self {
        Self {
            by_uid: HashMap::new(),
            by_workload: HashMap::new(),
            timers: BTreeSet::new(),
            shared: Shared::new(budgets),
            has_listed_declarations: false,
        }
    }

    /// These are all the declared backends that there are.
    ///
    /// Routers may already be sending traffic to those of the first listing, so their workloads
    /// get no snapshot until probes have shown how each one stands.
    pub(crate) fn handle_listing(&mut self, declarations: Vec<Declaration>, now: Time) {
        let listed: HashSet<&Uid> = declarations.iter().map(|d| &d.identity.uid).collect();
        let gone: Vec<Uid> = self.by_uid.keys().filter(|u| !listed.contains(u)).cloned().collect();
        let is_first = !std::mem::replace(&mut self.has_listed_declarations, true);
        if is_first {
            declarations.iter().for_each(|declaration| self.unsettle(&declaration.identity));
        }
        declarations.into_iter().for_each(|declaration| self.handle_declaration(declaration, now));
        gone.iter().for_each(|uid| self.handle_removal(uid, now));
    }

    pub(crate) fn handle_declaration(&mut self, declaration: Declaration, now: Time) {
        let identity = declaration.identity.clone();
        let mut cx = context(&identity, now, &mut self.shared);
        if let Some(backend) = self.by_uid.get_mut(&identity.uid) {
            backend.rules.redeclare(declaration, &mut cx);
        } else {
            let rules = Declared::new(declaration, &mut cx);
            let backend = Backend { rules, published: None, deadline: None };
            self.by_uid.insert(identity.uid.clone(), backend);
            let workload = self.by_workload.entry(identity.workload.clone()).or_default();
            workload.uids.insert(identity.uid.clone());
        }
        self.advance(&identity.uid, now, now);
    }

    pub(crate) fn handle_removal(&mut self, uid: &Uid, now: Time) {
        let Some(mut backend) = self.by_uid.remove(uid) else { return };
        let identity = backend.rules.identity().clone();
        backend.rules.stop(&mut context(&identity, now, &mut self.shared));
        if let Some(deadline) = backend.deadline {
            self.timers.remove(&(deadline, uid.clone()));
        }
        let status = Status::of(Reason::Removed);
        let view = BackendView { identity: identity.clone(), status, updated: now };
        self.shared.outputs.push_back(Output::Removed(Arc::new(view)));
        self.settle(&identity);
        if let Some(workload) = self.by_workload.get_mut(&identity.workload) {
            workload.uids.remove(uid);
            if workload.uids.is_empty() {
                self.by_workload.remove(&identity.workload);
            }
        }
    }

    /// The probe of `order` came to `outcome` at `finished`. A result that was voided is ignored.
    pub(crate) fn handle_result(
        &mut self,
        order: &ProbeOrder,
        outcome: Outcome,
        finished: Time,
        now: Time,
    ) {
        let Some(backend) = self.by_uid.get_mut(&order.uid) else { return };
        let identity = backend.rules.identity().clone();
        backend.rules.record(order.id, outcome, &mut context(&identity, now, &mut self.shared));
        self.advance(&order.uid, finished, now);
    }

    pub(crate) fn handle_timeout(&mut self, now: Time) {
        while let Some((_, uid)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.advance(&uid, now, now);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.shared.outputs.pop_front()
    }

    /// The workload's backends whose UID follows `after`, in order.
    pub(crate) fn explain(
        &self,
        workload: &WorkloadName,
        after: &str,
        now: Time,
    ) -> impl Iterator<Item = Explanation> {
        let range = (Bound::Excluded(after), Bound::Unbounded);
        let uids = self.by_workload.get(workload).map(|w| w.uids.range::<str, _>(range));
        uids.into_iter().flatten().filter_map(move |uid| {
            let backend = self.by_uid.get(uid)?;
            Some(Explanation {
                view: backend.published.clone()?,
                gates: backend.rules.explain(now),
            })
        })
    }

    /// Lets a backend's rules act on what was `learned`, then tells routers if anything changed.
    fn advance(&mut self, uid: &Uid, learned: Time, now: Time) {
        let Some(backend) = self.by_uid.get_mut(uid) else { return };
        let identity = backend.rules.identity().clone();
        let deadline = backend.rules.advance(&mut context(&identity, now, &mut self.shared));
        debug_assert!(deadline.is_none_or(|at| at > now), "a deadline that has passed would spin");
        if deadline != backend.deadline {
            if let Some(old) = std::mem::replace(&mut backend.deadline, deadline) {
                self.timers.remove(&(old, uid.clone()));
            }
            self.timers.extend(deadline.map(|at| (at, uid.clone())));
        }

        let status = backend.rules.status(now);
        let is_known = |view: &Arc<BackendView>| view.status == status && view.identity == identity;
        if !backend.published.as_ref().is_some_and(is_known) {
            let view = BackendView { identity: identity.clone(), status, updated: learned };
            let view = backend.published.insert(Arc::new(view));
            self.shared.outputs.push_back(Output::Updated(view.clone()));
        }
        if backend.rules.is_settled(now) {
            self.settle(&identity);
        }
    }

    fn unsettle(&mut self, identity: &Identity) {
        let workload = self.by_workload.entry(identity.workload.clone()).or_default();
        if workload.unsettled.is_empty() {
            self.shared.outputs.push_back(Output::Unsettled(identity.workload.clone()));
        }
        workload.unsettled.insert(identity.uid.clone());
    }

    fn settle(&mut self, identity: &Identity) {
        if let Some(workload) = self.by_workload.get_mut(&identity.workload)
            && workload.unsettled.remove(&identity.uid)
            && workload.unsettled.is_empty()
        {
            self.shared.outputs.push_back(Output::Settled(identity.workload.clone()));
        }
    }

    /// Nothing is left of any backend.
    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
            && self.by_workload.is_empty()
            && self.timers.is_empty()
            && self.shared.budgets.is_unclaimed()
    }
}
