//! Hands out the nudges that are due, as the driver has room for them, and takes their outcomes.

use std::sync::Arc;

use super::{Rules, Tracker};
use crate::{Context, NudgeOrder, Time};

impl Tracker {
    /// With `--nudge-kubelet`. Set it before the first Pod.
    pub fn nudging(mut self, nudging: bool) -> Self {
        self.settings.nudging = nudging;
        self
    }

    /// The next nudge to write. Each must be answered through `handle_nudged`.
    pub fn poll_nudge(&mut self, now: Time) -> Option<NudgeOrder> {
        loop {
            let backend = self.by_uid.get_mut(&self.shared.nudge_queue.peek()?)?;
            let Rules::Pod(tracked) = &mut backend.rules else { return None };
            let identity = tracked.pod().identity.clone();
            if let Some(value) =
                tracked.take_nudge(&mut Context::new(&identity, now, &mut self.shared))
            {
                self.shared.nudge_queue.sent(identity.workload.namespace());
                return Some(NudgeOrder { identity, value });
            }
        }
    }

    /// The nudge was stored, unless there is a `failure` that says why not.
    pub fn handle_nudged(&mut self, order: &NudgeOrder, failure: Option<Arc<str>>, now: Time) {
        self.shared.nudge_queue.answered(order.identity.workload.namespace());
        if let Some(Rules::Pod(tracked)) =
            self.by_uid.get_mut(&order.identity.uid).map(|b| &mut b.rules)
        {
            tracked.record_nudge(order.value, failure, now);
            self.advance(&order.identity.uid, now, now);
        }
    }

    /// How many Pods wait for their turn.
    pub fn queued_nudges(&self) -> usize {
        self.shared.nudge_queue.len()
    }
}
