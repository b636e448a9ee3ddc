//! The Pods that are due a nudge. Namespaces take turns, and within one the oldest goes first.
//! A Pod has at most one entry, and takes it back when its nudge is overtaken.

use std::{collections::BTreeMap, ops::Bound};

use crate::Uid;

/// A slow webhook in one namespace must not take up all of the writer's requests.
const IN_FLIGHT_PER_NAMESPACE: usize = 8;

/// A Pod's place in the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Debug, Default)]
pub(crate) struct Queue {
    by_namespace: BTreeMap<String, Namespace>,
    last_served: String,
    last_ticket: Ticket,
    len: usize,
}

#[derive(Debug, Default)]
struct Namespace {
    waiting: BTreeMap<Ticket, Uid>,
    in_flight: usize,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, namespace: &str, uid: Uid) -> Ticket {
        (self.last_ticket.0, self.len) = (self.last_ticket.0 + 1, self.len + 1);
        let own = self.by_namespace.entry(namespace.to_owned()).or_default();
        own.waiting.insert(self.last_ticket, uid);
        self.last_ticket
    }

    pub(crate) fn remove(&mut self, namespace: &str, ticket: Ticket) {
        let removed = self.change(namespace, |own| own.waiting.remove(&ticket));
        self.len -= usize::from(removed.flatten().is_some());
    }

    /// The Pod whose turn it is. It stays until it is removed.
    pub(crate) fn peek(&self) -> Option<Uid> {
        let last = self.last_served.as_str();
        let later = self.by_namespace.range::<str, _>((Bound::Excluded(last), Bound::Unbounded));
        let earlier = self.by_namespace.range::<str, _>((Bound::Unbounded, Bound::Included(last)));
        let mut open =
            later.chain(earlier).filter(|(_, own)| own.in_flight < IN_FLIGHT_PER_NAMESPACE);
        open.find_map(|(_, own)| own.waiting.values().next().cloned())
    }

    /// A nudge in `namespace` has been sent, which ends its turn.
    pub(crate) fn sent(&mut self, namespace: &str) {
        namespace.clone_into(&mut self.last_served);
        self.by_namespace.entry(namespace.to_owned()).or_default().in_flight += 1;
    }

    pub(crate) fn answered(&mut self, namespace: &str) {
        self.change(namespace, |own| own.in_flight = own.in_flight.saturating_sub(1));
    }

    fn change<T>(
        &mut self,
        namespace: &str,
        change: impl FnOnce(&mut Namespace) -> T,
    ) -> Option<T> {
        let own = self.by_namespace.get_mut(namespace)?;
        let result = change(own);
        if own.waiting.is_empty() && own.in_flight == 0 {
            self.by_namespace.remove(namespace);
        }
        Some(result)
    }
}
