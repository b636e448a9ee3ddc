//! Writes the nudges or the marks that the core orders, within a rate limit. The driver asks for one
//! only when it can be sent, so none waits here, and no probe or router waits for the API server.

use std::{future::pending, num::NonZeroU32, time::Duration};

use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use readyline_tracker_core::Identity;
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    kubernetes::{ApiError, ApiServer, RateLimit, within},
    retries::RetriesByNamespace,
    tasks::output_unless_cancelled,
};

/// Bounds the connections that a stalled API server can tie up.
const REQUESTS_AT_ONCE: usize = 32;
/// Longer than the 10 s that a webhook has by default, so that its failure is named.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// At the default rates, ten nudges or twenty marks: a small scale-up, or the Pods of a small node.
const BURST: Duration = Duration::from_millis(200);

/// An order to change one Pod.
pub(crate) trait PodWrite: Send + Sync + 'static {
    /// As in "cannot nudge a Pod".
    const VERB: &str;

    fn pod(&self) -> &Identity;

    fn write(&self, server: &ApiServer) -> impl Future<Output = kube::Result<()>> + Send;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WriteOutcome {
    /// The Pod has the value, from this write or another replica's.
    Stored,
    /// The Pod has been deleted, replaced by another of its name, or changed since the version named.
    Gone,
    /// RBAC, a policy or a webhook said no.
    Refused(String),
    /// The API server was slow, throttled it or could not be reached.
    Failed(String),
}

impl WriteOutcome {
    pub(crate) fn failure(&self) -> Option<&str> {
        match self {
            Self::Stored => None,
            Self::Gone => Some("the Pod is gone"),
            Self::Refused(cause) | Self::Failed(cause) => Some(cause),
        }
    }
}

pub(crate) struct PodWriter<W> {
    server: ApiServer,
    rate_limit: RateLimit,
    /// The core decides on further attempts, so these only log causes and read `Retry-After`.
    retries: RetriesByNamespace,
    /// The end of the latest `Retry-After`, which holds for all namespaces.
    throttled_until: Instant,
    in_flight: JoinSet<(W, Result<(), ApiError>)>,
    /// Set while the rate limit or a `Retry-After` holds writes back.
    reopens: Option<Instant>,
}

impl<W: PodWrite> PodWriter<W> {
    pub(crate) fn new(server: ApiServer, per_second: NonZeroU32) -> Self {
        Self {
            server,
            rate_limit: RateLimit::new(per_second, BURST, Instant::now()),
            retries: RetriesByNamespace::new(Duration::ZERO, Duration::ZERO),
            throttled_until: Instant::now(),
            in_flight: JoinSet::new(),
            reopens: None,
        }
    }

    /// Whether a write may be sent now. If not, `next` returns once that may have changed.
    pub(crate) fn has_room(&mut self) -> bool {
        let now = Instant::now();
        let delay =
            self.rate_limit.delay(now).max(self.throttled_until.saturating_duration_since(now));
        self.reopens = (!delay.is_zero()).then(|| now + delay);
        self.reopens.is_none() && self.in_flight.len() < REQUESTS_AT_ONCE
    }

    pub(crate) fn send(&mut self, order: W) {
        self.rate_limit.book(Instant::now());
        let server = self.server.clone();
        self.in_flight.spawn(async move {
            let result = within(REQUEST_TIMEOUT, order.write(&server)).await;
            if let Err(error) = &result {
                server.renew_after(error).await;
            }
            (order, result)
        });
    }

    /// The next write to end, or `None` when there may be room again.
    pub(crate) async fn next(&mut self) -> Option<(W, WriteOutcome)> {
        let reopened = async {
            match self.reopens {
                Some(at) => sleep_until(at).await,
                None => pending().await,
            }
        };
        let (order, result) = tokio::select! {
            Some(joined) = self.in_flight.join_next() => output_unless_cancelled(joined)?,
            () = reopened => {
                self.reopens = None;
                return None;
            }
        };
        let outcome =
            result.map_or_else(|error| self.report(&order, error), |()| WriteOutcome::Stored);
        if outcome == WriteOutcome::Stored {
            self.retries.succeeded(order.pod().workload.namespace());
        }
        Some((order, outcome))
    }

