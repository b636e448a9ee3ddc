//! Carries out the election on a Lease. Every write names the version that it read, so of two
//! candidates only one succeeds.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use readyline_proto::v1::ProblemReason;
use readyline_serve::{Retry, error_chain};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    client::ApiServer,
    collection::Collection,
    election::{Election, Fitness, Record, Step},
    error::{ApiError, within},
    lease_object::{LeaseFields, LeaseObject, wall_time},
};
use crate::problems::{ObjectName, Reporter};

/// Less than the server's own deadline for draining.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// Shorter failures are only logged.
const REPORT_AFTER: Duration = Duration::from_secs(10);

/// Says whether writes may still be sent. Once the Lease is lost, it stays shut for good.
#[derive(Clone, Debug)]
pub(crate) struct Fence(watch::Receiver<Option<Instant>>);

impl Fence {
    /// Reads the clock, because after a pause of the process no timer can be relied on to be first.
    pub(crate) fn is_open(&self) -> bool {
        self.0.borrow().is_some_and(|until| Instant::now() < until)
    }

    #[cfg(test)]
    pub(crate) fn open_until(until: Instant) -> Self {
        Self(watch::channel(Some(until)).1)
    }
}

/// Which Lease, and how this process appears in it.
pub(crate) struct LeaseConfig {
    /// `None` for the client's own.
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    pub(crate) holder: String,
    pub(crate) seconds: u16,
    /// What the holder does, for the log, as in "writing EndpointSlices".
    pub(crate) duty: &'static str,
}

/// The part of the tracker that works while the Lease is held.
pub(crate) trait Candidate: Send + Sync {
    fn fitness(&self) -> Fitness;
    /// What the holder tells the other replicas, at each renewal.
    fn note(&self) -> Option<String>;
    /// Called at each read of the Lease, with `None` unless another holder has left a note.
    fn observe_note(&self, note: Option<&str>);
}

pub(crate) struct Elector {
    server: ApiServer,
    namespace: String,
    name: String,
    holder: String,
    seconds: u16,
    duty: &'static str,
    candidate: Arc<dyn Candidate>,
    election: Election,
    last_claim: Option<Claim>,
    writes_until: watch::Sender<Option<Instant>>,
    /// The election sets the pace, so this only logs causes and keeps `Retry-After`.
    retry: Retry,
    failing_since: Option<Instant>,
    problems: Reporter,
}

/// The times that this process last tried to write. They tell its claim from that of another
/// process with the same name.
struct Claim {
    acquired: MicroTime,
    renewed: MicroTime,
}

impl Elector {
    pub(crate) fn new(
        config: LeaseConfig,
        server: ApiServer,
        candidate: Arc<dyn Candidate>,
        problems: Reporter,
    ) -> Self {
        let LeaseConfig { namespace, name, holder, seconds, duty } = config;
        Self {
            namespace: namespace.unwrap_or_else(|| server.client().default_namespace().to_owned()),
            server,
            name,
            holder,
            seconds,
            duty,
            candidate,
            election: Election::new(Duration::from_secs(seconds.into())),
            last_claim: None,
            writes_until: watch::Sender::new(None),
            retry: Retry::new(Duration::ZERO, Duration::ZERO),
            failing_since: None,
            problems,
        }
    }

    pub(crate) fn holder(&self) -> &str {
        &self.holder
    }

    /// Waits until this tracker holds the Lease.
    pub(crate) async fn acquire(&mut self) -> Fence {
        self.writes_until = watch::Sender::new(None);
        loop {
            self.attempt().await;
            if self.election.writes_until().is_some() {
                let Self { namespace, name, holder, duty, .. } = &self;
                tracing::info!("{duty}: {holder} holds the Lease {namespace}/{name}");
                return Fence(self.writes_until.subscribe());
            }
            sleep(self.election.retry_period()).await;
        }
    }

    /// Renews the Lease for as long as it can and should.
    pub(crate) async fn hold(&mut self) {
        let mut why = "the Lease was given up or taken";
        while let Some(until) = self.election.writes_until() {
            let renew = async {
                sleep(self.election.retry_period()).await;
                self.attempt().await;
            };
            if timeout_at(until, renew).await.is_err() || Instant::now() >= until {
                why = "the Lease could not be renewed in time";
                self.resign();
            }
        }
        tracing::warn!("no longer {}: {why}", self.duty);
    }

    /// Stops all writing, and lets another tracker take over without waiting.
    pub(crate) async fn release(&mut self) {
        self.resign();
        if self.last_claim.is_none() {
            return;
        }
        let release = async {
            loop {
                let lease = self.read().await?;
                if !matches!(self.record(&lease), Record::Ours) {
                    return Ok(());
                }
                // A renewal that the drain cut short may still have arrived.
                match self.write(lease, None).await {
                    Err(ApiError::Conflict) => {}
                    outcome => return outcome,
                }
            }
        };
        if let Err(error) = within(RELEASE_TIMEOUT, release).await {
            tracing::warn!("cannot release the Lease: {}", error_chain(&error));
        }
    }

