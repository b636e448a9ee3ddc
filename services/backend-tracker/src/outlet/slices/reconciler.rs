//! Brings the slices of one Service in line with its workload, one write at a time.
//!
//! A round takes all that has changed, then writes until the slices say just that. Whatever changes
//! meanwhile is merged in the mailbox and in the hub's backlog, and makes the next round.

use std::{
    collections::{BTreeSet, HashSet},
    mem,
    sync::Arc,
    task::Waker,
};

use super::{
    api::SliceApi,
    backends::Backends,
    hand_over::HandOver,
    mailbox::{Mailbox, SliceUpdate},
    model::{ServiceName, SliceName, Write},
    service::{Goal, Intent},
    wire,
    workload::WorkloadSubscription,
    zones::Zones,
};
use crate::{kubernetes::ApiError, outlet::Hub};

/// A failed write ends this many rounds in a row, which keeps the order of writes. After that a
/// round goes on without it, so that a slice that cannot be created holds back no withdrawal.
const STRICT_ROUNDS: u32 = 3;

/// How a round ended.
#[derive(Debug)]
pub(super) enum Round {
    /// The slices are as they should be.
    InSync,
    /// Nothing may be written until the mailbox or the hub has news.
    Stale,
    /// Something is left, and nothing will announce when it can be done.
    Unfinished,
    Failed {
        /// As in "write an EndpointSlice".
        action: &'static str,
        error: ApiError,
    },
}

pub(super) struct Reconciler {
    service: ServiceName,
    mailbox: Arc<Mailbox>,
    api: Arc<SliceApi>,
    hub: Hub,
    intent: Intent,
    workload: WorkloadSubscription,
    pub(super) backends: Backends,
    /// Slices that may not be stored as the layout has them, as after a conflict.
    to_read: BTreeSet<SliceName>,
    hand_over: HandOver,
    failed_rounds: u32,
}

impl Reconciler {
    pub(super) fn new(
        service: ServiceName,
        mailbox: Arc<Mailbox>,
        api: Arc<SliceApi>,
        hub: Hub,
        zones: Zones,
    ) -> Self {
        Self {
            backends: Backends::new(&service.name, zones),
            service,
            mailbox,
            api,
            hub,
            intent: Intent::default(),
            workload: WorkloadSubscription::default(),
            to_read: BTreeSet::new(),
            hand_over: HandOver::default(),
            failed_rounds: 0,
        }
    }

    pub(super) fn intent(&self) -> &Intent {
        &self.intent
    }

    pub(super) async fn round(&mut self) -> Round {
        self.apply_updates();
        let read = self.read_slices().await;
        let mut round = self.write_slices().await;
        if let (Err(error), Round::InSync | Round::Stale | Round::Unfinished) = (read, &round) {
            round = Round::Failed { action: "read an EndpointSlice", error };
        }
        match round {
            Round::InSync => self.failed_rounds = 0,
            Round::Failed { .. } => self.failed_rounds = self.failed_rounds.saturating_add(1),
            Round::Stale | Round::Unfinished => {}
        }
        round
    }

    fn apply_updates(&mut self) {
        let (updates, layout) = (self.mailbox.take(), &mut self.backends.layout);
        for (name, update) in updates.slices {
            match update {
                SliceUpdate::Present(stored) => layout.observe(&name, stored),
                SliceUpdate::Gone { uid } => layout.observe_gone(&name, &uid),
            }
        }
        if let Some(listed) = updates.listed {
            self.to_read.extend(layout.names().filter(|name| !listed.contains(*name)).cloned());
        }
        if let Some(intent) = updates.intent {
            self.intent = intent;
            (self.workload, self.hand_over) = Default::default();
            self.backends.reset(None, Vec::new());
        }
        if let Goal::Publish(publication) = &self.intent.goal {
            let waker = Waker::from(self.mailbox.clone());
            self.workload.poll(&self.hub, publication, &mut self.backends, &waker);
        }
    }

    async fn read_slices(&mut self) -> Result<(), ApiError> {
        while let Some(name) = self.to_read.first().cloned() {
            let found = self.api.turn().await.read(&self.service, &name).await?;
            match found.map(|slice| wire::decode(&self.service, slice)) {
                Some(None) => self.backends.layout.mark_foreign(&name),
                found => self.backends.layout.set_stored(&name, found.flatten()),
            }
            self.to_read.remove(&name);
        }
        Ok(())
    }

    async fn write_slices(&mut self) -> Round {
        if self.intent.goal == Goal::HandOver {
            if self.backends.layout.names().next().is_none() {
                return Round::InSync;
            }
            if let Err(error) = self.hand_over.poll(&self.api, &self.service).await {
                return Round::Failed { action: "list EndpointSlices", error };
            }
        }
        let (api, mut refused) = (self.api.clone(), HashSet::new());
        let (mut is_first, mut failure) = (true, None);
        while let Some(mut write) = self.next_write(&refused) {
            let turn = api.turn().await;
            // The wait for a turn may have been long, so the first write takes in the latest
            // changes. Later ones do not, or a stream of additions would starve the withdrawals.
            if mem::take(&mut is_first) {
                self.apply_updates();
                let Some(latest) = self.next_write(&refused) else { break };
                write = latest;
            } else if !self.may_write() {
                break;
            }
            match turn.write(&self.service, &write).await {
                Ok(stamp) => self.backends.layout.written(write, stamp),
                Err(error) => {
                    if matches!(error, ApiError::Conflict) {
                        self.to_read.insert(write.name.clone());
                    }
                    let is_last =
                        self.failed_rounds < STRICT_ROUNDS || error.retry_after().is_some();
                    failure.get_or_insert(error);
                    if is_last {
                        break;
                    }
                    refused.insert(write.name);
                }
            }
        }
        match failure {
            Some(error) => Round::Failed { action: "write an EndpointSlice", error },
            None if self.needs_polling() => Round::Unfinished,
            None if self.may_write() => Round::InSync,
            None => Round::Stale,
        }
    }

    fn needs_polling(&self) -> bool {
        !self.to_read.is_empty()
            || match self.intent.goal {
                Goal::Publish(_) => !self.workload.is_subscribed(),
                Goal::HandOver => !self.hand_over.is_complete(),
                Goal::Withdraw | Goal::Unknown(_) => false,
            }
    }

    fn next_write(&mut self, refused: &HashSet<SliceName>) -> Option<Write> {
        if self.may_write() { self.backends.layout.next_write(refused) } else { None }
    }

    /// Nothing is written from a stale view of Pods. Losing revision-state stops only a writer that
    /// has never been current: another knows at least as much as the slices do, and must still
    /// withdraw a workload's last Pod.
    fn may_write(&self) -> bool {
        match self.intent.goal {
            _ if self.mailbox.is_closed() => false,
            Goal::Publish(_) => {
                self.workload.has_been_current()
                    && self.hub.sources().has_current_pods(Some(&self.service.namespace))
            }
            Goal::HandOver => self.hand_over.is_complete(),
            Goal::Withdraw => true,
            Goal::Unknown(_) => false,
        }
    }
}
