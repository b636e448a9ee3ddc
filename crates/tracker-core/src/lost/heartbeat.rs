//! One attempt to get a sign of life from a node, through the address of one of its Pods.
//!
//! A Pod with `hostNetwork` answers for its node even when the Pod network is broken.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use crate::{Failure, Identity, Outcome, Time};

/// The port of the discard service, on which next to nothing listens. A Pod's kernel refuses the
/// connection, however busy its application is.
pub(super) const CLOSED_PORT: u16 = 9;

/// Begin a TCP connection to `address`, and hand this back with the reply.
#[derive(Clone, Debug)]
pub struct Heartbeat {
    pub address: SocketAddr,
    pub timeout: Duration,
    pub(super) pod: Arc<Identity>,
    pub(super) sent: Time,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Regular,
    /// One of many to a silent node, so that packet loss cannot pass for death.
    Retry,
    /// One of those that try every Pod of a silent node.
    Sweep,
    /// Asks whether the tracker can reach a workload on a node that is not lost.
    Witness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The connection was accepted or refused.
    Answer,
    /// It timed out, or the network called the address unreachable.
    Silence,
    /// Nothing was sent.
    NoSocket,
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::NoSocket => Self::NoSocket,
            Outcome::Failed(Failure::ConnectTimeout | Failure::Unreachable) => Self::Silence,
            _ => Self::Answer,
        }
    }
}

/// A Pod, and one of the two ports at which it is asked.
#[derive(Clone, Debug)]
pub(super) struct Path {
    pub(super) pod: Arc<Identity>,
    pub(super) port: u16,
}

impl Path {
    pub(super) fn closed(pod: &Arc<Identity>) -> Self {
        Self { pod: pod.clone(), port: CLOSED_PORT }
    }

    /// For where a network policy admits the tracker to a Pod's own ports alone.
    pub(super) fn traffic(pod: &Arc<Identity>) -> Self {
        let port = pod.ports.first().and_then(|port| u16::try_from(port.number).ok());
        Self { pod: pod.clone(), port: port.unwrap_or(CLOSED_PORT) }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.port == CLOSED_PORT
    }
}
