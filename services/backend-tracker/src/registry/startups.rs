//! Writes the history of how Pods started, in batches.

use std::time::Duration;

use readyline_proto::{
    time::to_timestamp,
    v1::{
        RecordStartupsRequest, {self},
    },
};
use readyline_serve::Retry;
use readyline_tracker_core::Startup;
use tokio::sync::mpsc;
use tonic::{Code, Status};

use super::{Client, FIRST_RETRY, LONGEST_RETRY, Registry, is_final};
use crate::clock::Clock;

/// Start-ups beyond this, while the store is down or slow, are dropped.
pub(crate) const STARTUP_QUEUE: usize = 10_000;
const BATCH: usize = 500;
/// Lets a batch gather, since each costs the store a transaction.
const GATHERING: Duration = Duration::from_millis(250);

impl Registry {
    /// Runs until every sender of `startups` is gone.
    pub(crate) async fn record(self, mut startups: mpsc::Receiver<Startup>, clock: Clock) {
        let (mut batch, mut retry): (Vec<Startup>, Retry) =
            (Vec::new(), Retry::new(FIRST_RETRY, LONGEST_RETRY));
        while startups.recv_many(&mut batch, BATCH).await > 0 {
            // One namespace without the tracker's role has the whole batch denied.
            if self.send(&batch, clock, &mut retry).await.is_err() {
                let namespace = |one: &Startup| one.identity.workload.namespace().to_owned();
                batch.sort_by_cached_key(namespace);
                for part in batch.chunk_by(|a, b| namespace(a) == namespace(b)) {
                    if let Err(status) = self.send(part, clock, &mut retry).await {
                        retry.failed("the history will have gaps", &status, None);
                    }
                }
            }
            if batch.drain(..).len() < BATCH {
                tokio::time::sleep(GATHERING).await;
            }
        }
    }

    /// Tries until the store has taken or refused them.
    async fn send(&self, batch: &[Startup], clock: Clock, retry: &mut Retry) -> Result<(), Status> {
        loop {
            let startups = batch.iter().map(|one| encode(one, clock)).collect();
            let request = RecordStartupsRequest { startups };
            let call = |mut client: Client| async move { client.record_startups(request).await };
            match self.call(call).await {
                Ok(_) => {
                    retry.succeeded();
                    return Ok(());
                }
                Err(status) if is_final(&status) || status.code() == Code::PermissionDenied => {
                    return Err(status);
                }
                Err(status) => {
                    retry.failed("cannot record start-ups, and will keep trying", &status, None);
                    retry.wait().await;
                }
            }
        }
    }
}

fn encode(startup: &Startup, clock: Clock) -> v1::Startup {
    let Startup { identity, instances, routable_after, ready_after, nudged, .. } = startup;
    let revision = identity.workload.revision_name(&identity.revision_id);
    v1::Startup {
        name: format!("{revision}/startups/{}-{instances:016x}", identity.uid),
        workload: identity.workload.to_string(),
        revision_id: identity.revision_id.to_string(),
        backend: identity.name.to_string(),
        start_time: Some(to_timestamp(clock.wall_time_of(startup.running))),
        routable_after: Some((*routable_after).into()),
        ready_after: Some((*ready_after).into()),
        saved: Some(ready_after.saturating_sub(*routable_after).into()),
        phases: (startup.phases.iter())
            .map(|&(phase, took)| v1::PhaseTime {
                phase: phase.into(),
                duration: Some(took.into()),
            })
            .collect(),
        template_hash: startup.template_hash.to_string(),
        has_startup_probe: startup.has_startup_probe,
        observed: startup.observed,
        withdrawn: startup.withdrawn,
        nudges: nudged.map_or(0, |effect| effect.nudges.into()),
        nudge_to_ready: nudged.map(|effect| effect.ready_after.into()),
        estimated_nudge_gain_seconds: nudged
            .and_then(|effect| Some(effect.estimated_gain_millis? as f64 / 1000.0)),
    }
}
