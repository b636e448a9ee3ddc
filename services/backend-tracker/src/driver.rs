//! The one task that owns the core: it feeds it events and the time, runs the probes that it
//! orders, and hands its changes to the hub. It waits on nothing else.

use std::{collections::HashMap, pin::pin, sync::Arc};

use readyline_proto::WorkloadName;
use readyline_serve::Pending;
use tokio::{
    sync::{mpsc, oneshot},
    task::{AbortHandle, JoinSet},
};

use crate::{
    clock::Clock,
    core::{Declaration, Explanation, Outcome, Output, ProbeId, ProbeOrder, Time, Tracker, Uid},
    outlet::Hub,
    probe::Prober,
};

/// Senders wait when it is full; none of them is on the way from a probe to a router.
pub(crate) const INPUT_QUEUE: usize = 64;

#[derive(Debug)]
pub(crate) enum Input {
    /// Every declared backend, after a full listing of the store.
    Listed(Vec<Declaration>),
    /// The store's changes, up to its latest.
    CaughtUp { declared: Vec<Declaration>, removed: Vec<Uid> },
    /// The watch on the store is lost.
    StoreLost,
    /// Asks for up to `limit` backends whose UID follows `after`.
    Explain {
        workload: WorkloadName,
        after: String,
        limit: usize,
        reply: oneshot::Sender<Vec<Explanation>>,
    },
}

pub(crate) struct Driver {
    tracker: Tracker,
    clock: Clock,
    hub: Hub,
    prober: Arc<Prober>,
    probes: JoinSet<(ProbeOrder, Outcome, Time)>,
    in_flight: HashMap<ProbeId, AbortHandle>,
    /// Keeps the server not ready until the hub holds the first full listing.
    first_sync: Option<Pending>,
}

impl Driver {
    pub(crate) fn new(
        tracker: Tracker,
        clock: Clock,
        hub: Hub,
        prober: Prober,
        first_sync: Pending,
    ) -> Self {
        Self {
            tracker,
            clock,
            hub,
            prober: Arc::new(prober),
            probes: JoinSet::new(),
            in_flight: HashMap::new(),
            first_sync: Some(first_sync),
        }
    }

    /// Runs until every sender of `inputs` is gone.
    pub(crate) async fn run(mut self, mut inputs: mpsc::Receiver<Input>) {
        let mut timer = pin!(tokio::time::sleep_until(self.clock.instant(self.clock.now())));
        loop {
            let deadline = self.tracker.next_deadline().map(|at| self.clock.instant(at));
            if let Some(deadline) = deadline.filter(|&at| at != timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                Some(joined) = self.probes.join_next() => match joined {
                    Ok((order, outcome, finished)) => {
                        self.in_flight.remove(&order.id);
                        self.tracker.handle_result(&order, outcome, finished, self.clock.now());
                    }
                    Err(error) if error.is_cancelled() => {}
                    // Its gate would never be probed again, and so could stay passed for ever.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                input = inputs.recv() => match input {
                    Some(input) => self.handle(input),
                    None => return,
                },
                () = &mut timer, if deadline.is_some() => {
                    self.tracker.handle_timeout(self.clock.now());
                }
            }
            self.carry_out();
        }
    }

    fn handle(&mut self, input: Input) {
        let now = self.clock.now();
        match input {
            Input::Listed(declarations) => self.tracker.handle_listing(declarations, now),
            Input::CaughtUp { declared, removed } => {
                declared.into_iter().for_each(|one| self.tracker.handle_declaration(one, now));
                removed.iter().for_each(|uid| self.tracker.handle_removal(uid, now));
            }
            Input::StoreLost => return self.hub.mark_stale(),
            Input::Explain { workload, after, limit, reply } => {
                _ = reply.send(self.tracker.explain(&workload, &after, now).take(limit).collect());
                return;
            }
        }
        // Routers must have the changes before they hear that the data is fresh.
        self.carry_out();
        self.hub.mark_synced();
        self.first_sync = None;
    }

    fn carry_out(&mut self) {
        while let Some(output) = self.tracker.poll_output() {
            match output {
                Output::Probe(order) => self.start_probe(order),
                Output::Cancel(id) => {
                    self.in_flight.remove(&id).iter().for_each(AbortHandle::abort)
                }
                Output::Updated(view) => self.hub.update(view),
                Output::Removed(view) => self.hub.remove(view),
                Output::Unsettled(workload) => self.hub.unsettle(workload),
                Output::Settled(workload) => self.hub.settle(&workload),
            }
        }
    }

    fn start_probe(&mut self, order: ProbeOrder) {
        let (id, prober, clock) = (order.id, self.prober.clone(), self.clock);
        let task = self.probes.spawn(async move {
            let outcome = match &order.gate.action {
                Some(action) => {
                    prober.probe(order.address, action, order.gate.timing.timeout).await
                }
                None => unreachable!("the core orders probes only for gates that it judges"),
            };
            (order, outcome, clock.now())
        });
        self.in_flight.insert(id, task);
    }
}