    async fn attempt(&mut self) {
        self.retry.wait_for_retry_after().await;
        let problem = match within(self.election.attempt_timeout(), self.read_and_act()).await {
            Ok(()) | Err(ApiError::Conflict) => {
                self.retry.succeeded();
                self.failing_since = None;
                self.election.is_blocked_by_absent_holder(Instant::now()).then(|| {
                    "its holder has stopped renewing it, and its leaseDurationSeconds have yet to \
                     run out; if that holder is gone, remove its holderIdentity"
                        .to_owned()
                })
            }
            Err(error) => {
                let what = format!("cannot use the Lease {}/{}", self.namespace, self.name);
                let cause = self.retry.failed(what, &error, error.retry_after());
                self.server.renew_after(&error).await;
                let since = self.failing_since.get_or_insert_with(Instant::now);
                (since.elapsed() >= REPORT_AFTER).then_some(cause)
            }
        };
        let (namespace, name) = (self.namespace.clone(), self.name.clone());
        let lease = ObjectName { namespace, kind: "Lease", name };
        match problem {
            Some(cause) => {
                let message = format!("it keeps this tracker from {}: {cause}", self.duty);
                self.problems.report(lease, ProblemReason::WriteFailed, &message);
            }
            None => self.problems.clear(&lease),
        }
    }

    async fn read_and_act(&mut self) -> Result<(), ApiError> {
        let lease = self.read().await?;
        let (record, fitness) = (self.record(&lease), self.candidate.fitness());
        let is_ours = matches!(record, Record::Ours);
        let is_theirs = matches!(record, Record::Theirs { .. });
        self.candidate.observe_note(lease.note().filter(|_| is_theirs));
        let step = self.election.decide(record, fitness, Instant::now());
        self.writes_until.send_replace(self.election.writes_until());
        match step {
            Step::Wait => Ok(()),
            Step::Claim => self.claim(lease, is_ours).await,
            Step::Release => {
                let why = match fitness {
                    Fitness::Unfit(why) => why,
                    _ => "this tracker has not caught up",
                };
                tracing::warn!("giving up the Lease, because {why}");
                self.write(lease, None).await
            }
        }
    }

    async fn claim(&mut self, mut lease: LeaseObject, is_ours: bool) -> Result<(), ApiError> {
        let (sent, now) = (Instant::now(), wall_time());
        if !is_ours {
            lease.count_transition();
        }
        let acquired = self.last_claim.take().filter(|_| is_ours).map(|claim| claim.acquired);
        self.last_claim =
            Some(Claim { acquired: acquired.unwrap_or_else(|| now.clone()), renewed: now });
        self.write(lease, Some(&self.holder)).await?;
        self.election.claimed(sent);
        self.writes_until.send_replace(self.election.writes_until());
        Ok(())
    }

    /// If there is no Lease, one that is yet to be stored.
    async fn read(&self) -> Result<LeaseObject, ApiError> {
        let stored = self.leases().reader().get_opt(&self.name).await?;
        stored.map_or_else(|| Ok(LeaseObject::named(&self.name)), LeaseObject::try_from)
    }

    /// Stores the last claim, or without a `holder` gives it up.
    async fn write(&self, mut lease: LeaseObject, holder: Option<&str>) -> Result<(), ApiError> {
        let Some(Claim { acquired, renewed }) = &self.last_claim else { return Ok(()) };
        lease.set_holder(holder, self.seconds, acquired, renewed);
        lease.set_note(holder.and_then(|_| self.candidate.note()));
        match lease.is_stored() {
            true => self.leases().replace(&self.name, &lease).await.map(drop),
            false => self.leases().create(&lease).await.map(drop),
        }
    }

    fn resign(&mut self) {
        self.election.resign();
        self.writes_until.send_replace(None);
    }

    fn record(&self, lease: &LeaseObject) -> Record {
        let is_last_claim = |claim: &Claim| lease.has_time(&claim.acquired, &claim.renewed);
        match lease.holder() {
            _ if !lease.is_stored() => Record::Missing,
            None => Record::Vacant,
            Some(holder)
                if holder == self.holder && self.last_claim.as_ref().is_some_and(is_last_claim) =>
            {
                Record::Ours
            }
            Some(_) => Record::Theirs {
                renewal: lease.renewal(),
                duration: lease.duration().unwrap_or(Duration::from_secs(self.seconds.into())),
            },
        }
    }

    fn leases(&self) -> Collection<'_, LeaseFields> {
        Collection::new(self.server.client(), Some(&self.namespace))
    }
}
