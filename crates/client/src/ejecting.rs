//! Ejection for tower's balancers, which pass over a service that is not ready.

use std::{
    error::Error,
    fmt,
    net::SocketAddr,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep_until};
use tower::{BoxError, Service};

use crate::{attempts::Attempt, live::LiveView};

/// One backend's service, which is not ready while it is ejected: see [`LiveView::ejecting`].
pub struct Ejecting<S> {
    view: LiveView,
    address: SocketAddr,
    service: S,
    is_connect: fn(&(dyn Error + 'static)) -> bool,
    wake_up: Option<BoxFuture<'static, LiveView>>,
}

impl LiveView {
    /// Wraps the service that [`Self::discover`] makes for `address`, so that a balancer heeds the
    /// rules of [`Self::attempts`]. `is_connect` says whether a call's error arose while connecting.
    /// The call that failed is not retried: put `tower::retry` above the balancer for that.
    pub fn ejecting<S>(
        &self,
        address: SocketAddr,
        service: S,
        is_connect: fn(&(dyn Error + 'static)) -> bool,
    ) -> Ejecting<S> {
        Ejecting { view: self.clone(), address, service, is_connect, wake_up: None }
    }
}

impl<S, R> Service<R> for Ejecting<S>
where
    S: Service<R, Error: Into<BoxError>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        loop {
            if let Some(wake_up) = &mut self.wake_up {
                self.view = ready!(wake_up.poll_unpin(cx));
                self.wake_up = None;
            }
            let ejected = self.view.with_ejections(|ejections, routable| {
                ejections.ejected_until(routable, self.address, Instant::now())
            });
            let Some((until, mut changed)) = ejected else {
                return self.service.poll_ready(cx).map_err(Into::into);
            };
            let mut view = self.view.clone();
            self.wake_up = Some(Box::pin(async move {
                tokio::select! {
                    () = sleep_until(until) => {}
                    _ = changed.changed() => {}
                    () = view.changed() => {}
                }
                view
            }));
        }
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (attempt, is_connect) = (Attempt::at(&self.view, self.address), self.is_connect);
        let report = move |result: Result<S::Response, S::Error>| {
            let result: Result<_, BoxError> = result.map_err(Into::into);
            match &result {
                Ok(_) => attempt.succeeded(),
                Err(error) if is_connect(&**error) => attempt.failed_to_connect(&**error),
                Err(_) => {}
            }
            result
        };
        self.service.call(request).map(report).boxed()
    }
}

impl<S> fmt::Debug for Ejecting<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ejecting").field("address", &self.address).finish_non_exhaustive()
    }
}
