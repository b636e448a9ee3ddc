//! Carries out the election on a Lease. Every write names the version that it read, so of two
//! candidates only one succeeds.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use readyline_serve::{Retry, error_chain};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    ApiError, ApiServer,
    election::{Election, Record, Step},
    within,
};

/// Less than the server's own deadline for draining.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

/// Says whether one term's writes may still be sent.
#[derive(Clone, Debug)]
pub(crate) struct Fence(watch::Receiver<Option<Instant>>);

impl Fence {
    /// Reads the clock, because after a pause of the process no timer can be relied on to be first.
    pub(crate) fn is_open(&self) -> bool {
        self.0.borrow().is_some_and(|until| Instant::now() < until)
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

pub(crate) struct Elector {
    server: ApiServer,
    namespace: String,
    name: String,
    holder: String,
    seconds: u16,
    duty: &'static str,
    is_fit: Box<dyn Fn() -> bool + Send + Sync>,
    election: Election,
    /// When this process last tried to take the Lease. It tells our claim from that of another
    /// process with the same name.
    acquired: Option<MicroTime>,
    writes_until: watch::Sender<Option<Instant>>,
    /// The election sets the pace, so this only logs causes and keeps `Retry-After`.
    retry: Retry,
}

impl Elector {
    pub(crate) fn new(
        config: LeaseConfig,
        server: ApiServer,
        is_fit: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        let LeaseConfig { namespace, name, holder, seconds, duty } = config;
        Self {
            namespace: namespace.unwrap_or_else(|| server.client().default_namespace().to_owned()),
            server,
            name,
            holder,
            seconds,
            duty,
            is_fit,
            election: Election::new(Duration::from_secs(seconds.into())),
            acquired: None,
            writes_until: watch::Sender::new(None),
            retry: Retry::new(Duration::ZERO, Duration::ZERO),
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
            sleep(self.election.pause()).await;
        }
    }

    /// Renews the Lease for as long as it can and should.
    pub(crate) async fn hold(&mut self) {
        let mut why = "the Lease was given up or taken";
        while let Some(until) = self.election.writes_until() {
            let renew = async {
                sleep(self.election.pause()).await;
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
        if self.acquired.is_none() {
            return;
        }
        let release = async {
            loop {
                let Some(lease) = self.api().get_opt(&self.name).await? else { return Ok(()) };
                if !matches!(self.record(&lease), Record::Ours) {
                    return Ok(());
                }
                // A renewal that the drain cut short may still have arrived.
                match self.vacate(lease).await {
                    Err(ApiError::Conflict) => {}
                    outcome => return outcome,
                }
            }
        };
        if let Err(error) = within(RELEASE_PATIENCE, release).await {
            tracing::warn!("cannot release the Lease: {}", error_chain(&error));
        }
    }

    async fn attempt(&mut self) {
        self.retry.wait_for_retry_after().await;
        match within(self.election.patience(), self.read_and_act()).await {
            Ok(()) | Err(ApiError::Conflict) => _ = self.retry.succeeded(),
            Err(error) => {
                let what = format!("cannot use the Lease {}/{}", self.namespace, self.name);
                self.retry.failed(what, &error, error.retry_after());
                self.server.renew_after(&error).await;
            }
        }
    }

    async fn read_and_act(&mut self) -> Result<(), ApiError> {
        let lease = self.api().get_opt(&self.name).await?;
        let record = lease.as_ref().map_or(Record::Missing, |lease| self.record(lease));
        let is_ours = matches!(record, Record::Ours);
        let step = self.election.decide(record, (self.is_fit)(), Instant::now());
        self.writes_until.send_replace(self.election.writes_until());
        match step {
            Step::Wait => Ok(()),
            Step::Claim => self.claim(lease.unwrap_or_default(), is_ours).await,
            Step::Release => {
                tracing::warn!("giving up the Lease, because the watch on Pods is lost");
                self.vacate(lease.unwrap_or_default()).await
            }
        }
    }

    async fn claim(&mut self, mut lease: Lease, is_ours: bool) -> Result<(), ApiError> {
        let (sent, now) = (Instant::now(), wall_time());
        let exists = lease.metadata.resource_version.is_some();
        let spec = lease.spec.get_or_insert_default();
        if !is_ours {
            self.acquired = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.unwrap_or(0).saturating_add(exists.into()));
        }
        spec.holder_identity = Some(self.holder.clone());
        spec.lease_duration_seconds = Some(self.seconds.into());
        (spec.acquire_time, spec.renew_time) = (self.acquired.clone(), Some(now));
        if exists {
            self.api().replace(&self.name, &PostParams::default(), &lease).await?;
        } else {
            lease.metadata.name = Some(self.name.clone());
            self.api().create(&PostParams::default(), &lease).await?;
        }
        self.election.claimed(sent);
        self.writes_until.send_replace(self.election.writes_until());
        Ok(())
    }

    async fn vacate(&self, mut lease: Lease) -> Result<(), ApiError> {
        lease.spec.get_or_insert_default().holder_identity = None;
        self.api().replace(&self.name, &PostParams::default(), &lease).await?;
        Ok(())
    }

    fn resign(&mut self) {
        self.election.resign();
        self.writes_until.send_replace(None);
    }

    fn record(&self, lease: &Lease) -> Record {
        let Some(LeaseSpec {
            holder_identity: Some(holder),
            acquire_time,
            lease_duration_seconds: seconds,
            ..
        }) = &lease.spec
        else {
            return Record::Vacant;
        };
        if holder.is_empty() {
            Record::Vacant
        } else if *holder == self.holder
            && self.acquired.is_some()
            && *acquire_time == self.acquired
        {
            Record::Ours
        } else {
            let seconds = seconds.map_or(self.seconds.into(), i32::unsigned_abs);
            Record::Theirs {
                version: lease.metadata.resource_version.clone().unwrap_or_default(),
                duration: Duration::from_secs(seconds.into()),
            }
        }
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.server.client(), &self.namespace)
    }
}

/// In the precision that a Lease keeps, so that it reads back equal.
fn wall_time() -> MicroTime {
    MicroTime(Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default())
}