    fn report(&mut self, order: &W, mut error: ApiError) -> WriteOutcome {
        let is_refusal = match &mut error {
            ApiError::Conflict | ApiError::Refused { code: 404, .. } => return WriteOutcome::Gone,
            ApiError::Refused { code: 422, message, .. } if message.contains("metadata.uid") => {
                return WriteOutcome::Gone;
            }
            ApiError::Refused { code, message, .. } => {
                // With the Pod's name in it, each refusal would be logged as a new cause.
                *message = message.replace(&format!(" \"{}\"", order.pod().name), "");
                *code < 500 && *code != 429
            }
            error => matches!(error, ApiError::Unauthorized),
        };
        let what = format!("cannot {} a Pod of {}", W::VERB, order.pod().workload);
        let retry = self.retries.of(order.pod().workload.namespace());
        let cause = retry.failed(what, &error, error.retry_after());
        self.throttled_until = self.throttled_until.max(Instant::now() + retry.next_pause());
        if is_refusal { WriteOutcome::Refused(cause) } else { WriteOutcome::Failed(cause) }
    }
}

/// Through `pods/status`, where a patch cannot change a Pod's images.
pub(super) async fn patch_status(
    server: &ApiServer,
    pod: &Identity,
    patch: Patch<Value>,
) -> kube::Result<()> {
    // The same manager for every replica, or a second one's patch would still change the Pod.
    let params = PatchParams { field_manager: Some("readyline".into()), ..PatchParams::default() };
    let pods = Request::new(format!("/api/v1/namespaces/{}/pods", pod.workload.namespace()));
    let request = pods.patch_subresource("status", &pod.name, &params, &patch);
    server.client().request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        future::ready,
        sync::{Arc, Mutex},
    };

    use futures_util::FutureExt;
    use hyper::Response;
    use kube::{Client, client::Body};
    use readyline_tracker_core::{NudgeOrder, NudgeValue, testing::identity};

    use super::*;

    /// Sends `count` nudges as the driver would, to a server that gives `answers` and then 200.
    /// Returns when each was sent, in milliseconds, and the outcomes.
    async fn send_all(count: usize, answers: &'static [u16]) -> (Vec<u128>, Vec<WriteOutcome>) {
        let answers = Arc::new(Mutex::new(answers.iter()));
        let service = tower::service_fn(move |_| {
            let status = answers.lock().unwrap().next().copied().unwrap_or(200);
            let response = Response::builder()
                .status(status)
                .header("Retry-After", if status == 429 { "3" } else { "" });
            ready(Ok::<_, Infallible>(response.body(Body::empty()).unwrap()))
        });
        let connect = Arc::new(move || ready(Ok(Client::new(service.clone(), "default"))).boxed());
        let mut nudger =
            PodWriter::new(ApiServer::new(connect).await.unwrap(), NonZeroU32::new(10).unwrap());
        let (start, mut sent, mut outcomes) = (Instant::now(), Vec::new(), Vec::new());
        while outcomes.len() < count {
            while sent.len() < count && nudger.has_room() {
                let value = NudgeValue { instances: 1, attempt: 1 };
                nudger.send(NudgeOrder { identity: identity("default/web", "a"), value });
                sent.push(start.elapsed().as_millis());
            }
            outcomes.extend(nudger.next().await.map(|(_, outcome)| outcome));
        }
        (sent, outcomes)
    }

    #[tokio::test(start_paused = true)]
    async fn nudges_keep_to_the_rate_and_wait_out_retry_after() {
        assert_eq!(send_all(5, &[]).await.0, [0, 0, 100, 200, 300]);
        assert_eq!(send_all(5, &[429]).await.0, [0, 0, 3000, 3000, 3100]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_that_is_gone_is_no_failure() {
        use WriteOutcome::*;
        let outcomes = send_all(5, &[404, 409, 403, 500]).await.1;
        assert!(
            matches!(outcomes[..], [Gone, Gone, Refused(_), Failed(_), Stored]),
            "{outcomes:?}"
        );
    }
}
