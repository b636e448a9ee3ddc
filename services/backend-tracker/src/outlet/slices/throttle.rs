//! Lets the leader's requests through: at a limited rate, a few at a time, and only while it holds
//! the Lease.

use std::{num::NonZeroU32, sync::Mutex, time::Duration};

use kube::Client;
use readyline_serve::lock;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use crate::kubernetes::{ApiError, ApiServer, Fence, RateLimit, within};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds the connections that a stalled API server can tie up.
const REQUESTS_AT_ONCE: usize = 16;
/// After a quiet spell, this long's worth of requests go without waiting.
const BURST: Duration = Duration::from_secs(1);

pub(super) struct Throttle {
    server: ApiServer,
    fence: Fence,
    rate_limit: Mutex<RateLimit>,
    in_flight: Semaphore,
}

/// The right to make one request.
pub(super) struct Permit<'a> {
    throttle: &'a Throttle,
    _in_flight: Option<SemaphorePermit<'a>>,
}

impl Throttle {
    pub(super) fn new(server: ApiServer, fence: Fence, per_second: NonZeroU32) -> Self {
        let rate_limit = Mutex::new(RateLimit::new(per_second, BURST, Instant::now()));
        Self { server, fence, rate_limit, in_flight: Semaphore::new(REQUESTS_AT_ONCE) }
    }

    /// Permits come in the order asked for, and a Service asks for one at a time, so a busy one
    /// cannot crowd out the others.
    pub(super) async fn permit(&self) -> Permit<'_> {
        let in_flight = self.in_flight.acquire().await.ok();
        let wait = lock(&self.rate_limit).book(Instant::now());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        Permit { throttle: self, _in_flight: in_flight }
    }

    pub(super) fn client(&self) -> Client {
        self.server.client()
    }
}

impl Permit<'_> {
    pub(super) async fn send<T, E: Into<ApiError>>(
        self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ApiError> {
        if !self.throttle.fence.is_open() {
            return Err(ApiError::Fenced);
        }
        // Boxed, so that an idle Service's task does not keep room for a request.
        let result = within(REQUEST_TIMEOUT, Box::pin(request)).await;
        if let Err(error) = &result {
            self.throttle.server.renew_after(error).await;
        }
        result
    }
}
