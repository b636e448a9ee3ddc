//! Whether a server is ready, as a set of named things that it still waits for.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, stream::BoxStream};
use tokio::sync::watch;
use tonic::{Request, Response, Status};
use tonic_health::{
    ServingStatus,
    pb::{
        HealthCheckRequest, HealthCheckResponse,
        health_server::{self, HealthServer},
    },
    server::{HealthReporter, HealthService},
};

use crate::access::{Caller, Quota};

/// The health service's name for "the process works", which is true before it is ready.
const LIVENESS_SERVICE: &str = "liveness";

/// A request holds the name of a service.
const REQUEST_BYTES: usize = 1024;
const MAX_WATCHES: usize = 10_000;

/// A server's readiness. It is ready while nothing is pending.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pending: Arc<watch::Sender<BTreeSet<&'static str>>>,
}

/// Keeps a server not ready until it is dropped.
#[derive(Debug)]
#[must_use = "the server is ready again as soon as this is dropped"]
pub struct Pending {
    health: Health,
    what: &'static str,
}

impl Health {
    /// Marks the server not ready because of `what`, a phrase that no other caller uses.
    pub fn pending(&self, what: &'static str) -> Pending {
        self.pending.send_modify(|pending| _ = pending.insert(what));
        Pending { health: self.clone(), what }
    }

    /// Resolves once `what` is no longer pending.
    pub fn done(&self, what: &'static str) -> impl Future<Output = ()> + Send + use<> {
        let mut changes = self.changes();
        async move { _ = changes.wait_for(|pending| !pending.contains(what)).await }
    }

    pub(crate) fn still_pending(&self) -> Vec<&'static str> {
        self.pending.borrow().iter().copied().collect()
    }

    /// Tells the standard health service whether the server and its `services` are ready.
    pub(crate) async fn report(&self, reporter: &HealthReporter, services: &[&'static str]) {
        let ready = self.pending.borrow().is_empty();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in [""].iter().chain(services) {
            reporter.set_service_status(service, status).await;
        }
        reporter.set_service_status(LIVENESS_SERVICE, ServingStatus::Serving).await;
    }

    pub(crate) fn changes(&self) -> watch::Receiver<BTreeSet<&'static str>> {
        self.pending.subscribe()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.health.pending.send_modify(|pending| _ = pending.remove(self.what));
    }
}

/// The standard health service, within limits, since anyone may call it.
pub(crate) struct OpenHealth {
    service: HealthService,
    watches: Quota,
}

impl OpenHealth {
    pub(crate) fn server(reporter: HealthReporter) -> HealthServer<Self> {
        let service = HealthService::from_health_reporter(reporter);
        HealthServer::new(Self { service, watches: Quota::new(MAX_WATCHES, "watches on health") })
            .max_decoding_message_size(REQUEST_BYTES)
    }
}

#[tonic::async_trait]
impl health_server::Health for OpenHealth {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        self.service.check(request).await
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let permit = self.watches.take(&Caller::UNRESTRICTED, 1)?;
        let hold_permit = move |_: &_| _ = &permit;
        Ok(self.service.watch(request).await?.map(|stream| stream.inspect(hold_permit).boxed()))
    }
}

#[cfg(test)]
mod tests {
    use health_server::Health as _;

    use super::*;

    #[tokio::test]
    async fn a_watch_holds_its_permit_until_it_ends() {
        let service = HealthService::from_health_reporter(HealthReporter::new());
        let health = OpenHealth { service, watches: Quota::new(1, "watches") };
        let watch = async || health.watch(Request::new(HealthCheckRequest::default())).await;
        let first = watch().await.unwrap();
        assert_eq!(watch().await.err().unwrap().code(), tonic::Code::ResourceExhausted);
        drop(first);
        assert!(watch().await.is_ok());
    }
}
